"""Collectives under jit_compile=True, where a custom op cannot go but a custom call can."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from .._ops import xla
from .._ops.operations import DTYPES, OpParams
from ._compat import custom_call, is_in_xla, is_saving
from ._library import has_xla_target, has_xla_target_on_gpu
from ._names import current_graph
from ._spec import Spec
from ._tracing import notes_on

ADVICE = "Compile the model or the function with jit_compile=False, or move this call out of it."
NUMBER = tf.TensorSpec([], tf.int32)
# TensorFlow keeps an int32 variable on the host, where a function for a GPU cannot use it.
TOKEN = tf.TensorSpec([], tf.float32)
WORKSPACE = tf.TensorSpec([xla.WORKSPACE_BYTES], tf.uint8)

# XLA locks a function's variables while it runs, so threads cannot share the one for the token.
_thread = threading.local()


def is_compiling() -> bool:
    return not tf.executing_eagerly() and bool(is_in_xla(current_graph()))


def _sees_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


def unavailable_reason() -> str | None:
    """Why this process cannot run collectives under XLA."""
    if not has_xla_target:
        return f"TensorFlow {tf.__version__} has no registry of custom calls"
    if _sees_gpu() and not has_xla_target_on_gpu:
        return "this process has a GPU that is not CUDA's, or Roundel has no cuda module"
    return None


def refusal(what: str, reason: str) -> Exception:
    return NotImplementedError(f"roundel: {what} cannot run under XLA: {reason}. {ADVICE}")


def _token_variable() -> Any:
    """A SavedModel refuses a variable that nothing tracks, and a version 1 graph would not
    initialize it. They get None."""
    if is_saving() or not tf.compat.v1.executing_eagerly_outside_functions():
        return None
    tokens = vars(_thread).setdefault("tokens", {})
    with tf.init_scope():
        # XLA can use only the variables of the device that it compiles for.
        zero = tf.identity(0.0)
        if zero.device not in tokens:
            tokens[zero.device] = tf.Variable(zero, trainable=False, name="roundel_token")
    return tokens[zero.device]


def call(
    target: str,
    operands: Sequence[Any],
    results: Sequence[Any],
    text: str = "",
    scratch: Sequence[Any] = (),
) -> list[Any]:
    """A custom call blocks its thread, so all ranks have to make theirs in one order, and make
    them all. Each takes a token from the one before. Keeping that in a variable also orders calls
    in different functions, and stops TensorFlow from dropping one whose results are not used."""
    if (reason := unavailable_reason()) is not None:
        raise refusal("a collective", reason)
    variable, notes = _token_variable(), notes_on(current_graph())
    if variable is not None:
        token = variable.read_value()
    else:
        token = tf.constant(0.0) if notes.token is None else notes.token
    outputs = custom_call(
        target,
        [*operands, token],
        [*results, TOKEN, *scratch],
        backend_config=text,
        has_side_effect=True,
    )
    notes.token = outputs[len(results)]
    if variable is not None:
        variable.assign(notes.token, read_value=False)
    else:
        tf.raw_ops.Assert(condition=tf.equal(notes.token, 0), data=[notes.token])
    return list(outputs[: len(results)])


def collective(spec: Spec, tensors: Sequence[Any]) -> list[Any]:
    operands, results = [], []
    for i, (name, tensor) in enumerate(zip(spec.names, tensors)):
        reason = unavailable_reason()
        if not tensor.shape.is_fully_defined():
            reason = reason or f"its shape, {tensor.shape}, is not known when it is traced"
        if reason is not None:
            raise refusal(repr(name), reason)
        shape = tensor.shape.as_list()
        dtype = DTYPES[tensor.dtype.base_dtype.name]
        operands.append(xla.Operand(name, dtype, shape, i in spec.skips_zero_rows))
        result = xla.result_shape(spec.collective, spec.process_set, shape)
        results.append(tf.TensorSpec(result, tensor.dtype))

    scales = spec.prescale, spec.postscale
    params = OpParams(spec.reduction, spec.root, *scales, spec.process_set, 0, spec.wire_dtype)
    params = params._replace(error_feedback=spec.error_feedback)
    text = xla.describe(spec.collective, params, operands, _sees_gpu())
    return call("roundel_collective", tensors, results, text, [WORKSPACE] * _sees_gpu())
