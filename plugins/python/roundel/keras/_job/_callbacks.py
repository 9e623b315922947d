"""Runs a call's callbacks: those that write on rank 0, and the others on every rank."""

from __future__ import annotations

import copy
import json
import shutil
from pathlib import Path
from typing import Any, NamedTuple

from keras import callbacks as stock

from ..._ops.collectives import barrier
from ..._runtime.place import rank
from ..._runtime.process_sets import global_process_set
from ..._training.agreement import bounds, gather
from .._callbacks import BroadcastGlobalVariablesCallback
from .._compat import resume_point
from .._fit import listed
from . import _compat as compat

_WRITERS = tuple(
    getattr(stock, name)
    for name in (
        *("BackupAndRestore", "CSVLogger", "ModelCheckpoint", "OrbaxCheckpoint"),
        *("ProgbarLogger", "RemoteMonitor", "TensorBoard"),
    )
    if hasattr(stock, name)
)
# What a rank that joins an elastic job has to be told.
_STATE = {
    stock.EarlyStopping: ("best", "best_epoch", "best_weights", "stopped_epoch", "wait"),
    stock.ReduceLROnPlateau: ("best", "cooldown_counter", "wait"),
    stock.ModelCheckpoint: ("best",),
    stock.History: ("epoch", "history"),
}
_NO_CALLBACK, _NO_BACKUP = -2, -1


class Interest(NamedTuple):
    """What the callbacks of any rank do after each batch."""

    reads_logs: bool
    shows_progress: bool
    may_stop: bool


def _has_hook(callback: Any, name: str) -> bool:
    return getattr(getattr(callback, name), "__func__", None) is not getattr(stock.Callback, name)


def _is_stock(callback: Any) -> bool:
    return type(callback).__module__.partition(".")[0] in ("keras", "roundel")


def _reads_batch_logs(callback: Any, hooks: list[str]) -> bool:
    if _is_stock(callback) and isinstance(callback, _WRITERS):
        return getattr(callback, "save_freq", getattr(callback, "update_freq", "epoch")) != "epoch"
    is_ours = type(callback).__module__.startswith("roundel")
    return not is_ours and any(_has_hook(callback, each) for each in hooks)


def _backed_up_epoch(backup: Any) -> int:
    """Only rank 0 looks beyond this host's disk, where all would find the same."""
    try:
        return int(json.loads(Path(compat.metadata_path_of(backup)).read_text())["epoch"])
    except (OSError, ValueError):
        return _NO_BACKUP


