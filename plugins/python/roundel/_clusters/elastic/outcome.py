"""Follows the job's latest group, whose results or failures are the job's."""

from __future__ import annotations

from typing import Any

from ..._core import RoundelError
from ..failures import Failure
from .protocol import Group

# A member reports as soon as its group has formed, unless it is lost at that moment.
REPORT_SECONDS = 10


class Outcome:
    def __init__(self, first_size: int) -> None:
        self.epoch = 0
        self._size = self._reports = first_size
        self._formed_at = 0.0
        self._results: dict[int, Any] = {}
        self._failures: list[Failure] = []

    def note_group(self, group: Group, now: float) -> None:
        if group.epoch > self.epoch:
            self.epoch, self._size, self._formed_at = group.epoch, group.size, now
            self._reports, self._results, self._failures = 0, {}, []
        self._reports += group.epoch == self.epoch

    def includes(self, group: Group | None) -> bool:
        return group is not None and group.epoch == self.epoch

    def note_result(self, group: Group, value: object) -> None:
        if self.includes(group):
            self._results[group.rank] = value

    def note_failure(self, group: Group | None, failure: Failure) -> None:
        if self.includes(group):
            self._failures.append(failure)

    def knows_every_member(self, now: float) -> bool:
        return self._reports >= self._size or now > self._formed_at + REPORT_SECONDS

    def is_finishing(self) -> bool:
        return bool(self._results)

    def has_failure(self) -> bool:
        return bool(self._failures)

    def results(self) -> list[Any] | None:
        """In rank order, once every member has returned."""
        if not self._results or len(self._results) < self._size:
            return None
        return [self._results[rank] for rank in range(self._size)]

    def error(self) -> Exception:
        """Why the job has failed, when no member is left."""
        cause = min(self._failures, key=lambda f: (f.is_secondary, not f.trace), default=None)
        if cause is not None and cause.trace:
            return cause.to_exception()
        if self._results:
            problem = "a worker was lost as the job ended, so its last work may be undone"
        else:
            problem = "no worker that has the job's state is left"
        detail = "" if cause is None else f": {cause.who} {cause.summary}"
        return RoundelError(f"roundel: {problem}{detail}")
