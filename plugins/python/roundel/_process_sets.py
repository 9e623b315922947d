"""Subsets of the ranks, which run collectives among themselves."""

from __future__ import annotations

import array
import operator
from collections.abc import Iterable
from typing import Any

from . import _core
from ._blocking import interruptibly
from ._place import place


def is_mpi_comm(candidate: object) -> bool:
    return any(kind.__module__ == "mpi4py.MPI" for kind in type(candidate).__mro__)


class ProcessSet:
    """Some ranks, given by number or as an mpi4py communicator.

    It can be used once init() or add_process_set() has been given it, on every rank. Until then,
    and after its removal, its methods return None.
    """

    def __init__(self, ranks_or_comm: Iterable[int] | Any) -> None:
        self.process_set_id: int | None = None
        self.ranks: list[int] | None = None
        self.mpi_comm: Any = None
        if is_mpi_comm(ranks_or_comm):
            self.mpi_comm = ranks_or_comm
            return
        try:
            self.ranks = sorted(map(operator.index, ranks_or_comm))
        except TypeError:
            raise ValueError(
                f"roundel: {ranks_or_comm!r} is not a list of ranks or an mpi4py communicator"
            ) from None

    def size(self) -> int | None:
        """The number of members."""
        return None if self.process_set_id is None else place(self.process_set_id).set_size

    def rank(self) -> int | None:
        """This process's number among the members. It must be one."""
        if self.process_set_id is None:
            return None
        if not self.included():
            raise ValueError(f"roundel: rank {place().rank} is not in {self}")
        return place(self.process_set_id).set_rank

    def included(self) -> bool | None:
        """Whether this process is a member."""
        return None if self.process_set_id is None else place(self.process_set_id).set_rank >= 0

    def __repr__(self) -> str:
        return f"ProcessSet(process_set_id={self.process_set_id}, ranks={self.ranks})"


global_process_set = ProcessSet([])
global_process_set.process_set_id = 0

_added: dict[int, ProcessSet] = {}


def id_of(process_set: ProcessSet) -> int:
    if process_set.process_set_id is None:
        raise ValueError(f"roundel: {process_set} has not been added; call add_process_set() first")
    return process_set.process_set_id


def add_process_set(process_set: ProcessSet | Iterable[int]) -> ProcessSet:
    """Makes a set usable. Every rank calls it, member or not, and all in the same order."""
    if not isinstance(process_set, ProcessSet):
        process_set = ProcessSet(process_set)
    if process_set.ranks is None:
        raise NotImplementedError("roundel: only init() takes a set that is a communicator")
    if any(process_set.ranks == each.ranks for each in (global_process_set, *_added.values())):
        raise ValueError(f"roundel: there is a set of ranks {process_set.ranks} already")

    number = interruptibly(_core.add_process_set, array.array("i", process_set.ranks).tobytes())
    process_set.process_set_id = number
    _added[number] = process_set
    return process_set


def remove_process_set(process_set: ProcessSet) -> bool:
    """Every rank calls it. False for the set of all ranks, and for one that is not in use."""
    if process_set.process_set_id not in _added:
        return False
    number = id_of(process_set)
    interruptibly(_core.remove_process_set, number)
    _added.pop(number).process_set_id = process_set.process_set_id = None
    return True


def forget_all() -> None:
    while _added:
        _added.popitem()[1].process_set_id = None
