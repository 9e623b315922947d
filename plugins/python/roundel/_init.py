"""init(), with the forms of its arguments that Horovod takes."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from ._ops.objects import allgather_object
from ._runtime import lifecycle
from ._runtime.place import is_initialized, rank
from ._runtime.process_sets import ProcessSet, add_process_set, global_process_set, is_mpi_comm


def init(comm: Any = None, process_sets: Sequence[ProcessSet] | str | None = None) -> None:
    """Joins the job, and returns once all ranks have. A second call does nothing.

    `comm` is an mpi4py communicator whose ranks form the job, or some ranks of COMM_WORLD.
    `process_sets` are added straight away. More can always be added later.

    A bad option raises ValueError, and a job that cannot form RoundelError. A process that an
    elastic job has no use for gets SystemExit.
    """
    if isinstance(process_sets, str) and process_sets.lower() != "dynamic":
        raise ValueError(f'roundel: process_sets is {process_sets!r}, not a list or "dynamic"')
    if is_initialized():
        return

    comm = _communicator_for(comm)
    lifecycle.start(comm, _store_of_torch() if comm is None else ())
    if process_sets is not None and not isinstance(process_sets, str):
        for each in process_sets:
            _add_at_init(each if isinstance(each, ProcessSet) else ProcessSet(each))


def _store_of_torch() -> tuple[Any, ...]:
    """If torch.distributed runs, it has taken MASTER_PORT, so the ranks meet through it."""
    dist = sys.modules.get("torch.distributed")
    if dist is None or not dist.is_available() or not dist.is_initialized():
        return ()
    from .torch._store import of_running_job

    return of_running_job()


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
