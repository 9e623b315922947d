"""Keras 3 on TensorFlow, and tf_keras."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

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
from ..tensorflow._accumulator import Accumulator
from ..tensorflow._collectives import on_device
from ..tensorflow._reducer import Reducer

__all__ = [
    "Accumulator",
    "Compression",
    "Reducer",
    "SyncBatchNormalization",
    "allgather",
    "allreduce",
    "broadcast",
    "broadcast_global_variables",
    "broadcast_variables",
    "building",
    "can_compile",
    "either",
    "flatten",
    "is_variable",
    "keras",
    "on_device",
    "reducescatter",
    "shard",
    "write_scalars",
]

keras = tf.keras
building = tf.init_scope
flatten = tf.nest.flatten


def is_variable(value: Any) -> bool:
    """Whether it is one that Keras 2 does not list."""
    return isinstance(value, tf.Variable)


def can_compile() -> bool:
    return not _xla.obstacle()


def either(condition: Any, first: Callable[[], Any], second: Callable[[], Any]) -> Any:
    """Runs one of two updates."""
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
