"""Decides when a failure ends the job, because a new worker would do no good."""

from __future__ import annotations

import math

from ..._core import RoundelError
from ..failures import Failure

# Twice may be bad luck.
RECURRENCES = 3


class FailureBudget:
    """Each method raises what the caller is to get, if the job has to end."""

    def __init__(self, reset_limit: int | None) -> None:
        self._reset_limit = reset_limit
        self._failures = 0
        self._epochs_of_class: dict[str, set[int]] = {}
        self._failed_starts = 0
        self._last_failed_start = -math.inf

    def count(self, failure: Failure) -> None:
        # A lost peer's own failure is counted, and is the better one to raise.
        if failure.is_secondary:
            return
        self._failures += 1
        if self._reset_limit is not None and self._failures > self._reset_limit:
            raise RoundelError(
                f"{failure}; that is more failures than reset_limit={self._reset_limit} allows"
            ) from (failure.to_exception() if failure.trace else None)

    def count_exception(self, failure: Failure, epoch: int) -> None:
        """For a member that has raised. The next group goes back to the step that it raised in."""
        if failure.is_secondary:
            return
        epochs = self._epochs_of_class.setdefault(failure.summary.partition(":")[0], set())
        epochs.add(epoch)
        if len(epochs) >= RECURRENCES:
            raise failure.to_exception()

    def count_failed_start(self, failure: Failure, requested_at: float, now: float) -> None:
        """For a worker that the job was waiting for. Those that fail together count once."""
        if requested_at < self._last_failed_start:
            return
        self._failed_starts += 1
        self._last_failed_start = now
        if self._failed_starts >= RECURRENCES:
            raise failure.to_exception()

    def note_group(self) -> None:
        self._failed_starts = 0
