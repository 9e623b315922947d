"""Calls a tf.function without its search for a trace, which takes as long as a small step."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from ._compat import call_flat, is_eager_tensor


def _have_one_structure(one: Any, other: Any) -> bool:
    try:
        tf.nest.assert_same_structure(one, other)
    except (TypeError, ValueError):
        return False
    return True


class Dispatcher:
    """It remembers the trace for each list of shapes and dtypes, where all tensors are dense."""

    def __init__(self, function: Any) -> None:
        self.function = function
        self._traces: dict[tuple[Any, ...], tuple[Any, Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        leaves = tf.nest.flatten(arguments)
        tensors = [each for each in leaves if is_eager_tensor(each)]
        others = [each for each in leaves if not is_eager_tensor(each)]
        is_plain = all(each is None or isinstance(each, (int, float)) for each in others)
        if not is_plain or tf.config.functions_run_eagerly():
            return self.function(*arguments)

        key = tuple((*e.shape, e.dtype) if is_eager_tensor(e) else e for e in leaves)
        trace, structure = self._traces.get(key, (None, None))
        if trace is not None and _have_one_structure(structure, arguments):
            return call_flat(trace, tensors)
        # The first call may make variables, which only the function itself does right.
        result = self.function(*arguments)
        structure = tf.nest.pack_sequence_as(arguments, [0] * len(leaves))
        self._traces[key] = self.function.get_concrete_function(*arguments), structure
        return result
