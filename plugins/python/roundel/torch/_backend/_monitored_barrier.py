"""A barrier at which rank 0 names the ranks that have not come in time."""

from __future__ import annotations

import datetime
import time

import torch

from . import _threads
from ._messages import Messages
from ._work import Work

_TAG = "monitored_barrier"
_NOTHING = torch.empty(0, device="cpu")


def _is_complete_by(work: Work, deadline: float) -> bool:
    while not work.advance(_threads.is_background(), max(deadline - time.monotonic(), 0)):
        if time.monotonic() >= deadline:
            return False
    return work.wait()


def _explain(is_missing: list[bool], timeout: datetime.timedelta, names_all: bool) -> str:
    ranks = [str(rank) for rank, each in enumerate(is_missing) if each]
    who = f"Ranks {', '.join(ranks)}" if names_all else f"Rank {ranks[0]}"
    # Programs look for Gloo's words.
    return (
        f"roundel: {who} failed to pass monitoredBarrier in {timeout.total_seconds() * 1e3:.0f} ms"
    )


def monitored_barrier(
    messages: Messages, rank: int, size: int, timeout: datetime.timedelta, names_all: bool
) -> None:
    """Every rank that comes gets rank 0's verdict, even one that comes too late."""
    verdict = torch.empty(size, dtype=torch.bool, device="cpu")
    if rank == 0:
        deadline = time.monotonic() + timeout.total_seconds()
        arrivals = [messages.receive(_NOTHING, each, _TAG) for each in range(1, size)]
        verdict.numpy()[:] = [False, *(not _is_complete_by(each, deadline) for each in arrivals)]
        sends = [messages.send(verdict, each, _TAG) for each in range(1, size)]
        for send, is_missing in zip(sends, verdict.tolist()[1:]):
            if not is_missing:
                send.wait()
    else:
        arrival = messages.send(_NOTHING, 0, _TAG)
        messages.receive(verdict, 0, _TAG).wait()
        arrival.wait()
    if any(missing := verdict.tolist()):
        raise RuntimeError(_explain(missing, timeout, names_all))
