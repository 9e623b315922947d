"""A table whose rows are dealt out to the ranks. The library decides who has which."""

from __future__ import annotations

import itertools
import operator
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from .. import _core
from .._init import init
from .._ops.collectives import alltoall
from .._runtime import rewind
from .._runtime.sharded import Sharded
from .initial import Distribution

# Whatever goes through a whole table holds a few arrays of this many elements at a time.
CHUNK_ELEMENTS = 1 << 18
# So many random rows are not alike on two ranks by chance.
_FINGERPRINT_ROWS = 64

_numbers = itertools.count(1)


class Rows(Protocol):
    """A framework's tensor with this rank's rows: those of a table, or of its optimizer's state."""

    dtype: str

    def take(self, rows: Any) -> Any:
        """Gives those rows as an array of bytes."""

    def put(self, rows: Any, values: Any) -> None:
        """Takes bytes as take() gives them."""

    def encode(self, numbers: Any) -> Any:
        """Turns an array of any floating-point dtype into such bytes."""

    def resize(self, count: int) -> None:
        """The values are lost."""


class Route(NamedTuple):
    """The way of a lookup, and of its gradient."""

    # For each id, its place among the distinct ones that this rank has asked for.
    positions: Any
    splits: Any
    # This rank's rows that anyone wants, and which of those each request that it got is for.
    rows: Any
    answers: Any
    received_splits: Any


def _size(value: Any, what: str) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < 1:
        raise ValueError(f"roundel: a ShardedEmbedding's {what} is {value!r}, not 1 or more")
    return operator.index(value)


