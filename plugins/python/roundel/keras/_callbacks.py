"""Callbacks that keep the ranks' weights, metrics and checkpoints alike."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any

from .._core import MismatchError
from .._runtime.place import rank
from .._training.agreement import bounds
from .._training.settings import declared_local
from ._backend import identity_of, keras, on_device
from ._compat import is_built
from ._epochs import EpochCallback, average_additions, meet
from ._state import can_share, compare_replicas, optimizers_of, process_set_of, share_state


class BroadcastGlobalVariablesCallback(EpochCallback):
    """Starts every rank from the root's weights and optimizer state, but for `local_variables`.

    It raises ValueError on a rank whose model has another number of weights.
    """

    def __init__(
        self, root_rank: int, device: str = "", local_variables: Iterable[Any] | None = None
    ) -> None:
        super().__init__()
        self.root_rank = root_rank
        self.device = device
        self._waits_for_a_batch = False
        for each in local_variables or ():
            self.register_local_var(each)

    def register_local_var(self, var: Any) -> None:
        """Leaves this variable out of the broadcast, and out of the comparison of replicas."""
        declared_local[identity_of(var)] = var

    def on_train_begin(self, logs: Any = None) -> None:
        members = process_set_of(self.model)
        if not members.included():
            return
        own = [bool(self.model.built), all(map(is_built, optimizers_of(self.model)))]
        models_built, optimizers_built = (each.lowest for each in bounds(own, "built", members))
        if can_share(self.model, members) or models_built:
            with on_device(self.device):
                share_state(self.model, self.root_rank, members)
        # What the first batch builds may come from a checkpoint that only the root has read.
        self._waits_for_a_batch = not (models_built and optimizers_built)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._waits_for_a_batch:
            self._waits_for_a_batch = False
            with on_device(self.device):
                meet(self.model, self.root_rank)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        super().on_epoch_end(epoch, logs)
        self._waits_for_a_batch = False


class MetricAverageCallback(EpochCallback):
    """Gives every rank the metrics of all ranks' rows, by merging their state.

    evaluate() needs it for that. In fit(), so does a model without a DistributedOptimizer, and
    it also averages the numbers that other callbacks add to the logs.
    """

    def __init__(self, device: str = "") -> None:
        super().__init__()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        super().on_epoch_end(epoch, logs)
        average_additions(self.model, logs)


class BestModelCheckpoint(keras.callbacks.ModelCheckpoint):  # type: ignore[misc,name-defined]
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


class DriftCheckCallback(EpochCallback):
    """After each epoch, checks that the trainable weights are the same on all ranks.

    If not, it raises MismatchError on every rank or, with `fatal=False`, warns.
    """

    def __init__(self, *, fatal: bool = True) -> None:
        super().__init__()
        self.fatal = fatal

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        super().on_epoch_end(epoch, logs)
        if not process_set_of(self.model).included():
            return
        try:
            compare_replicas(self.model, f"after epoch {epoch + 1}")
        except MismatchError as error:
            if self.fatal:
                raise
            warnings.warn(str(error), stacklevel=2)
