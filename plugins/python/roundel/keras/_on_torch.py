"""Keras 3 on PyTorch."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import keras
import torch

from .. import torch as hvd
from .._elastic import rewind
from .._gradients import Settings, check_passes, identity_of, name_for, split
from .._operations import MAX_GROUPED, Average, Sum, reduction_code, together
from .._process_sets import ProcessSet, global_process_set, id_of
from ..torch import Compression, allgather_object, broadcast_object
from ..torch._plans import Terms
from ..torch._reducer import plan_reduction
from ..torch._state import broadcast_each

__all__ = [
    "Accumulator",
    "Compression",
    "Reducer",
    "SyncBatchNormalization",
    "allgather",
    "allgather_object",
    "allreduce",
    "broadcast",
    "broadcast_global_variables",
    "broadcast_object",
    "broadcast_variables",
    "building",
    "can_compile",
    "either",
    "flatten",
    "is_variable",
    "keras",
    "on_device",
    "reducescatter",
    "shard",
    "write_scalars",
]

building = contextlib.nullcontext
flatten = keras.tree.flatten

_accumulators: weakref.WeakSet[Accumulator] = weakref.WeakSet()


def is_variable(value: Any) -> bool:
    return False


def can_compile() -> bool:
    return True


def on_device(device: str) -> Any:
    return contextlib.nullcontext()


def either(condition: Any, first: Callable[[], Any], second: Callable[[], Any]) -> Any:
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
    """Sets the variables to the root's values. They match by position."""
    named = [(f"variables/{i}", getattr(each, "value", each)) for i, each in enumerate(variables)]
    broadcast_each(named, root_rank, process_set)


def broadcast_global_variables(root_rank: int) -> Any:
    """Refuses, as it does in TensorFlow's eager mode."""
    raise RuntimeError("roundel: PyTorch has no global variables; use broadcast_variables()")


def shard(dataset: Any, process_set: ProcessSet = global_process_set) -> Any:
    """This rank's share of a tf.data.Dataset, which Keras reads on any backend."""
    from ..tensorflow import shard

    return shard(dataset, process_set)


def write_scalars(folder: str, scalars: dict[str, float], step: int) -> None:
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(folder) as writer:
        for name, value in scalars.items():
            writer.add_scalar(name, value, step)


class Reducer(Settings):
    def __call__(self, gradients: Sequence[Any], variables: Sequence[Any]) -> list[Any]:
        factor, members = self.gradient_predivide_factor, self.process_set
        terms = Terms(reduction_code(self.op), 0, 1 / factor, factor, id_of(members))
        local, results, plans = self.locals(), list(gradients), {}
        for place, (gradient, variable) in enumerate(zip(gradients, variables)):
            if gradient is None:
                continue
            gradient = keras.ops.convert_to_tensor(gradient).detach()
            if identity_of(variable) in local:
                results[place] = gradient / (members.size() if self.scale_local_gradients else 1)
                continue
            # What the caller holds stays as it is, unless it is the variable's own gradient.
            if gradients[place] is not variable.value.grad:
                gradient = gradient.clone()
            gradient = gradient.to_dense() if self.sparse_as_dense else gradient
            plans[place] = plan_reduction(
                gradient, name_for(place, variable), terms, self.compression
            )

        for unit in split(list(plans), len(plans) // MAX_GROUPED + 1):
            for place, reduced in zip(unit, together([plans[each] for each in unit]).run()):
                results[place] = reduced
        return results


class Accumulator:
    """backward_passes_per_step: adds up gradients, and lets them through now and then."""

    def __init__(self, passes: int, average: bool) -> None:
        self.passes, self.divisor = passes, passes if average else 1
        self.count = torch.zeros((), dtype=torch.int64, device="cpu")
        self._totals: dict[int, Any] = {}
        _accumulators.add(self)

    @classmethod
    def for_passes(cls, passes: int, average: bool) -> Accumulator | None:
        return cls(passes, average) if check_passes(passes) > 1 else None

    def add(self, gradients: Sequence[Any], variables: Sequence[Any]) -> tuple[bool, list[Any]]:
        """Returns whether a step is due, and then the totals, which start again."""
        keys = list(map(identity_of, variables))
        for key, gradient in zip(keys, gradients):
            if gradient is not None:
                self._totals[key] = self._totals.get(key, 0) + gradient.detach()
        if self.count.add_(1) < self.passes:
            return False, []
        self.count.zero_()
        totals = [self._totals.pop(key, None) for key in keys]
        return True, [each if each is None else each / self.divisor for each in totals]


def _clear_accumulators() -> None:
    for each in _accumulators:
        each.count.zero_()
        each._totals.clear()


rewind.register(lambda: _clear_accumulators)


@keras.saving.register_keras_serializable("roundel")
class SyncBatchNormalization(keras.layers.BatchNormalization):  # type: ignore[misc]
    """Takes its statistics from the global batch. Ranks' batches may differ in size."""

    def __init__(self, fused: bool | None = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)

    def _moments(self, inputs: Any, mask: Any) -> tuple[Any, Any]:
        own = super()._moments(inputs, mask)
        # Keras finds a layer's shapes by running it, on one rank at a time.
        if inputs.is_meta:
            return own  # type: ignore[no-any-return]
        # Float64 has room for the cancellation below.
        mean, variance = (each.double() for each in own)
        weight = inputs.numel() * (1.0 if mask is None else float(mask.double().mean()))
        parts = torch.stack([torch.ones_like(mean), mean, variance + mean * mean])
        parts = weight * parts if weight > 0 else parts.nan_to_num() * 0
        total, sums, squares = hvd.allreduce(parts, op=Sum, name=f"{self.name}/moments")
        mean = sums / total.clamp(min=1)
        variance = (squares / total.clamp(min=1) - mean * mean).clamp(min=0)
        return mean.to(own[0].dtype), variance.to(own[1].dtype)
