"""Whether a tensor in a graph comes from reduced gradients, from this rank's data, or from both."""

from __future__ import annotations

from typing import Any, NamedTuple

import tensorflow as tf

from ._reducer import is_reduced

REDUCING = {"RoundelAllreduce", "RoundelSparseAllreduce", "RoundelAllgather"}
PLACEHOLDERS = {"Placeholder", "PlaceholderV2", "PlaceholderWithDefault"}
# These have state, but it is the same on every rank.
VARIABLES = {"VarHandleOp", "ReadVariableOp", "VariableV2", "RoundelPlace"}


class Origin(NamedTuple):
    from_gradients: bool
    from_collectives: bool
    from_data: bool


def _parts_of(gradient: Any) -> list[Any]:
    return [gradient.values] if isinstance(gradient, tf.IndexedSlices) else [gradient]


def _is_data(op: Any) -> bool:
    """A scalar that is fed is taken for a setting, such as a threshold for clipping."""
    if op.type in PLACEHOLDERS:
        return bool(op.outputs[0].shape.rank != 0 and op.outputs[0].dtype != tf.resource)
    return op.type not in VARIABLES and bool(op.op_def.is_stateful)


def origin_of(gradient: Any) -> Origin:
    from_gradients = from_collectives = from_data = False
    if is_reduced(gradient):
        return Origin(True, True, False)
    waiting, seen = [tf.convert_to_tensor(each) for each in _parts_of(gradient)], set()
    while waiting:
        tensor = waiting.pop()
        if is_reduced(tensor) or tensor.op.type in REDUCING:
            from_gradients |= is_reduced(tensor)
            from_collectives = True
        elif tensor.op not in seen:
            seen.add(tensor.op)
            from_data |= _is_data(tensor.op)
            waiting += tensor.op.inputs
    return Origin(from_gradients, from_collectives, from_data)
