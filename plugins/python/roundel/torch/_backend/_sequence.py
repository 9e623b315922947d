"""Collectives that match by their order, and take effect in it whether or not anyone waits."""

from __future__ import annotations

import collections
import functools
import hashlib
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ... import _core
from ..._ops.plans import Plan
from .. import _launch_order
from . import _hazards, _threads
from ._callbacks import Branch
from ._deferral import StartQueue
from ._work import Launch, Work

# Callbacks can follow each other without end, and a name has a limit.
_LONGEST_BRANCH_NAME = 200


class Resources(NamedTuple):
    """What the operations of one process group share."""

    group: _core.Group
    pool: _threads.ThreadPool
    hazards: _hazards.Hazards


class Call(NamedTuple):
    """A plan may copy its inputs, so one that has to wait for them is made again."""

    make_plan: Callable[[], Plan[Any]]
    reads: Any
    writes: Any


def writes_in_place(plan: Plan[Any], outputs: Any) -> bool:
    """Whether the library itself writes the outputs, so that nothing is left to copy."""
    written = {each[3] for each in plan.operations}
    return all(each.layout is torch.strided and each.data_ptr() in written for each in outputs)


def works_to_follow(claims: list[_hazards.Claim]) -> list[Work]:
    """Gives those on the host. For a device it is enough that the current stream waits."""
    on_host = []
    for claim in claims:
        if (work := claim.work) is None:
            if claim.event is not None:
                claim.event.wait(torch.cuda.current_stream(claim.event.device))
        elif work.device is None:
            on_host.append(work)
        else:
            work.settle_here()
    return on_host


def hold_memory(hazards: _hazards.Hazards, work: Work, accesses: list[_hazards.Access]) -> None:
    work.on_settled = functools.partial(hazards.release, hazards.claim(work, accesses))


class Collective(Work):
    """A work that settles after those before it in its sequence."""

    def __init__(self, launch: Launch, sequence: Sequence, number: int, plan: Plan[Any]) -> None:
        super().__init__(launch, sequence.futures, plan.device)
        self._sequence, self.number = sequence, number
        self.copies_out = False

    def advance(self, is_background: bool, seconds: float) -> bool:
        while (oldest := self._sequence.oldest()) is not None and oldest.number < self.number:
            if not Work.advance(oldest, is_background, seconds):
                return False
            oldest._settle(True)
        return super().advance(is_background, seconds)

    def _after_settling(self, event: Any, is_aside: bool) -> None:
        sequence = self._sequence
        if event is not None or sequence.events:
            own = self._events
            self._events = sequence.events_to_follow() | own
            # The library orders what it writes itself.
            if is_aside or self.copies_out:
                sequence.events = sequence.events | own
        if self._error is not None and self._future is None:
            sequence.unreported[self.number] = self._error
        super()._after_settling(event, is_aside)
        sequence.remove_oldest()

    def _raise_failure(self) -> None:
        """If nobody waits for an operation that has failed, a later wait has to tell."""
        if unreported := self._sequence.unreported:
            unreported.pop(self.number, None)
            earlier = min(unreported, default=self.number)
            if self._error is None and earlier < self.number:
                error = unreported.pop(earlier)
                raise type(error)(f"{error} (in an earlier operation)")
        super()._raise_failure()

    def _branch(self) -> Branch:
        return self._sequence.branch_after(self)


class Sequence:
    """The main one has no name, and the library numbers its collectives."""

    def __init__(self, resources: Resources, name: str | None = None) -> None:
        self._resources, self._name = resources, name
        self.count = 0
        self._unsettled: collections.deque[Collective] = collections.deque()
        self._deferred = StartQueue(resources.pool)
        self._copies = _threads.SerialExecutor(resources.pool)
        self._lock = threading.RLock()
        self.futures = _threads.SerialExecutor(resources.pool)
        # Failures that no wait has raised, by their collectives' numbers.
        self.unreported: dict[int, Exception] = {}
        # For each stream, the latest event after which a later wait has to come.
        self.events: dict[Any, Any] = {}

    def oldest(self) -> Collective | None:
        try:
            return self._unsettled[0]
        except IndexError:
            return None

    def remove_oldest(self) -> None:
        self._unsettled.popleft()

    def events_to_follow(self) -> dict[Any, Any]:
        self.events = {stream: each for stream, each in self.events.items() if not each.query()}
        return self.events

    def settle_all(self) -> None:
        if unsettled := self._unsettled.copy():
            unsettled[-1].settle_aside()
        self.follow_events()

    def follow_events(self) -> None:
        """Makes the current streams wait for all that has settled."""
        for stream, event in self.events.items():
            torch.cuda.current_stream(stream.device).wait_event(event)

    def branch_after(self, work: Collective) -> Branch:
        name = f"{self._name or 'after collective'} #{work.number}"
        if len(name) > _LONGEST_BRANCH_NAME:
            name = f"after collective {hashlib.sha256(name.encode()).hexdigest()[:16]}"
        return Branch(self._resources.group, name, work)

    def _submit(self, plan: Plan[Any], number: int, will_wait: bool) -> Launch:
        if self._name is not None:
            plan = plan.named(f"{self._name} #{number}")
        return Launch(plan.submit(self._resources.group, will_wait), plan.finish)

    def issue(self, call: Call, is_blocking: bool) -> Work:
        with self._lock:
            work = self._add(call, is_blocking)
        if is_blocking:
            work.settle_here()
        # In a branch, no later call comes to settle it.
        elif work.copies_out or self._name is not None:
            self._copies.submit(lambda: work.settle_aside(True))
        return work

    def _add(self, call: Call, is_blocking: bool) -> Collective:
        group, _, hazards = self._resources
        # A work that nobody waits for holds its tensors until it has settled.
        while (oldest := self.oldest()) is not None and oldest.is_launched():
            oldest.settle_aside()

        plan, number = call.make_plan(), self.count + 1
        accesses = _hazards.accesses(call.reads, call.writes) if hazards or not is_blocking else []
        claims = hazards.conflicts(accesses)
        earlier = works_to_follow(claims)
        if plan.device is not None:
            _launch_order.wait_for_turn(group)
        if earlier or self._deferred:
            launch = self._deferred.defer(
                lambda: self._submit(call.make_plan(), number, False), earlier, plan.device
            )
        else:
            plan = call.make_plan() if claims else plan
            will_wait = is_blocking and not self._unsettled and not _threads.is_background()
            launch = self._submit(plan, number, will_wait)

        self.count = number
        work = Collective(launch, self, number, plan)
        work.copies_out = not writes_in_place(plan, call.writes)
        if not is_blocking:
            hold_memory(hazards, work, accesses)
        self._unsettled.append(work)
        if plan.device is not None:
            _launch_order.add(group, work)
        return work
