"""An operation in flight, as torch.distributed sees it."""

from __future__ import annotations

import datetime
import threading
import time
from collections.abc import Callable
from typing import Any, Protocol

import torch
import torch.distributed as dist

from ..._core import MismatchError, RoundelError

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


class Work(dist.Work):  # type: ignore[misc]
    """`finish` takes what `pending` gives, and returns the tensors of the result."""

    def __init__(self, pending: Pending, finish: Callable[[Any], Any], executor: Any) -> None:
        super().__init__()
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
            except MismatchError as error:
                self._error = _explained(error)
            except RoundelError as error:
                self._error = error
                peer_failed.set()
            except Exception as error:
                self._error = error
            self._pending = None

    def wait(self, timeout: datetime.timedelta | None = None) -> bool:
        if timeout:
            self._wait_until(time.monotonic() + timeout.total_seconds(), timeout)
        self._settle()
        if _NEEDS_KEEPING:
            self._release()
        if self._error is not None:
            raise self._error
        return True

    def _wait_until(self, deadline: float, timeout: datetime.timedelta) -> None:
        pause = _LONGEST_PAUSE / 1000
        while not self.is_completed():
            if time.monotonic() > deadline:
                raise RuntimeError(f"roundel: the operation is still in flight after {timeout}")
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def is_completed(self) -> bool:
        pending = self._pending
        if pending is not None and pending.test():
            self._settle()
        return self._pending is None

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
            ready = torch.futures.Future()
            self._future = ready.then(lambda _: self.result())
            self._executor.submit(lambda: self._deliver(ready))
        return self._future

    def _deliver(self, ready: Any) -> None:
        self._settle()
        ready.set_result(None)


def _explained(error: MismatchError) -> MismatchError:
    if "barrier" not in str(error) and "priority" not in str(error):
        return error
    peer_failed.set()
    return MismatchError(f"{error} (a rank that exits or destroys the group gives a barrier)")
