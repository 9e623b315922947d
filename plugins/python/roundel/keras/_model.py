"""Wrappers for Model.compile() and Model.fit(), which act only beside a DistributedOptimizer."""

from __future__ import annotations

import functools
import inspect
from typing import Any

from ._backend import can_compile, flatten
from ._shards import UnevenShards
from ._state import distributed_optimizers, distribution_of


def avoiding_xla(compile_model: Any) -> Any:
    """Keras 3 turns XLA on by itself when there is a GPU."""

    @functools.wraps(compile_model)
    def wrapper(self: Any, *arguments: Any, **options: Any) -> Any:
        optimizer = arguments[0] if arguments else options.get("optimizer")
        may_reduce = optimizer is None or distribution_of(optimizer) is not None
        if may_reduce and options.get("jit_compile", "auto") == "auto" and not can_compile():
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
        callbacks: Any = bound.arguments.get("callbacks")
        if not hasattr(callbacks, "callbacks"):
            bound.arguments["callbacks"] = [UnevenShards(), *flatten(callbacks or [])]
        elif not any(isinstance(each, UnevenShards) for each in callbacks.callbacks):
            callbacks.callbacks.insert(0, UnevenShards())
            callbacks.callbacks[0].set_model(self)
        return fit(*bound.args, **bound.kwargs)

    return wrapper
