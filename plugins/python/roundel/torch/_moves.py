"""Horovod's collectives that reduce nothing."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from .._ops import collectives
from .._ops.operations import ALLGATHER, BROADCAST, OpParams
from .._ops.plans import Handle
from .._runtime.process_sets import ProcessSet, global_process_set, id_of
from ._autograd import plan_alltoall, run, run_alltoall
from ._plans import planner


def _among(process_set: ProcessSet, root: int = 0) -> OpParams:
    return OpParams(root=operator.index(root), process_set=id_of(process_set))


def allgather(
    tensor: Any, name: str | None = None, process_set: ProcessSet = global_process_set
) -> Any:
    """Gives every member all members' rows. They may bring different numbers of them."""
    return run(ALLGATHER, [_with_rows(tensor)], name, _among(process_set))[0]


def allgather_async(
    tensor: Any, name: str | None = None, process_set: ProcessSet = global_process_set
) -> Handle[Any]:
    """Starts allgather(). Do not write the tensor until synchronize()."""
    return planner.changing_rows(ALLGATHER, _with_rows(tensor), name, _among(process_set)).start()


def grouped_allgather(
    tensors: Sequence[Any], name: str | None = None, process_set: ProcessSet = global_process_set
) -> list[Any]:
    """As allgather(), for tensors that go as one unit."""
    return run(ALLGATHER, list(map(_with_rows, tensors)), name, _among(process_set))


def grouped_allgather_async(
    tensors: Sequence[Any], name: str | None = None, process_set: ProcessSet = global_process_set
) -> Handle[list[Any]]:
    """Starts grouped_allgather(). Do not write the tensors until synchronize()."""
    return planner.each(
        ALLGATHER, list(map(_with_rows, tensors)), name, _among(process_set)
    ).start()


def _with_rows(tensor: Any) -> Any:
    """A scalar is gathered as one row."""
    return tensor[None] if getattr(tensor, "ndim", None) == 0 else tensor


def broadcast(
    tensor: Any,
    root_rank: int,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """Gives every member the root's tensor."""
    return run(BROADCAST, [tensor], name, _among(process_set, root_rank))[0]


def broadcast_(
    tensor: Any,
    root_rank: int,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """As broadcast(), in place."""
    return planner.in_place(BROADCAST, tensor, name, _among(process_set, root_rank)).run()


def broadcast_async(
    tensor: Any,
    root_rank: int,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Handle[Any]:
    """Starts broadcast(). Do not write the tensor until synchronize()."""
    return planner.keeping_shape(BROADCAST, tensor, name, _among(process_set, root_rank)).start()


def broadcast_async_(
    tensor: Any,
    root_rank: int,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Handle[Any]:
    """Starts broadcast_(). Do not touch the tensor until synchronize()."""
    return planner.in_place(BROADCAST, tensor, name, _among(process_set, root_rank)).start()


def alltoall(
    tensor: Any,
    splits: Any = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """Deals the rows out to the members, and gives those that were dealt to this one.

    With `splits`, the number for each member, it also gives the number that came from each.
    """
    both = run_alltoall(tensor, splits, name, id_of(process_set))
    return both[0] if splits is None else both


def alltoall_async(
    tensor: Any,
    splits: Any = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Handle[Any]:
    """Starts alltoall(). Do not write the tensor until synchronize().

    The result is always the pair of the rows and the number from each member.
    """
    return plan_alltoall(tensor, splits, name, id_of(process_set)).start()


def barrier(process_set: ProcessSet = global_process_set) -> None:
    """Waits for all members."""
    collectives.barrier(process_set=process_set)


def join(device: int = -1, *, process_set: ProcessSet = global_process_set) -> int:
    """Stands in for this rank until all members have joined, and gives the last to do so.

    `device` has no effect.
    """
    return collectives.join(process_set=process_set)
