"""Marks the steps of Keras' own fit(), and its waits for input, while a timeline is recorded."""

from __future__ import annotations

import contextlib
import contextvars
import inspect
import itertools
from collections.abc import Generator, Iterator
from typing import Any

from .._runtime.profiling import INPUT, STEP, Span
from .._timed_input import timed_input
from . import _compat as compat
from ._backend import NAME
from ._fit import surround

is_marking = contextvars.ContextVar("is_marking", default=False)


class _StepMarks(compat.Callback):
    """With `marks_input`, what lies between two batches is the wait for the second."""

    def __init__(self, marks_input: bool) -> None:
        super().__init__()
        self._step, self._input = Span(STEP), Span(INPUT) if marks_input else None

    def _await_input(self) -> None:
        if self._input is not None:
            self._input.begin()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._await_input()

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self._input is not None:
            self._input.end()
        self._step.__enter__()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._step.__exit__()
        self._await_input()


@contextlib.contextmanager
def _reading_before_steps(model: Any) -> Iterator[None]:
    """Keras 3 on TensorFlow reads a batch within its function, where no callback sees it."""
    model.make_train_function()
    train = model.train_function

    def read_and_train(iterator: Any) -> Any:
        with Span(INPUT):
            batches = list(itertools.islice(iterator, model.steps_per_execution))
        if not batches:
            raise StopIteration
        with Span(STEP):
            return train(iter(batches))

    model.train_function = read_and_train
    try:
        yield
    finally:
        if model.train_function is read_and_train:
            model.train_function = train


@contextlib.contextmanager
def marking(bound: inspect.BoundArguments) -> Iterator[None]:
    """For the call of fit() that has these arguments, which it may change."""
    earlier = is_marking.set(True)
    try:
        with _marks_for(bound):
            yield
    finally:
        is_marking.reset(earlier)


def _marks_for(bound: inspect.BoundArguments) -> Any:
    model, data = bound.args[0], bound.arguments.get("x")
    is_3 = compat.is_version_3(compat.package_of(model))
    if is_3 and NAME == "tensorflow":
        is_keras_own = type(model).make_train_function.__module__.startswith("keras.")
        if is_keras_own and model.compiled:
            return _reading_before_steps(model)
    elif not is_3 and (isinstance(data, Generator) or hasattr(data, "element_spec")):
        bound.arguments["x"] = timed_input(data)
    surround(bound, [], [_StepMarks(marks_input=NAME != "tensorflow" and is_3)])
    return contextlib.nullcontext()
