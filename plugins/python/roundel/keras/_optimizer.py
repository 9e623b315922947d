"""Puts the reduction in front of a Keras optimizer.

It goes into the optimizer object itself, whose class stays Keras' own. So a saved model has no
trace of Roundel, and loss scaling, clipping and accumulation all see the reduced gradient.
"""

from __future__ import annotations

import functools
import importlib
from typing import Any

from .._ops.operations import Average, Sum
from ._backend import NAME, Accumulator, Reducer, either
from ._model import avoiding_xla, surviving_uneven_shards
from ._state import Distribution, build, distribution_of, pass_counter


def _keras_of(optimizer: Any) -> Any:
    """Keras 3 or tf_keras, which a program may have side by side."""
    for kind in type(optimizer).__mro__:
        package = kind.__module__.partition(".")[0]
        if package in ("keras", "tf_keras") and hasattr(optimizer, "apply_gradients"):
            return importlib.import_module(package)
    raise ValueError(f"roundel: {optimizer!r} is neither a Keras nor a version 1 optimizer")


def distribute(optimizer: Any, reducer: Reducer, accumulator: Accumulator | None) -> Any:
    keras = _keras_of(optimizer)
    if reducer.op not in (Average, Sum):
        raise ValueError("roundel: a Keras optimizer takes op=Average or op=Sum")
    backend = keras.backend.backend()
    if backend != NAME:
        raise ValueError(f"roundel: this optimizer runs on {backend}, but KERAS_BACKEND is {NAME}")
    _hook_into(keras)
    distribution = Distribution(reducer, accumulator)
    for each in optimizer, getattr(optimizer, "inner_optimizer", optimizer):
        _attach(each, distribution)
    return optimizer


def _attach(optimizer: Any, distribution: Distribution) -> None:
    # Keras 3 goes through apply(), and Keras 2 has only the other.
    entry = _apply if hasattr(type(optimizer), "apply") else _apply_gradients
    # Not setattr(), which would have Keras track and save these.
    vars(optimizer).update(
        {
            "_roundel": distribution,
            "register_local_var": distribution.reducer.keep_local,
            entry.__name__[1:]: functools.partial(entry, optimizer),
        }
    )


def _apply(optimizer: Any, grads: Any, trainable_variables: Any = None) -> Any:
    if trainable_variables is None and not optimizer.built:
        return type(optimizer).apply(optimizer, grads)
    variables = list(
        optimizer._trainable_variables if trainable_variables is None else trainable_variables
    )
    return _step(
        optimizer,
        list(grads),
        variables,
        lambda reduced: type(optimizer).apply(optimizer, reduced, variables),
    )


def _apply_gradients(optimizer: Any, grads_and_vars: Any, *arguments: Any, **options: Any) -> Any:
    pairs = list(grads_and_vars)
    variables = [variable for _, variable in pairs]

    def apply(reduced: list[Any]) -> Any:
        pairs = list(zip(reduced, variables))
        return type(optimizer).apply_gradients(optimizer, pairs, *arguments, **options)

    gradients = [gradient for gradient, _ in pairs]
    if (
        options.get("skip_gradients_aggregation")
        or options.get("experimental_aggregate_gradients") is False
    ):
        return _unreduced(optimizer, lambda: apply(gradients))
    return _step(optimizer, gradients, variables, apply)


def _unreduced(optimizer: Any, work: Any) -> Any:
    """Meanwhile, what a loss scaler hands on to its inner optimizer is not reduced again."""
    distribution = vars(optimizer)["_roundel"]
    was_stepping, distribution.is_stepping = distribution.is_stepping, True
    try:
        return work()
    finally:
        distribution.is_stepping = was_stepping


def _step(optimizer: Any, gradients: list[Any], variables: list[Any], apply: Any) -> Any:
    distribution = vars(optimizer)["_roundel"]
    if distribution.is_stepping:
        return apply(gradients)
    if distribution.accumulator is None:
        return _unreduced(optimizer, lambda: apply(distribution.reducer(gradients, variables)))
    return _unreduced(
        optimizer, lambda: _accumulate(optimizer, distribution, gradients, variables, apply)
    )


def _accumulate(
    optimizer: Any, distribution: Any, gradients: list[Any], variables: list[Any], apply: Any
) -> Any:
    def step() -> Any:
        return apply(distribution.reducer(totals, variables))

    def skip() -> Any:
        # As in Horovod, a learning-rate schedule counts every backward pass.
        return pass_counter(optimizer).assign_add(1)

    # Variables cannot be made inside a branch.
    build(optimizer, variables)
    due, totals = distribution.accumulator.add(gradients, variables)
    return either(due, step, skip)


@functools.cache
def _hook_into(keras: Any) -> None:
    """Keras offers an optimizer no other way to learn how it is used."""
    scalers = keras.mixed_precision.LossScaleOptimizer
    for scaler in scalers.__subclasses__() if not hasattr(scalers, "apply") else [scalers]:
        scaler.__init__ = _taking_over_reduction(scaler.__init__)
    # Where each is defined, since Keras treats a model differently if it overrides compile().
    for name, wrap in ("compile", avoiding_xla), ("fit", surviving_uneven_shards):
        owner = next(each for each in keras.Model.__mro__ if name in vars(each))
        setattr(owner, name, wrap(vars(owner)[name]))


def _taking_over_reduction(init: Any) -> Any:
    """A loss scaler must judge the reduced gradient, or ranks would skip different steps."""

    @functools.wraps(init)
    def wrapper(self: Any, *arguments: Any, **options: Any) -> None:
        init(self, *arguments, **options)
        distribution = distribution_of(self.inner_optimizer)
        if distribution is not None:
            _attach(self, distribution)

    return wrapper
