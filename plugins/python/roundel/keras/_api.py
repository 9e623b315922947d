"""The functions of roundel.keras."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .._ops import collectives
from .._ops.operations import Average, choose_op
from .._runtime.process_sets import ProcessSet, global_process_set
from .._sharding import state as sharding
from . import _backend as ops
from ._backend import Compression, Reducer, keras
from ._compat import is_optimizer, is_version_3, package_of
from ._optimizer import distribute
from ._patches import install
from ._sharding._shares import shard_state_of
from ._stored import stored_arguments


def distribute_patched(optimizer: Any, reducer: Reducer, passes: int, averages_passes: bool) -> Any:
    """tf_keras may have been imported after Roundel."""
    distribute(optimizer, reducer, passes, averages_passes)
    install(package_of(optimizer))
    return optimizer


def DistributedOptimizer(
    optimizer: Any,
    name: str | None = None,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Any = Compression.none,
    sparse_as_dense: bool = False,
    gradient_predivide_factor: float = 1.0,
    op: int = Average,
    backward_passes_per_step: int = 1,
    average_aggregated_gradients: bool = False,
    num_groups: int = 0,
    groups: Any = None,
    process_set: ProcessSet = global_process_set,
    scale_local_gradients: bool = True,
    *,
    shard_state: bool = False,
) -> Any:
    """Makes the optimizer step by the members' average gradient. It changes and gives that object.

    From then on each update is a collective, which every member takes part in. The first gives all
    the same weights and state, and any later one fails if those have drifted apart. The optimizer
    gains register_local_var(var), and is saved as the plain one. `name` has no effect.

    With `shard_state`, each rank keeps the state of a share of each weight, and updates only that.
    """
    reducer = Reducer(
        device_dense,
        device_sparse,
        compression,
        sparse_as_dense,
        op,
        gradient_predivide_factor,
        num_groups,
        groups,
        process_set,
        scale_local_gradients,
    )
    if shard_state and is_optimizer(optimizer):
        if not is_version_3(package_of(optimizer)):
            raise ValueError("roundel: shard_state needs Keras 3")
        sharding.check_reduction(op, process_set, "shard_state")
        sharding.check_compression(compression, Compression)
        shard_state_of(optimizer)
    return distribute_patched(
        optimizer, reducer, backward_passes_per_step, average_aggregated_gradients
    )


def PartialDistributedOptimizer(
    optimizer: Any,
    name: str | None = None,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Any = Compression.none,
    sparse_as_dense: bool = False,
    gradient_predivide_factor: float = 1.0,
    op: int = Average,
    groups: Any = None,
    process_set: ProcessSet = global_process_set,
    local_layers: Any = None,
    scale_local_gradients: bool = True,
) -> Any:
    """As DistributedOptimizer(), but each rank keeps its own weights for `local_layers`."""
    reducer = Reducer(
        device_dense,
        device_sparse,
        compression,
        sparse_as_dense,
        op,
        gradient_predivide_factor,
        0,
        groups,
        process_set,
        scale_local_gradients,
    )
    reducer.keep_layers_local(local_layers)
    return distribute_patched(optimizer, reducer, 1, False)


def load_model(
    filepath: Any,
    custom_optimizers: Iterable[type] | None = None,
    custom_objects: dict[str, Any] | None = None,
    compression: Any = Compression.none,
    legacy_opts: bool = False,
) -> Any:
    """Loads a model, and makes its optimizer a DistributedOptimizer that keeps its state.

    It talks to no other rank. The optimizer gets the arguments that it was saved with, unless
    `compression` is given. `legacy_opts` has no effect.
    """
    objects = {each.__name__: each for each in custom_optimizers or ()} | (custom_objects or {})
    model = keras.models.load_model(filepath, custom_objects=objects)
    if getattr(model, "optimizer", None) is not None:
        arguments, local = stored_arguments(model, compression)
        DistributedOptimizer(model.optimizer, **arguments)
        for each in local:
            model.optimizer.register_local_var(each)
    return model


def allreduce(
    value: Any,
    name: str | None = None,
    average: bool | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    op: int | None = None,
    compression: Any = Compression.none,
) -> Any:
    """Gives every rank the reduction of all ranks' values, by default their average."""
    return ops.allreduce(
        value,
        compression=compression,
        op=choose_op(op, average),
        prescale_factor=prescale_factor,
        postscale_factor=postscale_factor,
        name=name,
    )


def allgather(value: Any, name: str | None = None) -> Any:
    """Gives every rank all ranks' rows."""
    return ops.allgather(value, name)


def broadcast(value: Any, root_rank: int, name: str | None = None) -> Any:
    """Gives every rank the root's value."""
    return ops.broadcast(value, root_rank, name)


def barrier(process_set: ProcessSet = global_process_set) -> None:
    """Waits for all members."""
    collectives.barrier(process_set=process_set)


def reducescatter(value: Any, name: str | None = None, op: int = Average) -> Any:
    """Gives each rank its share of the reduced rows."""
    return ops.reducescatter(value, op=op, name=name)
