"""Marks the waits for a program's data in the timeline."""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterable, Iterator
from typing import Any

from ._runtime.profiling import INPUT, Span


class _TimedIterable:
    """It passes for the loader in all else."""

    def __init__(self, source: Iterable[Any]) -> None:
        self._source = source

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_source"), name)

    def __len__(self) -> int:
        return len(self._source)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Any]:
        with Span(INPUT):
            return _TimedIterator(iter(self._source))


class _TimedIterator:
    """A generator would end at the first exception, while a loader goes on after a bad batch."""

    def __init__(self, items: Iterator[Any]) -> None:
        self._items = items

    def __iter__(self) -> _TimedIterator:
        return self

    def __next__(self) -> Any:
        with Span(INPUT):
            return next(self._items)


def timed_input(source: Any) -> Any:
    """Wraps a tf.data.Dataset, a loader or any iterable, and marks each wait for an item."""
    tf = sys.modules.get("tensorflow")
    if tf is not None and isinstance(source, tf.data.Dataset):
        from .tensorflow._timed import timed_dataset

        return timed_dataset(source)
    if not isinstance(source, Iterable) and not hasattr(source, "__getitem__"):
        raise TypeError(f"roundel: timed_input() cannot iterate over a {type(source).__name__}")
    if isinstance(source, Generator):
        # Keras goes by the type.
        return (item for item in _TimedIterator(source))
    return _TimedIterator(source) if isinstance(source, Iterator) else _TimedIterable(source)
