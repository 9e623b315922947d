"""Where this rank stands in the job."""

from __future__ import annotations

from typing import NamedTuple

from .. import _core


class Place(NamedTuple):
    rank: int
    size: int
    local_rank: int
    local_size: int
    cross_rank: int
    cross_size: int
    homogeneous: int
    set_rank: int
    set_size: int
    epoch: int


def place(process_set: int = 0) -> Place:
    return Place(*_core.place(process_set))


def is_initialized() -> bool:
    """Whether init() has been called, and shutdown() has not."""
    try:
        place()
    except ValueError:
        return False
    return True


def rank() -> int:
    """This process's number in the job, from 0."""
    return place().rank


def size() -> int:
    """The number of processes in the job."""
    return place().size


def local_rank() -> int:
    """This process's number among those of its host."""
    return place().local_rank


def local_size() -> int:
    """The number of processes on this host."""
    return place().local_size


def cross_rank() -> int:
    """This process's number among those that have its local rank."""
    return place().cross_rank


def cross_size() -> int:
    """The number of processes that have this one's local rank."""
    return place().cross_size


def is_homogeneous() -> bool:
    """Whether all hosts have as many processes."""
    return bool(place().homogeneous)
