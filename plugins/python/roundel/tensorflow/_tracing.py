"""What a graph has to remember about its collectives: their names, and what may overlap.

tf.function runs stateful ops one after another, and then nothing could overlap or fuse. So the
collectives are taken out of that order. But two with one name must never be pending together, or
ranks could pair them differently. Within a function they get different names. A function that it
calls may have been traced long before, so there the clashing ops are put back in order.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context

CALLS = {"StatefulPartitionedCall", "If", "While", "Case"}
# For a join, which is ordered with everything, and for calls out of XLA.
EVERY_NAME = frozenset([b"\0"])


@dataclass
class Notes:
    uses: collections.Counter[str] = field(default_factory=collections.Counter)
    # Each with the names in it: ops that are out of the order, and the joins and calls in it.
    overlapping: list[tuple[Any, frozenset[bytes]]] = field(default_factory=list)
    ordered: list[tuple[Any, frozenset[bytes]]] = field(default_factory=list)
    follows_calls: bool = False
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


def unique(name: str) -> str:
    """For a name that Roundel has made up. A branch or a loop counts with its function."""
    if tf.executing_eagerly() or not name:
        return name
    graph = current_graph()
    while getattr(graph, "is_control_flow_graph", False):
        graph = graph.outer_graph
    # A version 1 graph has no order into which the functions that it calls could be put.
    return _numbered(name if graph.building_function else f"graph/{name}", graph)


def name_for(kind: str, name: str | None, ignore_name_scope: bool = False) -> str:
    """The name that matches a collective across ranks. Eager ones match by order if it is empty."""
    if tf.executing_eagerly():
        return name or ""
    if not name:
        return unique(kind)
    scope = "" if ignore_name_scope else current_graph().get_name_scope()
    return _numbered(f"{scope}/{name}" if scope else name, current_graph())


def _names_in(node: Any) -> frozenset[bytes]:
    if node.op in ("RoundelJoin", "XlaCustomCallV2"):
        return EVERY_NAME
    if node.op.startswith("Roundel") and "names" in node.attr:
        return frozenset(node.attr["names"].s.split(b"\0"))
    if node.op not in CALLS:
        return frozenset()
    callees = [each.name for value in node.attr.values() for each in (value.func, *value.list.func)]
    return frozenset().union(*(_names_in_function(name) for name in callees if name))


@functools.lru_cache(4096)
def _names_in_function(name: str) -> frozenset[bytes]:
    return frozenset().union(*map(_names_in, context.context().get_function_def(name).node_def))


def _follow(
    op: Any, names: frozenset[bytes], earlier: Iterable[tuple[Any, frozenset[bytes]]]
) -> None:
    op._add_control_inputs(
        [other for other, its in earlier if not names.isdisjoint(its) or names | its >= EVERY_NAME]
    )


def _note_ordered(notes: Notes, op: Any) -> Any:
    names = _names_in(op.node_def) if op.type in CALLS or op.type == "RoundelJoin" else None
    if names:
        _follow(op, names, notes.overlapping)
        notes.ordered.append((op, names))
    return op


def _follow_calls(graph: Any, notes: Notes) -> None:
    for op in graph.get_operations():
        _note_ordered(notes, op)
    create = graph._create_op_internal
    graph._create_op_internal = lambda *words, **more: _note_ordered(notes, create(*words, **more))
    notes.follows_calls = True


def add_op(make: Callable[[], Any]) -> Any:
    """Makes a collective op that may overlap with others."""
    manager = None if tf.executing_eagerly() else current_graph().experimental_acd_manager
    if manager is None:
        return make()

    notes = notes_on(current_graph())
    if not notes.follows_calls:
        _follow_calls(current_graph(), notes)
    outputs = make()
    op = tf.nest.flatten(outputs)[0].op
    names = _names_in(op.node_def)
    _follow(op, names, notes.ordered)
    notes.overlapping.append((op, names))
    manager.run_independently(op)
    return outputs
