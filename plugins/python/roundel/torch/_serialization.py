"""Takes part in how PyTorch saves and loads a storage, which pickling a tensor does too."""

from __future__ import annotations

import sys
from typing import Any

import torch

from .._ops.objects import is_receiving
from .._runtime.devices import confirm_results
from .._runtime.place import is_initialized
from ._cuda import groups_in_use

# PyTorch's own begin at 10, and no two may be equal.
_PRIORITY = 7


def _confirm_before_saving(_storage: object) -> None:
    """A failure frees the streams, and the program could save what was computed from a collective
    that never ran. One that is handling an exception has been told already."""
    if sys.exc_info()[1] is None:
        for group, _ in groups_in_use():
            if group is not None or is_initialized():
                confirm_results(group)


def _load_on_own_device(storage: Any, location: str) -> Any:
    """PyTorch would put it on the sender's GPU."""
    if not (is_receiving.get() and location.startswith("cuda")):
        return None
    used = [device for _, device in groups_in_use()]
    own = f"cuda:{used[0] if used else torch.cuda.current_device()}"
    return None if location == own else torch.serialization.default_restore_location(storage, own)


def install() -> None:
    """PyTorch asks each such pair in turn, until one answers other than None."""
    torch.serialization.register_package(_PRIORITY, _confirm_before_saving, _load_on_own_device)
