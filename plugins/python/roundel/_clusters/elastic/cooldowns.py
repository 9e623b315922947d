"""How long a host waits before another worker may start there, as under `roundel run`."""

from __future__ import annotations

import math

# A worker that has lasted this long shows that its host is sound.
STABLE_SECONDS = 60
# A host that has given notice is likely to go soon.
PAUSE_AFTER_LEAVING_SECONDS = 5


class Cooldowns:
    def __init__(self, least: float, most: float) -> None:
        self._least, self._most = least, most
        self._until: dict[str, float] = {}
        self._next_seconds: dict[str, float] = {}

    def remaining(self, host: str, now: float) -> float:
        return max(self._until.get(host, -math.inf) - now, 0)

    def note_failure(self, host: str, age: float, now: float) -> None:
        # Workers that fail together are one failure of their host.
        if self.remaining(host, now):
            return
        seconds = self._least if age > STABLE_SECONDS else self._next_seconds.get(host, self._least)
        self._until[host] = now + seconds
        self._next_seconds[host] = min(2 * seconds, self._most)

    def note_leaving(self, host: str, now: float) -> None:
        self._until[host] = now + max(self.remaining(host, now), PAUSE_AFTER_LEAVING_SECONDS)
