"""The names by which ranks match a graph's collectives, whatever else each has built."""

from __future__ import annotations

import collections
import weakref
from typing import Any

import tensorflow as tf

from .._training.layers import layer_classes
from .._training.settings import without_number
from ._compat import is_branch_or_loop, is_keras_variable, unwrap

_uses: weakref.WeakKeyDictionary[Any, collections.Counter[str]] = weakref.WeakKeyDictionary()


def current_graph() -> Any:
    return tf.compat.v1.get_default_graph()


def identity_of(variable: Any) -> int:
    return id(unwrap(variable))


def name_of(variable: Any) -> str | None:
    """An eager tensor has none."""
    if is_keras_variable(variable):
        return str(variable.path)
    name = getattr(variable, "name", None)
    return name.removesuffix(":0") if name else None


def _numbered(name: str, graph: Any) -> str:
    uses = _uses.setdefault(graph, collections.Counter())
    uses[name] += 1
    return name if uses[name] == 1 else f"{name}#{uses[name]}"


def unique(name: str) -> str:
    """For a name that Roundel has made up. A branch or a loop counts with its function."""
    if tf.executing_eagerly() or not name:
        return name
    graph = current_graph()
    while is_branch_or_loop(graph):
        graph = graph.outer_graph
    # A version 1 graph has no order into which the functions that it calls could be put.
    return _numbered(name if graph.building_function else f"graph/{name}", graph)


def _scope() -> str:
    """Keras names a layer's scope after its class, with a number from a counter of the process."""
    scope: str = current_graph().get_name_scope()
    if not scope:
        return scope
    classes = {kind.__name__.replace("_", "").lower() for kind, _ in layer_classes()} | {"model"}

    def clean(part: str) -> str:
        # TensorFlow may have added a number of its own to Keras' one.
        plain = without_number(without_number(part))
        return plain if plain.removeprefix("private").replace("_", "").lower() in classes else part

    return "/".join(map(clean, scope.split("/")))


def name_for(kind: str, name: str | None, ignore_name_scope: bool = False) -> str:
    """The name that matches a collective across ranks. Eager ones match by order if it is empty."""
    if tf.executing_eagerly():
        return name or ""
    if not name:
        return unique(kind)
    scope = "" if ignore_name_scope else _scope()
    return _numbered(f"{scope}/{name}" if scope else name, current_graph())
