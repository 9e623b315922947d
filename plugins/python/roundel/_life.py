"""Starting and ending this process's part in the job."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from . import _core, _torch_store
from ._blocking import interruptibly
from ._objects import allgather_object
from ._place import is_initialized, rank, size
from ._process_sets import (
    ProcessSet,
    add_process_set,
    forget_all,
    global_process_set,
    is_mpi_comm,
)

# ROUNDEL_EXIT_DISMISSED, which `roundel run` does not take for a failure.
EXIT_DISMISSED = 75

_owner = os.getpid()


@contextlib.contextmanager
def _exiting_if_dismissed() -> Iterator[None]:
    try:
        yield
    except _core.DismissedError as error:
        print(error, file=sys.stderr)
        raise SystemExit(EXIT_DISMISSED) from error


def init(comm: Any = None, process_sets: Sequence[ProcessSet] | str | None = None) -> None:
    """Joins the job, and returns once all ranks have. A second call does nothing.

    `comm` is an mpi4py communicator whose ranks form the job, or some ranks of COMM_WORLD.
    `process_sets` are added straight away. More can always be added later.

    A bad option raises ValueError, and a job that cannot form RoundelError. A process that an
    elastic job has no use for gets SystemExit.
    """
    global _owner

    if isinstance(process_sets, str) and process_sets.lower() != "dynamic":
        raise ValueError(f'roundel: process_sets is {process_sets!r}, not a list or "dynamic"')
    if is_initialized():
        return

    comm = _communicator_for(comm)
    _owner = os.getpid()
    with _exiting_if_dismissed():
        if comm is None:
            interruptibly(_core.init, 0, *_torch_store.of_running_job())
        else:
            interruptibly(_core.init, sys.modules["mpi4py.MPI"]._addressof(comm))
    # Handlers run in reverse, so this one goes before those of all that was imported by now.
    atexit.unregister(_shut_down_at_exit)
    atexit.register(_shut_down_at_exit)

    global_process_set.ranks = list(range(size()))
    global_process_set.mpi_comm = comm
    if process_sets is not None and not isinstance(process_sets, str):
        for each in process_sets:
            _add_at_init(each if isinstance(each, ProcessSet) else ProcessSet(each))


def recover() -> None:
    """Moves on to an elastic job's next group, which has no process sets yet."""
    forget_all()
    with _exiting_if_dismissed():
        interruptibly(_core.recover)
    global_process_set.ranks = list(range(size()))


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


def _communicator_for(comm: Any) -> Any:
    if comm is None or is_mpi_comm(comm):
        return comm
    if not isinstance(comm, (list, tuple, range)):
        raise ValueError(
            f"roundel: comm is {comm!r}, not an mpi4py communicator or a list of ranks"
        )
    if not comm:
        return None
    try:
        from mpi4py import MPI
    except ImportError:
        raise ValueError(
            "roundel: a list of ranks for comm needs mpi4py; without MPI, use a process set"
        ) from None

    world = MPI.COMM_WORLD
    if world.rank not in comm or not all(0 <= each < world.size for each in comm):
        raise ValueError(
            f"roundel: comm is {list(comm)}, but this is rank {world.rank} of MPI's {world.size}"
        )
    return world.Create_group(world.group.Incl(comm))


def _add_at_init(process_set: ProcessSet) -> None:
    if process_set is global_process_set:
        return
    comm = process_set.mpi_comm
    if comm is None:
        add_process_set(process_set)
        return

    # A split gives each rank one of several communicators, and all must add every one of them.
    own = sorted(comm.allgather(rank())) if comm else []
    process_set.ranks = own
    for ranks in sorted({tuple(each) for each in allgather_object(own) if each}):
        add_process_set(process_set if list(ranks) == own else ranks)