class Callbacks:
    def __init__(self, model: Any, given: Any, verbose: Any, keeps_history: bool) -> None:
        self._model, self._verbose = model, verbose
        # Its work is done anyway, and a rank that joins would wait alone in its collectives.
        self._all = [
            each for each in listed(given) if not isinstance(each, BroadcastGlobalVariablesCallback)
        ]
        self.history: Any = self._find_or_add(stock.History) if keeps_history else None
        if verbose != 0:
            self._find_or_add(stock.ProgbarLogger)
        self._params: dict[str, Any] = {}
        self._started: list[Any] = []
        self._running: list[Any] = []
        self._has_backup = False
        self.interests: dict[str, Interest] = {}

    def _of(self, kind: Any) -> list[Any]:
        return [each for each in self._all if isinstance(each, kind)]

    def _find_or_add(self, kind: Any) -> Any:
        if not self._of(kind):
            self._all.append(kind())
        return self._of(kind)[-1]

    def _interest(self, kind: str) -> Interest:
        ends = [f"on_{kind}_batch_end", *(["on_batch_end"] if kind == "train" else [])]
        hooks = [*ends, *(each.replace("_end", "_begin") for each in ends)]
        shows_kind = kind == "train" or self.history is None
        return Interest(
            any(_reads_batch_logs(each, ends) for each in self._all),
            shows_kind and self._verbose in (1, "auto"),
            any(
                _has_hook(each, hook)
                for each in self._all
                if not _is_stock(each) or isinstance(each, stock.LambdaCallback)
                for hook in hooks
            ),
        )

    def connect(self, epochs: int, steps: int | None, begun: list[tuple[Any, ...]]) -> None:
        """It is a collective. A callback that starts on this rank only now, because the rank has
        joined or has become the first, is given the hooks that have `begun`."""
        for kind in "train", "test", "predict":
            found = bounds(self._interest(kind), "callbacks", global_process_set)
            self.interests[kind] = Interest(*(bool(each.highest) for each in found))

        self._params = {"verbose": self._verbose, "epochs": epochs, "steps": steps}
        self._running = [e for e in self._all if rank() == 0 or not isinstance(e, _WRITERS)]
        if self.history is not None:
            self._model.history = self.history
        for each in self._running:
            if each not in self._started:
                self._start(each, begun)

    def _start(self, callback: Any, begun: list[tuple[Any, ...]]) -> None:
        self._started.append(callback)
        callback.set_model(self._model)
        callback.set_params(self._params)
        if begun and isinstance(callback, stock.CSVLogger):
            callback.append = True
        if isinstance(callback, stock.BackupAndRestore):
            self._has_backup = True
            # It would load its backup over the newer state, and needs the epoch for its next.
            for _, epoch in (each for each in begun if each[0] == "on_epoch_begin"):
                compat.set_backup_epoch(callback, epoch)
            return
        for hook, *arguments in begun:
            getattr(callback, hook)(*arguments, {})

    def call(self, hook: str, *arguments: Any, logs: dict[str, Any] | None = None) -> None:
        logs = {} if logs is None else logs
        for each in self._running:
            getattr(each, hook)(*arguments, logs)

    def after_batch(self, kind: str, batch: int, logs: dict[str, Any] | None) -> None:
        """Without `logs`, no callback would have read them."""
        known = {} if logs is None else logs
        for each in self._running:
            if logs is not None or not isinstance(each, stock.ProgbarLogger):
                getattr(each, f"on_{kind}_batch_end")(batch, known)
            else:
                each.seen = batch + 1

    def begin_training(self) -> tuple[int | None, int]:
        """Gives the rank that has restored any backup, and the epoch after that or else 0.

        Hosts need not share a disk, and the first may be another than when the backup was made.
        """
        backups = self._of(stock.BackupAndRestore)
        own = max(map(_backed_up_epoch, backups), default=_NO_CALLBACK)
        found = gather(own, "backups", global_process_set)
        holder = max(found, key=found.__getitem__)
        self._has_backup |= own >= 0
        self.call("on_train_begin")
        for each in backups if rank() == holder != 0 else ():
            each.set_model(self._model)
            each.on_train_begin()
        points = gather(resume_point(self._model, None)[0], "start of fit", global_process_set)
        return None if found[holder] == _NO_CALLBACK else holder, points[holder]

    def remove_other_backups(self) -> None:
        """Rank 0 has removed its own. One that stayed on another host would resume a later fit."""
        barrier(name="end of fit")
        for each in self._of(stock.BackupAndRestore) if self._has_backup else ():
            if each.delete_checkpoint:
                shutil.rmtree(each.backup_dir, ignore_errors=True)

    def agree_to_stop(self, flag: str) -> bool:
        own = bool(getattr(self._model, flag))
        stops = bool(bounds([own], "stop", global_process_set)[0].highest)
        if stops and not own:
            setattr(self._model, flag, True)
        return stops

    def share_best(self) -> None:
        """Any rank may have to take over the checkpoints."""
        checkpoints = self._of(stock.ModelCheckpoint)
        found = gather([each.best for each in checkpoints], "best", global_process_set)
        for each, best in zip(checkpoints, found[0]):
            each.best = best

    def state(self) -> list[list[dict[str, Any]]]:
        def of(callback: Any, name: str) -> Any:
            value = getattr(callback, name, None)
            # The best weights are replaced, and never changed in place.
            return value if name == "best_weights" else copy.deepcopy(value)

        return [
            [{name: of(each, name) for name in names} for each in self._of(kind)]
            for kind, names in _STATE.items()
        ]

    def set_state(self, state: list[list[dict[str, Any]]]) -> None:
        for kind, values in zip(_STATE, state):
            for callback, its in zip(self._of(kind), values):
                for name, value in its.items():
                    setattr(
                        callback, name, value if name == "best_weights" else copy.deepcopy(value)
                    )
