"""Cheap ways to learn whether the members think alike. A rank that has joined has no say."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._ops.objects import allgather_object
from .._ops.operations import ALLREDUCE, DTYPES, REDUCTIONS, Max
from .._ops.plans import Plan
from .._runtime.place import rank
from .._runtime.process_sets import ProcessSet, id_of

# A digest and its negative both fit an int64.
DIGEST_MASK = (1 << 62) - 1
MOST_RANKS_NAMED = 8


class Bounds(NamedTuple):
    lowest: int
    highest: int

    @property
    def differ(self) -> bool:
        return self.lowest != self.highest


def digest_of(text: str) -> int:
    """Unlike hash(), it is the same in every process."""
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little") & DIGEST_MASK


def plan_bounds(numbers: Sequence[int], name: str, members: ProcessSet) -> Plan[list[Bounds]]:
    """The range of each number over the members, from one small all-reduce."""
    both = np.array([*numbers, *(-each for each in numbers)], np.int64)
    address = both.ctypes.data
    op_params = REDUCTIONS[Max], 0, 1.0, 1.0, id_of(members), 0, 0, False, 0

    def finish(_: object) -> list[Bounds]:
        found = both.tolist()
        return [Bounds(-low, high) for high, low in zip(found, found[len(numbers) :])]

    operation = ALLREDUCE, name, address, address, both.shape, DTYPES["int64"], op_params
    return Plan((operation,), both, finish)


def bounds(numbers: Sequence[int], name: str, members: ProcessSet) -> list[Bounds]:
    return plan_bounds(numbers, name, members).run()


def gather(value: Any, name: str, members: ProcessSet) -> dict[int, Any]:
    """Each member's value, by its rank in the job, in ascending order."""
    return dict(allgather_object((rank(), value), name, process_set=members))


def disagreements(tables: dict[int, dict[Any, Any]]) -> dict[Any, list[int]]:
    """For each key on which the ranks' tables differ, the ranks that differ from the first."""
    first = next(iter(tables.values()))
    found: dict[Any, list[int]] = {}
    for key in dict.fromkeys(key for table in tables.values() for key in table):
        if ranks := [each for each, table in tables.items() if table.get(key) != first.get(key)]:
            found[key] = ranks
    return found


def spell_ranks(ranks: Iterable[int]) -> str:
    ranks = list(ranks)
    named, more = ", ".join(map(str, ranks[:MOST_RANKS_NAMED])), len(ranks) - MOST_RANKS_NAMED
    return f"rank{'s' * (len(ranks) > 1)} {named}" + f" and {more} more" * (more > 0)
