"""An operation in flight, as torch.distributed sees it.

To settle a work is to take its result from the library and to write what is left of its outputs.
That happens once, on whichever thread first finds it complete.
"""

from __future__ import annotations

import contextlib
import datetime
import functools
import math
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import torch
import torch.distributed as dist

from ..._core import MismatchError, RoundelError
from .. import _launch_order
from .._compat import is_in_backward
from .._cuda import record_use, using
from .._timeline import after_overlap
from . import _callbacks, _threads
from ._compat import never_compiled
from ._profiler import Range

# Signals get their turn this often during a wait.
SLICE_SECONDS = 0.1

# Earlier, C++ does not keep alive the Python side of an object that it is given.
_NEEDS_KEEPING = torch.__version__ < "2.7"
_MOST_KEPT = 1024
_kept: dict[int, Work] = {}
_kept_lock = threading.RLock()

# Set once an operation has failed because of what became of another rank.
peer_failed = threading.Event()


@contextlib.contextmanager
def closing_own_group() -> Iterator[None]:
    """What fails meanwhile says nothing about the other ranks."""
    had_failed = peer_failed.is_set()
    try:
        yield
    finally:
        if not had_failed:
            peer_failed.clear()


class Pending(Protocol):
    def wait_briefly(self, is_background: bool, seconds: float, /) -> bool: ...
    def wait(self) -> Any: ...


class Launch(NamedTuple):
    """`finish` takes what `pending` gives, and returns the tensors of the result. On a device, both
    only put work on the current stream."""

    pending: Pending
    finish: Callable[[Any], Any]


@functools.cache
def _side_stream(device: int) -> Any:
    return torch.cuda.Stream(device, priority=-1)


