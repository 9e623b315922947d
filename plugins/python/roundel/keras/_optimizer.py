"""Puts the reduction in front of a Keras optimizer.

The object stays the same, and gets a class that derives from its own. So loss scaling, clipping
and accumulation all see the reduced gradient. That class has the name under which Keras saves the
plain one, so a saved model opens without Roundel.
"""

from __future__ import annotations

import functools
from typing import Any, ClassVar

from .._ops.operations import Average, Sum
from .._training.settings import UNSAVED, check_passes
from . import _compat as compat
from ._backend import NAME, Reducer
from ._distribution import Distribution, distribution_of
from ._sharding._optimizer import Sharding
from ._sharding._shares import is_known_elementwise
from ._stored import with_settings


def _guarded(replacement: Any, distribution: Distribution, entry: str) -> Any:
    def guard(*arguments: Any, **options: Any) -> Any:
        before = distribution.calls
        result = replacement(*arguments, **options)
        if distribution.calls == before:
            raise ValueError(
                f"roundel: {entry}() of a DistributedOptimizer was replaced by {replacement!r}, "
                "which leaves the gradients unreduced; replace it before DistributedOptimizer(), "
                "or use a plain optimizer and DistributedGradientTape"
            )
        return result

    return guard


class _Distributed:
    # The method that every update goes through.
    _entry: ClassVar[str]
    _roundel: Distribution

    def __init__(self, *arguments: Any, **options: Any) -> None:
        """A program that makes another of `type(optimizer)` gets the plain kind."""
        plain: Any = type(self).__bases__[-1]
        object.__setattr__(self, "__class__", plain)
        plain.__init__(self, *arguments, **options)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == self._entry:
            value = _guarded(value, self._roundel, name)
        super().__setattr__(name, value)

    def _own_update(self) -> Any:
        """A library may have put its own on the object before it was distributed."""
        return vars(self).get("_roundel_update") or getattr(super(), self._entry)

    def get_config(self) -> Any:
        config = super().get_config()  # type: ignore[misc]
        if compat.inner_of(self) is self and "name" in config:
            config["name"] = with_settings(config["name"], self._roundel, self)
        return config


class _Distributed3(_Distributed):
    _entry = "apply"
    built: bool
    variables: list[Any]

    def apply(self, grads: Any, trainable_variables: Any = None) -> Any:
        apply = self._own_update()
        if trainable_variables is None and not self.built:
            return apply(grads)
        given = trainable_variables
        variables = compat.built_for(self, ()) if given is None else list(given)
        return self._roundel.step(self, list(grads), variables, lambda new: apply(new, variables))

    def stateless_apply(
        self, optimizer_variables: Any, grads: Any, trainable_variables: Any
    ) -> Any:
        """The step finds those values in the variables, which also have their names."""
        apply = super().stateless_apply  # type: ignore[misc]
        if not self.built:
            return apply(optimizer_variables, grads, trainable_variables)
        weights, state = compat.built_for(self, ()), self.variables

        def values(variables: list[Any]) -> list[Any]:
            return [each.value for each in variables]

        def update(reduced: list[Any]) -> None:
            # The accumulator's variables are not in reach within a branch, nor needed there.
            pairs = zip(state, optimizer_variables)
            current = [given if hasattr(each, UNSAVED) else each.value for each, given in pairs]
            new_weights, new_state = apply(current, reduced, values(weights))
            for variable, value in (*zip(weights, new_weights), *zip(state, new_state)):
                if not hasattr(variable, UNSAVED):
                    variable.assign(value)

        given = [*zip(weights, trainable_variables), *zip(state, optimizer_variables)]
        with compat.package_of(self).StatelessScope(given):
            self._roundel.step(self, list(grads), weights, update, True)
            return values(weights), values(state)

    def build(self, variables: Any) -> None:
        super().build(variables)  # type: ignore[misc]
        self._roundel.note_built(compat.inner_of(self))


