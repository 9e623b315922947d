"""The callback that marks steps, and shows the counters in TensorBoard."""

from __future__ import annotations

import os
import time
from typing import Any

from .._ops.objects import allgather_object
from .._runtime import profiling as _profiling
from .._runtime.place import rank
from ._backend import write_scalars
from ._distribute import job_of
from ._epochs import EpochCallback
from ._marks import is_marking
from ._state import process_set_of


def _scalars(ranks: list[int], gains: list[dict[str, float]]) -> dict[str, float]:
    """From what each rank's counters have gained in an epoch."""

    def mean(name: str) -> float:
        return sum(each[name] for each in gains) / len(gains)

    latest = max(range(len(gains)), key=lambda place: gains[place]["came_last"])
    return {
        "bytes": mean("bytes"),
        "batches": mean("batches"),
        "fusion_ratio": mean("operations") / max(mean("batches"), 1),
        "blocked_seconds": mean("blocked_seconds"),
        "blocked_share": mean("blocked_seconds") / mean("seconds"),
        "last_rank": ranks[latest],
        "last_rank_share": gains[latest]["came_last"] / max(mean("came_last") * len(gains), 1),
    }


class TimelineCallback(EpochCallback):
    """Marks each batch as a step in the timeline, unless fit() does so itself.

    With `log_dir`, the first rank writes all ranks' counters there after each epoch, for
    TensorBoard.
    """

    def __init__(self, log_dir: str | os.PathLike[str] | None = None) -> None:
        super().__init__()
        self.log_dir = log_dir
        self._step = _profiling.step()
        self._before: dict[str, float] = {}

    @staticmethod
    def _read() -> dict[str, float]:
        return _profiling.counters() | {"seconds": time.monotonic()}

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        super().on_epoch_begin(epoch, logs)
        self._before = self._read()

    def _marks_steps(self) -> bool:
        return not is_marking.get() and job_of(self.model) is None

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self._marks_steps():
            self._step.__enter__()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._marks_steps():
            self._step.__exit__()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        gain = {name: value - self._before[name] for name, value in self._read().items()}
        super().on_epoch_end(epoch, logs)
        members = process_set_of(self.model)
        if self.log_dir is None or not members.included():
            return
        ranks, gains = members.ranks or [], allgather_object(gain, "counters", process_set=members)
        if rank() == ranks[0]:
            named = {f"roundel/{name}": each for name, each in _scalars(ranks, gains).items()}
            write_scalars(os.fspath(self.log_dir), named, epoch)
