"""Keeps ranks together in fit() when they have different numbers of batches."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from .._collectives import allgather, join
from .._place import counters
from ._state import Callback, process_set_of, share_state

HAS_RUN_OUT = -1


class Meeting(Callback):
    """A rank that comes early joins, and then takes over the steps that it missed."""

    _operations_before: int | None = None

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._operations_before = counters()["operations"]

    def _meet(self, root: int, local: Collection[Any] = ()) -> None:
        """`root` is whose state this rank wants all to have. One that HAS_RUN_OUT stays for every
        later meeting of the epoch."""
        members = process_set_of(self.model)
        if self._operations_before is None or not members.included():
            return
        while True:
            done = counters()["operations"] - self._operations_before
            last = join(process_set=members)
            counts, roots = allgather([[done, root]], name="meeting", process_set=members).T
            wanted = int(roots.max())
            if (
                wanted != HAS_RUN_OUT
                and counts[(members.ranks or []).index(wanted)] == counts.max()
            ):
                share_state(self.model, wanted, members, local)
            elif counts.min() < counts.max():
                share_state(self.model, last, members, local)
            if root != HAS_RUN_OUT or wanted == HAS_RUN_OUT:
                return


class UnevenShards(Meeting):
    def on_test_begin(self, logs: Any = None) -> None:
        self._meet(HAS_RUN_OUT)
        self._operations_before = None

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.on_test_begin()
