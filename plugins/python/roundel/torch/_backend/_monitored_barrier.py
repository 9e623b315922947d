"""A barrier at which rank 0 names the ranks that have not come in time."""

from __future__ import annotations

import datetime
import time

import torch

from . import _threads
from ._messages import Messages
from ._work import Work

_TAG = "monitored_barrier"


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
    is_missing = torch.zeros(size, dtype=torch.bool, device="cpu")
    if rank == 0:
        deadline = time.monotonic() + timeout.total_seconds()
        arrivals = [
            messages.receive(is_missing.new_empty(1), each, _TAG) for each in range(1, size)
        ]
        for peer, arrival in enumerate(arrivals, 1):
            is_missing[peer] = not _is_complete_by(arrival, deadline)
        verdicts = [messages.send(is_missing, each, _TAG) for each in range(1, size)]
        for peer, verdict in enumerate(verdicts, 1):
            if not is_missing[peer]:
                verdict.wait()
    else:
        arrival = messages.send(is_missing.new_ones(1), 0, _TAG)
        messages.receive(is_missing, 0, _TAG).wait()
        arrival.wait()
    if is_missing.any():
        raise RuntimeError(_explain(is_missing.tolist(), timeout, names_all))
