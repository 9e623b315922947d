"""An operation in flight, as torch.distributed sees it."""

from __future__ import annotations

import contextlib
import datetime
import functools
import threading
import time
from collections.abc import Callable
from typing import Any, Protocol

import torch
import torch.distributed as dist

from ..._core import MismatchError, RoundelError
from .. import _launch_order
from .._cuda import record_use, using
from .._timeline import after_overlap

# Earlier, C++ does not keep alive the Python side of an object that it is given.
_NEEDS_KEEPING = torch.__version__ < "2.7"
_MOST_KEPT = 1024
_kept: dict[int, Work] = {}
_kept_lock = threading.RLock()

# Set once an operation has failed because of what became of another rank.
peer_failed = threading.Event()

_LONGEST_PAUSE = 0.01


class Pending(Protocol):
    def test(self) -> bool: ...
    def wait(self) -> Any: ...


@functools.cache
def _side_stream(device: int) -> Any:
    return torch.cuda.Stream(device, priority=-1)


class Work(dist.Work):  # type: ignore[misc]
    """`finish` takes what `pending` gives, and returns the tensors of the result.

    On a device, both only put work on the current stream, and an event marks the end of that.
    """

    def __init__(
        self,
        pending: Pending,
        finish: Callable[[Any], Any],
        executor: Any,
        device: int | None = None,
    ) -> None:
        super().__init__()
        self.device = device
        self._finished: Any = None
        self._pending: Pending | None = pending
        self._finish = finish
        self._executor = executor
        self._lock = threading.Lock()
        self._result: Any = None
        self._error: Exception | None = None
        self._future: Any = None
        if _NEEDS_KEEPING:
            self._keep()

    def _keep(self) -> None:
        with _kept_lock:
            _kept[id(self)] = self
            oldest = next(iter(_kept.values()))
        if len(_kept) > _MOST_KEPT and oldest.is_completed():
            oldest._release()

    def _release(self) -> None:
        with _kept_lock:
            _kept.pop(id(self), None)

    def _settle(self) -> None:
        with self._lock:
            if self._pending is None:
                return
            try:
                self._result = self._finish(self._pending.wait())
                if self.device is not None:
                    stream = torch.cuda.current_stream(self.device)
                    record_use(self._result, stream)
                    self._finished = stream, stream.record_event()
            except MismatchError as error:
                self._error = _explained(error)
            except RoundelError as error:
                self._error = error
                peer_failed.set()
            except Exception as error:
                self._error = error
            self._pending = None
        if self.device is not None:
            _launch_order.remove(self)

    def settle_aside(self) -> None:
        """For a caller that will not use the result, and whose stream so must not be held up."""
        if self.device is None or self._pending is None:
            self._settle()
            return
        with using(_side_stream(self.device)):
            self._settle()

    def _hold_current_stream(self) -> None:
        settled_on, event = self._finished
        stream = torch.cuda.current_stream(self.device)
        if stream != settled_on:
            stream.wait_event(event)
            record_use(self._result, stream)

    def wait(self, timeout: datetime.timedelta | None = None) -> bool:
        if timeout:
            self._wait_until(time.monotonic() + timeout.total_seconds(), timeout)
        self._settle()
        if _NEEDS_KEEPING:
            self._release()
        if self._error is not None:
            raise self._error
        if self._finished is not None:
            self._hold_current_stream()
        return True

    def _wait_until(self, deadline: float, timeout: datetime.timedelta) -> None:
        pause = _LONGEST_PAUSE / 1000
        while not self.is_completed():
            if time.monotonic() > deadline:
                raise RuntimeError(f"roundel: the operation is still in flight after {timeout}")
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def is_launched(self) -> bool:
        """Whether wait() would return at once."""
        pending = self._pending
        return pending is None or pending.test()

    def is_completed(self) -> bool:
        if not self.is_launched():
            return False
        self.settle_aside()
        return self._finished is None or bool(self._finished[1].query())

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
        if self._future is None:
            # Only an exception from a callback fails a future in a way that C++ understands.
            # With its device, a future runs callbacks on a stream that its consumers wait for.
            devices = [] if self.device is None else [torch.device("cuda", self.device)]
            ready = torch.futures.Future(devices=devices)
            self._future = ready.then(lambda _: self.result())
            self._executor.submit(after_overlap(self.is_launched, lambda: self._deliver(ready)))
        return self._future

    def _deliver(self, ready: Any) -> None:
        self.settle_aside()
        # The callbacks run with this thread's device.
        with contextlib.nullcontext() if self.device is None else torch.cuda.device(self.device):
            ready.set_result(None)


def _explained(error: MismatchError) -> MismatchError:
    if "barrier" not in str(error) and "priority" not in str(error):
        return error
    peer_failed.set()
    return MismatchError(f"{error} (a rank that exits or destroys the group gives a barrier)")
