"""How the ranks of a process group find each other."""

from __future__ import annotations

import contextlib
import datetime
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ... import _core
from ..._ops import collectives
from ..._ops.plans import synchronize_all
from ..._runtime.blocking import interruptibly
from ..._runtime.place import rank as rank_in_job
from .._store import RendezvousStore, refuse_servers

_NOTICE_BYTES = 1024
# The job around it is the elastic one. Its members are known to be on their way, so one that does
# not come soon has been lost.
_WITHIN_A_JOB = b"ROUNDEL_MIN_RANKS=0", b"ROUNDEL_JOIN_HOSTS=", b"ROUNDEL_START_TIMEOUT=30"

_meets_through_job = False


@contextlib.contextmanager
def through_the_job() -> Iterator[None]:
    """A store of PyTorch's lives in one rank, and an elastic job may lose that."""
    global _meets_through_job

    _meets_through_job = True
    try:
        yield
    finally:
        _meets_through_job = False


class _JobMessages:
    """A store for one value, which the first member sends to the others."""

    def __init__(self, members: Sequence[int], name: str) -> None:
        self._first, *self._others = members
        self._name, self._value = f"process group {name}", b""
        ready = np.zeros(1, np.uint8)
        if rank_in_job() == self._first:
            for each in self._others:
                collectives.recv(ready, each, name=self._name)
        else:
            collectives.send(ready, self._first, name=self._name)

    def set(self, key: str, value: str, /) -> None:
        notice = np.frombuffer(value.encode().ljust(_NOTICE_BYTES, b"\0"), np.uint8)
        synchronize_all(
            [collectives.send_async(notice, each, name=self._name) for each in self._others]
        )

    def get(self, key: str, /) -> bytes:
        _core.check(None)
        if not self._value:
            notice = np.zeros(_NOTICE_BYTES, np.uint8)
            collectives.recv(notice, self._first, name=self._name)
            self._value = notice.tobytes().rstrip(b"\0")
        return self._value


def _options_for(timeout: datetime.timedelta, *names: str) -> tuple[bytes, ...]:
    unset = [each for each in names if not os.environ.get(each, "").strip()]
    return tuple(f"{each}={timeout.total_seconds():f}".encode() for each in unset if timeout)


def open_group(
    store: Any, rank: int, members: Sequence[int], name: str, timeout: datetime.timedelta
) -> _core.Group:
    options = _options_for(timeout, "ROUNDEL_STALL_TIMEOUT")
    meeting: _core.Store
    if _meets_through_job:
        meeting, options = _JobMessages(members, name), options + _WITHIN_A_JOB
    else:
        refuse_servers()
        meeting = RendezvousStore(store)
        options += _options_for(timeout, "ROUNDEL_START_TIMEOUT")
    return interruptibly(_core.open_group, rank, len(members), meeting, options)
