"""Which batches make an epoch, and how far this one has come.

Keras' own iterator decides when a pass over the data begins and when the data hears of an epoch's
end, so shuffles come out as in one process. Here it is given no data, and only counts. That makes
it a value which can be saved, and sent to a rank that joins.
"""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..._runtime.profiling import INPUT, Span
from ..._training.batches import Part
from . import _compat as compat
from ._sources import BEGIN, END, Data, Source

# Enough to spread the cost of a call, whatever steps_per_execution is. They are all in memory.
STEPS_AT_ONCE = 16


class _Events(compat.DataAdapter):  # type: ignore[misc,valid-type]
    def __init__(self, count: int | None) -> None:
        self._count = count
        self.seen: list[str] = []

    @property
    def num_batches(self) -> int | None:
        return self._count

    def on_epoch_begin(self) -> None:
        self.seen.append(BEGIN)

    def on_epoch_end(self) -> None:
        self.seen.append(END)


@dataclass(frozen=True)
class _Pass:
    number: int

    def __iter__(self) -> _Pass:
        return self

    def __next__(self) -> None:
        raise NotImplementedError("the feed reads the batches")


class _Schedule(compat.EpochIterator):  # type: ignore[misc,valid-type]
    passes = 0

    def _get_iterator(self) -> _Pass:
        self.passes += 1
        return _Pass(self.passes - 1)


@dataclass(frozen=True)
class Position:
    # As it was before the current epoch. It is copied before any use.
    schedule: Any
    executions: int = 0
    # The latest pass that has been read, and how many of its batches.
    number: int = -1
    taken: int = 0


class Feed:
    def __init__(self, data: Data, steps_per_execution: int, is_marked: bool) -> None:
        self._data, self._length = data, steps_per_execution
        self._waiting = Span(INPUT) if is_marked else contextlib.nullcontext()
        self._source: Source
        self.position: Any = None
        # The schedule of the epoch that is running, and the pass that it wants read.
        self._schedule: Any = None
        self._wanted = -1
        self._has_run_out = False
        # The pass that is open, and what has been read from it but not taken.
        self._number = -1
        self._parts: Iterator[Part] = iter(())
        self._ahead: list[Part] = []

    def connect(self) -> None:
        """It is a collective, and comes before the rest in each group."""
        self._source, self._number = self._data.source(), -1
        if self.position is None:
            events = _Events(self._source.count)
            schedule = _Schedule(
                events, steps_per_epoch=self._data.steps, steps_per_execution=self._length
            )
            self.position = Position(schedule)

    @property
    def count(self) -> int | None:
        count: int | None = self.position.schedule.num_batches
        return count

    def _keep(self, schedule: Any) -> None:
        self.position = Position(schedule, 0, self.position.number, self.position.taken)

    def reset(self) -> None:
        """Keras does so before fit() and before each evaluation."""
        schedule = copy.deepcopy(self.position.schedule)
        schedule.reset()
        self._keep(schedule)

    def executions(self) -> Iterator[tuple[int, int]]:
        """The first and last step of those that the epoch has left. For each, call
        has_more() and then take()."""
        schedule = self._schedule = copy.deepcopy(self.position.schedule)
        self._has_run_out = False
        with schedule.catch_stop_iteration():
            remaining = compat.executions_of(schedule)
            for first, last, current in itertools.islice(remaining, self.position.executions, None):
                self._data.follow(schedule.data_adapter.seen, current.number)
                self._wanted = current.number
                yield first, last
                if self._has_run_out:
                    raise StopIteration

    def end_epoch(self) -> None:
        self._keep(self._schedule)

    def catch_up(self) -> None:
        """Tells the data that its epoch has ended, which no recovery can undo."""
        schedule = self.position.schedule
        self._data.follow(schedule.data_adapter.seen, schedule.passes - 1)

    def _taken(self) -> int:
        return int(self.position.taken) if self.position.number == self._wanted else 0

    def peek(self, most: int = STEPS_AT_ONCE) -> list[Part]:
        """The next batches of the current execution. It is a collective."""
        if self._number != self._wanted:
            self._parts = self._source.open(self._wanted, self._taken())
            self._number, self._ahead = self._wanted, []
        if not self._ahead:
            with self._waiting:
                self._ahead = list(itertools.islice(self._parts, min(most, self._length)))
        return self._ahead

    def has_more(self) -> bool:
        self._has_run_out = not self.peek()
        return not self._has_run_out

    def take(self) -> Iterator[list[Part]]:
        """The batches of the current execution, a few at a time."""
        count = 0
        while count < self._length and self.peek(min(STEPS_AT_ONCE, self._length - count)):
            parts, self._ahead = self._ahead, []
            count += len(parts)
            yield parts
        done, taken = self.position.executions + 1, self._taken() + count
        self.position = Position(self.position.schedule, done, self._wanted, taken)

    def first_part(self) -> Part:
        """For building a model. It is still to be taken, unless end_epoch() follows."""
        if next(self.executions(), None) is None or not self.has_more():
            raise ValueError(f"roundel: {self._data.what} has no batches")
        return self._ahead[0]

    def forget_taken(self) -> None:
        """No recovery will go back before this position."""
        self._data.forget(self.position.number, self.position.taken)

    def close(self) -> None:
        self._parts, self._ahead = iter(()), []
        self._source.close(self.position.schedule.passes)
