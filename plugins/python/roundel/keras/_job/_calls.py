"""fit(), evaluate() and predict() as loops that can stop at any batch and go on in another group.

A call is a series of stages. Each is a method that does its work and names the next.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import keras

from ..._core import MismatchError
from ..._elastic.state import Restore
from ..._ops.collectives import barrier
from ..._ops.objects import allgather_object, broadcast_object
from ..._runtime.place import place
from ..._runtime.process_sets import global_process_set
from ..._runtime.profiling import STEP, Span
from ..._training import inputs
from ..._training.agreement import bounds, disagreements, gather, spell_ranks
from ..._training.batches import Part
from ..._training.pace import Pace
from .._compat import flatten_logs
from .._state import Training, share_state
from . import _compat as compat
from . import _metrics as metrics
from ._backend import READS_BEFORE_CALLBACKS, batches, concatenate, set_training
from ._callbacks import Callbacks
from ._feed import Feed
from ._sources import Data
from ._step import Step
from ._weights import own_seeds, settle, share_if_different

PROGRESS_SECONDS = 0.1
# A failure loses the work since the last commit, and a commit copies all the weights.
COMMIT_SECONDS, STEPS_PER_COMMIT_COST = 1.0, 25

_STOP_FLAGS = {"train": "stop_training", "test": "stop_evaluating", "predict": "stop_predicting"}


@dataclasses.dataclass
class _Progress:
    """Its values are replaced and never changed in place, so a shallow copy saves it."""

    stage: str | None = "_begin"
    epoch: int = 0
    # The hooks whose ends are still to come, each with its arguments.
    begun: tuple[tuple[Any, ...], ...] = ()
    # The merged state of the metrics, and the logs, after the last batch before a commit.
    metrics: list[Any] | None = None
    last_logs: Any = None
    is_within_batches: bool = False
    logs: Any = None
    outputs: tuple[Any, ...] = ()


class _Call:
    trains = False
    kind: str

    def __init__(
        self, model: Any, step_for: Callable[[str], Step], callbacks: Callbacks, epochs: int = 1
    ) -> None:
        self.model, self._step_for = model, step_for
        self._callbacks, self._epochs = callbacks, epochs
        self._feeds: dict[str, Feed] = {}
        self._settings: dict[str, Any] = {"the call": self.kind}
        self._progress = _Progress()
        self._commit: Callable[[], None] | None = None
        self._commits = Pace(COMMIT_SECONDS)
        self._sample: Part | None = None
        self._is_connected = False
        self._rows = 0

    def _add_feed(self, kind: str, data: Data) -> None:
        self._feeds[kind] = Feed(data, self.model.steps_per_execution, is_marked=kind == "train")
        self._settings |= {
            f"the kind of {data.what}": "arrays" if data.are_arrays else type(data.x).__name__,
            f"the batch size for {data.what}": data.batch_size,
            f"the number of steps for {data.what}": data.steps,
            "steps_per_execution": self.model.steps_per_execution,
        }

    # Joining the others

    def _require_same_arguments(self) -> None:
        found = gather(self._settings, "arguments", global_process_set)
        for name, ranks in disagreements(found).items():
            raise MismatchError(
                f"roundel: {name} is {found[ranks[0]].get(name)!r} on {spell_ranks(ranks)}, but "
                f"{found[0].get(name)!r} on rank 0; every rank makes the same calls of a "
                "distributed model, with the same arguments"
            )

    def _values(self) -> tuple[Any, ...]:
        positions = {kind: feed.position for kind, feed in self._feeds.items()}
        stops = getattr(self.model, "stop_training", False)
        return dataclasses.replace(self._progress), positions, stops, self._callbacks.state()

    def _set_place(self, values: tuple[Any, ...]) -> None:
        progress, positions, self.model.stop_training, _ = values
        self.model.stop_evaluating = self.model.stop_predicting = False
        self._progress = dataclasses.replace(progress)
        for kind, feed in self._feeds.items():
            feed.position = positions[kind]

    def _build(self, is_new: bool) -> None:
        """In an elastic job even the metrics must be there before a step, to be given a state."""
        feed, step = self._feeds[self.kind], self._step_for(self.kind)
        needs = bounds([step.needs_batch_to_build()], "unbuilt", global_process_set)[0].highest
        reads_apart = bool(needs and READS_BEFORE_CALLBACKS and self.kind != "predict")
        if is_new and self.kind != "predict" and not reads_apart:
            feed.reset()
        if not needs and place().epoch == 0:
            return
        if is_new:
            batch, share = feed.first_part()
            self._sample = batches.on_host(batch), share
        else:
            self._sample = broadcast_object(self._sample, 0, "sample")
        if is_new and reads_apart:
            feed.end_epoch()
            feed.reset()
        assert self._sample is not None
        step.build(batches.restore(self._sample[0]), self._sample[1])

    def connect(self) -> None:
        self._require_same_arguments()
        values = broadcast_object(self._values() if self._is_connected else None, 0, "progress")
        if values is not None:
            self._set_place(values)
        for each in self._feeds.values():
            if values is None:
                each.position = None
            each.connect()
        self._build(is_new=values is None)
        steps = self._feeds[self.kind].count
        self._callbacks.connect(self._epochs, steps, list(self._progress.begun))
        share_state(self.model, 0, global_process_set, None if self.trains else [])
        if values is not None:
            self._callbacks.set_state(values[-1])
            self._restore_metrics()
        for each in self._feeds.values():
            each.catch_up()
        self._commits, self._is_connected = Pace(COMMIT_SECONDS), True

    def _restore_metrics(self) -> None:
        if self._progress.is_within_batches:
            metrics.go_on_from(self.model, self._progress.metrics)
        elif self._progress.metrics is not None:
            metrics.write(metrics.variables_of(self.model), self._progress.metrics)

    def capture(self) -> Restore:
        if not self._is_connected:
            return lambda: None
        values = self._values()
        restore_weights = Training(self.model, None).capture() if self.trains else lambda: None
        for each in self._feeds.values():
            each.forget_taken()

        def restore() -> None:
            self._set_place(values)
            self._callbacks.set_state(values[-1])
            restore_weights()

        return restore

    # Running

    def _result(self) -> Any:
        raise NotImplementedError

    def deliver(self, result: Any) -> Any:
        """Makes what Keras returns of a result, which may be another rank's."""
        return result

    def run(self, commit: Callable[[], None] | None) -> Any:
        self._commit = commit
        with own_seeds(self.model):
            while self._progress.stage is not None:
                self._progress.stage = getattr(self, self._progress.stage)()
                if commit is not None:
                    commit()
                for each in self._feeds.values():
                    each.catch_up()
        barrier(name="end of the call")
        for each in self._feeds.values():
            each.close()
        return self._result()

    def _begin_hook(self, hook: str, *arguments: Any) -> None:
        self._callbacks.call(hook, *arguments)
        self._progress.begun += ((hook, *arguments),)

    def _end_hook(self, hook: str, *arguments: Any, logs: Any = None) -> None:
        self._callbacks.call(hook, *arguments, logs=logs)
        self._progress.begun = self._progress.begun[:-1]

    def _commit_timed(self) -> None:
        assert self._commit is not None
        start = time.monotonic()
        self._commit()
        cost = time.monotonic() - start
        self._commits.renew(max(COMMIT_SECONDS, STEPS_PER_COMMIT_COST * cost))

    def _executions(self, kind: str) -> Iterator[tuple[int, Iterator[list[Part]]]]:
        """Gives the last step and the batches of each."""
        feed = self._feeds[kind]
        set_training(self.model, kind == "train")
        for first, last in feed.executions():
            if READS_BEFORE_CALLBACKS and not feed.has_more():
                continue
            self._callbacks.call(f"on_{kind}_batch_begin", first)
            if feed.has_more():
                yield last, feed.take()
                if self._callbacks.interests[kind].may_stop:
                    self._callbacks.agree_to_stop(_STOP_FLAGS[kind])
                if getattr(self.model, _STOP_FLAGS[kind]):
                    break
        feed.end_epoch()

    def _is_commit_due(self, kind: str) -> bool:
        """A callback may have stopped the batches on this rank alone, which no commit keeps."""
        if self._commit is None or not self._commits.is_due():
            return False
        return not self._callbacks.agree_to_stop(_STOP_FLAGS[kind])

    def _start_batches(self) -> None:
        self.model.reset_metrics()
        self._progress.metrics, self._progress.last_logs = None, None
        self._progress.is_within_batches = True

    def _run_batches(self, kind: str) -> dict[str, Any]:
        """Gives the logs of all of them."""
        interest, progress, shows = (
            self._callbacks.interests[kind],
            self._progress,
            Pace(PROGRESS_SECONDS),
        )
        latest: Callable[[], Any] | None = None
        for last, taken in self._executions(kind):
            step = self._step_for(kind)
            with Span(STEP) if kind == "train" else contextlib.nullcontext():
                for parts in taken:
                    own = step(parts)
                    self._rows += sum(share.rows for _, share in parts) if kind == "train" else 0
            latest = functools.partial(step.whole_logs, own, parts[-1][1])

            is_shown = interest.shows_progress and not interest.reads_logs and shows.is_due()
            logs = compat.plain_logs(latest()) if interest.reads_logs or is_shown else None
            self._callbacks.after_batch(kind, last, logs)
            if is_shown:
                shows.renew()
            if self._is_commit_due(kind):
                progress.metrics, progress.last_logs = metrics.merged_state(self.model), latest()
                self._commit_timed()

        logs = metrics.final_logs(self.model, latest() if latest else progress.last_logs or {})
        progress.metrics = metrics.read(metrics.variables_of(self.model))
        progress.is_within_batches = False
        return logs

    def _begin_test(self) -> None:
        self.model.stop_evaluating = False
        self._begin_hook("on_test_begin")
        self._start_batches()


