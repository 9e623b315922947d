"""The process groups that are open, and how a rank leaves them."""

from __future__ import annotations

import os
import sys
import time
from typing import TYPE_CHECKING

from ..._runtime.exiting import leave_at_exit
from ._work import SLICE_SECONDS, peer_failed

if TYPE_CHECKING:
    from ._group import RoundelGroup

_LINGER_SECONDS = 1

# Each with the process that made it. A forked child has its parent's, but is no part of them.
_open: list[tuple[RoundelGroup, int]] = []


def open_groups() -> list[RoundelGroup]:
    return [group for group, process in _open if process == os.getpid()]


def add(group: RoundelGroup) -> None:
    _open.append((group, os.getpid()))
    leave_at_exit(_leave_all)


def remove(group: RoundelGroup) -> bool:
    """False if it was not open."""
    is_open = group in open_groups()
    if is_open:
        _open.remove((group, os.getpid()))
    return is_open


def _is_failing(is_at_exit: bool) -> bool:
    raised = getattr(sys, "last_value", None) if is_at_exit else sys.exc_info()[1]
    return raised is not None and not (isinstance(raised, SystemExit) and not raised.code)


def leave(groups: list[RoundelGroup], is_at_exit: bool = False) -> None:
    """The first rank to go ends the group, and others may still have messages for each other. So
    each waits for the rest, unless it is failing or they wait for it."""
    groups = [each for each in groups if each in open_groups()]
    how = "abort"
    try:
        if not _is_failing(is_at_exit):
            for barrier in [each.start_exit_barrier() for each in groups]:
                while not barrier.advance(False, SLICE_SECONDS):
                    if any(each.messages.has_blocked_peer() for each in groups):
                        return
            how = "shutdown"
    finally:
        for each in groups:
            each.close(how)


def _leave_all() -> None:
    leave(open_groups(), is_at_exit=True)
    # mp.spawn and torchrun report the first rank to end, which should be the one with the cause.
    if peer_failed.is_set():
        time.sleep(_LINGER_SECONDS)
