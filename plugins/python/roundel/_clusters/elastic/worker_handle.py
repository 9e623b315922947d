"""One worker as the driver sees it: the engine's task, and the connection from its process."""

from __future__ import annotations

import contextlib
import math
import sys

from ..._core import RoundelError
from ..connections import Connection
from ..failures import Failure
from ..job import SlotInfo
from .engine import Task
from .protocol import NOTICE, Assignment, Departure, Ending, Group, Offer, receive, send

# The task and the connection tell of a death separately. The first has the reason, and the second
# the last group, so each is waited for this long after the other.
DEATH_SECONDS = 2.0


class WorkerHandle:
    def __init__(self, task: Task, result_seconds: float, now: float) -> None:
        self.requested_at = now
        self.started_at = math.inf
        self.offer: Offer | None = None
        self.slot: SlotInfo | None = None
        self.group: Group | None = None
        # It is None before the offer, and again when it has ended.
        self.connection: Connection | None = None
        self._task = task
        self._result_seconds = result_seconds
        self._other_attempts: list[Connection] = []
        self._has_function_ended = False
        self._deadline = math.inf

    def __str__(self) -> str:
        who = "a new worker" if self.group is None else f"rank {self.group.rank}"
        return who if self.offer is None else f"{who} ({self.offer.host.name})"

    def attach(self, offer: Offer, connection: Connection) -> None:
        """Only the first attempt at a task ever gets a place in the job."""
        if self.offer is None:
            self.offer, self.connection = offer, connection
        else:
            # Spark would kill the first attempt if a speculative one ended before it.
            self._other_attempts.append(connection)

    def is_idle(self) -> bool:
        return self.is_working() and self.slot is None

    def assign(self, assignment: Assignment, now: float) -> None:
        self.slot, self.started_at = assignment.slot, now
        if not assignment.join_hosts:
            self.group = Group(0, self.slot.rank, self.slot.size)
        self._send(assignment)

    def read_groups(self, now: float) -> list[Group]:
        """Those that it has entered since the last call."""
        groups = []
        try:
            while self.connection is not None:
                fields = receive(self.connection, 0)
                if fields is None:
                    self._has_function_ended = True
                    self._deadline = now + self._result_seconds
                else:
                    self.group = Group(*fields)
                    groups.append(self.group)
        except TimeoutError:
            pass
        except (EOFError, RoundelError, ValueError) as error:
            if isinstance(error, RoundelError):
                print(error, file=sys.stderr)
            self._disconnect()
            if not self._has_function_ended:
                self._deadline = min(self._deadline, now + DEATH_SECONDS)
        return groups

    def ending(self, now: float) -> Ending | None:
        """None while it lives. UNASSIGNED becomes a Failure, since the first attempt has died."""
        is_done = self._task.is_done()
        is_awaited = not is_done or self.is_working()
        if is_done:
            self._deadline = min(self._deadline, now + DEATH_SECONDS)
        if is_awaited and now < self._deadline:
            return None
        ending = self._task.ending() if is_done else Departure.UNASSIGNED
        if ending is Departure.UNASSIGNED:
            return Failure(str(self), "was lost with its process or its host")
        return ending._replace(who=str(self)) if isinstance(ending, Failure) else ending

    def is_working(self) -> bool:
        return self.connection is not None and not self._has_function_ended

    def give_notice(self) -> None:
        self._send(NOTICE)

    def ask_to_exit(self) -> None:
        if self.slot is None:
            self._disconnect()
        self._send(None)

    def await_exit(self, seconds: float) -> None:
        with contextlib.suppress(EOFError, RoundelError, TimeoutError):
            while self.connection is not None:
                self.connection.receive(seconds)

    def release(self) -> None:
        self._disconnect()
        for each in self._other_attempts:
            each.close()
        self._task.cancel()

    def _send(self, message: Assignment | str | None) -> None:
        # The next read finds out that it has died.
        if self.connection is not None:
            with contextlib.suppress(EOFError):
                send(self.connection, message)

    def _disconnect(self) -> None:
        if self.connection is not None:
            self.connection.close()
            self.connection = None