@never_compiled
class Work(dist.Work):  # type: ignore[misc]
    """It stands alone, as a send does. A subclass gives it a place among others."""

    def __init__(self, launch: Launch, executor: Any, device: int | None) -> None:
        """`executor` is for its future."""
        super().__init__()
        self.device = device
        # It is called with the device's event, or None.
        self.on_settled: Callable[[Any], None] | None = None
        # For a wait that gives none.
        self.timeout: datetime.timedelta | None = None
        self._launch: Launch | None = launch
        self._executor = executor
        self._lock = threading.Lock()
        self._result: Any = None
        self._error: Exception | None = None
        # Each stream on which it has been finished, with the event that marks that.
        self._events: dict[Any, Any] = {}
        self._future: Any = None
        self._ready: Any = None
        self._range: Range | None = None
        if _NEEDS_KEEPING:
            self._keep()

    def end_with_it(self, profiled: Range) -> None:
        with self._lock:
            if self._launch is None:
                profiled.end()
            else:
                self._range = profiled

    def _keep(self) -> None:
        with _kept_lock:
            _kept[id(self)] = self
            oldest = next(iter(_kept.values()))
        if len(_kept) > _MOST_KEPT and oldest.is_completed():
            oldest._release()

    def _release(self) -> None:
        with _kept_lock:
            _kept.pop(id(self), None)

    # Settling

    def advance(self, is_background: bool, seconds: float) -> bool:
        """Waits for a moment, and tells whether settling would be over at once."""
        launch = self._launch
        return launch is None or launch.pending.wait_briefly(is_background, seconds)

    def is_launched(self) -> bool:
        return self.advance(True, 0)

    def _await(self, is_background: bool, timeout: datetime.timedelta | None = None) -> None:
        deadline = time.monotonic() + timeout.total_seconds() if timeout else math.inf
        left = SLICE_SECONDS if not timeout else timeout.total_seconds()
        while not self.advance(is_background, left):
            if (left := deadline - time.monotonic()) <= 0:
                raise RuntimeError(
                    f"roundel: timed out: the operation is still in flight after {timeout}"
                )

    def _settle(self, is_aside: bool) -> None:
        if self._launch is None:
            return
        with self._lock:
            if (launch := self._launch) is None:
                return
            if is_aside and self.device is not None:
                with using(_side_stream(self.device)):
                    event = self._finish(launch)
            else:
                event = self._finish(launch)
            self._after_settling(event, is_aside)
            self._launch = None
        if self.device is not None:
            _launch_order.remove(self)

    def _finish(self, launch: Launch) -> Any:
        try:
            self._result = launch.finish(launch.pending.wait())
            if self.device is not None:
                stream = torch.cuda.current_stream(self.device)
                record_use(self._result, stream)
                self._events[stream] = stream.record_event()
                return self._events[stream]
        except MismatchError as error:
            self._error = _explained(error)
        except RoundelError as error:
            self._error = error
            peer_failed.set()
        except Exception as error:
            self._error = error
        return None

    def _after_settling(self, event: Any, is_aside: bool) -> None:
        if self._range is not None:
            self._range.end()
        on_settled, self.on_settled = self.on_settled, None
        if on_settled is not None:
            on_settled(event)

    def settle_aside(self, is_background: bool | None = None) -> None:
        """For a caller that will not use the result, and whose stream so must not be held up."""
        self._await(_threads.is_background() if is_background is None else is_background)
        self._settle(True)

    def settle_here(self, timeout: datetime.timedelta | None = None) -> None:
        """The current stream then follows it."""
        self._await(_threads.is_background(), timeout)
        self._settle(False)
        if self._events:
            self._hold_current_stream()

    def _hold_current_stream(self) -> None:
        for stream, event in self._events.items():
            current = torch.cuda.current_stream(stream.device)
            if current != stream:
                current.wait_event(event)
                record_use(self._result, current)

    def _outcome(self, timeout: datetime.timedelta | None = None) -> Any:
        self.settle_here(timeout)
        if _NEEDS_KEEPING:
            self._release()
        self._raise_failure()
        return self._result

    def _raise_failure(self) -> None:
        if self._error is not None:
            raise self._error

    # What PyTorch calls

    def wait(self, timeout: datetime.timedelta | None = None) -> bool:
        try:
            self._outcome(timeout or self.timeout)
        finally:
            # A callback may be on the very thread that is to complete the future.
            if self._future is not None and self._launch is None and not _threads.is_pool_thread():
                with contextlib.suppress(Exception):
                    self._future.wait()
        return True

    def is_completed(self) -> bool:
        if not self.is_launched():
            return False
        self._settle(True)
        is_delivered = self._future is None or self._future.done()
        return is_delivered and all(each.query() for each in self._events.values())

    def is_success(self) -> bool:
        return self._error is None

    def exception(self) -> Exception | None:
        return self._error

    def result(self) -> Any:
        self.wait()
        return self._result

    def synchronize(self) -> None:
        self.wait()

    def get_future(self) -> Any:
        if self._future is not None:
            return self._future
        # Only an exception from a callback fails a future in a way that C++ understands.
        # With its device, a future runs callbacks on a stream that its consumers wait for.
        devices = [] if self.device is None else [torch.device("cuda", self.device)]
        self._ready = torch.futures.Future(devices=devices)
        self._future = self._ready.then(lambda _: self._outcome())
        _callbacks.track(self._future, self._branch())
        # A backward pass and a callback wait for theirs. The program may be going on.
        will_be_awaited = is_in_backward() or _threads.is_pool_thread()
        is_foreground = will_be_awaited and not _threads.is_background()

        def deliver() -> None:
            _threads.set_foreground(is_foreground)
            self.settle_aside()
            self._complete_future()

        if self._launch is None:
            self._complete_future()
        else:
            self._executor.submit(after_overlap(self.is_launched, deliver))
        return self._future

    def before_futures_wait(self) -> None:
        """The rank counts as blocked only if this thread waits in the library. A callback may be
        on the very thread that was to complete the future."""
        self.settle_aside()
        if _threads.is_pool_thread():
            self._complete_future()

    def _complete_future(self) -> None:
        with self._lock:
            ready, self._ready = self._ready, None
        if ready is None:
            return
        # The callbacks run with this thread's device.
        with contextlib.nullcontext() if self.device is None else torch.cuda.device(self.device):
            ready.set_result(None)

    def _branch(self) -> _callbacks.Branch | None:
        """Where the collectives go that its future's callbacks issue."""
        return None


def _explained(error: MismatchError) -> MismatchError:
    if "barrier" not in str(error) and "priority" not in str(error):
        return error
    peer_failed.set()
    return MismatchError(f"{error} (a rank that exits or destroys the group gives a barrier)")


class _All:
    def __init__(self, works: list[Work]) -> None:
        self._works = works

    def wait_briefly(self, is_background: bool, seconds: float, /) -> bool:
        return all(each.advance(is_background, seconds) for each in self._works)

    def wait(self) -> None:
        for each in self._works:
            each._outcome()


def all_of(works: list[Work], result: Any, executor: Any) -> Work:
    device = next((each.device for each in works if each.device is not None), None)
    return Work(Launch(_All(works), lambda _: result), executor, device)
