"""What a graph has to remember about its collectives: their names, and what may overlap."""

from __future__ import annotations

import collections
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf


@dataclass
class Notes:
    uses: collections.Counter[str] = field(default_factory=collections.Counter)
    # The last join, and the collectives since.
    fence: list[Any] = field(default_factory=list)
    overlapping: list[Any] = field(default_factory=list)
    # A result of the last call out of XLA.
    token: Any = None


def notes_on(graph: Any) -> Notes:
    notes = getattr(graph, "_roundel_notes", None) or Notes()
    graph._roundel_notes = notes
    return notes


def current_graph() -> Any:
    return tf.compat.v1.get_default_graph()


def _numbered(name: str, graph: Any) -> str:
    uses = notes_on(graph).uses
    uses[name] += 1
    return name if uses[name] == 1 else f"{name}#{uses[name]}"


def _functions_around(graph: Any) -> list[Any]:
    """Innermost first. The body of a branch or a loop counts as part of its function."""
    functions = []
    while graph is not None:
        if not getattr(graph, "is_control_flow_graph", False):
            functions.append(graph)
        graph = getattr(graph, "outer_graph", None) if graph.building_function else None
    return functions


def _label(function: Any) -> str:
    # TensorFlow numbers some functions by a count that differs from rank to rank.
    return re.sub(r"(_\d+)+$", "", getattr(function, "name", ""))


def unique(name: str) -> str:
    """A graph's collectives overlap, so two of them cannot share a name."""
    return name if tf.executing_eagerly() or not name else _numbered(name, current_graph())


def name_for(kind: str, name: str | None, ignore_name_scope: bool = False) -> str:
    """The name that matches a collective across ranks. Eager ones match by order if it is empty."""
    if tf.executing_eagerly():
        return name or ""
    graph = current_graph()
    if name:
        scope = "" if ignore_name_scope else graph.get_name_scope()
        return unique(f"{scope}/{name}" if scope else name)

    # A function's collectives also overlap with those of the functions that it calls.
    function, *callers = _functions_around(graph)
    label = _label(function)
    namesakes = sum(_label(each) == label for each in callers)
    return _numbered(f"{label}/" * (1 + namesakes) + kind if label else kind, function)


def add_op(make: Callable[[], Any], *, is_fence: bool = False) -> Any:
    """tf.function runs stateful ops one after another, and then nothing could overlap or fuse."""
    manager = None if tf.executing_eagerly() else current_graph().experimental_acd_manager
    if manager is None:
        return make()

    notes = notes_on(current_graph())
    with tf.control_dependencies(notes.overlapping if is_fence else notes.fence):
        outputs = make()
    op = tf.nest.flatten(outputs)[0].op
    if is_fence:
        notes.fence, notes.overlapping = [op], []
    else:
        notes.overlapping.append(op)
        manager.run_independently(op)
    return outputs
