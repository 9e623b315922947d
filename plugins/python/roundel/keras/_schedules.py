"""Callbacks that set the learning rate."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._ops.collectives import allreduce
from .._ops.operations import Max
from .._runtime.place import rank
from ._compat import Callback, inner_of, velocities_of
from ._distribute import job_of
from ._state import optimizers_of, process_set_of


class LearningRateScheduleCallback(Callback):
    """From `start_epoch` until `end_epoch`, sets the rate to `initial_lr * multiplier(epoch)`.

    A number for `multiplier` is a factor for each epoch since the start. Without `staircase`, the
    rate changes at every batch, and `epoch` has a fraction. `momentum_correction` rescales the
    optimizer's velocity with the rate, as in Goyal et al., "Accurate, Large Minibatch SGD".
    """

    def __init__(
        self,
        initial_lr: float,
        multiplier: float | Callable[[float], float],
        start_epoch: int = 0,
        end_epoch: float | None = None,
        staircase: bool = True,
        momentum_correction: bool = True,
        steps_per_epoch: int | None = None,
    ) -> None:
        super().__init__()
        if initial_lr is None:
            raise ValueError("roundel: initial_lr is required")
        self.initial_lr = initial_lr
        self.multiplier = multiplier
        self.start_epoch = start_epoch
        self.end_epoch = end_epoch
        self.staircase = staircase
        self.momentum_correction = momentum_correction
        self.steps_per_epoch = steps_per_epoch
        self._epoch = 0
        self._steps = 1
        self._optimizers: list[Any] = []

    def _factor(self, epoch: float) -> float:
        if callable(self.multiplier):
            return self.multiplier(epoch)
        return float(self.multiplier ** (epoch - self.start_epoch))

    def on_train_begin(self, logs: Any = None) -> None:
        self._optimizers = [inner_of(each) for each in optimizers_of(self.model)]
        if self.staircase:
            return
        # Ranks with uneven shards must still take each step at one rate.
        own = self.steps_per_epoch or self.params.get("steps") or 0
        members = process_set_of(self.model)
        if job_of(self.model) is None:
            own = allreduce(own, op=Max, name="steps_per_epoch", process_set=members)
        self._steps = int(own)
        if self._steps == 0:
            raise ValueError(
                f"roundel: the data has no known length; give {type(self).__name__} steps_per_epoch"
            )

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        has_ended = self.end_epoch is not None and self._epoch >= self.end_epoch
        if self._epoch < self.start_epoch or has_ended or (self.staircase and batch > 0):
            return
        for optimizer in self._optimizers:
            self._set_rate(
                optimizer, self.initial_lr * self._factor(self._epoch + batch / self._steps)
            )

    def _set_rate(self, optimizer: Any, wanted: float) -> None:
        rate = optimizer.learning_rate
        if not hasattr(rate, "assign"):
            raise ValueError(
                f"roundel: {type(self).__name__} cannot set a rate that has a schedule of its own"
            )
        old = float(rate.numpy())
        rate.assign(wanted)
        new = float(rate.numpy())
        if self.momentum_correction and old not in (0, new):
            for velocity in velocities_of(optimizer):
                velocity.assign(velocity * (new / old))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if logs is not None:
            logs["lr"] = float(self._optimizers[0].learning_rate.numpy())


class LearningRateWarmupCallback(LearningRateScheduleCallback):
    """Raises the rate in a straight line from `initial_lr / size()` to `initial_lr`."""

    def __init__(
        self,
        initial_lr: float,
        warmup_epochs: float = 5,
        momentum_correction: bool = True,
        steps_per_epoch: int | None = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(
            initial_lr, 1, 0, warmup_epochs, False, momentum_correction, steps_per_epoch
        )
        self.warmup_epochs = warmup_epochs
        self.verbose = verbose

    def _factor(self, epoch: float) -> float:
        # Counted to the end of the batch, so that the last one has the full rate.
        progress = min((epoch + 1 / self._steps) / self.warmup_epochs, 1)
        start = 1 / (process_set_of(self.model).size() or 1)
        return start + (1 - start) * progress

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        super().on_epoch_end(epoch, logs)
        if self.verbose and rank() == 0 and epoch < self.warmup_epochs <= epoch + 1:
            print(f"\nEpoch {epoch + 1}: the learning rate has warmed up to {self.initial_lr:g}.")
