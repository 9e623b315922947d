"""Makes GradScaler judge the reduced gradients, which it reads without calling the optimizer."""

from __future__ import annotations

import functools
from typing import Any

import torch

from .._ops.operations import Max
from ._reducer import JUDGED, OWN
from ._reductions import allreduce


def _share_overflows(optimizer: Any) -> None:
    """Under Adasum no gradient travels, yet all ranks have to skip the same steps."""
    parameters = [each for group in optimizer.param_groups for each in group["params"]]
    gradients = [each.grad for each in parameters if each.grad is not None]
    own = torch.tensor(any(not each.sum().isfinite() for each in gradients), device="cpu")
    if allreduce(own, op=Max, process_set=optimizer._roundel.members) and gradients:
        gradients[0].mul_(float("nan"))


def _reduce(optimizer: Any, is_step: bool) -> None:
    state = optimizer._roundel
    if state.is_adasum:
        _share_overflows(optimizer)
    elif is_step or state.reducer.stage == OWN:
        state.reduce_for_step(optimizer)
    state.reducer.stage = JUDGED


def _reducing_first(method: Any, is_step: bool) -> Any:
    @functools.wraps(method)
    def wrapper(self: Any, optimizer: Any, *arguments: Any, **options: Any) -> Any:
        state = getattr(optimizer, "_roundel", None)
        if state is not None and state.is_active and not state.is_skipping and self.is_enabled():
            _reduce(optimizer, is_step)
        result = method(self, optimizer, *arguments, **options)
        # After an overflow, the optimizer's own step() is not called.
        if state is not None and is_step:
            state.reducer.stage = OWN
        return result

    return wrapper


@functools.cache
def hook_into_scaler() -> None:
    scaler = getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler)
    scaler.unscale_ = _reducing_first(scaler.unscale_, is_step=False)
    scaler.step = _reducing_first(scaler.step, is_step=True)
