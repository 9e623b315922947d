"""Has a TensorFlow graph update one large variable after another, on the CPU.

While gradients are being reduced, TensorFlow runs whatever else is ready, such as the decay of
every slot. Those results take as much memory as the slots, and have left the cache by the time that
they are used. So here an update starts only once its gradient is there and the one before it is
over. Each added edge comes from an op that was made earlier, so there can be no cycle.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ..tensorflow import _xla
from ..tensorflow._compat import add_control_inputs

# A smaller variable's temporaries stay in the cache anyway.
_FEWEST_ELEMENTS = 32 << 10


def is_of_use() -> bool:
    return bool(
        tf.inside_function()
        and tf.compat.v1.executing_eagerly_outside_functions()
        and not _xla.is_compiling()
        and not tf.distribute.has_strategy()
        and not tf.config.get_visible_devices("GPU")
    )


def _ends_of(ops: list[Any]) -> list[Any]:
    """A share is a tensor, whose update is no assignment. Its end is the op that gives the change:
    the one that applies it is mostly unused, and an edge would keep it in the graph."""
    applying = next(each for each in reversed(ops) if each.type != "ReadVariableOp")
    assignments = [each for each in ops if each.type.startswith("Assign")]
    return [*assignments, *(each.op for each in applying.inputs[1:])]


def in_turn(update_step: Callable[[Any, Any, Any], Any]) -> Callable[[Any, Any, Any], None]:
    """For the updates of one step."""
    earlier: list[Any] = []

    def update(gradient: Any, variable: Any, learning_rate: Any) -> None:
        graph = tf.compat.v1.get_default_graph()
        is_large = (variable.shape.num_elements() or 0) >= _FEWEST_ELEMENTS
        if not is_large or not tf.is_symbolic_tensor(gradient) or gradient.graph is not graph:
            update_step(gradient, variable, learning_rate)
            return

        start = len(graph.get_operations())
        update_step(gradient, variable, learning_rate)
        ops = graph.get_operations()[start:]
        reads = [op for op in ops if op.type == "ReadVariableOp" and op.outputs[0].shape.rank]
        if not any(op.outputs[0].consumers() for op in reads):
            return
        for op in reads:
            add_control_inputs(op, [gradient.op, *earlier])
        for op in ops:
            if any(each is gradient for each in op.inputs):
                add_control_inputs(op, earlier)
        earlier[:] = _ends_of(ops)

    return update
