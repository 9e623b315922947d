"""Sends and receives, which match by their tag and then by their order.

The library receives only from a rank that is named. So a send that has waited for a moment is also
announced in PyTorch's store, where a receive from any rank looks for it.
"""

from __future__ import annotations

import collections
import contextlib
import threading
import time
from concurrent.futures import Future
from typing import Any

import torch

from ... import _core
from ..._ops.operations import RECEIVE, SEND, OpParams
from ..._ops.plans import Plan
from .._cuda import using
from .._plans import planner
from ._shapes import moved, moved_in_place
from ._waits import PeerWait, PeerWaits, ReportingSubmission
from ._work import Work

_PAUSE_SECONDS = 0.005


class _ThreadPerTask:
    """A message may wait for any length of time, so no other future queues behind it."""

    @staticmethod
    def submit(task: Any) -> None:
        threading.Thread(target=task, name="roundel-message", daemon=True).start()


class ReceiveWork(Work):
    _source = -1

    def _source_rank(self) -> int:
        return self._source

    source_rank = _source_rank


class _Search:
    """A receive that has yet to learn its sender."""

    def __init__(self) -> None:
        self.outcome: Future[Any] = Future()
        self.test, self.wait = self.outcome.done, self.outcome.result


class Messages:
    def __init__(
        self, group: _core.Group, store: Any, rank: int, size: int, timeout: float
    ) -> None:
        self._group, self._store = group, store
        self._rank, self._size, self._timeout = rank, size, timeout
        # By the collective, the peer and the tag.
        self._counts: collections.Counter[tuple[int, int, int]] = collections.Counter()
        self._waits = PeerWaits(store, rank, size)
        self._unannounced: list[tuple[ReportingSubmission, int, int]] = []
        self._announcer: threading.Thread | None = None
        self._lock = threading.RLock()
        self._is_closed = False

    def _start(self, collective: int, tensor: Any, peer: int, tag: int) -> tuple[Any, Plan[Any]]:
        key, op_params = (collective, peer, tag), OpParams(root=peer)
        number = self._counts[key]
        name = f"tag {tag}, message {number}"
        if collective == SEND:
            plan = planner.giving(SEND, moved(tensor), name, op_params)
        else:
            plan = moved_in_place(RECEIVE, tensor, name, op_params)
        submission = plan.submit(self._group, False)
        self._counts[key] += 1
        needed = RECEIVE if collective == SEND else SEND

        def post_wait() -> None:
            self._waits.post(peer, PeerWait(needed, self._rank, tag, number))

        return ReportingSubmission(submission, post_wait), plan.then(lambda _: [tensor])

    def has_blocked_peer(self) -> bool:
        """Tells a rank that is leaving whether a peer waits for a message it has not started."""
        return any(
            each.number >= self._counts[each.collective, each.waiter, each.tag]
            for each in self._waits.read_if_changed()
        )

    def send(self, tensor: Any, peer: int, tag: int) -> Work:
        with self._lock:
            submission, plan = self._start(SEND, tensor, peer, tag)
            # A submission holds its tensor, and a slow store must not make those pile up.
            while self._unannounced and self._unannounced[-1][0].test():
                self._unannounced.pop()
            self._unannounced.append((submission, peer, tag))
            if self._announcer is None:
                self._announcer = threading.Thread(target=self._announce, daemon=True)
                self._announcer.start()
        return Work(submission, plan.finish, _ThreadPerTask, plan.device)

    def receive(self, tensor: Any, peer: int, tag: int) -> Work:
        with self._lock:
            submission, plan = self._start(RECEIVE, tensor, peer, tag)
        work = ReceiveWork(submission, plan.finish, _ThreadPerTask, plan.device)
        work._source = peer
        return work

    @staticmethod
    def _key(sender: int, receiver: int, tag: int) -> str:
        return f"roundel-sent/{sender}/{receiver}/{tag}"

    def _announce(self) -> None:
        while True:
            time.sleep(_PAUSE_SECONDS)
            with self._lock:
                sends, self._unannounced = self._unannounced, []
                if not sends or self._is_closed:
                    self._announcer = None
                    return
                waiting = {(peer, tag) for submission, peer, tag in sends if not submission.test()}
                counts = {each: self._counts[SEND, each[0], each[1]] for each in waiting}
            # A store that has gone matters only to a receive from any rank, which says so.
            with contextlib.suppress(RuntimeError):
                for (peer, tag), count in counts.items():
                    key = self._key(self._rank, peer, tag)
                    self._store.add(key, count - self._store.add(key, 0))

    def _find_sender(self, tensor: Any, tag: int) -> Any:
        for peer in range(self._size):
            announced = peer != self._rank and self._store.add(self._key(peer, self._rank, tag), 0)
            with self._lock:
                if announced > self._counts[RECEIVE, peer, tag]:
                    return self.receive(tensor, peer, tag)
        return None

    def _search(self, tensor: Any, tag: int, work: ReceiveWork) -> Any:
        deadline = time.monotonic() + self._timeout
        while (found := self._find_sender(tensor, tag)) is None:
            if time.monotonic() > deadline:
                raise RuntimeError(f"roundel: no rank sent tag {tag} within {self._timeout:g} s")
            _core.check(self._group)
            time.sleep(_PAUSE_SECONDS)
        work._source = found._source
        found.settle_aside()
        return found

    def receive_from_any(self, tensor: Any, tag: int) -> Work:
        search = _Search()
        work = ReceiveWork(
            search, Work.result, _ThreadPerTask, tensor.device.index if tensor.is_cuda else None
        )
        stream = torch.cuda.current_stream(tensor.device) if tensor.is_cuda else None

        def run() -> None:
            try:
                with contextlib.nullcontext() if stream is None else using(stream):
                    search.outcome.set_result(self._search(tensor, tag, work))
            except Exception as error:
                search.outcome.set_exception(error)

        _ThreadPerTask.submit(run)
        return work

    def close(self) -> None:
        self._is_closed = True
        if (announcer := self._announcer) is not None:
            announcer.join()
