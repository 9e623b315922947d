"""What a Keras layer derives from its weights, which a broadcast of the weights alone misses."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .instances import instances_of, subclasses_of


def _bases() -> list[type]:
    """A program may have Keras 3 and tf_keras side by side."""
    packages = filter(None, map(sys.modules.get, ("keras", "tf_keras")))
    return [each.layers.Layer for each in packages]


def layer_classes() -> Iterator[tuple[type, type]]:
    """Each with its Keras' base class."""
    return ((kind, base) for base in _bases() for kind in subclasses_of(base))


def _derives_state(kind: Any, base: Any) -> bool:
    """For a lookup or a discretization, finalize_state() ends adapt() and would clear the layer."""
    if hasattr(kind, "get_vocabulary") or any(
        each.__name__ == "Discretization" for each in kind.__mro__
    ):
        return False
    return getattr(kind, "finalize_state", None) is not getattr(base, "finalize_state", None)


def derives_state(layer: Any) -> bool:
    return any(_derives_state(type(layer), base) for base in _bases() if isinstance(layer, base))


def deriving_layers(variables: Iterable[Any], identity: Callable[[Any], int]) -> list[Any]:
    """The layers that need finalize_state() when these variables change, such as Normalization."""
    fixed = {identity(each) for each in variables if not getattr(each, "trainable", True)}
    if not fixed:
        return []
    kinds = {kind for kind, base in layer_classes() if _derives_state(kind, base)}
    layers = [each for each in instances_of(kinds) if getattr(each, "built", False)]
    return [each for each in layers if not fixed.isdisjoint(map(identity, each.weights))]
