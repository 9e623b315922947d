"""Whether the ranks were given the same data, or each its own part of it."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from .._core import MismatchError
from .._ops.objects import broadcast_object
from .._runtime.process_sets import global_process_set
from .agreement import gather, spell_ranks

T = TypeVar("T")

# Another order or another shard shows in any few rows.
SAMPLED_ROWS, SAMPLED_COLUMNS = 64, 64
# Unlike processors may round a program's preprocessing differently.
TOLERANCE = 1e-3

_sharded: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def _leaves(data: Any) -> Iterator[Any]:
    if isinstance(data, (tuple, list, Mapping)):
        for each in data.values() if isinstance(data, Mapping) else data:
            yield from _leaves(each)
    elif data is not None:
        yield data


def sharded(data: T) -> T:
    """Says that these are this rank's own rows, which no other rank has, and returns the object.

    It takes arrays, a data set, a loader or a generator. A distributed model then reads all of it
    on this rank, and each batch that it gives is this rank's part of a global batch.
    """
    for each in _leaves(data):
        if isinstance(each, (str, bytes, int, float)):
            raise TypeError(
                f"roundel: sharded() takes arrays or a data set, not a {type(each).__name__}"
            )
        _sharded[id(each)] = each
    return data


def is_sharded(data: Any) -> bool:
    return any(id(each) in _sharded for each in _leaves(data))


def sampled_rows(count: int) -> Any:
    return np.linspace(0, count - 1, min(count, SAMPLED_ROWS)).astype(np.int64)


def excerpt(rows: Any) -> Any:
    """Some values of each row. Hosts may have the same files in different folders."""
    rows = np.atleast_1d(rows)
    table = rows.reshape(len(rows), rows.size // max(len(rows), 1))
    table = table[:, :: max(table.shape[1] // SAMPLED_COLUMNS, 1)]
    if table.dtype.kind in "OSU":
        return np.array([repr(each).rpartition("/")[2][:SAMPLED_COLUMNS] for each in table.flat])
    return table


def _are_close(one: Any, other: Any) -> bool:
    one, other = np.asarray(one), np.asarray(other)
    if one.shape != other.shape or one.dtype != other.dtype or one.dtype.kind not in "fc":
        return bool(np.array_equal(one, other))
    scale = np.abs(one[np.isfinite(one)]).mean() if np.isfinite(one).any() else 0
    return bool(np.allclose(one, other, TOLERANCE, TOLERANCE * scale, equal_nan=True))


def ranks_that_differ(excerpts: Sequence[Any]) -> list[int]:
    """Those whose excerpts are not rank 0's. It is a collective."""
    first = broadcast_object(excerpts, 0, "excerpts")
    is_same = len(first) == len(excerpts) and all(map(_are_close, first, excerpts))
    return [
        rank for rank, its in gather(is_same, "same data", global_process_set).items() if not its
    ]


def require_same(excerpts: Sequence[Any], what: str) -> None:
    if ranks := ranks_that_differ(excerpts):
        raise MismatchError(
            f"roundel: {what} on {spell_ranks(ranks)} is not rank 0's. Give every rank the same "
            "rows in the same order, with a seed for any random split or noise. If each rank has "
            "rows of its own, say so with hvd.sharded(data)"
        )
