"""A model's step on this rank's share of a batch, and the logs of the whole batch."""

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from ..._ops.collectives import allreduce
from ..._ops.objects import allgather_object
from ..._ops.operations import Sum
from ..._runtime.place import place
from ..._training.batches import Part
from ..._training.shares import Share, Weighting, summing, weighted
from .._backend import SyncBatchNormalization, has_our_strategy, to_numpy
from .._compat import layers_of
from .._distribution import Distribution, distribution_of
from . import _metrics as metrics
from ._backend import CompiledStep, reduce_when_differentiated, take_step
from ._feed import STEPS_AT_ONCE
from ._metrics import Origin, entries

# The model whose own train_step() is running, and its optimizer.
_custom: contextvars.ContextVar[Any] = contextvars.ContextVar("custom", default=None)


def is_overridden(model: Any, method: str) -> bool:
    return not getattr(getattr(model, method), "__module__", "").startswith("keras.")


def _custom_training() -> tuple[Distribution, list[Any]] | None:
    if _custom.get() is None:
        return None
    model, optimizer = _custom.get()
    distribution = distribution_of(optimizer)
    if distribution is None or distribution.accumulator is not None:
        return None
    return distribution, model.trainable_variables


@functools.cache
def install() -> None:
    """A program's step may clip or otherwise change its gradients before the optimizer sees them,
    so they are reduced as soon as they exist."""
    reduce_when_differentiated(_custom_training)


@contextlib.contextmanager
def _noting_results(model: Any) -> Iterator[dict[int, tuple[Any, Origin]]]:
    """A step may log a metric's result under any name, and anything else under a metric's."""
    noted: dict[int, tuple[Any, Origin]] = {}

    def result_of(metric: Any) -> Any:
        result = type(metric).result(metric)
        noted.update({id(value): (value, (metric, key)) for key, value in entries(result)})
        return result

    tracked = model.metrics
    for each in tracked:
        vars(each)["result"] = functools.partial(result_of, each)
    try:
        yield noted
    finally:
        for each in tracked:
            vars(each).pop("result", None)


def _plain_statistics(model: Any) -> list[Any]:
    """Those that each rank takes from its own rows."""
    return [
        variable
        for each in layers_of(model)
        if isinstance(each, keras.layers.BatchNormalization) and each.trainable
        if not (each.synchronized or isinstance(each, SyncBatchNormalization))
        for variable in each.non_trainable_weights
    ]


def _average(values: list[Any], share: Share) -> list[Any]:
    """Of what is logged and is no metric's result. An array with a value for each row is joined."""
    if not values:
        return []
    if all(each.ndim == 0 and each.dtype.kind in "biuf" for each in values):
        own = np.array(values, np.float64) * share.rows if share.rows else np.zeros(len(values))
        return list(allreduce(own, op=Sum, name="logs") / share.total)

    found = [each for each in allgather_object((share.rows, values), "logs") if each[0]]
    rows = [count for count, _ in found]

    def merge(parts: tuple[Any, ...]) -> Any:
        if [each.shape[:1] for each in parts] == [(each,) for each in rows]:
            return np.concatenate(parts)
        return np.average(parts, 0, rows) if parts[0].dtype.kind in "biuf" else parts[0]

    return [merge(each) for each in zip(*(its for _, its in found))]


class Step:
    """`kind` is "train", "test" or "predict"."""

    def __init__(self, model: Any, kind: str, optimizer: Any) -> None:
        self._model, self._kind = model, kind
        self._custom = (model, optimizer) if is_overridden(model, "train_step") else None
        self._origins: list[Origin | None] = []
        self._results: metrics.Results | None = None
        self.compiled = CompiledStep(model, self._run)

    def _run(self, batch: Any, weighting: Weighting) -> Any:
        step = functools.partial(take_step, self._model, self._kind)
        if self._kind == "predict":
            return step(batch)
        custom = self._custom if self._kind == "train" else None
        replicas = place().size if custom and has_our_strategy(self._model) else 1
        earlier = _custom.set(custom)
        try:
            with weighted(weighting), summing(replicas), _noting_results(self._model) as noted:
                logs = step(batch)
        finally:
            _custom.reset(earlier)
        self._origins = [noted.get(id(each), (None, None))[1] for each in keras.tree.flatten(logs)]
        return logs

    def needs_batch_to_build(self) -> bool:
        if self._kind == "predict":
            return not all(each.built for each in layers_of(self._model))
        return self.compiled.needs_batch_to_build()

    def build(self, batch: Any, share: Share) -> None:
        """Makes the variables that a step would. A prediction changes none, so it is just run."""
        (self.compiled if self._kind == "predict" else self.compiled.build)(batch, share)

    def __call__(self, parts: list[Part]) -> Any:
        """Takes a step for each, and gives this rank's logs of the last."""
        (_, share), *rest = parts
        is_full = len(parts) == min(self._model.steps_per_execution, STEPS_AT_ONCE)
        if rest and is_full and share.rows and all(its == share for _, its in rest):
            return self.compiled.repeat([batch for batch, _ in parts], share)
        return [self._step(*each) for each in parts][-1]

    def _step(self, batch: Any, share: Share) -> Any:
        if share.rows:
            return self.compiled(batch, share)
        # The stand-in must leave no trace.
        variables = [*metrics.variables_of(self._model), *_plain_statistics(self._model)]
        before = metrics.read(variables)
        logs = self.compiled(batch, share)
        self._model.reset_metrics()
        metrics.write(variables, before)
        return logs

    def whole_logs(self, logs: Any, share: Share) -> Any:
        """What one process would have logged after the same batch. It is a collective."""
        own = keras.tree.flatten(logs)
        others = [to_numpy(each) for each, origin in zip(own, self._origins) if origin is None]
        averages = iter(_average(others, share))

        origins = list(filter(None, self._origins))
        if self._results is None or self._results.origins != origins:
            self._results = metrics.Results(self._model, origins)
        results = iter(self._results.read())
        values = [next(averages if each is None else results) for each in self._origins]
        return keras.tree.pack_sequence_as(logs, values)
