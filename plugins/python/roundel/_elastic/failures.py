"""Tells the failures that a new group recovers from apart from those that would recur."""

from __future__ import annotations

from .._core import MismatchError, PeerLostError, RoundelError, check
from .._runtime.kernel_errors import may_be_peer_lost


def _has_group_ended() -> bool:
    try:
        check(None)
    except (RoundelError, ValueError) as error:
        # After this process's own shutdown() there is no group to recover from.
        return isinstance(error, RoundelError)
    return False


def is_recoverable(error: Exception) -> bool:
    if isinstance(error, (PeerLostError, MismatchError)):
        return isinstance(error, PeerLostError)
    return (isinstance(error, RoundelError) or may_be_peer_lost(error)) and _has_group_ended()


def describe(error: Exception) -> str:
    """Frameworks put a stack around the message."""
    _, found, rest = str(error).partition("roundel: ")
    return found + rest.partition("\n")[0] if found else f"roundel: {error!r}"