class _UpdatingInTurn:
    """For Keras 3 on TensorFlow. Only Keras' own updates are known not to depend on their order."""

    update_step: Any

    def _backend_update_step(
        self, grads: Any, trainable_variables: Any, learning_rate: Any
    ) -> None:
        from . import _update_order

        variables = trainable_variables
        update = super()._backend_update_step  # type: ignore[misc]
        has_any_order = (
            update.__module__.startswith("keras.")
            and is_known_elementwise(self)
            and "update_step" not in vars(self)
            and len({each.dtype for each in variables}) == 1
        )
        if not has_any_order or not _update_order.is_of_use():
            update(grads, variables, learning_rate)
            return
        vars(self)["update_step"] = _update_order.in_turn(self.update_step)
        try:
            # The last layer's gradient comes first.
            update(list(grads)[::-1], list(variables)[::-1], learning_rate)
        finally:
            del vars(self)["update_step"]


class _Distributed2(_Distributed):
    _entry = "apply_gradients"

    def __repr__(self) -> str:
        """TensorFlow Recommenders Addons knows a distributed optimizer by these words."""
        return f"<{type(self).__name__}, distributed as by horovod._keras>"

    def apply_gradients(self, grads_and_vars: Any, *arguments: Any, **options: Any) -> Any:
        apply = self._own_update()
        pairs = list(grads_and_vars)
        gradients, variables = [each for each, _ in pairs], [each for _, each in pairs]

        def update(reduced: list[Any]) -> Any:
            return apply(list(zip(reduced, variables)), *arguments, **options)

        if (
            options.get("skip_gradients_aggregation")
            or options.get("experimental_aggregate_gradients") is False
        ):
            with self._roundel.unreduced():
                return update(gradients)
        return self._roundel.step(self, gradients, variables, update)


@functools.cache
def _class_for(plain: type, package: Any, counts_updates: bool) -> Any:
    is_3 = compat.is_version_3(package)
    bases: list[type] = [_Distributed3, Sharding] if is_3 else [_Distributed2]
    if is_3 and NAME == "tensorflow":
        bases.append(_UpdatingInTurn)
    if counts_updates:
        bases.append(compat.CountingUpdates3 if is_3 else compat.CountingUpdates2)

    module, name = plain.__module__, package.utils.get_registered_name(plain)
    if getattr(package.optimizers, plain.__name__, None) is plain:
        module, name = "keras.optimizers", plain.__name__
    return type(plain)(name, (*bases, plain), {"__module__": module})


def attach(optimizer: Any, distribution: Distribution) -> None:
    kind = type(optimizer)
    plain = kind if distribution_of(optimizer) is None else kind.__bases__[-1]
    counts_updates = distribution.passes > 1 and compat.inner_of(optimizer) is optimizer
    # These go past Keras' own __setattr__(), which would track and save them.
    vars(optimizer).update(
        _roundel=distribution, register_local_var=distribution.reducer.keep_local
    )
    distributed = _class_for(plain, compat.package_of(optimizer), counts_updates)
    if plain is kind and distributed._entry in vars(optimizer):
        vars(optimizer)["_roundel_update"] = vars(optimizer).pop(distributed._entry)
    object.__setattr__(optimizer, "__class__", distributed)


def distribute(optimizer: Any, reducer: Reducer, passes: int, averages_passes: bool) -> Any:
    if not compat.is_optimizer(optimizer):
        raise ValueError(f"roundel: {optimizer!r} is neither a Keras nor a version 1 optimizer")
    if reducer.op not in (Average, Sum):
        raise ValueError("roundel: a Keras optimizer takes op=Average or op=Sum")
    package, inner = compat.package_of(optimizer), compat.inner_of(optimizer)
    backend = package.backend.backend()
    if backend != NAME:
        raise ValueError(f"roundel: this optimizer runs on {backend}, but KERAS_BACKEND is {NAME}")
    if (
        check_passes(passes) > 1
        and compat.is_version_3(package)
        and inner.gradient_accumulation_steps
    ):
        raise ValueError(
            "roundel: give backward_passes_per_step or gradient_accumulation_steps, but not both"
        )

    distribution = Distribution(inner, reducer, passes, averages_passes)
    for each in optimizer, inner:
        attach(each, distribution)
    if compat.is_version_3(package):
        distribution.note_built(inner)
    return optimizer
