"""SIGTERM as a notice to leave the job at the next commit."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

_taken_at: float | None = None
_earlier_handlers: list[Any] = []


def is_given() -> bool:
    return _taken_at is not None


def is_older_than(seconds: float, not_before: float) -> bool:
    return _taken_at is not None and time.monotonic() > max(_taken_at, not_before) + seconds


def _take(*_: object) -> None:
    global _taken_at

    _taken_at = _taken_at or time.monotonic()


def _restore_in_child() -> None:
    """multiprocessing ends its workers with SIGTERM, and then waits for them."""
    if _earlier_handlers and signal.getsignal(signal.SIGTERM) is _take:
        signal.signal(signal.SIGTERM, _earlier_handlers[0])


os.register_at_fork(after_in_child=_restore_in_child)


@contextlib.contextmanager
def listening() -> Iterator[None]:
    # No other thread may set a handler.
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = signal.signal(signal.SIGTERM, _take)
    _earlier_handlers.append(signal.SIG_DFL if earlier is None else earlier)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, _earlier_handlers.pop())
