"""Threads that wait for works, since a future has to complete without its owner."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable


class _Runner(threading.Thread):
    """A thread on which the callbacks of futures run."""


class Courier:
    """Runs errands in turn."""

    def __init__(self) -> None:
        self._errands: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = _Runner(target=self._run, name="roundel-futures", daemon=True)
        self._helpers: list[_Runner] = []
        self._lock = threading.Lock()

    def give(self, errand: Callable[[], None]) -> None:
        with self._lock:
            # A callback may wait for a future that it makes, which so cannot queue behind it.
            if isinstance(threading.current_thread(), _Runner):
                helper = _Runner(target=errand, name="roundel-future", daemon=True)
                helper.start()
                self._helpers = [*filter(_Runner.is_alive, self._helpers), helper]
                return
            if self._thread.ident is None:
                self._thread.start()
        self._errands.put(errand)

    def dismiss(self) -> None:
        """A thread that is inside PyTorch when Python exits would abort the process."""
        self._errands.put(None)
        if isinstance(threading.current_thread(), _Runner):
            return
        while busy := [each for each in (self._thread, *self._helpers) if each.is_alive()]:
            busy[0].join()

    def _run(self) -> None:
        while errand := self._errands.get():
            errand()
            del errand
