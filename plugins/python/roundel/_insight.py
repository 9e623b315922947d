"""Where the time goes: counters, the timeline, and what a program marks in it."""

from __future__ import annotations

import contextlib
import os
from typing import Any

from . import _core
from ._place import is_initialized

OTHER, STEP, INPUT = range(3)

# Those of torch.distributed. In a program without init(), the oldest is the job.
own_groups: list[_core.Group] = []


def _subject() -> _core.Group | None:
    return own_groups[0] if own_groups and not is_initialized() else None


def counters() -> dict[str, Any]:
    """This rank's totals since init(). `fusion_ratio` is its operations for each batch."""
    totals = _core.counters(_subject())
    return totals | {"fusion_ratio": totals["operations"] / max(totals["batches"], 1)}


def start_timeline(file_path: str | os.PathLike[str], mark_cycles: bool = False) -> None:
    """Records all ranks into one trace. Only rank 0's call has any effect."""
    _core.record(_subject(), os.fsencode(file_path))


def stop_timeline() -> None:
    """On rank 0, it returns once the trace is complete."""
    _core.record(_subject())


class Span(contextlib.ContextDecorator):
    """One that is begun and never ended leaves no mark."""

    def __init__(self, kind: int, name: str | None = None) -> None:
        self._kind, self._name = kind, name

    def _recreate_cm(self) -> Span:
        return Span(self._kind, self._name)

    def __enter__(self) -> None:
        self._begun = _core.begin_span(_subject(), self._kind, self._name)

    def __exit__(self, *exception: object) -> None:
        _core.end_span(_subject(), self._kind, self._name, self._begun)


def span(name: str) -> Span:
    """Gives a stretch of time a name in the timeline. It works with `with`, or as a decorator."""
    return Span(OTHER, name)


def step(name: str | None = None) -> Span:
    """The same for one step of training, which is what `roundel report` explains."""
    return Span(STEP, name)
