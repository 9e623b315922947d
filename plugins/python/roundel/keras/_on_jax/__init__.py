"""Keras 3 on JAX."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import keras
import numpy as np

from ... import jax as hvd
from ..._ops.operations import Average
from ..._runtime.process_sets import ProcessSet, global_process_set
from ..._runtime.sharded import sharded_of
from ..._training.layers import deriving_layers
from ...jax import Compression
from . import _replicas as replicas
from ._accumulator import Accumulator
from ._batch_norm import SyncBatchNormalization
from ._gradients import Checks, Reducer, name_of, weigh

__all__ = [
    "Accumulator",
    "Checks",
    "Compression",
    "Reducer",
    "SyncBatchNormalization",
    "allgather",
    "allreduce",
    "assign_from",
    "broadcast",
    "broadcast_global_variables",
    "broadcast_variables",
    "building",
    "can_compile",
    "either",
    "flatten",
    "has_our_strategy",
    "has_value",
    "identity_of",
    "is_eager_outside",
    "keras",
    "name_of",
    "on_device",
    "outside_graph",
    "reducescatter",
    "replica_strategy",
    "replicas",
    "shard",
    "to_numpy",
    "weigh",
    "write_scalars",
]

outside_graph = contextlib.nullcontext
identity_of = id
flatten = keras.tree.flatten


def to_numpy(value: Any) -> Any:
    return np.asarray(replicas.array_of(value))


def has_value(variable: Any) -> bool:
    return True


def is_eager_outside() -> bool:
    return True


def building(model: Any) -> Any:
    """Keras builds the model before any callback runs."""
    return contextlib.nullcontext()


def assign_from(variables: list[Any], root: int, members: ProcessSet) -> None:
    own = [each for each in variables if not sharded_of(each)]
    found = hvd.broadcast_parameters(list(map(to_numpy, own)), root, process_set=members)
    for variable, values in zip(own, found):
        variable.assign(values)


def has_our_strategy(model: Any) -> bool:
    return False


def replica_strategy() -> Any:
    return None


def can_compile() -> bool:
    return True


def on_device(device: str) -> Any:
    return contextlib.nullcontext()


def either(
    condition: Any, first: Callable[[], Any], second: Callable[[], Any], changing: Any
) -> None:
    if not isinstance(condition, jax.core.Tracer):
        (first if condition else second)()
        return

    def branch(update: Callable[[], Any], values: list[Any]) -> list[Any]:
        with keras.StatelessScope(list(zip(changing, values))):
            update()
            return [each.value for each in changing]

    branches = functools.partial(branch, first), functools.partial(branch, second)
    found = jax.lax.cond(condition, *branches, [each.value for each in changing])
    for variable, value in zip(changing, found):
        variable.assign(value)


def allreduce(value: Any, **options: Any) -> Any:
    return hvd.allreduce(keras.ops.convert_to_tensor(value), **options)


def allgather(value: Any, name: str | None) -> Any:
    return hvd.allgather(keras.ops.convert_to_tensor(value), name=name)


def broadcast(value: Any, root_rank: int, name: str | None) -> Any:
    return hvd.broadcast(keras.ops.convert_to_tensor(value), root_rank, name=name)


def reducescatter(value: Any, op: int = Average, name: str | None = None) -> Any:
    return hvd.reducescatter(keras.ops.convert_to_tensor(value), op=op, name=name)


def broadcast_variables(
    variables: Iterable[Any],
    root_rank: int,
    process_set: ProcessSet = global_process_set,
    inplace: bool = False,
) -> None:
    """Sets the variables to the root's values. They match by position. `inplace` has no effect."""
    variables = list(variables)
    assign_from(variables, root_rank, process_set)
    for layer in deriving_layers(variables, id):
        layer.finalize_state()


def broadcast_global_variables(root_rank: int) -> Any:
    """Raises RuntimeError, as it does in TensorFlow's eager mode."""
    raise RuntimeError("roundel: JAX has no global variables; use broadcast_variables()")


def shard(dataset: Any, *, process_set: ProcessSet = global_process_set) -> Any:
    """This rank's share of a tf.data.Dataset, which Keras reads on any backend."""
    from ...tensorflow import shard

    return shard(dataset, process_set=process_set)


def write_scalars(folder: str, scalars: dict[str, float], step: int) -> None:
    """As Keras' own TensorBoard callback does on JAX, it needs TensorFlow."""
    from .._on_tensorflow import write_scalars

    write_scalars(folder, scalars, step)
