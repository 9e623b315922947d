"""SIGTERM as a notice to leave the job at the next commit."""

from __future__ import annotations

import contextlib
import signal
import threading
import time
from collections.abc import Iterator

_taken_at: float | None = None


def is_given() -> bool:
    return _taken_at is not None


def is_older_than(seconds: float, not_before: float) -> bool:
    return _taken_at is not None and time.monotonic() > max(_taken_at, not_before) + seconds


def _take(*_: object) -> None:
    global _taken_at

    _taken_at = _taken_at or time.monotonic()


@contextlib.contextmanager
def listening() -> Iterator[None]:
    # No other thread may set a handler.
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = signal.signal(signal.SIGTERM, _take)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL if earlier is None else earlier)
