"""How a rank gets its rows of each global batch, for each kind of data."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._ops.objects import broadcast_object
from ..._runtime.place import place, rank
from ..._runtime.process_sets import global_process_set
from ..._training import inputs
from ..._training.agreement import bounds, gather
from ..._training.batches import Part, combine, rows_of, scatter
from ..._training.shares import share_of
from .._backend import NAME, to_numpy
from . import _compat as compat
from ._backend import ArrayRows, batches, iterating
from ._holdings import require_same_holdings

BEGIN, END = "on_epoch_begin", "on_epoch_end"
# It is Keras' own.
DEFAULT_BATCH_SIZE = 32


class Source:
    """It serves one group of ranks."""

    # The batches in a pass, if that is known.
    count: int | None

    def open(self, number: int, skip: int) -> Iterator[Part]:
        """That pass, without its first batches. It and each of its items are collectives."""
        raise NotImplementedError

    def close(self, passes: int) -> None:
        """One process would have begun that many, which decides the order in a later call."""


class _Reader:
    """Reads data on this rank as Keras would, and can read the latest batches again."""

    def __init__(self, adapter: Any, past_events: list[str], keeps: bool) -> None:
        self.adapter, self._keeps = adapter, keeps
        self._start_pass = iterating(adapter)
        self._number = -1
        self._batches: Iterator[Any] = iter(())
        self._kept: collections.deque[Any] = collections.deque()
        self._read = 0
        # Beginning an epoch may start workers, whose batches would then be left over.
        for each in [*(each for each in past_events[:-1] if each == END), *past_events[-1:]]:
            getattr(adapter, each)()

    def begin(self, number: int) -> None:
        while self._number < number:
            self._batches, self._read = self._start_pass(), 0
            self._number += 1
            self._kept.clear()

    def open(self, number: int, skip: int) -> Iterator[Any]:
        if number < self._number or (number == self._number and skip < self._first_kept()):
            self._number = number - 1
        self.begin(number)
        return itertools.chain(list(self._kept)[skip - self._first_kept() :], self._go_on(skip))

    def _first_kept(self) -> int:
        return self._read - len(self._kept)

    def _go_on(self, skip: int) -> Iterator[Any]:
        for batch in self._batches:
            self._read += 1
            if self._read <= skip:
                self._kept.clear()
                continue
            if self._keeps:
                self._kept.append(batch)
            yield batch

    def forget(self, number: int, taken: int) -> None:
        while number == self._number and self._kept and self._first_kept() < taken:
            self._kept.popleft()


@dataclass
class Data:
    """The data of one call. It outlasts the groups of an elastic job, and so do its readers."""

    what: str
    x: Any
    y: Any = None
    sample_weight: Any = None
    batch_size: int | None = None
    steps: int | None = None
    shuffle: Any = False
    class_weight: Any = None
    # Whether rows must come in order, and whether each epoch starts over from the first.
    is_ordered: bool = False
    starts_over: bool = False

    def __post_init__(self) -> None:
        self._events: list[str] = []
        self._reader: _Reader | None = None
        # The latest shuffle of arrays, with the number of its pass.
        self.order: tuple[int, Any] | None = None
        self.are_arrays = bool(compat.are_arrays((self.x, self.y, self.sample_weight)))

    def adapter(self, **changes: Any) -> Any:
        names = "x", "y", "sample_weight", "batch_size", "shuffle", "class_weight"
        arguments = {name: getattr(self, name) for name in names} | changes
        return compat.adapter_for(**arguments, steps_per_epoch=self.steps)

    def reader(self, adapter: Callable[[], Any]) -> _Reader:
        if self._reader is None:
            self._reader = _Reader(adapter(), self._events, keeps=place().epoch > 0)
        return self._reader

    def follow(self, events: list[str], number: int) -> None:
        """Tells the data of those that it has not heard of, and that this pass has begun."""
        for each in events[len(self._events) :]:
            self._events.append(each)
            if self._reader is not None:
                getattr(self._reader.adapter, each)()
        if self._reader is not None:
            self._reader.begin(number)

    def forget(self, number: int, taken: int) -> None:
        if self._reader is not None and not self.are_arrays:
            self._reader.forget(number, taken)

    def is_sharded(self) -> bool:
        """It is a collective."""
        if compat.is_tf_dataset(self.x):
            from ...tensorflow._pipeline import is_sharded

            return is_sharded(self.x, self.what)
        replicas = getattr(getattr(self.x, "sampler", None), "num_replicas", 1)
        is_marked = inputs.is_sharded((self.x, self.y)) or replicas > 1
        return bool(bounds([is_marked], "sharded", global_process_set)[0].highest)

    def source(self) -> Source:
        """It is a collective."""
        if self.is_sharded():
            return _Shards(self)
        if self.are_arrays:
            return _Arrays(self)
        if NAME == "tensorflow" and compat.is_tf_dataset(self.x):
            from ...tensorflow._pipeline import Pipeline

            pipeline = Pipeline.of(self.x)
            if pipeline is not None and not (pipeline.shuffles_endlessly and self.starts_over):
                return _Divided(self, pipeline)
        require_same_holdings(self.x, self.what)
        return _Scattered(self)


class _Arrays(Source):
    """Every rank has all the rows, and takes its own."""

    def __init__(self, data: Data) -> None:
        adapter = data.adapter()
        arrays, self._length = compat.arrays_of(adapter)
        self._data, self._rows = data, ArrayRows(arrays)
        self.count, self._batch_size = adapter.num_batches, adapter.batch_size
        found = self._rows.sample(inputs.sampled_rows(self._length))
        inputs.require_same([np.array(self._length), *map(inputs.excerpt, found)], data.what)
        # The order within a batch makes no difference.
        self._shuffles = bool(data.shuffle) and data.shuffle != "batch"
        # Each pass on PyTorch draws from the global generator, and so changes later shuffles.
        if rank() == 0 and (self._shuffles or NAME == "torch"):
            self._numbers()

    def _numbers(self) -> _Reader:
        """Keras shuffles the rows' numbers as it would the rows."""
        numbers = np.arange(self._length)
        return self._data.reader(
            lambda: compat.adapter_for(numbers, batch_size=self._length, shuffle=self._shuffles)
        )

    def _order(self, number: int) -> Any:
        if not self._shuffles:
            return np.arange(self._length)
        if rank() == 0 and (self._data.order is None or self._data.order[0] != number):
            self._data.order = number, to_numpy(next(self._numbers().open(number, 0)))
        self._data.order = broadcast_object(self._data.order, 0, "order")
        return self._data.order and self._data.order[1].astype(np.int64)

    def open(self, number: int, skip: int) -> Iterator[Part]:
        order, here = self._order(number), place()
        starts = range(skip * self._batch_size, self._length, self._batch_size)
        totals = [min(self._batch_size, self._length - each) for each in starts]
        shares = [share_of(each, here.rank, here.size) for each in totals]
        own = [
            order[start + rows.start : start + rows.stop]
            for start, rows in zip(starts, map(rows_of, shares))
        ]
        return zip(self._rows.read(own), shares)


