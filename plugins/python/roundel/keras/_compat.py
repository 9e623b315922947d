"""Every private name of Keras' that this package needs, and what differs between its versions.

There are three kinds of optimizer: those of Keras 3, those of Keras 2, and its legacy ones. Keras 2
is `keras` with TensorFlow 2.15, and later `tf_keras`, which a program may have beside Keras 3.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import Any

from .._runtime.private_names import require, require_assigned
from .._training.settings import UNSAVED
from ._backend import identity_of, keras, outside_graph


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


def package_for(kind: type) -> Any:
    for each in reversed(kind.__mro__):
        name = each.__module__.partition(".")[0]
        if name in ("keras", "tf_keras"):
            return sys.modules[name]
    return None


def package_of(value: Any) -> Any:
    """The Keras that a model or an optimizer belongs to, or None."""
    return package_for(type(value))


def is_version_3(package: Any) -> bool:
    return hasattr(package, "ops")


def check(package: Any) -> None:
    """Raises ImportError if this Keras lacks a name that the rest of this file uses."""
    name = f"Keras {package.__version__}" if is_version_3(package) else "Keras 2"
    optimizers, model = package.optimizers, package.Model

    def assigned(kind: type, method: str, attributes: str) -> None:
        found = [vars(each)[method] for each in kind.__mro__ if method in vars(each)]
        require_assigned(found, attributes, name)

    require(package.layers, "Layer._flatten_layers", name)
    require(package.layers, "BatchNormalization._moments", name)
    assigned(optimizers.RMSprop, "build", "_momentums")
    if is_version_3(package):
        assigned(optimizers.Optimizer, "__init__", "_iterations _trainable_variables")
        assigned(model, "__init__", "_initial_epoch")
        require(model, "_flatten_metrics_in_order", name)
        return
    assigned(optimizers.SGD, "build", "_built")
    assigned(optimizers.Optimizer, "_build_index_dict", "_index_dict")
    require(optimizers.Optimizer, "_var_key", name)
    for path in "_create_all_weights", "_prepare_local", "_decayed_lr":
        require(optimizers.legacy.Optimizer, path, name)
    assigned(optimizers.legacy.Optimizer, "__init__", "_slots")
    assigned(optimizers.legacy.Optimizer, "_init_set_name", "_name")
    for each in scaler_classes(package):
        assigned(each, "__init__", "_loss_scale")
    require(model, "_maybe_load_initial_counters_from_ckpt", name)
    require(_training_of(package), "flatten_metrics_in_order", name)


def _training_of(package: Any) -> Any:
    return sys.modules[package.Model.__module__]


# Optimizers


def is_optimizer(value: Any) -> bool:
    return hasattr(type(value), "apply_gradients") and package_of(value) is not None


def scaler_classes(package: Any) -> list[type]:
    """Keras 2 has one for each kind of optimizer."""
    scaler = package.mixed_precision.LossScaleOptimizer
    return [scaler] if is_version_3(package) else scaler.__subclasses__()


def inner_of(optimizer: Any) -> Any:
    """The optimizer that a loss scaler wraps, or else this one."""
    is_scaler = isinstance(optimizer, package_of(optimizer).mixed_precision.LossScaleOptimizer)
    return optimizer.inner_optimizer if is_scaler else optimizer


def is_legacy(optimizer: Any) -> bool:
    package = package_of(optimizer)
    if is_version_3(package):
        return False
    return isinstance(inner_of(optimizer), package.optimizers.legacy.Optimizer)


def name_of_optimizer(optimizer: Any) -> str:
    inner = inner_of(optimizer)
    return str(inner._name if is_legacy(optimizer) else inner.name)


def is_built(optimizer: Any) -> bool:
    inner = inner_of(optimizer)
    if is_version_3(package_of(optimizer)):
        return bool(inner.built)
    return (
        len(inner.weights) > 0 if is_legacy(optimizer) else "_built" in vars(inner) and inner._built
    )


def build(optimizer: Any, variables: list[Any]) -> None:
    if is_built(optimizer):
        return
    if is_version_3(package_of(optimizer)):
        optimizer.build(variables)
        return
    inner = inner_of(optimizer)
    with outside_graph():
        (inner._create_all_weights if is_legacy(optimizer) else inner.build)(variables)


def built_for(optimizer: Any, candidates: Sequence[Any]) -> list[Any]:
    """The variables that it was built for, in its order. Keras 2 knows them only by their keys."""
    inner = inner_of(optimizer)
    if is_version_3(package_of(optimizer)):
        return list(optimizer._trainable_variables or inner._trainable_variables)
    if is_legacy(optimizer):
        return list(candidates)
    by_key = {inner._var_key(each): each for each in candidates}
    return [by_key.get(key) for key in inner._index_dict]


def skips_without_counting(optimizer: Any) -> bool:
    """Keras 2's loss scaler counts a step that it skips."""
    return is_version_3(package_of(optimizer)) and inner_of(optimizer) is not optimizer


def places_in(optimizer: Any, variables: Sequence[Any]) -> list[int]:
    """Where the optimizer has each. A step may be for only some of its variables."""
    known = built_for(optimizer, variables) if is_built(optimizer) else []
    places = {identity_of(each): place for place, each in enumerate(known)}
    return [places.get(identity_of(each), place) for place, each in enumerate(variables)]


def pass_counter(optimizer: Any) -> Any:
    """The variable that counts every backward pass, also under Keras' own accumulation."""
    inner = inner_of(optimizer)
    if not is_version_3(package_of(optimizer)):
        return inner.iterations
    return inner._iterations


