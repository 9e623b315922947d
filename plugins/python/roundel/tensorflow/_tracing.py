"""Which of a graph's collectives may overlap.

tf.function runs stateful ops one after another, and then nothing could overlap or fuse. So the
collectives are taken out of that order. But two with one name must never be pending together, or
ranks could pair them differently. Within a function they get different names. A function that it
calls may have been traced long before, so there the clashing ops are put back in order.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from ._compat import add_control_inputs, dependency_manager, function_def, on_each_new_op
from ._names import current_graph

CALLS = {"StatefulPartitionedCall", "If", "While", "Case"}
# For a join, which is ordered with everything, and for calls out of XLA.
EVERY_NAME = frozenset([b"\0"])


@dataclass
class Notes:
    # Each with the names in it: ops that are out of the order, and the joins and calls in it.
    overlapping: list[tuple[Any, frozenset[bytes]]] = field(default_factory=list)
    ordered: list[tuple[Any, frozenset[bytes]]] = field(default_factory=list)
    follows_calls: bool = False
    # A result of the last call out of XLA, where no variable can hold it.
    token: Any = None


def notes_on(graph: Any) -> Notes:
    if not hasattr(graph, "_roundel_notes"):
        graph._roundel_notes = Notes()
    notes: Notes = graph._roundel_notes
    return notes


def _names_in(node: Any) -> frozenset[bytes]:
    if node.op in ("RoundelJoin", "XlaCustomCallV2"):
        return EVERY_NAME
    if node.op.startswith("Roundel") and "names" in node.attr:
        return frozenset(node.attr["names"].s.split(b"\0"))
    if node.op == "RoundelCompareReplicas":
        return frozenset(node.attr["labels"].s.split(b"\n")[:1])
    if node.op not in CALLS:
        return frozenset()
    callees = [each.name for value in node.attr.values() for each in (value.func, *value.list.func)]
    return frozenset().union(*(_names_in_function(name) for name in callees if name))


@functools.lru_cache(4096)
def _names_in_function(name: str) -> frozenset[bytes]:
    return frozenset().union(*map(_names_in, function_def(name).node_def))


def _follow(
    op: Any, names: frozenset[bytes], earlier: Iterable[tuple[Any, frozenset[bytes]]]
) -> None:
    add_control_inputs(
        op,
        [other for other, its in earlier if not names.isdisjoint(its) or names | its >= EVERY_NAME],
    )


def _note_ordered(notes: Notes, op: Any) -> None:
    names = _names_in(op.node_def) if op.type in CALLS or op.type == "RoundelJoin" else None
    if names:
        _follow(op, names, notes.overlapping)
        notes.ordered.append((op, names))


def _follow_calls(graph: Any, notes: Notes) -> None:
    for op in graph.get_operations():
        _note_ordered(notes, op)
    on_each_new_op(graph, functools.partial(_note_ordered, notes))
    notes.follows_calls = True


def add_op(make: Callable[[], Any]) -> Any:
    """Makes a collective op that may overlap with others."""
    manager = None if tf.executing_eagerly() else dependency_manager(current_graph())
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