class Table(Sharded):
    def __init__(self, rows: int, width: int, initial: Distribution, seed: int) -> None:
        self.shape = self.rows, self.width = _size(rows, "rows"), _size(width, "width")
        init()
        # Ranks that disagree on the shape then ask for different things.
        super().__init__(f"table {next(_numbers)} ({self.rows} x {self.width})")
        self.initial, self.seed = initial, seed
        self.padding: int | None = None
        self.is_trained = False
        # Whether its gradient is the ranks' mean, or else their sum.
        self.averages = True

    @property
    def own_rows(self) -> int:
        return -(-self.rows // self.members)

    @property
    def _fields(self) -> tuple[str, int, int]:
        return self.name, self.rows, self.members

    # Lookups

    def merge(self, requests: Any) -> tuple[Any, Any]:
        """Gives the distinct rows among those, and the place of each request among them."""
        rows, answers = np.empty_like(requests), np.empty_like(requests)
        count = _core.merge_requests(
            self._fields, requests.ctypes.data, len(requests), rows.ctypes.data, answers.ctypes.data
        )
        return rows[:count], answers

    def route(self, ids: Any) -> Route:
        """It is a collective. Any rank's id that is out of range raises ValueError on all."""
        self.require_current()
        ids = np.ascontiguousarray(ids, np.int64).reshape(-1)
        requests = np.empty(len(ids) + 2 * self.members, np.int64)
        splits, positions = np.empty(self.members, np.int64), np.empty_like(ids)
        arrays = requests.ctypes.data, splits.ctypes.data, positions.ctypes.data
        _core.route_ids(self._fields, ids.ctypes.data, len(ids), *arrays)
        asked, received = alltoall(requests[: splits.sum()], splits, name=f"{self.name}/ids")
        return Route(positions, splits, *self.merge(asked), received)

    # Going through the whole

    def _chunks(self, start: int, stop: int) -> Iterator[range]:
        step = max(CHUNK_ELEMENTS // self.width, 1)
        return (range(each, min(each + step, stop)) for each in range(start, stop, step))

    def _ids_of(self, rows: range) -> Any:
        ids = np.empty(len(rows), np.int64)
        _core.list_ids(self._fields, self.member, rows.start, len(rows), ids.ctypes.data)
        # Nothing ever reads the one row that may lie past the table.
        return np.minimum(ids, self.rows - 1)

    def _initial_rows(self, ids: Any) -> Any:
        values = self.initial.draw(self.seed, ids, self.width)
        values[ids == self.padding] = 0
        return values

    def _fill(self, own: Rows, rows_for: Callable[[Any], Any]) -> None:
        own.resize(self.own_rows)
        for rows in self._chunks(0, self.own_rows):
            own.put(np.asarray(rows), own.encode(rows_for(self._ids_of(rows))))

    def initialize(self, own: Rows) -> None:
        self._fill(own, self._initial_rows)

    def is_as_initialized(self, own: Rows) -> bool:
        if self.is_trained or self.origin:
            return False
        rows = next(self._chunks(0, self.own_rows))
        found, first = own.take(np.asarray(rows)), self._initial_rows(self._ids_of(rows))
        # It may have been made in float32, and widened since.
        return any(np.array_equal(found, own.encode(first.astype(each))) for each in ("f8", "f4"))

    def fingerprint(self, own: Rows) -> int | None:
        """Of a new table's first rows. Ranks have the same only if the program wrote them so.

        It is None for a constant, which may have a row of padding.
        """
        if self.is_trained or self.origin:
            return None
        found = own.take(np.arange(min(self.own_rows, _FINGERPRINT_ROWS)))
        return zlib.crc32(found) if len(set(map(bytes, found))) > 2 else None

    def assign(self, own: Rows, shape: Any, rows_for: Callable[[Any], Any]) -> int:
        """Takes this rank's rows of a whole, and gives a digest of that. It talks to no other."""
        if tuple(shape) != self.shape:
            raise ValueError(f"roundel: {self.name} cannot take values of shape {tuple(shape)}")
        self._fill(own, rows_for)
        sample = np.unique(np.linspace(0, self.rows - 1, 256).astype(np.int64))
        return 1 + zlib.crc32(own.encode(rows_for(sample)))

    def range_of(self, member: int) -> range:
        """The consecutive ids that a rank stores."""
        return range(self.rows)[member * self.own_rows :][: self.own_rows]

    def _rounds(self) -> Iterator[range]:
        """This rank's range in chunks, of which all ranks have as many."""
        own = self.range_of(self.member)
        return (own[each.start : each.stop] for each in self._chunks(0, self.own_rows))

    def fetch(self, own: Rows, ids: range) -> Any:
        """Gives those rows, from whoever has them. It is a collective."""
        route = self.route(np.arange(ids.start, ids.stop))
        answers = own.take(route.rows[route.answers])
        rows, _ = alltoall(answers, route.received_splits, name=f"{self.name}/stored rows")
        return rows[route.positions]

    def read_range(self, own: Rows) -> Iterator[Any]:
        return (self.fetch(own, ids) for ids in self._rounds())

    def is_wanted_here(self, root_rank: int | None) -> bool:
        if root_rank is not None and root_rank not in range(self.members):
            raise ValueError(f"roundel: root_rank is {root_rank!r}, among {self.members} ranks")
        return root_rank in (None, self.member)

    def read_whole(self, own: Rows, is_wanted: bool) -> Iterator[tuple[range, Any]]:
        """Every rank goes through it, and those that want the rows get them."""
        for ids in self._chunks(0, self.rows):
            rows = self.fetch(own, ids if is_wanted else range(0))
            if is_wanted:
                yield ids, rows

    def write_ranges(self, own: Rows, rows_for: Callable[[range], Any]) -> None:
        """Each rank brings the bytes of its range. It is a collective."""
        own.resize(self.own_rows)
        for ids in self._rounds():
            route, values = self.route(np.arange(ids.start, ids.stop)), rows_for(ids)
            sent = np.empty_like(values)
            sent[route.positions] = values
            rows, _ = alltoall(sent, route.splits, name=f"{self.name}/stored rows")
            own.put(route.rows[route.answers], rows)


def _mark() -> rewind.Rewind:
    first = next(_numbers)

    def number_again() -> None:
        global _numbers
        _numbers = itertools.count(first)

    number_again()
    return number_again


rewind.register(_mark)
