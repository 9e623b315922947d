"""A model's training state, whichever version of Keras holds it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._elastic.state import Restore
from .._ops.objects import broadcast_object
from .._runtime.process_sets import ProcessSet, global_process_set
from .._training.settings import identity_of, name_of
from ._backend import Accumulator, Reducer, broadcast_variables, building, is_variable, keras


class Callback(keras.callbacks.Callback):  # type: ignore[misc,name-defined]
    """Has what tf_keras asks of a callback, even where tf.keras is Keras 3."""

    def __init__(self) -> None:
        super().__init__()
        self._supports_tf_logs = True

    def _implements_train_batch_hooks(self) -> bool:
        return True

    def _implements_test_batch_hooks(self) -> bool:
        return False

    _implements_predict_batch_hooks = _implements_test_batch_hooks


@dataclass
class Distribution:
    reducer: Reducer
    accumulator: Accumulator | None
    is_stepping: bool = False


def distribution_of(optimizer: Any) -> Distribution | None:
    found = getattr(optimizer, "__dict__", {}).get("_roundel")
    return found if isinstance(found, Distribution) else None


def _optimizers_in(value: Any) -> Iterator[Any]:
    if isinstance(value, (Mapping, list, tuple)):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _optimizers_in(each)
    elif hasattr(type(value), "apply_gradients"):
        yield value


def _all_optimizers(model: Any) -> list[Any]:
    """A model with a training step of its own may keep several, anywhere in it."""
    attributes = [value for layer in model._flatten_layers() for value in vars(layer).values()]
    return list(dict.fromkeys(_optimizers_in([getattr(model, "optimizer", None), attributes])))


def distributed_optimizers(model: Any) -> dict[Any, Distribution]:
    return {each: found for each in _all_optimizers(model) if (found := distribution_of(each))}


def process_set_of(model: Any) -> ProcessSet:
    for distribution in distributed_optimizers(model).values():
        return distribution.reducer.process_set
    return global_process_set


def local_variables_of(model: Any) -> list[Any]:
    distributions = distributed_optimizers(model).values()
    return [each for found in distributions for each in found.reducer.locals().values()]


def optimizers_of(model: Any) -> list[Any]:
    return list(distributed_optimizers(model)) or _all_optimizers(model)


def pass_counter(optimizer: Any) -> Any:
    """The variable that counts every backward pass, also under Keras' own accumulation."""
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    counter = getattr(inner, "_iterations", None)
    return inner.iterations if counter is None else counter


def _listed(variables: Any) -> list[Any]:
    return list(variables() if callable(variables) else variables)


def is_built(optimizer: Any) -> bool:
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    if hasattr(inner, "_create_all_weights"):
        return len(inner.weights) > 0
    return bool(getattr(inner, "built", False) or getattr(inner, "_built", False))


def build(optimizer: Any, variables: list[Any]) -> None:
    if is_built(optimizer):
        return
    if hasattr(type(optimizer), "apply"):
        optimizer.build(variables)
        return
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    with building():
        (getattr(inner, "_create_all_weights", None) or inner.build)(variables)


def _variables_of(optimizer: Any, local: Collection[Any]) -> list[Any]:
    variables = _listed(optimizer.variables)
    # Keras 2 lists neither a loss scale nor the learning rate.
    rate = getattr(optimizer, "inner_optimizer", optimizer).learning_rate
    variables += [rate] if is_variable(rate) else []
    scale = vars(optimizer).get("_loss_scale")
    variables += getattr(scale, "_weights", {}).values()

    # A slot is known only by having its variable's name in its own.
    def flat_name(variable: Any) -> str:
        return "_" + (name_of(variable) or "").replace("/", "_") + "_"

    marks = [flat_name(each) for each in local]
    return [each for each in variables if not any(mark in flat_name(each) for mark in marks)]


def _counts_of(optimizer: Any) -> list[Any]:
    distribution = distribution_of(optimizer)
    if distribution is None or distribution.accumulator is None:
        return []
    return [distribution.accumulator.count]


def share_state(
    model: Any, root: int, members: ProcessSet, local: Collection[Any] = (), optimizers: Any = None
) -> None:
    """Gives all members the root's weights and optimizer state, but for the local variables."""
    optimizers, trainable = optimizers or optimizers_of(model), model.trainable_variables
    places = {identity_of(each): place for place, each in enumerate(trainable)}

    def built_for(optimizer: Any) -> list[int] | None:
        variables = getattr(optimizer, "_trainable_variables", None) or trainable
        known = [places[identity_of(each)] for each in variables if identity_of(each) in places]
        return known if is_built(optimizer) else None

    kept = set(map(identity_of, [*local, *local_variables_of(model)]))
    own = [identity_of(each) not in kept for each in model.weights]
    shared, plans = broadcast_object(
        (own, list(map(built_for, optimizers))), root, "model", members
    )
    if len(shared) != len(own):
        raise ValueError(
            f"roundel: the model has {len(shared)} weights on rank {root}, and {len(own)} "
            "here; if this rank has had no batch, build the model before fit()"
        )

    local = [each for each, is_shared in zip(model.weights, shared) if not is_shared]
    variables = [each for each, is_shared in zip(model.weights, shared) if is_shared]
    for optimizer, plan in zip(optimizers, plans):
        if plan is not None:
            build(optimizer, [trainable[place] for place in plan])
            variables += _variables_of(optimizer, local) + _counts_of(optimizer)
    broadcast_variables(variables, root, members)


class Training:
    """A model and its optimizers, as a part of an elastic state."""

    def __init__(self, model: Any, optimizer: Any) -> None:
        self.model = model
        self.optimizers = _all_optimizers(model)
        inner = [getattr(each, "inner_optimizer", None) for each in self.optimizers]
        if optimizer is not None and optimizer not in self.optimizers + inner:
            self.optimizers.append(optimizer)
        # Slots that a failed first step made would have no saved values to go back to.
        for each in self.optimizers:
            build(each, model.trainable_variables)

    def capture(self) -> Restore:
        slots = [each for optimizer in self.optimizers for each in _variables_of(optimizer, ())]
        saved = [(each, np.array(each.numpy())) for each in [*self.model.weights, *slots]]
        return lambda: [each.assign(value) for each, value in saved]

    def share(self) -> None:
        share_state(self.model, 0, global_process_set, optimizers=self.optimizers)
