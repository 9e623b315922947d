"""Batch normalisation over all ranks' examples."""

from __future__ import annotations

from typing import Any

import torch
from torch.autograd.function import once_differentiable

from .._ops.operations import Sum
from .._runtime.place import size
from ._compat import BatchNorm
from ._reductions import allreduce_


def _by_channel(values: Any, like: Any) -> Any:
    return values.view(1, -1, *[1] * (like.dim() - 2))


def _other_dimensions(tensor: Any) -> list[int]:
    return [0, *range(2, tensor.dim())]


def _moments(wide: Any) -> tuple[Any, Any, Any]:
    """The count, mean and variance of all ranks' values. Float64 has room for the cancellation."""
    count = wide.numel() // wide.shape[1]
    sums = wide.new_zeros((3, wide.shape[1]), dtype=torch.float64)
    if count > 0:
        variance, mean = torch.var_mean(wide, _other_dimensions(wide), correction=0)
        mean = mean.double()
        sums = count * torch.stack([torch.ones_like(mean), mean, variance + mean * mean])
    counts, totals, squares = allreduce_(sums, op=Sum)
    divisor = counts.clamp(min=1)
    mean = totals / divisor
    return counts[0], mean, (squares / divisor - mean * mean).clamp(min=0)


class _Normalize(torch.autograd.Function):  # type: ignore[misc]
    """Its gradient includes what the statistics owe to every rank's input."""

    @staticmethod
    def forward(ctx: Any, wide: Any, mean: Any, scale: Any, count: Any) -> Any:
        mean, scale = (_by_channel(each.to(wide.dtype), wide) for each in (mean, scale))
        ctx.save_for_backward(wide, mean, scale)
        ctx.count = count.clamp(min=1).to(wide.dtype)
        return (wide - mean) * scale

    @staticmethod
    @once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, upstream: Any) -> Any:
        wide, mean, scale = ctx.saved_tensors
        normal, others = (wide - mean) * scale, _other_dimensions(wide)
        sums = torch.stack([upstream.sum(others), (upstream * normal).sum(others)])
        shift, slope = (_by_channel(each, wide) for each in allreduce_(sums, op=Sum) / ctx.count)
        return (upstream - shift - normal * slope) * scale, None, None, None


class SyncBatchNorm(BatchNorm):  # type: ignore[misc]
    """Takes its statistics from the global batch. Ranks' batches may differ, or be empty.

    In training, each call and its gradient are unnamed collectives of all ranks.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats)

    def _check_input_dim(self, input: Any) -> None:
        if input.dim() < 2 or input.shape[1] != self.num_features:
            raise ValueError(
                f"roundel: SyncBatchNorm needs the shape (N, {self.num_features}, ...), "
                f"not {tuple(input.shape)}"
            )

    def forward(self, input: Any) -> Any:
        if not self.training or size() == 1:
            return super().forward(input)
        self._check_input_dim(input)
        wide = input if input.dtype is torch.float64 else input.float()
        count, mean, variance = _moments(wide.detach())
        # Reading the count waits for the device, and this rank's own values usually settle it.
        own_count = wide.numel() // self.num_features
        at_least = own_count if own_count > 1 else float(count)
        if at_least == 1:
            raise ValueError("roundel: SyncBatchNorm needs more than one value in each channel")
        if self.track_running_stats:
            self.num_batches_tracked += 1
            if at_least > 0:
                self._track(mean, variance * count / (count - 1))

        result = _Normalize.apply(wide, mean, torch.rsqrt(variance + self.eps), count)
        if self.affine:
            result = result * _by_channel(self.weight, wide) + _by_channel(self.bias, wide)
        return result.to(input.dtype)

    def _track(self, mean: Any, variance: Any) -> None:
        weight = 1 / int(self.num_batches_tracked) if self.momentum is None else self.momentum
        for running, latest in (self.running_mean, mean), (self.running_var, variance):
            running.lerp_(latest.to(running.dtype), weight)