class _Divided(Source):
    """Every rank runs its own version of a tf.data pipeline."""

    def __init__(self, data: Data, pipeline: Any) -> None:
        self._pipeline, self._what = pipeline, data.what
        self.count = data.adapter(class_weight=None).num_batches
        self._finish = compat.class_weighting(data.class_weight) if data.class_weight else None
        self._way = pipeline.agree(may_shard_files=not data.is_ordered and place().epoch == 0)

    def open(self, number: int, skip: int) -> Iterator[Part]:
        from ...tensorflow._pipeline import parts_of

        return parts_of(self._pipeline.dataset(number, skip), self._way, self._what, self._finish)

    def close(self, passes: int) -> None:
        self._pipeline.passes += passes


class _Scattered(Source):
    """Rank 0 reads, since nothing says that the others would get the same batches."""

    def __init__(self, data: Data) -> None:
        self._what = data.what
        self._reader = data.reader(data.adapter) if rank() == 0 else None
        count = self._reader and self._reader.adapter.num_batches
        self.count: int | None = broadcast_object(count, 0, "batches")

    def open(self, number: int, skip: int) -> Iterator[Part]:
        own = None if self._reader is None else self._reader.open(number, skip)
        return scatter(own, batches, self._what)


class _Shards(Source):
    """Every rank reads the rows that the program has given it."""

    def __init__(self, data: Data) -> None:
        here = place()
        if here.epoch > 0:
            raise ValueError(
                f"roundel: {data.what} is sharded, but an elastic job changes its ranks; give "
                "every rank all the data"
            )
        if data.is_ordered:
            raise ValueError(
                "roundel: predict() cannot tell in which order the rows of sharded data belong; "
                "give every rank all of it, or call predict_on_batch() for this rank's rows"
            )
        adapter: Callable[..., Any] = data.adapter
        if data.are_arrays and (data.batch_size or not data.steps):
            total = data.batch_size or DEFAULT_BATCH_SIZE
            if total < here.size:
                raise ValueError(
                    f"roundel: batch_size is the global batch, and {total} leaves no rows for "
                    f"some of the {here.size} shards"
                )
            rows = share_of(total, here.rank, here.size).rows
            adapter = functools.partial(adapter, batch_size=rows)
        self._what, self._reader = data.what, data.reader(adapter)
        counts = gather(self._reader.adapter.num_batches, "batches", global_process_set).values()
        self.count = None if None in counts else max(counts)

    def open(self, number: int, skip: int) -> Iterator[Part]:
        return combine(self._reader.open(number, skip), batches, self._what)
