"""Makes fit() one job, whatever callbacks each rank has and in whatever order.

One callback goes before the program's and one after them. What those do on one rank alone, such as
restoring a backup or stopping early, the second carries over to the others.
"""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from typing import Any

from .._core import MismatchError
from .._training.agreement import bounds, gather, spell_ranks
from . import _compat as compat
from ._backend import building, flatten, replicas
from ._callbacks import BroadcastGlobalVariablesCallback, DriftCheckCallback, MetricAverageCallback
from ._epochs import GOES_ON, EpochCallback, average_additions, forget_epoch, meet
from ._metrics import merge_logs, take_snapshot
from ._state import (
    can_share,
    compare_replicas,
    distributed_optimizers,
    process_set_of,
    share_state,
    shared_weights_of,
    trains_distributed,
)

Method = Callable[..., Any]


def listed(callbacks: Any) -> list[Any]:
    """They may come as a CallbackList."""
    return list(
        callbacks.callbacks if hasattr(callbacks, "callbacks") else flatten(callbacks or [])
    )


def _checksums(model: Any) -> list[int]:
    return [replicas.checksum(each) for each in shared_weights_of(model)]


class _First(EpochCallback):
    def __init__(self, compares: bool) -> None:
        super().__init__()
        self._compares = compares
        self._logs: dict[str, Any] = {}
        # Those of the weights before any callback has seen the end of the latest epoch.
        self.checksums: list[int] | None = None

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        super().on_epoch_end(epoch, logs)
        self._logs = dict(logs or {})
        if self._compares:
            self.checksums = compare_replicas(self.model, f"after epoch {epoch + 1}")

    def on_train_end(self, logs: Any = None) -> None:
        if logs is not None:
            logs.update(self._logs)


class _Last(compat.Callback):
    def __init__(self, first: _First, root: int, shares: bool, averages: bool) -> None:
        super().__init__()
        self._first, self._root, self._shares = first, root, shares
        self._averages = averages
        self._has_set_resume_point = False

    def on_train_begin(self, logs: Any = None) -> None:
        """The root's state may have been loaded by a callback that came after the broadcast."""
        members, root = process_set_of(self.model), self._root
        point = compat.resume_point(self.model, self.params.get("steps"))
        found = gather(point, "start of fit", members)

        resumed = [each for each, its in found.items() if its != (0, 0)]
        if resumed and root not in resumed:
            raise MismatchError(
                f"roundel: a backup was restored on {spell_ranks(resumed)}, but not on rank "
                f"{root}, which the others start from; give that rank the BackupAndRestore"
            )
        if point != found[root]:
            compat.set_resume_point(self.model, found[root])
            self._has_set_resume_point = True
        if (resumed or self._shares) and can_share(self.model, members):
            share_state(self.model, root, members)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        members = process_set_of(self.model)
        own = epoch, self.params.get("epochs") or 0
        if any(each.differ for each in bounds(own, "epoch", members)):
            found = gather(own, "epochs", members)
            first = min(found)
            other = next(each for each in found if found[each] != found[first])
            spelled = [
                f"rank {each} begins epoch {found[each][0] + 1} of {found[each][1]}"
                for each in (first, other)
            ]
            raise MismatchError(
                f"roundel: {', but '.join(spelled)}; give fit() the same initial_epoch and epochs "
                "on every rank"
            )

    def _agree_to_stop(self) -> None:
        [stops] = bounds([bool(self.model.stop_training)], "stop", process_set_of(self.model))
        if stops.highest and not self.model.stop_training:
            self.model.stop_training = True

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self._averages:
            average_additions(self.model, logs)
        self._agree_to_stop()

    def on_train_end(self, logs: Any = None) -> None:
        """EarlyStopping may have restored the best weights, on the one rank that has it."""
        if self._first.checksums is None:
            return
        members = process_set_of(self.model)
        own = _checksums(self.model)
        found = gather((own != self._first.checksums, hash(tuple(own))), "end of fit", members)
        if len({digest for _, digest in found.values()}) > 1:
            root = min(each for each, (has_changed, _) in found.items() if has_changed)
            share_state(self.model, root, members)

    def clean_up(self, model: Any) -> None:
        if self._has_set_resume_point:
            compat.set_resume_point(model, None)


