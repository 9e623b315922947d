"""A distributed model's steps and batches on JAX."""

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import keras
import numpy as np

from ..._runtime.place import place
from ..._training.shares import Share, Weighting, weighting_of
from ...jax._compat import BatchTracer
from .._compat import is_built
from .._on_jax._batch_norm import add_up, whole_moments
from . import _compat as compat
from ._host_batches import ArrayRows, HostBatches

__all__ = [
    "READS_BEFORE_CALLBACKS",
    "ArrayRows",
    "CompiledStep",
    "add_up",
    "as_given_to_strategy",
    "batches",
    "compile_function",
    "concatenate",
    "draw_apart",
    "iterating",
    "outside_strategy",
    "reduce_when_differentiated",
    "require_own_gpu",
    "set_training",
    "take_step",
    "whole_moments",
]

READS_BEFORE_CALLBACKS = False

batches = HostBatches(keras.ops.convert_to_tensor)

# The values of the trainable variables that the step which is running was given.
_trainable: contextvars.ContextVar[list[Any]] = contextvars.ContextVar("trainable")
# A function that the program has compiled itself must be traced again for each weighting.
_traced_for = jax.make_user_context()


def iterating(adapter: Any) -> Callable[[], Iterator[Any]]:
    """Each call of the result starts a pass over the data, as Keras would."""
    return lambda: iter(adapter.get_jax_iterator())


def _state_for(model: Any, kind: str) -> list[list[Any]]:
    """The variables that such a step takes, in Keras' order."""
    state = [model.trainable_variables, model.non_trainable_variables]
    if kind == "train":
        state.append(model.optimizer.variables if model.optimizer is not None else [])
    return state if kind == "predict" else [*state, model.metrics_variables]


def take_step(model: Any, kind: str, batch: Any) -> Any:
    """Keras' step is stateless, so this reads and writes the variables for it."""
    variables = _state_for(model, kind)
    state = tuple([each.value for each in its] for its in variables)
    earlier = _trainable.set(state[0])
    try:
        result, changed = getattr(model, f"{kind}_step")(state, batch)
    finally:
        _trainable.reset(earlier)
    for its, values in [(variables[1], changed)] if kind == "predict" else zip(variables, changed):
        for variable, value in zip(its, values):
            variable.assign(value)
    return result


class CompiledStep:
    def __init__(self, model: Any, step: Callable[[Any, Weighting], Any]) -> None:
        self._model = model

        def run(values: list[Any], batch: Any, weighting: Weighting, key: Any) -> Any:
            variables = self._variables()
            with (
                keras.StatelessScope(list(zip(variables, values))) as scope,
                _traced_for(weighting),
            ):
                result = step(batch, weighting)
            return result, list(map(scope.get_current_value, variables))

        self._function: Any = run
        if model.jit_compile and not model.run_eagerly:
            # Nothing is donated, since a step that fails would lose it.
            self._function = jax.jit(run, static_argnums=(2, 3))

    def _variables(self) -> list[Any]:
        model = self._model
        state = _state_for(model, "train" if model.compiled else "predict")
        return list({id(each): each for its in state for each in its}.values())

    def _build_layers(self, batch: Any) -> None:
        """A prediction is given no build() first, and a stateless call cannot make variables."""
        if not self._model.built:
            with keras.StatelessScope():
                self._model(keras.utils.unpack_x_y_sample_weight(batch)[0])

    def __call__(self, batch: Any, share: Share) -> Any:
        self._build_layers(batch)
        variables, size = self._variables(), place().size
        values = [each.value for each in variables]
        # Freezing a layer changes the variables' order.
        key = size, len(self._model.trainable_variables), *map(id, variables)
        result, values = jax.block_until_ready(
            self._function(values, batch, weighting_of(share, size), key)
        )
        for variable, value in zip(variables, values):
            variable.assign(value)
        return result

    def repeat(self, batches: list[Any], share: Share) -> Any:
        return [self(each, share) for each in batches][-1]

    def needs_batch_to_build(self) -> bool:
        optimizer = self._model.optimizer
        return compat.has_unbuilt_parts(self._model) or not (
            optimizer is None or is_built(optimizer)
        )

    def build(self, batch: Any, share: Share) -> None:
        """Makes all the variables that a step would, without taking one."""
        compat.build_from(self._model, batch)


def compile_function(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    compiled: Callable[[Any], Any] = jax.jit(function)
    return compiled


def require_own_gpu() -> None:
    devices = jax.local_devices()
    if devices[0].platform != "cpu" and len(devices) > 1 and place().local_size > 1:
        raise ValueError(
            "roundel: all ranks of this host would use its first GPU; before JAX starts, call "
            'jax.config.update("jax_cuda_visible_devices", str(hvd.local_rank()))'
        )


def draw_apart() -> None:
    """Within a step, only the layers' own seeds can be drawn from."""


def set_training(model: Any, is_training: bool) -> None:
    """The layers are told at each call."""


def concatenate(parts: list[Any]) -> Any:
    return np.concatenate(parts)


def as_given_to_strategy(model: Any, data: Any) -> Any:
    return data


def outside_strategy(model: Any) -> Any:
    if keras.distribution.distribution() is not None:
        raise ValueError("roundel: cannot distribute a model under keras.distribution")
    return contextlib.nullcontext()


def reduce_when_differentiated(training: Callable[[], Any]) -> None:
    """While `training` gives a Distribution and variables, their values' gradient is reduced."""

    def reduced(gradients: Any, arguments: tuple[Any, ...]) -> Any:
        if (found := training()) is None or not arguments:
            return gradients
        distribution, variables = found
        known = {id(each): place for place, each in enumerate(_trainable.get([]))}
        places = [known.get(id(each)) for each in jax.tree.leaves(arguments[0])]
        leaves, structure = jax.tree.flatten(gradients)
        # Under vmap these are gradients of single rows, which the step has yet to combine.
        is_mapped = any(isinstance(each, BatchTracer) for each in leaves)
        if is_mapped or None in places or len(leaves) != len(places):
            return gradients
        trained = [variables[each] for each in places]
        return structure.unflatten(distribution.reduce(leaves, trained, places))

    def reducing(transform: Any, gives_value: bool) -> Any:
        @functools.wraps(transform)
        def wrapper(
            fun: Any, argnums: Any = 0, has_aux: bool = False, *rest: Any, **options: Any
        ) -> Any:
            own = transform(fun, argnums, has_aux, *rest, **options)
            if training() is None or argnums != 0:
                return own

            def differentiate(*arguments: Any, **keywords: Any) -> Any:
                result = own(*arguments, **keywords)
                if gives_value:
                    return result[0], reduced(result[1], arguments)
                return (
                    (reduced(result[0], arguments), result[1])
                    if has_aux
                    else reduced(result, arguments)
                )

            return differentiate

        return wrapper

    jax.grad, jax.value_and_grad = reducing(jax.grad, False), reducing(jax.value_and_grad, True)
