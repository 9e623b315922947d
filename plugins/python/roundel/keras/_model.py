"""Wrappers for Model.compile() and Model.fit(), which act only beside a DistributedOptimizer."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import tensorflow as tf

from .._collectives import allgather, join
from .._place import counters
from ..tensorflow import _xla
from ._state import Callback, distributed_optimizers, distribution_of, process_set_of, share_state


class UnevenShards(Callback):
    """A rank that runs out of batches joins, and then takes over the steps that it missed."""

    _operations_before: int | None = None

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._operations_before = counters()["operations"]

    def on_test_begin(self, logs: Any = None) -> None:
        self._catch_up()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._catch_up()

    def _catch_up(self) -> None:
        members = process_set_of(self.model)
        if self._operations_before is None or not members.included():
            return
        done = counters()["operations"] - self._operations_before
        self._operations_before = None

        last = join(process_set=members)
        if len(set(allgather([done], name="operations of the epoch", process_set=members))) > 1:
            share_state(self.model, last, members)


def avoiding_xla(compile_model: Any) -> Any:
    """Keras 3 turns XLA on by itself when there is a GPU."""

    @functools.wraps(compile_model)
    def wrapper(self: Any, *arguments: Any, **options: Any) -> Any:
        optimizer = arguments[0] if arguments else options.get("optimizer")
        may_reduce = optimizer is None or distribution_of(optimizer) is not None
        if may_reduce and options.get("jit_compile", "auto") == "auto" and _xla.obstacle():
            options["jit_compile"] = False
        return compile_model(self, *arguments, **options)

    return wrapper


def surviving_uneven_shards(fit: Any) -> Any:
    signature = inspect.signature(fit)

    @functools.wraps(fit)
    def wrapper(self: Any, *arguments: Any, **options: Any) -> Any:
        if not distributed_optimizers(self):
            return fit(self, *arguments, **options)

        bound = signature.bind(self, *arguments, **options)
        callbacks = bound.arguments.get("callbacks")
        if not hasattr(callbacks, "callbacks"):
            bound.arguments["callbacks"] = [UnevenShards(), *tf.nest.flatten(callbacks or [])]
        elif not any(isinstance(each, UnevenShards) for each in callbacks.callbacks):
            callbacks.callbacks.insert(0, UnevenShards())
            callbacks.callbacks[0].set_model(self)
        return fit(*bound.args, **bound.kwargs)

    return wrapper
