"""Keras 3 on TensorFlow, and tf_keras."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from .._runtime.process_sets import ProcessSet
from .._training.shares import current_weighting
from ..tensorflow import (
    Compression,
    SyncBatchNormalization,
    _xla,
    allgather,
    allreduce,
    broadcast,
    broadcast_global_variables,
    broadcast_variables,
    reducescatter,
    shard,
)
from ..tensorflow import _replicas as replicas
from ..tensorflow._accumulator import Accumulator
from ..tensorflow._collectives import on_device
from ..tensorflow._compat import unwrap
from ..tensorflow._drift import Checks
from ..tensorflow._names import identity_of, name_of
from ..tensorflow._reducer import Reducer, is_reduced
from ..tensorflow._strategy import Strategy, of_this_replica
from ..tensorflow._variables import assign_from_root

__all__ = [
    "Accumulator",
    "Checks",
    "Compression",
    "Reducer",
    "SyncBatchNormalization",
    "allgather",
    "allreduce",
    "assign_from",
    "broadcast",
    "broadcast_global_variables",
    "broadcast_variables",
    "building",
    "can_compile",
    "either",
    "flatten",
    "has_our_strategy",
    "has_value",
    "identity_of",
    "is_eager_outside",
    "keras",
    "name_of",
    "on_device",
    "outside_graph",
    "reducescatter",
    "replica_strategy",
    "replicas",
    "shard",
    "to_numpy",
    "weigh",
    "write_scalars",
]

keras = tf.keras
outside_graph = tf.init_scope
is_eager_outside = tf.compat.v1.executing_eagerly_outside_functions
flatten = tf.nest.flatten
replica_strategy = of_this_replica


def to_numpy(value: Any) -> Any:
    value = unwrap(value)
    return np.asarray(value.numpy() if isinstance(value, tf.Variable) else value)


def has_value(variable: Any) -> bool:
    """One that a tf.function makes gets its first value only after the trace."""
    return bool(tf.raw_ops.VarIsInitializedOp(resource=unwrap(variable).handle))


def _create_at_once(create: Any, **options: Any) -> Any:
    with tf.init_scope() if callable(options.get("initial_value")) else contextlib.nullcontext():
        return create(**options)


def building(model: Any) -> Any:
    """Gives the weights that a trace makes their values at once, so that the optimizer can share
    them before the first gradient."""
    return contextlib.nullcontext() if model.built else tf.variable_creator_scope(_create_at_once)


def assign_from(variables: list[Any], root: int, members: ProcessSet) -> None:
    assign_from_root(variables, root, "variables", members)


def has_our_strategy(model: Any) -> bool:
    return isinstance(model.distribute_strategy, Strategy)


def weigh(gradients: list[Any], variables: list[Any]) -> list[Any]:
    """Within the step of a distributed model, a gradient counts for its rank's rows."""
    weighting = current_weighting()
    if weighting is None or weighting.factor is None:
        return gradients
    factor = functools.cache(functools.partial(tf.cast, weighting.factor))

    def scale(gradient: Any) -> Any:
        if gradient is None or is_reduced(gradient):
            return gradient
        if isinstance(gradient, tf.IndexedSlices):
            return tf.IndexedSlices(scale(gradient.values), gradient.indices, gradient.dense_shape)
        return tf.math.multiply_no_nan(gradient, factor(gradient.dtype))

    return list(map(scale, gradients))


def can_compile() -> bool:
    return not _xla.unavailable_reason()


def either(
    condition: Any, first: Callable[[], Any], second: Callable[[], Any], changing: Any
) -> Any:
    """Runs one of two updates, which may change those variables."""
    return tf.cond(condition, lambda: _after(first()), lambda: _after(second()))


def _after(update: Any) -> Any:
    is_op = isinstance(update, (tf.Operation, tf.Variable)) and not tf.executing_eagerly()
    with tf.control_dependencies([update] if is_op else []):
        return tf.constant(True)


def write_scalars(folder: str, scalars: dict[str, float], step: int) -> None:
    # Unlike tf.summary.scalar(), this needs no TensorBoard on the machine that trains.
    values = [{"tag": name, "simple_value": value} for name, value in scalars.items()]
    writer = tf.summary.create_file_writer(folder)
    with writer.as_default():
        summary = tf.compat.v1.Summary(value=values).SerializeToString()
        tf.summary.experimental.write_raw_pb(summary, step)
    writer.close()
