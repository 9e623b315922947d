"""Threads that wait for works, since a future has to complete without its owner."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable


class _CallbackThread(threading.Thread):
    """A thread on which the callbacks of futures run."""


class SerialExecutor:
    """Runs tasks one after another, on a thread that starts with the first."""

    def __init__(self) -> None:
        self._tasks: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = _CallbackThread(target=self._run, name="roundel-futures", daemon=True)
        self._helpers: list[_CallbackThread] = []
        self._lock = threading.Lock()

    def submit(self, task: Callable[[], None]) -> None:
        with self._lock:
            # A callback may wait for a future that it makes, which so cannot queue behind it.
            if isinstance(threading.current_thread(), _CallbackThread):
                helper = _CallbackThread(target=task, name="roundel-future", daemon=True)
                helper.start()
                self._helpers = [*filter(_CallbackThread.is_alive, self._helpers), helper]
                return
            if self._thread.ident is None:
                self._thread.start()
        self._tasks.put(task)

    def shutdown(self) -> None:
        """A thread that is inside PyTorch when Python exits would abort the process."""
        self._tasks.put(None)
        if isinstance(threading.current_thread(), _CallbackThread):
            return
        while busy := [each for each in (self._thread, *self._helpers) if each.is_alive()]:
            busy[0].join()

    def _run(self) -> None:
        while task := self._tasks.get():
            task()
            del task
