"""Tells the failures that a new group cures from those that would only come again."""

from __future__ import annotations

import time

from .._collectives import allreduce_async
from .._core import MismatchError, PeerLostError, RoundelError
from .._flights import poll, synchronize
from .._kernel_errors import may_be_a_loss

# A group that has ended needs only one turn of its thread to say so, even on a loaded machine.
PROBE_SECONDS = 5


def _has_group_ended() -> bool:
    """In a live one the probe succeeds or, if only some ranks have the error, is left pending."""
    deadline = time.monotonic() + PROBE_SECONDS
    try:
        handle = allreduce_async(0, name="roundel_probe")
        while not poll(handle) and time.monotonic() < deadline:
            time.sleep(0.001)
        if poll(handle):
            synchronize(handle)
    except (RoundelError, ValueError) as error:
        return isinstance(error, RoundelError)
    return False


def is_loss(error: Exception) -> bool:
    if isinstance(error, (PeerLostError, MismatchError)):
        return isinstance(error, PeerLostError)
    return (isinstance(error, RoundelError) or may_be_a_loss(error)) and _has_group_ended()


def describe(error: Exception) -> str:
    """Frameworks put a stack around the message."""
    _, found, rest = str(error).partition("roundel: ")
    return found + rest.partition("\n")[0] if found else f"roundel: {error!r}"
