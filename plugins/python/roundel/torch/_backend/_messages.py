"""Sends and receives, which match by their tag and then by their order."""

from __future__ import annotations

import collections
import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import _core
from ..._ops.operations import PROBE, RECEIVE, SEND, Operation, OpParams
from ..._ops.plans import Plan
from .._plans import planner
from . import _hazards
from ._deferral import Condition, StartQueue
from ._loopback import Loopback
from ._sequence import Resources, hold_memory, works_to_follow, writes_in_place
from ._shapes import moved, moved_in_place
from ._waits import PeerWait, PeerWaits, ReportingSubmission, Tag
from ._work import Launch, Work


def _prefix(tag: Tag) -> str:
    return f"tag {tag}, message "


class ReceiveWork(Work):
    sender: _Sender

    def _source_rank(self) -> int:
        return self.sender.rank

    source_rank = _source_rank


class _Sender:
    def __init__(self, rank: int) -> None:
        self.rank = rank


class _Probe:
    """Finds the sender for a receive from any rank. It is a Condition."""

    def __init__(self, group: _core.Group, tag: Tag, sender: _Sender, own: Loopback) -> None:
        self._group, self._tag, self._sender, self._own = group, tag, sender, own
        self._found = np.zeros(1, np.intc)
        self._submission: _core.Submission | None = None
        self._lock = threading.Lock()

    def __call__(self, is_background: bool, seconds: float) -> bool:
        with self._lock:
            if self._sender.rank < 0 and self._own.has_message(self._tag):
                self._sender.rank = self._own.rank
            if self._sender.rank >= 0:
                return True
            # Only now have all earlier receives taken their sends.
            if self._submission is None:
                probe = Operation(PROBE, _prefix(self._tag), output=self._found.ctypes.data)
                self._submission = self._group.submit((probe,), self._found, False)
        if not self._submission.wait_briefly(is_background, seconds):
            return False
        with self._lock:
            self._submission.wait()
            if self._sender.rank < 0:
                self._sender.rank = int(self._found[0])
        return True


class Messages:
    def __init__(self, resources: Resources, store: Any, rank: int, size: int) -> None:
        self._resources, self._rank = resources, rank
        # By the collective, the peer and the tag.
        self._counts: collections.Counter[tuple[int, int, Tag]] = collections.Counter()
        # A receive from any rank gets the first message, so later ones of its tag start after it.
        self._held_receives: dict[Tag, StartQueue] = {}
        # Its claim keeps a work alive until it has settled.
        self._in_flight: collections.deque[weakref.ref[Work]] = collections.deque()
        self._own = Loopback(resources.group, rank)
        self._waits = PeerWaits(store, rank, size)
        self._lock = threading.RLock()

    def has_blocked_peer(self) -> bool:
        """Tells a rank that is leaving whether a peer waits for a message it has not started."""
        return any(
            each.number >= self._counts[each.collective, each.waiter, each.tag]
            for each in self._waits.read_if_changed()
        )

    def settle_all(self) -> None:
        while self._in_flight:
            if (work := self._in_flight.popleft()()) is not None:
                work.settle_aside()

    def _take_number(self, collective: int, peer: int, tag: Tag) -> int:
        self._counts[collective, peer, tag] += 1
        return self._counts[collective, peer, tag] - 1

    @staticmethod
    def _plan(collective: int, tensor: Any, peer: int) -> Plan[Any]:
        if collective == SEND:
            return planner.giving(SEND, moved(tensor), None, OpParams(root=peer))
        return moved_in_place(RECEIVE, tensor, None, OpParams(root=peer))

    def _submit(
        self, collective: int, tensor: Any, peer: int, tag: Tag, number: int, plan: Plan[Any] | None
    ) -> Launch:
        """`plan` is one that has been made already, and still holds."""
        if peer == self._rank:
            start = self._own.send if collective == SEND else self._own.receive
            return start(tensor, tag, number)
        plan = (plan or self._plan(collective, tensor, peer)).named(f"{_prefix(tag)}{number}")
        needed = PeerWait(RECEIVE if collective == SEND else SEND, self._rank, tag, number)
        submission = ReportingSubmission(
            plan.submit(self._resources.group, False), lambda: self._waits.post(peer, needed)
        )
        return Launch(submission, plan.then(lambda _: [tensor]).finish)

    def send(self, tensor: Any, peer: int, tag: Tag) -> Work:
        plan = self._plan(SEND, tensor, peer)
        with self._lock:
            accesses = _hazards.accesses([tensor], [])
            claims = self._resources.hazards.conflicts(accesses)
            earlier, device = works_to_follow(claims), plan.device
            number = self._take_number(SEND, peer, tag)
            start = functools.partial(
                self._submit, SEND, tensor, peer, tag, number, None if claims else plan
            )
            pool = self._resources.pool
            launch = StartQueue(pool).defer(start, earlier, device) if earlier else start()
            work = Work(launch, pool, device)
            self._add(work, accesses)
        return work

    def receive(self, tensor: Any, peer: int | None, tag: Tag) -> Work:
        """None is any rank."""
        group, pool, hazards = self._resources
        plan, sender = self._plan(RECEIVE, tensor, peer or 0), _Sender(-1 if peer is None else peer)

        def start() -> Launch:
            number = self._take_number(RECEIVE, sender.rank, tag)
            return self._submit(
                RECEIVE, tensor, sender.rank, tag, number, None if peer is None else plan
            )

        with self._lock:
            accesses = _hazards.accesses([], [tensor])
            earlier = works_to_follow(hazards.conflicts(accesses))
            probe = _Probe(group, tag, sender, self._own) if peer is None else None
            launch = self._start_receive(start, tag, earlier, plan.device, probe)
            work = ReceiveWork(launch, pool, plan.device)
            work.sender = sender
            self._add(work, accesses)
        if not writes_in_place(plan, [tensor]):
            pool.submit(lambda: work.settle_aside(True))
        return work

    def _start_receive(
        self,
        start: Callable[[], Launch],
        tag: Tag,
        earlier: list[Work],
        device: int | None,
        probe: Condition | None,
    ) -> Launch:
        if not earlier and probe is None and not self._held_receives.get(tag):
            return start()
        if tag not in self._held_receives:
            self._held_receives = {key: each for key, each in self._held_receives.items() if each}
            self._held_receives[tag] = StartQueue(self._resources.pool)
        return self._held_receives[tag].defer(start, earlier, device, probe)

    def _add(self, work: Work, accesses: list[_hazards.Access]) -> None:
        """A work that nobody waits for holds its tensor until it has settled. One is added at a
        time, so looking at two gets through them all."""
        for _ in range(min(2, len(self._in_flight))):
            oldest = self._in_flight.popleft()()
            if oldest is not None and oldest.is_launched():
                oldest.settle_aside()
            elif oldest is not None:
                self._in_flight.append(weakref.ref(oldest))
        hold_memory(self._resources.hazards, work, accesses)
        self._in_flight.append(weakref.ref(work))
