"""Where the time goes: counters, the timeline, and what a program marks in it."""

from __future__ import annotations

import contextlib
import os
from typing import Any

from .. import _core
from .place import is_initialized

OTHER, STEP, INPUT = range(3)
# The name of an INPUT span that is only presumed to be a wait for data. The report says so.
INFERRED_INPUT = "inferred input"

# Those of torch.distributed. In a program without init(), the oldest is the job.
own_groups: list[_core.Group] = []


def _subject() -> _core.Group | None:
    return own_groups[0] if own_groups and not is_initialized() else None


def counters() -> dict[str, Any]:
    """A new dict of this rank's totals since init(). `fusion_ratio` is operations per batch."""
    totals = _core.counters(_subject())
    return totals | {"fusion_ratio": totals["operations"] / max(totals["batches"], 1)}


def count_step() -> None:
    """Says that an optimizer takes a step, for `roundel status`. It does nothing before init()."""
    _core.count_step(_subject())


def start_timeline(file_path: str | os.PathLike[str], mark_cycles: bool = False) -> None:
    """Records all ranks into one trace. Only rank 0's call has any effect.

    `mark_cycles` has none, since there are no cycles.
    """
    _core.record_timeline(_subject(), os.fsencode(file_path))


def stop_timeline() -> None:
    """Ends the trace. Only rank 0's call has any effect, and returns once the file is complete."""
    _core.record_timeline(_subject())


def is_recording() -> bool:
    """Whether this rank's marks go into a timeline. It is False before init().

    The other ranks hear of rank 0's start_timeline() or stop_timeline() a moment after it, so the
    answer must never decide whether a collective is called.
    """
    return _core.is_recording(_subject())


class _OwnMarks:
    """The spans of `with` statements, by their kind. Marks that are inferred give way to them."""

    def __init__(self) -> None:
        self.is_open = [False] * 3
        self.ended = [0] * 3


own_marks = _OwnMarks()


class Span(contextlib.ContextDecorator):
    """One that is begun and never ended leaves no mark."""

    def __init__(self, kind: int, name: str | None = None) -> None:
        self._kind, self._name = kind, name

    def _recreate_cm(self) -> Span:
        return Span(self._kind, self._name)

    def begin(self) -> None:
        self._begun = _core.begin_span(_subject(), self._kind, self._name)

    def end(self) -> None:
        _core.end_span(_subject(), self._kind, self._name, self._begun)

    def __enter__(self) -> None:
        own_marks.is_open[self._kind] = True
        self.begin()

    def __exit__(self, *exception: object) -> None:
        self.end()
        own_marks.is_open[self._kind] = False
        own_marks.ended[self._kind] += 1


def span(name: str) -> Span:
    """Names a stretch of this rank's time in the timeline. Use it with `with`, or to decorate."""
    return Span(OTHER, name)


def step(name: str | None = None) -> Span:
    """As span(), for one step of training, which is what `roundel report` explains."""
    return Span(STEP, name)
