"""Batch normalisation over all ranks' examples."""

from __future__ import annotations

import functools
from typing import Any

import jax
import jax.numpy as jnp
import keras

from ... import jax as hvd
from ..._ops.operations import Sum
from ..._training.shares import weighted_sum


def add_up(values: Any, name: str) -> Any:
    """The sum over all ranks."""
    return hvd.allreduce(values, op=Sum, name=name)


def whole_moments(inputs: Any, mask: Any, own_mean: Any, own_variance: Any) -> tuple[Any, Any]:
    """The mean goes first, since JAX has no float64 by default to take the cancellation."""
    weight = jnp.float32(inputs.size) * (1 if mask is None else jnp.mean(mask, dtype=jnp.float32))

    def whole_mean(own: Any, name: str) -> Any:
        parts = jnp.stack([jnp.ones_like(own), own])
        add = functools.partial(add_up, name=f"batch_normalization/{name}")
        weighted = jnp.where(weight > 0, weight * parts, 0)
        total, sums = weighted_sum(weighted, add, jax.lax.stop_gradient)
        return sums / jnp.maximum(total, 1)

    mean = whole_mean(own_mean, "mean")
    variance = whole_mean(own_variance + jnp.square(own_mean - mean), "variance")
    return mean.astype(own_mean.dtype), variance.astype(own_variance.dtype)


@keras.saving.register_keras_serializable("roundel")
class SyncBatchNormalization(keras.layers.BatchNormalization):  # type: ignore[misc]
    """Takes its statistics from the global batch. Ranks' batches may differ in size.

    In training, each call and its gradient are collectives of all ranks.
    """

    def __init__(self, fused: bool | None = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)

    def _moments(self, inputs: Any, mask: Any) -> tuple[Any, Any]:
        return whole_moments(inputs, mask, *super()._moments(inputs, mask))
