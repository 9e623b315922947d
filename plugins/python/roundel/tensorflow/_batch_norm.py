"""Batch normalisation over all ranks' examples."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import tensorflow as tf

from .._ops.operations import ALLREDUCE
from .._training.shares import weighted_sum
from . import _kernels
from ._names import unique
from ._spec import Spec


def add_up(values: Any, name: str) -> Any:
    """The sum over all ranks. Keras numbers its own names by what else this rank has built, so
    `name` has no number."""
    return _kernels.run(Spec(ALLREDUCE, (unique(name),)), [values])[0]


def whole_moments(inputs: Any, mask: Any, own_mean: Any, own_variance: Any) -> tuple[Any, Any]:
    # Float64 has room for the cancellation below.
    mean, variance = tf.cast(own_mean, tf.float64), tf.cast(own_variance, tf.float64)
    weight = tf.cast(tf.size(inputs), tf.float64)
    if tf.is_tensor(mask):
        weight *= tf.reduce_mean(tf.cast(mask, tf.float64))

    parts = weight * tf.stack([tf.ones_like(mean), mean, variance + tf.square(mean)])
    parts = tf.where(weight > 0, parts, tf.zeros_like(parts))
    parts = tf.ensure_shape(parts, [3, *own_mean.shape])
    add = functools.partial(add_up, name="batch_normalization/moments")
    total, sums, squares = tf.unstack(weighted_sum(parts, add, tf.stop_gradient))
    mean = tf.math.divide_no_nan(sums, total)
    variance = tf.nn.relu(tf.math.divide_no_nan(squares, total) - tf.square(mean))
    return tf.cast(mean, own_mean.dtype), tf.cast(variance, own_variance.dtype)


@tf.keras.utils.register_keras_serializable("roundel")
class SyncBatchNormalization(tf.keras.layers.BatchNormalization):  # type: ignore[misc]
    """Takes its statistics from the global batch. Ranks' batches may differ in size.

    In training, each call and its gradient are collectives of all ranks.
    """

    def __init__(self, fused: bool | None = False, **kwargs: Any) -> None:
        if fused:
            raise ValueError("roundel: SyncBatchNormalization cannot be fused")
        # Keras 2's fused kernel would bypass _moments().
        if "fused" in inspect.signature(tf.keras.layers.BatchNormalization.__init__).parameters:
            kwargs["fused"] = False
        super().__init__(**kwargs)

    def _moments(self, inputs: Any, *arguments: Any, **options: Any) -> tuple[Any, Any]:
        mask = options.get("mask", arguments[-1] if arguments else None)
        return whole_moments(inputs, mask, *super()._moments(inputs, *arguments, **options))
