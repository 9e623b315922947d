"""Operations that cannot start when they are issued, since a call must not block for that."""

from __future__ import annotations

import collections
import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from .._cuda import using
from ._threads import SerialExecutor, ThreadPool
from ._work import SLICE_SECONDS, Launch

if TYPE_CHECKING:
    from ._work import Work

# A caller that waits at once starts it sooner without another thread in its way.
_LEFT_TO_CALLER_SECONDS = 0.001

# It waits for so many seconds at most, in the background or not, and tells whether it is met.
Condition = Callable[[bool, float], bool]


class Deferred:
    """It starts after those before it in its queue, once `earlier` have settled and `condition` is
    met. Whichever thread gets there first starts it, and several may be waiting."""

    def __init__(
        self,
        queue: StartQueue,
        start: Callable[[], Launch],
        earlier: Sequence[Work],
        condition: Condition | None,
        device: int | None,
    ) -> None:
        self._queue = queue
        self._start: Callable[[], Launch] | None = start
        self._earlier, self._condition = earlier, condition
        self._stream = None if device is None else torch.cuda.current_stream(device)
        self._lock = threading.Lock()
        self._outcome: Launch | Exception | None = None

    @property
    def has_started(self) -> bool:
        return self._outcome is not None

    def try_to_start(self, is_background: bool, seconds: float) -> bool:
        for each in self._earlier:
            if not each.advance(is_background, seconds):
                return False
            each.settle_aside()
        failure = None
        try:
            condition = self._condition
            if condition is not None and not condition(is_background, seconds):
                return False
        except Exception as error:
            failure = error
        with self._lock:
            if self._start is not None:
                self._outcome = failure or self._launch(self._start)
                self._start, self._earlier, self._condition = None, (), None
                self._queue.remove_first()
        return True

    def _launch(self, start: Callable[[], Launch]) -> Launch | Exception:
        try:
            with contextlib.nullcontext() if self._stream is None else using(self._stream):
                return start()
        except Exception as error:
            return error

    def wait_briefly(self, is_background: bool, seconds: float, /) -> bool:
        if not self._queue.start_through(self, is_background, seconds):
            return False
        outcome = self._outcome
        return not isinstance(outcome, Launch) or outcome.pending.wait_briefly(
            is_background, seconds
        )

    def wait(self) -> Any:
        outcome = self._outcome
        if isinstance(outcome, Exception):
            raise outcome
        assert outcome is not None
        return outcome.finish(outcome.pending.wait())


class StartQueue:
    """Deferred operations that have to reach the library in the order of their issue."""

    def __init__(self, pool: ThreadPool) -> None:
        self._waiting: collections.deque[Deferred] = collections.deque()
        self._starter = SerialExecutor(pool)

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def defer(
        self,
        start: Callable[[], Launch],
        earlier: Sequence[Work],
        device: int | None,
        condition: Condition | None = None,
    ) -> Launch:
        deferred = Deferred(self, start, earlier, condition, device)
        due = time.monotonic() + _LEFT_TO_CALLER_SECONDS

        def run() -> None:
            if not deferred.has_started:
                time.sleep(max(due - time.monotonic(), 0))
            while not self.start_through(deferred, True, SLICE_SECONDS):
                pass

        self._waiting.append(deferred)
        self._starter.submit(run)
        return Launch(deferred, lambda result: result)

    def start_through(self, last: Deferred, is_background: bool, seconds: float) -> bool:
        while not last.has_started:
            with contextlib.suppress(IndexError):
                first = self._waiting[0]
                if not last.has_started and not first.try_to_start(is_background, seconds):
                    return False
        return True

    def remove_first(self) -> None:
        self._waiting.popleft()
