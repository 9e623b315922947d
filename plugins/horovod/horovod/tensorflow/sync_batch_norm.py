"""Batch normalization over all ranks."""

from roundel.tensorflow import SyncBatchNormalization

__all__ = ["SyncBatchNormalization"]
