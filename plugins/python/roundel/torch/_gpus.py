"""Gives each rank of a Keras program its own GPU, unless the program has chosen."""

from __future__ import annotations

import torch

from .._runtime.devices import own_gpu
from ._compat import when_cuda_starts


def _pin() -> None:
    number = own_gpu(torch.cuda.device_count())
    if number is not None and torch.cuda.current_device() == 0:
        torch.cuda.set_device(number)


def pin_when_cuda_starts() -> None:
    """By the time that a model can be distributed, Keras has put it on the current device."""
    if not torch.cuda.is_initialized():
        when_cuda_starts(_pin)


def require_own_gpu() -> None:
    has_started = torch.cuda.is_initialized()
    if has_started and own_gpu(torch.cuda.device_count()) and torch.cuda.current_device() == 0:
        raise ValueError(
            "roundel: the model is on the first GPU, as on the other ranks of this host. Import "
            "Roundel and call hvd.init() before anything makes a tensor, or choose one with "
            "torch.cuda.set_device()"
        )
