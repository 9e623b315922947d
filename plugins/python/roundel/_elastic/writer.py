"""Writes the latest commit on a thread of its own, so that training never waits for a disk."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable

SHORTEST_PAUSE_SECONDS = 1.0
# So a large state keeps the disk and a core busy for a tenth of the time.
PAUSE_PER_WRITING_SECOND = 9


class Writer:
    """Of the jobs that it is given while it writes or pauses, it runs only the last."""

    def __init__(self, describe_failure: Callable[[Exception], str]) -> None:
        self._describe_failure = describe_failure
        self._changed = threading.Condition()
        self._pending: Callable[[], None] | None = None
        self._is_urgent = self._is_busy = self._is_closing = False
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._run, name="roundel-writer", daemon=True)
        self._thread.start()

    def submit(self, job: Callable[[], None], is_urgent: bool) -> None:
        """An urgent job cuts the pause short."""
        with self._changed:
            is_awaited = self._pending is None or is_urgent
            self._pending = job
            self._is_urgent |= is_urgent
            if is_awaited:
                self._changed.notify()

    def flush(self) -> None:
        """Waits until every job that was submitted has run, or been replaced."""
        with self._changed:
            self._is_urgent = self._pending is not None
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._pending is None and not self._is_busy)

    def close(self) -> Exception | None:
        """Waits for the last job, and gives what that raised."""
        with self._changed:
            self._is_closing = True
            self._changed.notify()
        self._thread.join()
        return self._error

    def _run_next(self, pause: float) -> float | None:
        """Gives the seconds that the job took, or None if there will be no more."""
        with self._changed:
            self._changed.wait_for(lambda: self._is_urgent or self._is_closing, pause)
            self._changed.wait_for(lambda: self._pending or self._is_closing)
            job, self._pending, self._is_urgent = self._pending, None, False
            self._is_busy = job is not None
        if job is None:
            return None
        start = time.monotonic()
        try:
            job()
            self._error = None
        except Exception as error:
            if repr(error) != repr(self._error):
                print(self._describe_failure(error), file=sys.stderr)
            # Its frames hold the state's copy.
            self._error = error.with_traceback(None)
        with self._changed:
            self._is_busy = False
            self._changed.notify_all()
        return time.monotonic() - start

    def _run(self) -> None:
        pause = 0.0
        while (seconds := self._run_next(pause)) is not None:
            pause = max(SHORTEST_PAUSE_SECONDS, PAUSE_PER_WRITING_SECOND * seconds)
