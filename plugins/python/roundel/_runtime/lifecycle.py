"""Starting and ending this process's part in the job."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from .. import _core
from .blocking import interruptibly
from .exiting import leave_at_exit
from .place import size
from .process_sets import (
    forget_all,
    global_process_set,
)

# ROUNDEL_EXIT_DISMISSED, which `roundel run` does not take for a failure.
EXIT_DISMISSED = 75

_owner = os.getpid()
_group_observers: list[Callable[[], None]] = []


def observe_groups(observer: Callable[[], None]) -> None:
    """Has it called whenever this process has entered a group, before the program goes on."""
    _group_observers.append(observer)


def _enter_group() -> None:
    global_process_set.ranks = list(range(size()))
    for observer in _group_observers:
        observer()


def leave(reason: object) -> NoReturn:
    print(reason, file=sys.stderr)
    raise SystemExit(EXIT_DISMISSED)


@contextlib.contextmanager
def _exiting_if_dismissed() -> Iterator[None]:
    try:
        yield
    except _core.DismissedError as error:
        leave(error)


def start(comm: Any, store: tuple[Any, ...]) -> None:
    """`comm` is mpi4py's, or None. `store` is empty, or has a rank, a size and a store."""
    global _owner

    _owner = os.getpid()
    with _exiting_if_dismissed():
        if comm is None:
            interruptibly(_core.init, 0, *store)
        else:
            interruptibly(_core.init, sys.modules["mpi4py.MPI"]._addressof(comm))
    leave_at_exit(_shut_down_at_exit)

    global_process_set.mpi_comm = comm
    _enter_group()


def recover(check: Callable[[], None]) -> None:
    """Moves on to an elastic job's next group, which has no process sets yet."""
    forget_all()
    with _exiting_if_dismissed():
        interruptibly(_core.recover, check=check)
    _enter_group()


def shutdown() -> None:
    """Ends the job for every rank. It also happens at exit, and init() can follow it.

    What is still pending on any rank raises PeerLostError. Without a job it does nothing.
    """
    forget_all()
    interruptibly(_core.shutdown)


def _shut_down_at_exit() -> None:
    # A forked child has the parent's group, but is no part of the job.
    if os.getpid() == _owner:
        _core.shutdown()
