"""An elastic state for a Keras model, and the callbacks that keep it up to date."""

from __future__ import annotations

from typing import Any

from .._elastic.state import ModelState
from ._compat import Callback

# As `stop_training`, it ends the batches of an epoch, and is told from another callback's True.
_END_OF_EPOCH = object()


class KerasState(ModelState):
    """A built model, its optimizer, and other values such as `epoch` and `batch`.

    The variables are restored in place. A model without weights raises ValueError.
    """

    def __init__(self, model: Any, optimizer: Any = None, **kwargs: Any) -> None:
        super().__init__(model, optimizer, kwargs)


class CommitStateCallback(Callback):
    """Commits after every `batches_per_commit` batches of an epoch, and after each epoch.

    It does so just before whatever comes next. By then all other callbacks have brought the state
    up to date, in whatever order they are.
    """

    def __init__(self, state: Any, batches_per_commit: int = 1) -> None:
        super().__init__()
        if batches_per_commit < 1:
            raise ValueError(f"roundel: batches_per_commit is {batches_per_commit}, not 1 or more")
        self.state = state
        self.batches_per_commit = batches_per_commit
        self.batches_remaining = batches_per_commit

    def commit(self) -> None:
        """Commits the state. A subclass may do more."""
        self.state.commit()

    def _commit_if_due(self) -> None:
        if self.batches_remaining <= 0:
            self.batches_remaining = self.batches_per_commit
            self.commit()

    def on_train_begin(self, logs: Any = None) -> None:
        self.batches_remaining = self.batches_per_commit

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._commit_if_due()

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._commit_if_due()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.batches_remaining -= 1

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.batches_remaining = 0

    def on_train_end(self, logs: Any = None) -> None:
        self._commit_if_due()


class UpdateBatchStateCallback(Callback):
    """Counts an epoch's batches in `state.batch`, and shortens an epoch that is resumed."""

    def __init__(self, state: Any) -> None:
        super().__init__()
        self.state = state
        self._done_before = 0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._done_before = self.state.batch

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.state.batch = self._done_before + batch + 1
        steps = self.params.get("steps")
        if self._done_before and steps and self.state.batch >= steps:
            self.model.stop_training = self.model.stop_training or _END_OF_EPOCH

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.state.batch = 0
        if self.model.stop_training is _END_OF_EPOCH:
            self.model.stop_training = False


class UpdateEpochStateCallback(Callback):
    """Counts the finished epochs in `state.epoch`, over all calls of fit()."""

    def __init__(self, state: Any) -> None:
        super().__init__()
        self.state = state

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.state.epoch += 1