class Fit(_Call):
    trains, kind = True, "train"

    def __init__(self, model: Any, step_for: Callable[[str], Step], given: Any) -> None:
        epochs = min(given.epochs, compat.most_epochs() or given.epochs)
        super().__init__(
            model, step_for, Callbacks(model, given.callbacks, given.verbose, True), epochs
        )
        self._first_epoch, self._frequency = given.initial_epoch, given.validation_freq
        self._settings |= {
            name: getattr(given, name)
            for name in ("epochs", "initial_epoch", "validation_freq", "shuffle")
        }

        arrays, validation = (given.x, given.y, given.sample_weight), given.validation_data
        if given.validation_split and validation is None:
            is_own = inputs.is_sharded(arrays)
            arrays, validation = compat.split_off_validation(arrays, given.validation_split)
            if is_own:
                inputs.sharded((arrays, validation))
        self._add_feed(
            "train",
            Data(
                "the training data",
                *arrays,
                given.batch_size,
                given.steps_per_epoch,
                given.shuffle,
                given.class_weight,
            ),
        )
        if validation is not None:
            x, y, weights = keras.utils.unpack_x_y_sample_weight(validation)
            size, steps = given.validation_batch_size or given.batch_size, given.validation_steps
            data = Data("the validation data", x, y, weights, size, steps, starts_over=True)
            self._add_feed("test", data)

    def _begin(self) -> str:
        self.model.stop_training = False
        holder, epoch = self._callbacks.begin_training()
        self._progress.begun += (("on_train_begin",),)
        if holder is not None:
            share_state(self.model, holder, global_process_set)
        self._progress.epoch = epoch or self._first_epoch
        return "_begin_epoch"

    def _begin_epoch(self) -> str:
        if self._commit is not None:
            self._callbacks.share_best()
        stops = self._callbacks.agree_to_stop("stop_training")
        if (stops and self._progress.logs is not None) or self._progress.epoch >= self._epochs:
            return "_end"
        self._start_batches()
        self._begin_hook("on_epoch_begin", self._progress.epoch)
        return "_train"

    def _train(self) -> str:
        epoch = self._progress.epoch
        self._progress.logs = self._run_batches("train")
        settle(self.model, self._rows, f"after epoch {epoch + 1}")
        self._rows = 0
        if "test" not in self._feeds or not compat.validates_after(
            self.model, epoch, self._frequency
        ):
            return "_end_epoch"
        self._feeds["test"].reset()
        self._begin_test()
        return "_validate"

    def _validate(self) -> str:
        logs = self._run_batches("test")
        self._end_hook("on_test_end", logs=dict(logs))
        self._progress.logs = self._progress.logs | {f"val_{k}": v for k, v in logs.items()}
        return "_end_epoch"

    def _end_epoch(self) -> str:
        set_training(self.model, False)
        logs = dict(sorted(self._progress.logs.items()))
        self._end_hook("on_epoch_end", self._progress.epoch, logs=logs)
        self._progress.epoch += 1
        return "_begin_epoch"

    def _end(self) -> str:
        if isinstance(self.model.optimizer, keras.optimizers.Optimizer) and self._epochs > 0:
            self.model.optimizer.finalize_variable_values(self.model.trainable_weights)
        self._end_hook("on_train_end", logs=dict(self._progress.logs or {}))
        return "_clean_up"

    def _clean_up(self) -> None:
        """EarlyStopping may have restored the best weights, on the one rank that has it."""
        share_if_different(self.model)
        self._callbacks.share_best()
        self._callbacks.remove_other_backups()

    def _result(self) -> Any:
        return self._callbacks.history.epoch, self._callbacks.history.history

    def deliver(self, result: Any) -> Any:
        history = self.model.history = self._callbacks.history
        history.set_model(self.model)
        history.epoch, history.history = result
        return history


