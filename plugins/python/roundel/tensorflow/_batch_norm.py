"""Batch normalisation over all ranks' examples."""

from __future__ import annotations

import inspect
from typing import Any

import tensorflow as tf

from .._ops.operations import ALLREDUCE
from . import _kernels
from ._names import unique
from ._spec import Spec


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
        own_mean, own_variance = super()._moments(inputs, *arguments, **options)
        # Float64 has room for the cancellation below.
        mean, variance = tf.cast(own_mean, tf.float64), tf.cast(own_variance, tf.float64)
        weight = tf.cast(tf.size(inputs), tf.float64)
        mask = options.get("mask", arguments[-1] if arguments else None)
        if tf.is_tensor(mask):
            weight *= tf.reduce_mean(tf.cast(mask, tf.float64))

        parts = weight * tf.stack([tf.ones_like(mean), mean, variance + tf.square(mean)])
        parts = tf.where(weight > 0, parts, tf.zeros_like(parts))
        parts = tf.ensure_shape(parts, [3, *own_mean.shape])
        # The layer's own name has a number that depends on what else this rank has built.
        spec = Spec(ALLREDUCE, (unique("batch_normalization/moments"),))
        total, sums, squares = tf.unstack(_kernels.run(spec, [parts])[0])
        mean = tf.math.divide_no_nan(sums, total)
        variance = tf.nn.relu(tf.math.divide_no_nan(squares, total) - tf.square(mean))
        return tf.cast(mean, own_mean.dtype), tf.cast(variance, own_variance.dtype)