class _LastAtEachBatch(_Last):
    """It is a class of its own since Keras waits for each step once a callback has this hook."""

    def on_train_begin(self, logs: Any = None) -> None:
        super().on_train_begin(logs)
        # Keras 2 lowers this for an epoch's last execution, which differs from rank to rank.
        self._runs_several_steps = bool((self.model.steps_per_execution or 1) > 1)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        # A rank whose shard has ended within an execution is here while the others still step.
        if self._runs_several_steps:
            meet(self.model, GOES_ON)
        self._agree_to_stop()


def surround(bound: inspect.BoundArguments, before: list[Any], after: list[Any]) -> None:
    model, given = bound.args[0], bound.arguments.get("callbacks")
    callbacks = [*before, *listed(given), *after]
    kind = compat.package_of(model).callbacks.CallbackList
    if isinstance(given, kind):
        # A CallbackList decides which hooks to call when it is made.
        given = copy.copy(given)
        kind.__init__(given, callbacks, model=model, **getattr(given, "params", None) or {})
        callbacks = given
    bound.arguments["callbacks"] = callbacks


def is_together(model: Any, callbacks: Any) -> bool:
    has_ours = any(isinstance(each, EpochCallback) for each in listed(callbacks))
    return bool(has_ours or trains_distributed(model)) and bool(process_set_of(model).included())


def fit_together(fit: Method, bound: inspect.BoundArguments) -> Any:
    model, callbacks = bound.args[0], listed(bound.arguments.get("callbacks"))
    roots = [
        each.root_rank for each in callbacks if isinstance(each, BroadcastGlobalVariablesCallback)
    ]
    only_warns = any(isinstance(each, DriftCheckCallback) and not each.fatal for each in callbacks)
    first = _First(compares=bool(roots or distributed_optimizers(model)) and not only_warns)

    may_stop = any(type(each).__module__.partition(".")[0] != "roundel" for each in callbacks)
    is_new = not all(each.has_started for each in distributed_optimizers(model).values())
    own = may_stop, is_new, bool(model.built)
    stops, new, built = bounds(own, "fit", process_set_of(model))
    root = roots[0] if roots else min(process_set_of(model).ranks or [0])
    averages = any(isinstance(each, MetricAverageCallback) for each in callbacks)
    kind = _LastAtEachBatch if stops.highest else _Last
    last = kind(first, root, bool(roots or new.highest), averages)
    # The first batch has yet to make the weights, and the optimizer shares only those it trains.
    late = (
        [BroadcastGlobalVariablesCallback(root)]
        if new.highest and not (built.lowest or roots)
        else []
    )

    surround(bound, [first], [*late, last])
    try:
        with building(model):
            return fit(*bound.args, **bound.kwargs)
    finally:
        forget_epoch(model)
        last.clean_up(model)


class _Merging(compat.Callback):
    logs: dict[str, Any]

    def on_test_end(self, logs: Any = None) -> None:
        logs = {} if logs is None else logs
        logs.update(
            merge_logs(self.model, take_snapshot(self.model), logs, process_set_of(self.model))
        )
        self.logs = dict(logs)


def evaluate_together(evaluate: Method, bound: inspect.BoundArguments) -> Any:
    """One rank often evaluates alone, so it takes a MetricAverageCallback to make this a
    collective. Within fit(), the end of the epoch does the merging."""
    model, callbacks = bound.args[0], listed(bound.arguments.get("callbacks"))
    is_asked = any(isinstance(each, MetricAverageCallback) for each in callbacks)
    is_in_fit = any(isinstance(each, _First) for each in callbacks)
    if not is_asked or is_in_fit or not process_set_of(model).included():
        return evaluate(*bound.args, **bound.kwargs)

    merging = _Merging()
    surround(bound, [merging], [])
    evaluate(*bound.args, **bound.kwargs)
    if bound.arguments.get("return_dict"):
        return merging.logs
    return compat.flatten_logs(model, merging.logs)
