"""Subsets of the ranks, which run collectives among themselves."""

from __future__ import annotations

import array
import operator
from collections.abc import Callable, Iterable
from typing import Any

from .. import _core
from . import rewind
from .blocking import interruptibly
from .place import place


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
        self._joins = 0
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
        """This process's number among the members. It raises ValueError if it is not one."""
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

# In their order. In an elastic job, one has no id while the job lacks some of its ranks.
_added: list[ProcessSet] = []
# Each addition and removal in this group, with its set.
_history: list[tuple[Callable[[ProcessSet], object], ProcessSet]] = []


def id_of(process_set: ProcessSet) -> int:
    if process_set.process_set_id is None:
        raise ValueError(f"roundel: {process_set} has not been added; call add_process_set() first")
    return process_set.process_set_id


def _add(ranks: list[int]) -> int:
    return interruptibly(_core.add_process_set, array.array("i", ranks).tobytes())


def _skip_id() -> None:
    """A traced graph holds its set's id, so each set has to get the same one in every group."""
    interruptibly(_core.remove_process_set, _add([0]))


def find_added(ranks: list[int]) -> ProcessSet | None:
    return next((each for each in _added if each.ranks == ranks), None)


def note_join(process_set: ProcessSet) -> None:
    process_set._joins += 1


def count_joins(process_set: ProcessSet) -> int:
    """A rank that has joined may have missed what the others did meanwhile."""
    return process_set._joins


def add_process_set(process_set: ProcessSet | Iterable[int]) -> ProcessSet:
    """Makes a set usable, and gives it. Every rank calls it, member or not, in the same order.

    It raises ValueError if a set has these ranks already, or if the job lacks one of them.
    """
    if not isinstance(process_set, ProcessSet):
        process_set = ProcessSet(process_set)
    if process_set.ranks is None:
        raise NotImplementedError("roundel: only init() takes a set that is a communicator")
    # The program may have been written for more ranks than a later group has.
    here = place()
    may_have_shrunk = here.epoch > 1
    taken = _added if may_have_shrunk else [global_process_set, *_added]
    if any(process_set.ranks == each.ranks for each in taken):
        raise ValueError(f"roundel: there is a set of ranks {process_set.ranks} already")

    if may_have_shrunk and max(process_set.ranks, default=0) >= here.size:
        _skip_id()
    else:
        process_set.process_set_id = _add(process_set.ranks)
    _added.append(process_set)
    _history.append((add_process_set, process_set))
    return process_set


def remove_process_set(process_set: ProcessSet) -> bool:
    """Takes a set out of use. Every rank calls it, member or not, in the same order.

    It gives False for the set of all ranks, and for one that is not in use.
    """
    number = process_set.process_set_id
    if number is None:
        if process_set in _added:
            _added.remove(process_set)
            _history.append((remove_process_set, process_set))
        return False
    found = next((each for each in _added if each.process_set_id == number), None)
    if found is None:
        return False
    interruptibly(_core.remove_process_set, number)
    _added.remove(found)
    _history.append((remove_process_set, found))
    found.process_set_id = process_set.process_set_id = None
    return True


def forget_all() -> None:
    while _added:
        _added.pop().process_set_id = None
    _history.clear()


def _mark() -> rewind.Rewind:
    """A newcomer makes these calls on its way to `elastic.run`. The function adds its own again."""
    earlier = list(_history)

    def repeat() -> None:
        for call, process_set in earlier:
            call(process_set)

    return repeat


rewind.register(_mark)
