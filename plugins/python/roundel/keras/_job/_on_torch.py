"""A distributed model's steps and batches on PyTorch."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import torch

from ..._runtime.place import place
from ..._training.batches import common_length
from ..._training.shares import Share, Weighting, seed_offset, weighting_of
from ...torch._gpus import require_own_gpu
from .._backend import to_numpy
from .._on_torch._batch_norm import add_up, whole_moments
from . import _compat as compat

__all__ = [
    "READS_BEFORE_CALLBACKS",
    "ArrayRows",
    "CompiledStep",
    "add_up",
    "as_given_to_strategy",
    "batches",
    "compile_function",
    "concatenate",
    "draw_apart",
    "iterating",
    "outside_strategy",
    "reduce_when_differentiated",
    "require_own_gpu",
    "set_training",
    "whole_moments",
]

READS_BEFORE_CALLBACKS = True


def _has_rows(value: Any) -> bool:
    """A scalar belongs to the whole batch."""
    return isinstance(value, (torch.Tensor, np.ndarray)) and value.ndim > 0


class _Batches:
    def count_rows(self, batch: Any) -> int:
        return common_length([len(each) for each in keras.tree.flatten(batch) if _has_rows(each)])

    def on_host(self, batch: Any) -> Any:
        return keras.tree.map_structure(
            lambda each: to_numpy(each) if isinstance(each, torch.Tensor) else each, batch
        )

    def split(self, batch: Any, ranges: list[range]) -> list[Any]:
        def cut(rows: range, value: Any) -> Any:
            return value[rows.start : rows.stop] if _has_rows(value) else value

        arrays = self.on_host(batch)
        return [keras.tree.map_structure(functools.partial(cut, each), arrays) for each in ranges]

    def restore(self, part: Any) -> Any:
        def as_tensor(value: Any) -> Any:
            if not isinstance(value, np.ndarray):
                return value
            # Keras would narrow an array's dtype, but leaves a tensor's as it is.
            is_native = value.dtype.kind != "V"
            return keras.ops.convert_to_tensor(torch.from_numpy(value) if is_native else value)

        return keras.tree.map_structure(as_tensor, part)


batches = _Batches()


def iterating(adapter: Any) -> Callable[[], Iterator[Any]]:
    """Each call of the result starts a pass over the data, as Keras would."""
    return lambda: iter(adapter.get_torch_dataloader())


class ArrayRows:
    """Takes rows from arrays."""

    def __init__(self, arrays: Any) -> None:
        self._arrays = compat.sliceable(arrays, "torch")

    def _gather(self, rows: Any) -> Any:
        def gather(array: Any) -> Any:
            if array is None:
                return None
            return keras.ops.convert_to_tensor(array.convert_to_torch_compatible(array[rows]))

        return keras.tree.map_structure(gather, self._arrays)

    def sample(self, rows: Any) -> list[Any]:
        found = keras.tree.flatten(self._gather(rows))
        return [to_numpy(each) for each in found if each is not None]

    def read(self, batches: list[Any]) -> Iterator[Any]:
        """Gives a batch for each array of row numbers."""
        return map(self._gather, batches)


class CompiledStep:
    def __init__(self, model: Any, step: Callable[[Any, Weighting], Any]) -> None:
        self._model = model
        self._function = torch.compile(step) if model.jit_compile else step

    def __call__(self, batch: Any, share: Share) -> Any:
        with contextlib.nullcontext() if self._model.training else torch.no_grad():
            return self._function(batch, weighting_of(share, place().size))

    def repeat(self, batches: list[Any], share: Share) -> Any:
        return [self(each, share) for each in batches][-1]

    def needs_batch_to_build(self) -> bool:
        return compat.has_unbuilt_parts(self._model)

    def build(self, batch: Any, share: Share) -> None:
        """Makes all the variables that a step would, without taking one."""
        compat.build_from(self._model, batch)


def compile_function(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return function


def draw_apart() -> None:
    """Rank 0's generators stay as they are, since they make the shuffles."""
    if offset := seed_offset():
        torch.manual_seed(int(torch.randint(2**62, (), device="cpu")) + offset)
        state = compat.global_seed_generator().state
        state.assign((to_numpy(state) + np.array([offset, 0])) % 2**30)


def set_training(model: Any, is_training: bool) -> None:
    model.train(is_training)


def concatenate(parts: list[Any]) -> Any:
    return np.concatenate(parts)


def as_given_to_strategy(model: Any, data: Any) -> Any:
    return data


def outside_strategy(model: Any) -> Any:
    return contextlib.nullcontext()


def reduce_when_differentiated(training: Callable[[], Any]) -> None:
    """While `training` gives a Distribution and variables, backward() reduces the gradients of
    those. One that it adds to is the same on all ranks, so reducing it again does no harm."""
    backward = torch.Tensor.backward

    @functools.wraps(backward)
    def reduced_backward(loss: Any, *arguments: Any, **options: Any) -> None:
        backward(loss, *arguments, **options)
        if (found := training()) is None:
            return
        distribution, variables = found
        gradients = [each.value.grad for each in variables]
        with torch.no_grad():
            reduced = distribution.reduce(gradients, variables, range(len(variables)))
        for variable, gradient in zip(variables, reduced):
            variable.value.grad = gradient

    torch.Tensor.backward = reduced_backward
