"""Tells a rank that is leaving when another waits for a message that it will never match.

Python does not show an exit handler the exit status. So even after sys.exit(1) a rank waits for the
others, and one that waits for it in turn would be stuck until the ranks count as diverged.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable
from typing import Any, NamedTuple

from ... import _core
from .._store import MeetingPlace


class Claim(NamedTuple):
    """The send or receive that a rank needs of its peer: that with this number among its like."""

    collective: int
    claimant: int
    tag: int
    number: int


class Claims:
    """Each rank's latest claim on each other. A store that has gone leaves them to the timeouts."""

    def __init__(self, store: Any, rank: int, size: int) -> None:
        self._store, self._board = store, MeetingPlace(store)
        self._rank, self._size = rank, size
        self._seen = 0

    @staticmethod
    def _key(peer: int, claimant: int | str = "count") -> str:
        return f"roundel-claims/{peer}/{claimant}"

    def post(self, peer: int, claim: Claim) -> None:
        with contextlib.suppress(RuntimeError):
            self._board.set(self._key(peer, self._rank), json.dumps(claim))
            self._store.add(self._key(peer), 1)

    def read_if_changed(self) -> list[Claim]:
        """Those on this rank. It is asked often, so without news it reads only one key."""
        with contextlib.suppress(RuntimeError):
            earlier, self._seen = self._seen, self._store.add(self._key(self._rank), 0)
            if self._seen != earlier:
                found = [self._board.get(self._key(self._rank, each)) for each in range(self._size)]
                return [Claim(*json.loads(each)) for each in found if each]
        return []


class Claiming:
    """A flight that posts its claim if a wait for it is not over in a moment."""

    def __init__(self, flight: _core.Flight, post: Callable[[], None]) -> None:
        self._flight, self._post = flight, post
        self.test = flight.test

    def wait(self) -> Any:
        if not self._flight.test_patiently():
            self._post()
        return self._flight.wait()
