"""Batch normalisation over all ranks' examples."""

from __future__ import annotations

import functools
from typing import Any

import keras
import torch

from ... import torch as hvd
from ..._ops.operations import Sum
from ..._training.shares import weighted_sum


def add_up(values: Any, name: str) -> Any:
    """The sum over all ranks. Keras numbers its own names by what else this rank has built, so
    `name` has no number."""
    return hvd.allreduce(values, op=Sum, name=name)


def whole_moments(inputs: Any, mask: Any, own_mean: Any, own_variance: Any) -> tuple[Any, Any]:
    # Float64 has room for the cancellation below.
    mean, variance = own_mean.double(), own_variance.double()
    weight = inputs.numel() * (1.0 if mask is None else float(mask.double().mean()))
    parts = torch.stack([torch.ones_like(mean), mean, variance + mean * mean])
    parts = weight * parts if weight > 0 else parts.nan_to_num() * 0
    add = functools.partial(add_up, name="batch_normalization/moments")
    total, sums, squares = weighted_sum(parts, add, torch.Tensor.detach)
    mean = sums / total.clamp(min=1)
    variance = (squares / total.clamp(min=1) - mean * mean).clamp(min=0)
    return mean.to(own_mean.dtype), variance.to(own_variance.dtype)


@keras.saving.register_keras_serializable("roundel")
class SyncBatchNormalization(keras.layers.BatchNormalization):  # type: ignore[misc]
    """Takes its statistics from the global batch. Ranks' batches may differ in size.

    In training, each call and its gradient are collectives of all ranks.
    """

    def __init__(self, fused: bool | None = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)

    def _moments(self, inputs: Any, mask: Any) -> tuple[Any, Any]:
        own = super()._moments(inputs, mask)
        # Keras finds a layer's shapes by running it, on one rank at a time.
        if inputs.is_meta:
            return own  # type: ignore[no-any-return]
        return whole_moments(inputs, mask, *own)
