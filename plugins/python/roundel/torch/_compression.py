"""Ways to make tensors smaller while they travel."""

from __future__ import annotations

from typing import Any

import torch

from .._compressors import Compressor
from .._operations import REDUCTIONS, Average, Sum
from ._tensors import CODES

ADDING = REDUCTIONS[Sum], REDUCTIONS[Average]


class Narrowing(Compressor):
    wire_dtype: Any

    @classmethod
    def compress(cls, tensor: Any) -> tuple[Any, Any]:
        is_wide = tensor.dtype in (torch.float32, torch.float64)
        return tensor.to(cls.wire_dtype) if is_wide else tensor, tensor.dtype

    @staticmethod
    def decompress(tensor: Any, ctx: Any) -> Any:
        return tensor.to(ctx)


class Float16(Narrowing):
    wire_dtype = torch.float16


class BFloat16(Narrowing):
    wire_dtype = torch.bfloat16


class Compression:
    """The values for a `compression` argument."""

    none = Compressor
    fp16 = Float16
    bf16 = BFloat16


def wire_code(compression: Any, tensors: Any, reduction: int) -> int | None:
    """What the library converts them to as they move, or None if the compressor has to do it."""
    if compression is Compressor:
        return 0
    is_simple = compression in (Float16, BFloat16) and reduction in ADDING
    if is_simple and all(getattr(each, "dtype", None) is torch.float32 for each in tensors):
        return CODES[compression.wire_dtype]
    return None