def variables_of(optimizer: Any) -> list[Any]:
    if is_version_3(package_of(optimizer)):
        return [each for each in optimizer.variables if not hasattr(each, UNSAVED)]
    # Keras 2 lists neither the learning rate nor a loss scale.
    inner = inner_of(optimizer)
    variables = list(inner.variables())
    if hasattr(inner.learning_rate, "assign"):
        variables.append(inner.learning_rate)
    if inner is not optimizer and optimizer.dynamic:
        variables += optimizer._loss_scale._weights.values()
    return variables


def slots_of(optimizer: Any, variables: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    """Pairs of a variable and a slot. Keras keeps each kind of slot in a list, in the order of the
    variables. A variable is None if it is not among those given."""
    inner = inner_of(optimizer)
    if is_legacy(optimizer):
        for name in inner.get_slot_names():
            yield from ((each, inner.get_slot(each, name)) for each in variables)
        return
    owners, state = built_for(optimizer, variables), set(map(id, variables_of(optimizer)))
    for value in vars(inner).values():
        if isinstance(value, list) and len(value) == len(owners):
            slots = [each for each in value if each is not None]
            # The list of all its variables may happen to be as long.
            if all(id(each) in state for each in slots) and value[0] is not pass_counter(optimizer):
                yield from zip(owners, value)


def velocities_of(optimizer: Any) -> list[Any]:
    """The slots that have the learning rate in them."""
    kinds = package_of(optimizer).optimizers
    if is_legacy(optimizer):
        if not isinstance(optimizer, (kinds.legacy.SGD, kinds.legacy.RMSprop)):
            return []
        slots = optimizer._slots.values()
        return [each["momentum"] for each in slots if "momentum" in each]
    if not (is_built(optimizer) and isinstance(optimizer, (kinds.SGD, kinds.RMSprop))):
        return []
    found = optimizer.momentums if isinstance(optimizer, kinds.SGD) else optimizer._momentums
    return [each for each in found if each is not None]


def settings_of(optimizer: Any) -> dict[str, Any]:
    """Each is a number, None, or a variable or tensor that holds a number."""
    inner = inner_of(optimizer)
    found = {
        name: None if value is None else float(value)
        for name, value in sorted(vars(inner).items())
        if value is None or isinstance(value, (int, float))
        if not name.startswith("_") and name != "built"
    }
    rate = inner.learning_rate
    if callable(rate):
        rate = rate(inner.iterations) if hasattr(rate, "get_config") else rate()
    return found | {"learning_rate": rate}


class CountingUpdates3:
    """Adam's bias correction has to count updates, while a schedule counts backward passes as it
    does in Horovod and under Keras' own accumulation."""

    _iterations: Any
    _roundel: Any

    @property
    def iterations(self) -> Any:
        return package_of(self).ops.floor_divide(self._iterations, self._roundel.passes)


class CountingUpdates2:
    """The same for Keras 2, which has `iterations` for both, so it depends on who asks."""

    _roundel: Any

    @property
    def iterations(self) -> Any:
        passes = super().iterations  # type: ignore[misc]
        return passes // self._roundel.passes if self._roundel.counts_updates else passes

    @iterations.setter
    def iterations(self, variable: Any) -> None:
        super(CountingUpdates2, type(self)).iterations.fset(self, variable)  # type: ignore[misc]

    def _call(self, method: str, counts_updates: bool, *arguments: Any) -> Any:
        earlier, self._roundel.counts_updates = self._roundel.counts_updates, counts_updates
        try:
            return getattr(super(), method)(*arguments)
        finally:
            self._roundel.counts_updates = earlier

    def update_step(self, *arguments: Any) -> Any:
        return self._call("update_step", True, *arguments)

    def _prepare_local(self, *arguments: Any) -> Any:
        return self._call("_prepare_local", True, *arguments)

    def _decayed_lr(self, *arguments: Any) -> Any:
        return self._call("_decayed_lr", False, *arguments)


# Models


def layers_of(model: Any) -> list[Any]:
    return list(model._flatten_layers())


def weights_of(model: Any) -> list[Any]:
    """Keras 2 also lists a stand-in for each vocabulary, which is no variable."""
    try:
        return [each for each in model.weights if hasattr(each, "assign")]
    except ValueError:
        # It also refuses to list those of a model that is not built.
        return []


def resume_point(model: Any, steps: int | None) -> tuple[int, int]:
    """The epoch and the step that a BackupAndRestore has restored, or zeros."""
    if is_version_3(package_of(model)):
        return int(model._initial_epoch or 0), 0
    epoch, step = model._maybe_load_initial_counters_from_ckpt(steps, 0)
    return int(epoch), int(step)


def set_resume_point(model: Any, point: tuple[int, int] | None) -> None:
    """None undoes it, so that a later fit() starts where it is told to."""
    if is_version_3(package_of(model)):
        model._initial_epoch = point and point[0]
    elif point is None:
        del vars(model)["_maybe_load_initial_counters_from_ckpt"]
    else:
        vars(model)["_maybe_load_initial_counters_from_ckpt"] = lambda *_: point


def flatten_logs(model: Any, logs: dict[str, Any]) -> Any:
    """What evaluate() gives without `return_dict`."""
    package = package_of(model)
    if is_version_3(package):
        return model._flatten_metrics_in_order(logs)
    return _training_of(package).flatten_metrics_in_order(logs, model.metrics_names)


def idf_weights_of(layer: Any) -> Any:
    """None unless that lookup layer gives TF-IDF, and has been given them."""
    lookup = getattr(layer, "_lookup_layer", layer)
    return getattr(lookup, "idf_weights", None) if lookup.output_mode == "tf_idf" else None
