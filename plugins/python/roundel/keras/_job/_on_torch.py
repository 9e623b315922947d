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
from ..._training.shares import Share, Weighting, seed_offset, weighting_of
from ...torch._gpus import require_own_gpu
from .._backend import to_numpy
from .._on_torch._batch_norm import add_up, whole_moments
from . import _compat as compat
from ._host_batches import ArrayRows, HostBatches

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
    "take_step",
    "whole_moments",
]

READS_BEFORE_CALLBACKS = True


def _as_tensor(array: Any) -> Any:
    """Keras would narrow an array's dtype, but leaves a tensor's as it is."""
    return keras.ops.convert_to_tensor(
        torch.from_numpy(array) if array.dtype.kind != "V" else array
    )


batches = HostBatches(_as_tensor)


def iterating(adapter: Any) -> Callable[[], Iterator[Any]]:
    """Each call of the result starts a pass over the data, as Keras would."""
    return lambda: iter(adapter.get_torch_dataloader())


def take_step(model: Any, kind: str, batch: Any) -> Any:
    return getattr(model, f"{kind}_step")(batch)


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
