"""Has all ranks do something at the same step, about as often as rank 0's clock says."""

from __future__ import annotations

import time

import numpy as np

from .._ops.collectives import broadcast


class Pace:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._interval, self._steps, self._since = 1, 0, time.monotonic()

    def is_due(self) -> bool:
        """Counts a step."""
        self._steps += 1
        return self._steps >= self._interval

    def renew(self, seconds: float | None = None) -> None:
        """It is a collective. A few quick steps must not put the next time far off."""
        now = time.monotonic()
        fitting = int((seconds or self._seconds) * self._steps / max(now - self._since, 1e-9))
        own = np.int64(min(max(fitting, 1), 4 * self._interval))
        self._interval, self._steps, self._since = int(broadcast(own, 0, name="pace")), 0, now
