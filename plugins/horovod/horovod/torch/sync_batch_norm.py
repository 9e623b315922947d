"""Batch normalization over all ranks."""

from roundel.torch import SyncBatchNorm

__all__ = ["SyncBatchNorm"]
