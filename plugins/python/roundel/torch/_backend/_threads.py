"""The threads that carry operations on while the program does not wait for them."""

from __future__ import annotations

import collections
import queue
import threading
from collections.abc import Callable

from .._compat import is_in_backward

Task = Callable[[], None]

_own = threading.local()


def set_foreground(is_foreground: bool) -> None:
    _own.is_foreground = is_foreground


def is_background() -> bool:
    """Whether the program can go on while this thread waits, as it does beside a checkpoint writer.
    It cannot for the main thread, one that has made a group, or a backward pass."""
    try:
        return not _own.is_foreground
    except AttributeError:
        return threading.current_thread() is not threading.main_thread() and not is_in_backward()


class _PoolThread(threading.Thread):
    pass


def is_pool_thread() -> bool:
    return isinstance(threading.current_thread(), _PoolThread)


class ThreadPool:
    """A task may wait for any length of time, so none queues behind another. The standard library's
    pool would make Python wait for them before the exit handler that ends them."""

    def __init__(self) -> None:
        self._tasks: queue.SimpleQueue[Task | None] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._threads: list[_PoolThread] = []

    def submit(self, task: Task) -> None:
        self._tasks.put(task)
        if not self._idle.acquire(blocking=False):
            thread = _PoolThread(target=self._run, name="roundel-work", daemon=True)
            thread.start()
            self._threads.append(thread)

    def _run(self) -> None:
        while task := self._tasks.get():
            task()
            del task
            self._idle.release()

    def shutdown(self) -> None:
        """A thread that is inside PyTorch when Python exits would abort the process."""
        while self._threads:
            threads, self._threads = self._threads, []
            for _ in threads:
                self._tasks.put(None)
            for each in [] if is_pool_thread() else threads:
                each.join()
        self._idle = threading.Semaphore(0)


class SerialExecutor:
    """Runs tasks one after another, and has a thread of the pool only while there are any."""

    def __init__(self, pool: ThreadPool) -> None:
        self._pool = pool
        self._tasks: collections.deque[Task] = collections.deque()
        self._lock = threading.Lock()

    def submit(self, task: Task) -> None:
        with self._lock:
            self._tasks.append(task)
            is_first = len(self._tasks) == 1
        if is_first:
            self._pool.submit(self._run)

    def _run(self) -> None:
        has_more = True
        while has_more:
            self._tasks[0]()
            with self._lock:
                # Its tensors are freed outside the lock, since that can run any code.
                done = self._tasks.popleft()
                has_more = bool(self._tasks)
            del done
