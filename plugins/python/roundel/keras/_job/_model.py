"""What a distributed model keeps between its calls, and how each call starts."""

from __future__ import annotations

import contextlib
import inspect
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

from ..._ops.operations import Average
from ..._runtime.place import place
from ..._runtime.process_sets import global_process_set
from .._backend import Compression, Reducer, has_our_strategy
from .._compat import layers_of
from .._distribution import distribution_of
from .._optimizer import distribute
from .._state import all_optimizers
from . import _compat as compat
from . import _metrics as metrics
from . import _recovery, _step, _whole_batch
from ._backend import as_given_to_strategy, outside_strategy, require_own_gpu
from ._calls import Evaluate, Fit, Predict
from ._saving import save_whole_files
from ._step import Step, is_overridden

Method = Callable[..., Any]

_CALLS = {"fit": Fit, "evaluate": Evaluate, "predict": Predict}


class _Thread(threading.local):
    is_in_call = False


_thread = _Thread()


def _refusal(what: str, instead: str) -> ValueError:
    return ValueError(f"roundel: cannot distribute {what}; {instead}")


def _check_optimizer(optimizer: Any) -> None:
    distribution = distribution_of(optimizer)
    if distribution is None:
        return
    reducer, by_hand = distribution.reducer, "use DistributedOptimizer() without distribute()"
    if reducer.op != Average:
        raise _refusal("an optimizer with op=Sum, which one process would not match", by_hand)
    if reducer.process_set is not global_process_set:
        raise _refusal("an optimizer with a process_set", by_hand)
    if reducer.locals():
        raise _refusal("a model whose ranks keep weights of their own", by_hand)
    if distribution.passes > 1 and place().epoch > 0:
        raise _refusal(
            "backward_passes_per_step in an elastic job, where a lost rank takes its sums with it",
            "use the optimizer's gradient_accumulation_steps",
        )


class DistributedModel:
    def __init__(self, model: Any) -> None:
        self._model = model
        # Each with Keras' own function at the time, which compile() replaces.
        self._steps: dict[str, tuple[Any, Step]] = {}
        for kind in "train", "test", "predict":
            if is_overridden(model, f"make_{kind}_function"):
                raise _refusal(
                    f"a model with its own make_{kind}_function()", f"override {kind}_step()"
                )
        if any(getattr(each, "stateful", False) for each in layers_of(model)):
            raise _refusal(
                "a stateful recurrent layer, whose state has a row for each of the whole batch",
                "use DistributedOptimizer() with a batch for each rank",
            )
        with outside_strategy(model):
            require_own_gpu()
            for each in all_optimizers(model):
                _check_optimizer(each)
        _whole_batch.install()
        _step.install()

    def _step_for(self, kind: str) -> Step:
        model, name = self._model, f"{kind}_function"
        if getattr(model, name) is None:
            getattr(model, f"make_{name}")()
        if self._steps.get(kind, (None,))[0] is not getattr(model, name):
            optimizer = next(iter(all_optimizers(model)), None)
            self._steps[kind] = getattr(model, name), Step(model, kind, optimizer)
        return self._steps[kind][1]

    def distribute_optimizers(self) -> None:
        """The model may have been compiled again."""
        for each in all_optimizers(self._model):
            _check_optimizer(each)
            if distribution_of(each) is None:
                distribute(each, Reducer.plain(Compression.none), 1, False)

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        _thread.is_in_call = True
        try:
            with outside_strategy(self._model):
                yield
                # A strategy adds up the ranks' metrics when they are read.
                if has_our_strategy(self._model):
                    metrics.go_on_from(self._model, metrics.read(metrics.variables_of(self._model)))
        finally:
            _thread.is_in_call = False

    def call(self, name: str, method: Method, bound: inspect.BoundArguments) -> Any:
        """A callback may run on one rank alone, so what it calls is left to this process."""
        if _thread.is_in_call:
            return method(*bound.args, **bound.kwargs)
        if name != "predict":
            compat.require_compiled(self._model, name)
        if name == "fit":
            self.distribute_optimizers()
        bound.apply_defaults()
        for each in (each for each in ("x", "validation_data") if each in bound.arguments):
            bound.arguments[each] = as_given_to_strategy(self._model, bound.arguments[each])
        with self._running():
            call = _CALLS[name](
                self._model, self._step_for, types.SimpleNamespace(**bound.arguments)
            )
            return call.deliver(_recovery.run(call))

    def save(self, method: Method, bound: inspect.BoundArguments) -> Any:
        def save_to(path: Any) -> Any:
            bound.arguments["filepath"] = path
            return method(*bound.args, **bound.kwargs)

        # The job has saved this already, and this rank may not have the weights of that time.
        if _recovery.is_catching_up():
            return None
        with outside_strategy(self._model):
            if not bound.arguments.get("overwrite", True):
                return save_to(bound.arguments["filepath"])
            return save_whole_files(
                save_to, bound.arguments["filepath"], method.__name__ == "export"
            )
