"""Keeps ranks together in fit() when they have different numbers of batches."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from .._ops.collectives import allgather, join
from .._runtime import rewind
from .._runtime.insight import counters
from ._state import Callback, optimizers_of, pass_counter, process_set_of, share_state

HAS_RUN_OUT = -1

# For each model that is within an epoch, by its id: the operations that this rank had done before.
_epochs: dict[int, int] = {}
rewind.register(lambda: _epochs.clear)


def meet(model: Any, root: int = HAS_RUN_OUT, local: Collection[Any] = ()) -> None:
    """A rank that comes early joins, and then takes over the steps that it missed.

    `root` is whose state this rank wants all to have. One that has run out stays for every later
    meeting of the epoch.
    """
    members = process_set_of(model)
    while id(model) in _epochs and members.included():
        operations = counters()["operations"] - _epochs[id(model)]
        passes = sum(int(pass_counter(each).numpy()) for each in optimizers_of(model))
        join(process_set=members)
        rows = allgather([[operations, passes, root]], name="meeting", process_set=members).tolist()
        progress = {rank: row[:2] for rank, row in zip(members.ranks or [], rows)}
        furthest = max(progress, key=progress.__getitem__)
        wanted = max(row[2] for row in rows)

        if wanted != HAS_RUN_OUT and progress[wanted][0] == progress[furthest][0]:
            share_state(model, wanted, members, local)
        elif min(progress.values()) < progress[furthest]:
            share_state(model, furthest, members, local)
        if wanted == HAS_RUN_OUT:
            del _epochs[id(model)]
        elif root != HAS_RUN_OUT:
            return


class UnevenShards(Callback):
    """The base of the callbacks that talk to other ranks. The first holds the meeting."""

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        _epochs[id(self.model)] = counters()["operations"]

    def on_test_begin(self, logs: Any = None) -> None:
        meet(self.model)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        meet(self.model)
