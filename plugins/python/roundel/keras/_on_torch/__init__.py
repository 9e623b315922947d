"""Keras 3 on PyTorch."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np

from ... import torch as hvd
from ..._ops.operations import Average
from ..._runtime.process_sets import ProcessSet, global_process_set
from ..._training.layers import deriving_layers
from ...torch import Compression
from ...torch._gpus import pin_when_cuda_starts
from ...torch._parameters import broadcast_each
from . import _replicas as replicas
from ._batch_norm import SyncBatchNormalization
from ._gradients import Accumulator, Checks, Reducer, name_of, weigh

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
    return (
        keras.ops.convert_to_numpy(value)
        if keras.ops.is_tensor(replicas.tensor_of(value))
        else np.asarray(value)
    )


def has_value(variable: Any) -> bool:
    return True


def is_eager_outside() -> bool:
    return True


def building(model: Any) -> Any:
    """Keras builds the model before any callback runs."""
    return contextlib.nullcontext()


def assign_from(variables: list[Any], root: int, members: ProcessSet) -> None:
    named = [(f"variables/{i}", replicas.tensor_of(each)) for i, each in enumerate(variables)]
    broadcast_each(named, root, members)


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
) -> Any:
    return first() if condition else second()


def allreduce(value: Any, **options: Any) -> Any:
    return hvd.allreduce(keras.ops.convert_to_tensor(value), **options)


def allgather(value: Any, name: str | None) -> Any:
    return hvd.allgather(keras.ops.convert_to_tensor(value), name)


def broadcast(value: Any, root_rank: int, name: str | None) -> Any:
    return hvd.broadcast(keras.ops.convert_to_tensor(value), root_rank, name)


def reducescatter(value: Any, op: int = Average, name: str | None = None) -> Any:
    return hvd.reducescatter(keras.ops.convert_to_tensor(value), name, op=op)


def broadcast_variables(
    variables: Iterable[Any],
    root_rank: int,
    process_set: ProcessSet = global_process_set,
    inplace: bool = False,
) -> None:
    """Sets the variables to the root's values. They match by position. `inplace` has no effect."""
    variables = list(variables)
    assign_from(variables, root_rank, process_set)
    for layer in deriving_layers(
        [each for each in variables if isinstance(each, keras.Variable)], id
    ):
        layer.finalize_state()


def broadcast_global_variables(root_rank: int) -> Any:
    """Raises RuntimeError, as it does in TensorFlow's eager mode."""
    raise RuntimeError("roundel: PyTorch has no global variables; use broadcast_variables()")


def shard(dataset: Any, *, process_set: ProcessSet = global_process_set) -> Any:
    """This rank's share of a tf.data.Dataset, which Keras reads on any backend."""
    from ...tensorflow import shard

    return shard(dataset, process_set=process_set)


def write_scalars(folder: str, scalars: dict[str, float], step: int) -> None:
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(folder) as writer:
        for name, value in scalars.items():
            writer.add_scalar(name, value, step)


pin_when_cuda_starts()
