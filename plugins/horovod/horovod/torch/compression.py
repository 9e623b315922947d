"""The values for a `compression` argument."""

from roundel.torch import Compression

# A compressor of one's own derives from the first, and replaces both of its methods.
Compressor = NoneCompressor = Compression.none
FP16Compressor = Compression.fp16

__all__ = ["Compression", "Compressor", "FP16Compressor", "NoneCompressor"]
