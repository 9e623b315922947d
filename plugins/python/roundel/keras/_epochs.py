"""Keeps ranks together within an epoch of fit(), though they have different numbers of batches,
and gives them the same logs at its end."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .._ops.collectives import allgather, plan_join
from .._runtime import rewind
from .._runtime.profiling import counters
from ._backend import to_numpy
from ._compat import Callback, pass_counter
from ._distribute import job_of
from ._metrics import Snapshot, merge_logs, take_snapshot
from ._state import optimizers_of, process_set_of, sharded_parts_of, share_state

# What a rank says at a meeting, unless it names a root.
HAS_RUN_OUT, GOES_ON = -2, -1
VALIDATION = "val_"


@dataclass
class _Epoch:
    # How many this rank had done before it.
    operations: int
    is_training: bool = True
    # Validation resets the metrics, so their state after each part is kept until the end.
    training: Snapshot | None = None
    validation: Snapshot | None = None


# For each model that is within an epoch, by its id.
_epochs: dict[int, _Epoch] = {}
# The logs of its last epoch, as they were when all ranks had the same.
_merged: dict[int, dict[str, Any]] = {}
rewind.register(lambda: _epochs.clear)


def forget_epoch(model: Any) -> None:
    _epochs.pop(id(model), None)
    _merged.pop(id(model), None)


def average_additions(model: Any, logs: dict[str, Any] | None) -> None:
    """Callbacks may have logged something since the metrics were merged."""
    merged = _merged.get(id(model))
    if merged is not None and logs is not None:
        added = {name: value for name, value in logs.items() if merged.get(name) is not value}
        logs.update(merge_logs(model, None, added, process_set_of(model)))
        merged.update(logs)


def meet(model: Any, root: int = HAS_RUN_OUT) -> None:
    """A rank that comes early joins, and then takes over the steps that it missed.

    `root` is whose state this rank wants all to have, or GOES_ON. One that has run out stays for
    every later meeting of the epoch.
    """
    members, epoch = process_set_of(model), _epochs.get(id(model))
    while epoch is not None and epoch.is_training:
        # On JAX this also waits for the last step.
        passes = sum(int(to_numpy(pass_counter(each))) for each in optimizers_of(model))
        operations = counters()["operations"] - epoch.operations
        # A rank cannot stand in for its own shares, so with those all need as many steps.
        if not sharded_parts_of(model):
            plan_join(members).run()
        rows = allgather([[operations, passes, root]], name="meeting", process_set=members).tolist()
        progress = {rank: row[:2] for rank, row in zip(members.ranks or [], rows)}
        furthest = max(progress, key=progress.__getitem__)
        wanted = max(row[2] for row in rows)

        if wanted >= 0 and progress[wanted][0] == progress[furthest][0]:
            share_state(model, wanted, members)
        elif min(progress.values()) < progress[furthest]:
            share_state(model, furthest, members)
        if wanted == HAS_RUN_OUT:
            epoch.is_training, epoch.training = False, take_snapshot(model)
        elif root != HAS_RUN_OUT:
            return


class EpochCallback(Callback):
    """The base of the callbacks that talk to other ranks. The first in the list does this work."""

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        # The job of a distributed model keeps its ranks together by itself.
        if job_of(self.model) is None and process_set_of(self.model).included():
            _epochs[id(self.model)] = _Epoch(counters()["operations"])

    def on_test_begin(self, logs: Any = None) -> None:
        meet(self.model)

    def on_test_end(self, logs: Any = None) -> None:
        current = _epochs.get(id(self.model))
        if current is not None and current.validation is None:
            current.validation = take_snapshot(self.model)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        meet(self.model)
        current = _epochs.pop(id(self.model), None)
        if current is None:
            return
        logs, members = {} if logs is None else logs, process_set_of(self.model)
        validated = {
            name.removeprefix(VALIDATION): value
            for name, value in logs.items()
            if current.validation is not None and name.startswith(VALIDATION)
        }
        trained = {k: v for k, v in logs.items() if not (validated and k.startswith(VALIDATION))}
        logs.update(merge_logs(self.model, current.training, trained, members))
        merged = merge_logs(self.model, current.validation, validated, members)
        logs.update({VALIDATION + name: value for name, value in merged.items()})
        _merged[id(self.model)] = dict(logs)
