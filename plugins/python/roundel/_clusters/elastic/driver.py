"""Keeps an elastic job supplied with workers until it ends, on whichever engine."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import queue
import secrets
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..._core import RoundelError
from ..connections import HANDSHAKE_SECONDS, Acceptor, Connection
from ..failures import GRACE_SECONDS, Failure
from ..job import LOOPBACK, job_variables
from . import placement
from .cooldowns import PAUSE_AFTER_LEAVING_SECONDS, Cooldowns
from .engine import Engine
from .failure_budget import FailureBudget
from .limits import MAX_WORKERS, Limits
from .outcome import Outcome
from .protocol import Ending, Job, Offer, Rendezvous, Returned, keep_alive, receive
from .worker import work
from .worker_handle import WorkerHandle

UPDATE_SECONDS = 0.1
COUNT_SLOTS_SECONDS = 1.0
# Once there are enough first workers, one that the cluster has room for is waited for this long.
STRAGGLER_SECONDS = 5.0
# Ranks wait for newcomers this much longer than the driver, whose error has more to say.
TIMEOUT_MARGIN_SECONDS = 60.0
EXIT_SECONDS = 5.0
# In place of a host's key, for workers that fail before they have said where they are.
UNKNOWN_HOST = ""


def elastic_variables(
    limits: Limits, nics: Iterable[str] | None, extra: Mapping[str, object] | None
) -> dict[str, str]:
    variables = job_variables(limits.elastic_timeout + TIMEOUT_MARGIN_SECONDS, nics, extra)
    return variables | {"ROUNDEL_MIN_RANKS": str(limits.min_workers)}


def run_job(
    engine: Engine, limits: Limits, variables: dict[str, str], call: Callable[[], object]
) -> list[Any]:
    """Gives the results of the last group, in rank order. However it ends, no worker is left."""
    offers: queue.SimpleQueue[tuple[Offer, Connection]] = queue.SimpleQueue()
    key, address = secrets.token_hex(32), engine.driver_address
    with Acceptor(key, address == LOOPBACK, functools.partial(_read_offer, offers)) as acceptor:
        job = Job(address, acceptor.port, key, variables, call)
        with contextlib.closing(_Driver(engine, limits, job)) as driver:
            try:
                while (results := driver.update(time.monotonic())) is None:
                    with contextlib.suppress(queue.Empty):
                        driver.take_offer(*offers.get(timeout=UPDATE_SECONDS))
            except BaseException:
                driver.let_members_leave()
                raise
            return results


def _read_offer(
    offers: queue.SimpleQueue[tuple[Offer, Connection]], connection: Connection
) -> None:
    try:
        keep_alive(connection)
        offers.put((Offer.decode(receive(connection, HANDSHAKE_SECONDS)), connection))
    except RoundelError as error:
        print(error, file=sys.stderr)
        connection.close()
    except (EOFError, OSError, TypeError, ValueError):
        connection.close()


def _host_of(worker: WorkerHandle) -> str:
    return UNKNOWN_HOST if worker.offer is None else worker.offer.host.key


class _Driver:
    def __init__(self, engine: Engine, limits: Limits, job: Job) -> None:
        self._engine, self._limits, self._job = engine, limits, job
        # By number, which no two workers share. The oldest come first.
        self._workers: dict[int, WorkerHandle] = {}
        self._numbers = itertools.count()
        self._cooldowns = Cooldowns(*limits.cooldown_range)
        self._budget = FailureBudget(limits.reset_limit)
        self._attempts = itertools.count()
        # None until the first workers have their places.
        self._rendezvous: Rendezvous | None = None
        self._outcome = Outcome(0)
        self._slots, self._slots_counted_at = 0, -math.inf
        self._short_since = self._last_offer_at = time.monotonic()
        self._last_failure: Failure | None = None

    def take_offer(self, offer: Offer, connection: Connection) -> None:
        if offer.worker in self._workers:
            self._workers[offer.worker].attach(offer, connection)
            self._last_offer_at = time.monotonic()
        else:
            connection.close()

    def update(self, now: float) -> list[Any] | None:
        """Gives the results once the job has finished, and raises if it has failed."""
        self._watch_workers(now)
        if (results := self._outcome.results()) is not None:
            return results
        if self._rendezvous and not self._members() and self._outcome.knows_every_member(now):
            raise self._outcome.error()

        self._request_workers(now)
        if self._rendezvous is None:
            self._start_first_workers(now)
        elif self._outcome.epoch > 0:
            self._start_joiners(self._rendezvous, now)
        self._check_timeout(now)
        return None

    def let_members_leave(self) -> None:
        """They may be writing their state. Each leaves at its next commit, or in a recovery."""
        members = self._members() if self._outcome.epoch > 0 else []
        for worker in members:
            worker.give_notice()
        deadline = time.monotonic() + GRACE_SECONDS
        while any(each.is_working() for each in members) and time.monotonic() < deadline:
            time.sleep(UPDATE_SECONDS)
            for worker in members:
                worker.read_groups(time.monotonic())

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            for worker in self._workers.values():
                stack.callback(worker.release)
                worker.ask_to_exit()
            deadline = time.monotonic() + EXIT_SECONDS
            for worker in self._workers.values():
                worker.await_exit(deadline - time.monotonic())

    def _members(self) -> list[WorkerHandle]:
        return [each for each in self._workers.values() if self._outcome.includes(each.group)]

    # Workers that end

    def _watch_workers(self, now: float) -> None:
        for worker in self._workers.values():
            for group in worker.read_groups(now):
                self._outcome.note_group(group, now)
                self._budget.note_group()
        for number, worker in list(self._workers.items()):
            if number in self._workers and (ending := worker.ending(now)) is not None:
                self._workers.pop(number).release()
                self._note_ending(worker, ending, now)

    def _note_ending(self, worker: WorkerHandle, ending: Ending, now: float) -> None:
        if isinstance(ending, Returned) and worker.group is not None:
            self._outcome.note_result(worker.group, ending.value)
            return
        if isinstance(ending, Failure):
            self._note_failure(worker, ending, now)
        else:
            print(f"roundel: {worker} has left", file=sys.stderr)
            self._cooldowns.note_leaving(_host_of(worker), now)
        if self._outcome.epoch == 0 and worker.slot is not None:
            self._start_over(now)

    def _note_failure(self, worker: WorkerHandle, failure: Failure, now: float) -> None:
        # Until there is a group no work is at stake, and a mistake is best known at once.
        if failure.trace and not failure.is_secondary and self._outcome.epoch == 0:
            raise failure.to_exception()
        print(failure, file=sys.stderr)
        self._last_failure = failure
        self._outcome.note_failure(worker.group, failure)
        self._cooldowns.note_failure(_host_of(worker), now - worker.started_at, now)

        self._budget.count(failure)
        epoch = 0 if worker.group is None else worker.group.epoch
        if epoch > 0 and failure.trace:
            self._budget.count_exception(failure, epoch)
        elif epoch == 0 and (self._outcome.epoch == 0 or self._is_short()):
            self._budget.count_failed_start(failure, worker.requested_at, now)

    def _start_over(self, now: float) -> None:
        """The first workers wait for one another, and only rank 0 can found the job."""
        for number, worker in list(self._workers.items()):
            if worker.slot is not None:
                self._workers.pop(number).release()
        self._rendezvous, self._outcome, self._short_since = None, Outcome(0), now

    # Workers that start

    def _count_slots(self, now: float) -> int:
        if now > self._slots_counted_at + COUNT_SLOTS_SECONDS:
            self._slots, self._slots_counted_at = self._engine.count_slots(), now
        return self._slots

    def _count_wanted(self, now: float) -> int:
        limits = self._limits
        if self._outcome.is_finishing():
            # A loss in the last operation lets some finish, and the rest need peers to redo it.
            return limits.min_workers if self._outcome.has_failure() else 0
        if limits.max_workers is not None:
            return limits.max_workers
        return min(max(self._count_slots(now), limits.initial_workers), MAX_WORKERS)

    def _request_workers(self, now: float) -> None:
        """One that waits out a long cooldown keeps its slot, so that the next goes elsewhere."""
        wanted = self._count_wanted(now)
        usable = {
            number: each
            for number, each in self._workers.items()
            if not each.is_idle()
            or self._cooldowns.remaining(_host_of(each), now) <= PAUSE_AFTER_LEAVING_SECONDS
        }
        if not self._cooldowns.remaining(UNKNOWN_HOST, now):
            for number in itertools.islice(self._numbers, max(wanted - len(usable), 0)):
                task = self._engine.start(functools.partial(work, self._job, number))
                self._workers[number] = WorkerHandle(task, self._limits.elastic_timeout, now)

        running = sum(each.slot is not None for each in self._workers.values())
        if running >= wanted:
            for number in [number for number, each in self._workers.items() if each.slot is None]:
                self._workers.pop(number).release()

    def _ready_offers(self, now: float) -> list[Offer]:
        """Of the workers that may start now, and no more than the job has room for."""
        room = self._count_wanted(now) - sum(w.slot is not None for w in self._workers.values())
        ready = [
            each.offer
            for each in self._workers.values()
            if each.offer and each.is_idle() and not self._cooldowns.remaining(_host_of(each), now)
        ]
        return ready[: max(room, 0)]

    def _start_first_workers(self, now: float) -> None:
        offers = self._ready_offers(now)
        if len(offers) < self._limits.initial_workers:
            return
        expected = min(self._count_wanted(now), self._count_slots(now))
        straggler_deadline = min(
            self._last_offer_at + STRAGGLER_SECONDS, self._short_since + self._limits.start_timeout
        )
        if len(offers) < expected and now < straggler_deadline:
            return
        for assignment in placement.place_first(offers, next(self._attempts)):
            self._workers[assignment.slot.worker].assign(assignment, now)
            self._rendezvous = assignment.rendezvous
        self._outcome = Outcome(len(offers))

    def _start_joiners(self, rendezvous: Rendezvous, now: float) -> None:
        addresses = [each.slot.host.address for each in self._members() if each.slot]
        for offer in self._ready_offers(now) if addresses else []:
            running = [(w.offer, w.slot) for w in self._workers.values() if w.offer and w.slot]
            assignment = placement.place_joiner(offer, rendezvous, running, addresses)
            self._workers[offer.worker].assign(assignment, now)

    # Too few workers

    def _is_short(self) -> bool:
        return not self._outcome.is_finishing() and len(self._members()) < self._limits.min_workers

    def _check_timeout(self, now: float) -> None:
        limits = self._limits
        if self._rendezvous is None:
            present, needed = len(self._ready_offers(now)), limits.initial_workers
            seconds = limits.start_timeout
        elif self._is_short():
            present, needed = len(self._members()), limits.min_workers
            seconds = limits.elastic_timeout
        else:
            self._short_since = now
            return
        if now > self._short_since + seconds:
            cause = self._last_failure
            raise TimeoutError(
                f"roundel: the job needs {needed} workers, but has had too few for {seconds:g} s, "
                f"and has {present} now; add resources, or raise the timeout"
            ) from (None if cause is None else cause.to_exception())
