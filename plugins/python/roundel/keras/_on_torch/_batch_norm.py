"""Batch normalisation over all ranks' examples."""

from __future__ import annotations

from typing import Any

import keras
import torch

from ... import torch as hvd
from ..._ops.operations import Sum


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
        # Float64 has room for the cancellation below.
        mean, variance = (each.double() for each in own)
        weight = inputs.numel() * (1.0 if mask is None else float(mask.double().mean()))
        parts = torch.stack([torch.ones_like(mean), mean, variance + mean * mean])
        parts = weight * parts if weight > 0 else parts.nan_to_num() * 0
        # The layer's own name has a number that depends on what else this rank has built.
        total, sums, squares = hvd.allreduce(parts, op=Sum, name="batch_normalization/moments")
        mean = sums / total.clamp(min=1)
        variance = (squares / total.clamp(min=1) - mean * mean).clamp(min=0)
        return mean.to(own[0].dtype), variance.to(own[1].dtype)
