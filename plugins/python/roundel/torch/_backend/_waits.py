"""Tells a rank that is leaving when another waits for a message that it will never match.

Python does not show an exit handler the exit status. So even after sys.exit(1) a rank waits for the
others, and one that waits for it in turn would be stuck until the ranks count as diverged.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable
from typing import Any, NamedTuple, Union

from ..._ops.plans import Submission
from .._store import RendezvousStore

# The program's are numbers.
Tag = Union[int, str]


class PeerWait(NamedTuple):
    """The send or receive that a rank needs of its peer: the one with this tag and number."""

    collective: int
    waiter: int
    tag: Tag
    number: int


class PeerWaits:
    """Holds each rank's latest wait for each peer. If the store has gone, the timeouts apply."""

    def __init__(self, store: Any, rank: int, size: int) -> None:
        self._store, self._values = store, RendezvousStore(store)
        self._rank, self._size = rank, size
        self._seen = 0

    @staticmethod
    def _key(peer: int, waiter: int | str = "count") -> str:
        return f"roundel-waits/{peer}/{waiter}"

    def post(self, peer: int, wait: PeerWait) -> None:
        with contextlib.suppress(RuntimeError):
            self._values.set(self._key(peer, self._rank), json.dumps(wait))
            self._store.add(self._key(peer), 1)

    def read_if_changed(self) -> list[PeerWait]:
        """Gives the waits for this rank. It is called often, so it first reads only a counter."""
        with contextlib.suppress(RuntimeError):
            earlier, self._seen = self._seen, self._store.add(self._key(self._rank), 0)
            if self._seen != earlier:
                found = [
                    self._values.get(self._key(self._rank, each)) for each in range(self._size)
                ]
                return [PeerWait(*json.loads(each)) for each in found if each]
        return []


class ReportingSubmission:
    """A submission that tells its peer when a wait for it lasts longer than a moment."""

    def __init__(self, submission: Submission, post: Callable[[], None]) -> None:
        self._submission = submission
        self._post: Callable[[], None] | None = post
        self.wait = submission.wait

    def wait_briefly(self, is_background: bool, seconds: float, /) -> bool:
        if self._submission.wait_briefly(is_background, seconds):
            return True
        if seconds > 0 and (post := self._post) is not None:
            self._post = None
            post()
        return False
