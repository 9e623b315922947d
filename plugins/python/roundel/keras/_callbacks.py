"""Callbacks that keep the ranks' weights, metrics and checkpoints alike."""

from __future__ import annotations

import collections
import warnings
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._core import RoundelError
from .._ops.collectives import allgather, allreduce
from .._ops.objects import allgather_object
from .._ops.operations import Min
from .._runtime.place import rank
from .._training.settings import identity_of, name_of
from ._backend import keras, on_device
from ._shards import UnevenShards, meet
from ._state import (
    is_built,
    local_variables_of,
    optimizers_of,
    process_set_of,
    share_state,
)


class BroadcastGlobalVariablesCallback(UnevenShards):
    """Starts every rank from the root's weights and optimizer state, but for `local_variables`.

    It raises ValueError on a rank whose model has another number of weights.
    """

    def __init__(
        self, root_rank: int, device: str = "", local_variables: Iterable[Any] | None = None
    ) -> None:
        super().__init__()
        self.root_rank = root_rank
        self.device = device
        self._local = list(local_variables or ())
        self._waits_for_a_batch = False

    def register_local_var(self, var: Any) -> None:
        """Leaves this variable out of the broadcast."""
        self._local.append(var)

    def on_train_begin(self, logs: Any = None) -> None:
        members = process_set_of(self.model)
        own = [bool(self.model.built), all(map(is_built, optimizers_of(self.model)))]
        models_built, optimizers_built = allreduce(own, op=Min, name="built", process_set=members)
        if models_built:
            with on_device(self.device):
                share_state(self.model, self.root_rank, members, self._local)
        # What the first batch builds may come from a checkpoint that only the root has read.
        self._waits_for_a_batch = not (models_built and optimizers_built)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._waits_for_a_batch:
            self._waits_for_a_batch = False
            with on_device(self.device):
                meet(self.model, self.root_rank, self._local)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        super().on_epoch_end(epoch, logs)
        self._waits_for_a_batch = False


class MetricAverageCallback(UnevenShards):
    """Averages each epoch's metrics over the ranks. Put it before the callbacks that read them."""

    def __init__(self, device: str = "") -> None:
        super().__init__()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        super().on_epoch_end(epoch, logs)
        logs = {} if logs is None else logs
        own = {name: np.asarray(value) for name, value in logs.items()}
        numbers = {name: value for name, value in own.items() if value.dtype.kind in "biuf"}

        # A rank may lack a metric, if it had no batch or does not validate.
        values = collections.defaultdict(list)
        for each in allgather_object(numbers, "metrics", process_set=process_set_of(self.model)):
            for name, value in each.items():
                values[name].append(value)
        for name, given in values.items():
            mean = np.mean(given, axis=0, dtype=np.float64)
            logs[name] = float(mean) if mean.ndim == 0 else mean


class BestModelCheckpoint(keras.callbacks.ModelCheckpoint):  # type: ignore[misc]
    """Keeps the best model so far in `filepath`. Only rank 0 writes, so every rank may have it."""

    def __init__(
        self,
        monitor: str = "val_loss",
        verbose: int = 0,
        save_weights_only: bool = False,
        mode: str = "auto",
        save_freq: str | int = "epoch",
        *,
        filepath: Any = None,
    ) -> None:
        super().__init__(
            filepath or ("best.weights.h5" if save_weights_only else "best.keras"),
            monitor=monitor,
            verbose=verbose,
            save_best_only=True,
            save_weights_only=save_weights_only,
            mode=mode,
            save_freq=save_freq,
        )

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if rank() == 0:
            super().on_train_batch_end(batch, logs)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if rank() == 0:
            super().on_epoch_end(epoch, logs)


class DriftCheckCallback(UnevenShards):
    """After each epoch, checks that the trainable weights have the same bits on all ranks.

    If not, it raises RoundelError on every rank or, with `fatal=False`, warns.
    """

    def __init__(self, *, fatal: bool = True) -> None:
        super().__init__()
        self.fatal = fatal

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        super().on_epoch_end(epoch, logs)
        members = process_set_of(self.model)
        local = set(map(identity_of, local_variables_of(self.model)))
        weights = [each for each in self.model.trainable_weights if identity_of(each) not in local]
        own = [zlib.crc32(np.asarray(each.numpy()).tobytes()) for each in weights]
        sums = allgather(np.array([own], np.uint32), name="checksums", process_set=members)

        differs = sums != sums[0]
        drifted = np.flatnonzero(differs.any(axis=0))
        if drifted.size == 0:
            return
        ranks = members.ranks or []
        message = (
            f"roundel: after epoch {epoch + 1}, {drifted.size} of {len(weights)} weights differ "
            f"between ranks, such as {name_of(weights[drifted[0]])!r} on ranks {ranks[0]} and "
            f"{ranks[differs[:, drifted[0]].argmax()]}; check that the optimizer is a "
            "DistributedOptimizer, that BroadcastGlobalVariablesCallback is among the callbacks, "
            "and that all ranks have the same learning rate"
        )
        if self.fatal:
            raise RoundelError(message)
        warnings.warn(message, stacklevel=2)