class Evaluate(_Call):
    kind = "test"

    def __init__(self, model: Any, step_for: Callable[[str], Step], given: Any) -> None:
        if given.kwargs:
            raise ValueError(f"Arguments not recognized: {given.kwargs}")
        super().__init__(model, step_for, Callbacks(model, given.callbacks, given.verbose, False))
        self._gives_dict = given.return_dict
        arrays = given.x, given.y, given.sample_weight
        self._add_feed("test", Data("the data", *arrays, given.batch_size, given.steps))

    def _begin(self) -> str:
        self._begin_test()
        return "_evaluate"

    def _evaluate(self) -> None:
        self._progress.logs = self._run_batches("test")
        self._end_hook("on_test_end", logs=dict(self._progress.logs))

    def _result(self) -> Any:
        logs = self._progress.logs
        return logs if self._gives_dict else flatten_logs(self.model, logs)


class Predict(_Call):
    kind = "predict"

    def __init__(self, model: Any, step_for: Callable[[str], Step], given: Any) -> None:
        super().__init__(model, step_for, Callbacks(model, given.callbacks, given.verbose, False))
        data = Data("the data", given.x, batch_size=given.batch_size, steps=given.steps)
        self._add_feed("predict", dataclasses.replace(data, is_ordered=True))

    def _begin(self) -> str:
        self.model.stop_predicting = False
        self._begin_hook("on_predict_begin")
        return "_predict"

    def _whole_outputs(self, parts: Iterator[Part]) -> Any:
        step = self._step_for("predict").compiled
        # A rank without rows takes the step too, since its layers may have collectives.
        outputs = [(step(batch, share), share) for batch, share in parts]
        own = [batches.on_host(each) if share.rows else None for each, share in outputs]
        by_batch = zip(*allgather_object(own, "predictions"))
        return _join([each for ranks in by_batch for each in ranks if each is not None])

    def _predict(self) -> None:
        progress, outputs = self._progress, list(self._progress.outputs)
        for last, taken in self._executions("predict"):
            outputs.append(self._whole_outputs(each for parts in taken for each in parts))
            self._callbacks.after_batch("predict", last, {"outputs": outputs[-1]})
            if self._is_commit_due("predict"):
                progress.outputs = tuple(outputs)
                self._commit_timed()
        if not outputs:
            raise ValueError("roundel: the data has no batches")
        progress.outputs = tuple(outputs)
        self._end_hook("on_predict_end")

    def _result(self) -> Any:
        return _join(list(self._progress.outputs))


def _join(outputs: list[Any]) -> Any:
    def join(*parts: Any) -> Any:
        if parts[0] is not None and not len(parts[0].shape):
            raise ValueError(
                "roundel: cannot distribute predict() of a model that gives one number for a whole "
                "batch; use predict_on_batch()"
            )
        return None if parts[0] is None else concatenate(list(parts))

    return keras.tree.map_structure(join, *outputs)
