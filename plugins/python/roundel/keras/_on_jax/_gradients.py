"""Reduces a step's gradients."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import keras

from ..._ops.operations import ALLREDUCE, LARGE_TABLE_BYTES
from ..._runtime.process_sets import ProcessSet
from ..._training.settings import (
    Settings,
    declared_local,
    name_for,
)
from ..._training.shares import current_weighting
from ...jax._collectives import reducing
from ...jax._drift import Check
from ...jax._primitive import run
from ._replicas import array_of

# An array takes no attribute, and never changes.
_reduced: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def name_of(variable: Any) -> str | None:
    return str(variable.path) if isinstance(variable, keras.Variable) else None


def is_reduced(gradient: Any) -> bool:
    return id(gradient) in _reduced


def mark_reduced(gradient: Any) -> Any:
    _reduced[id(gradient)] = gradient
    return gradient


def weigh(gradients: list[Any], variables: list[Any]) -> list[Any]:
    """Within the step of a distributed model, a gradient counts for its rank's rows."""
    weighting = current_weighting()
    if weighting is None or weighting.factor is None:
        return gradients

    def scale(gradient: Any) -> Any:
        if gradient is None or is_reduced(gradient):
            return gradient
        return gradient * weighting.factor if weighting.factor else jnp.zeros_like(gradient)

    return list(map(scale, gradients))


class Checks:
    """One optimizer's drift check."""

    def __init__(self, settings: Callable[[], Mapping[str, Any]]) -> None:
        self._settings, self._check = settings, Check()

    def run(self, variables: Sequence[Any], members: ProcessSet) -> None:
        named = [(name_of(each) or "a variable", array_of(each)) for each in variables]
        settings = {name: array_of(each) for name, each in self._settings().items()}
        self._check.run(named, settings, members)


class Reducer(Settings):
    def __call__(
        self,
        gradients: Sequence[Any],
        variables: Sequence[Any],
        checks: Checks | None,
        numbers: Sequence[int] | None,
        keeps_repeats: bool,
    ) -> list[Any]:
        """Keras has no sparse gradients on JAX, so there are no repeats to keep."""
        factor, members = self.gradient_predivide_factor, self.process_set
        local, results, names, tables = self.locals(), list(gradients), {}, []
        for place, (gradient, variable) in enumerate(zip(gradients, variables)):
            if gradient is None or is_reduced(gradient):
                continue
            gradient = results[place] = keras.ops.convert_to_tensor(gradient)
            if id(variable) in local:
                results[place] = gradient / (members.size() if self.scale_local_gradients else 1)
                continue
            path = self.agreed_names.get(id(variable)) or name_of(variable)
            names[place] = name_for(numbers[place] if numbers else place, path)
            is_table = variable.name == "embeddings" and gradient.nbytes >= LARGE_TABLE_BYTES
            tables += [names[place]] * (is_table and not self.sparse_as_dense)

        if checks is not None:
            checks.run([each for each in variables if id(each) not in declared_local], members)
        params = reducing(
            self.op, 1 / factor, factor, self.compression, members, self.error_feedback
        )
        own = [results[place] for place in names]
        for place, each in zip(names, run(ALLREDUCE, params, names.values(), own, tables)):
            results[place] = mark_reduced(each)
        return results
