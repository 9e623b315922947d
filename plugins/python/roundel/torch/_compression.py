"""Ways to make tensors smaller while they travel."""

from __future__ import annotations

from typing import Any

import torch

from .._ops.compression import Narrowing, Quantized, Unchanged
from .._ops.operations import ADDING
from ._tensors import CODES


class _Narrowing(Narrowing):
    _wider_dtypes = torch.float32, torch.float64

    @staticmethod
    def _cast(tensor: Any, dtype: Any) -> Any:
        return tensor.to(dtype)


class Compression:
    """The values for a `compression` argument. Any object with their two methods will also do."""

    class none(Unchanged):
        """Tensors travel as they are."""

    class fp16(_Narrowing):
        """Wider floating-point tensors travel as float16."""

        _wire_dtype = torch.float16

    class bf16(_Narrowing):
        """Wider floating-point tensors travel as bfloat16, which has the range of float32."""

        _wire_dtype = torch.bfloat16

    class int8(Quantized):
        """In a sum or an average, floating-point tensors travel as blocks of 8-bit values.

        A distributed optimizer carries what the rounding loses into the next step.
        """

        _wire_dtype = torch.int8

        @staticmethod
        def compress(tensor: Any) -> tuple[Any, Any]:
            """Gives the tensor in float32, which the library rounds, and a context."""
            return tensor.float() if tensor.is_floating_point() else tensor, tensor.dtype

        @staticmethod
        def decompress(tensor: Any, ctx: Any) -> Any:
            """Gives the tensor in the dtype that it had."""
            return tensor.to(ctx)


def wire_code(compression: Any, tensors: Any, reduction: int) -> int | None:
    """What the library converts them to as they move, or None if the compressor has to do it."""
    if compression is Compression.none:
        return 0
    kinds = Compression.fp16, Compression.bf16, Compression.int8
    is_simple = compression in kinds and reduction in ADDING
    if is_simple and all(getattr(each, "dtype", None) is torch.float32 for each in tensors):
        return CODES[compression._wire_dtype]
    return None
