"""Collectives under jit_compile=True, where a custom op cannot go but a custom call can."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.ops import control_flow_util

from .._ops.operations import ALLGATHER, REDUCE_SCATTER
from .._runtime.place import place
from ._library import has_xla_target
from ._spec import Spec
from ._tracing import current_graph, notes_on

ADVICE = "Compile the model or the function with jit_compile=False, or move this call out of it."


def is_compiling() -> bool:
    return not tf.executing_eagerly() and bool(
        control_flow_util.GraphOrParentsInXlaContext(current_graph())
    )


def obstacle() -> str | None:
    """Why this process cannot run collectives under XLA."""
    if not has_xla_target:
        return f"TensorFlow {tf.__version__} has no registry of custom calls"
    if tf.config.get_visible_devices("GPU"):
        return "Roundel's custom call is for the CPU, and this process has a GPU"
    return None


def refusal(what: str, reason: str) -> Exception:
    return NotImplementedError(f"roundel: {what} cannot run under XLA: {reason}. {ADVICE}")


def _result_shape(spec: Spec, shape: list[int]) -> list[int]:
    if spec.collective not in (ALLGATHER, REDUCE_SCATTER) or not shape:
        return shape
    here = place(spec.process_set)
    if spec.collective == ALLGATHER:
        return [shape[0] * here.set_size, *shape[1:]]
    share, over = divmod(shape[0], here.set_size)
    return [share + (here.set_rank < over), *shape[1:]]


def call(spec: Spec, tensors: Sequence[Any]) -> list[Any]:
    """A custom call blocks its thread, so a token makes all ranks take theirs in one order."""
    from tensorflow.compiler.tf2xla.python import xla

    words: list[object] = [*spec.numbers().values(), len(tensors)]
    results = []
    for name, tensor in zip(spec.names, tensors):
        reason = obstacle()
        if not tensor.shape.is_fully_defined():
            reason = reason or f"its shape, {tensor.shape}, is not known when it is traced"
        if reason is not None:
            raise refusal(repr(name), reason)
        shape = tensor.shape.as_list()
        words += [tensor.dtype.base_dtype.as_datatype_enum, len(shape), *shape, name.encode().hex()]
        results.append(tf.TensorSpec(_result_shape(spec, shape), tensor.dtype))

    notes = notes_on(current_graph())
    *outputs, notes.token = xla.custom_call_v2(
        "roundel_collective",
        [*tensors, tf.constant(0) if notes.token is None else notes.token],
        [*results, tf.TensorSpec([], tf.int32)],
        backend_config="".join(f"{word} " for word in words),
        has_side_effect=True,
    )
    return list(outputs)
