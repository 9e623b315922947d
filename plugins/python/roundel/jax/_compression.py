"""How float32 travels in a sum or an average."""

from __future__ import annotations

from typing import Any, ClassVar

from .._ops.compression import Quantized, Unchanged
from .._ops.operations import ADDING, DTYPES


class _Narrowing:
    """The collectives bypass these methods, since the library converts the values as they move."""

    _wire_dtype: ClassVar[str]

    @classmethod
    def compress(cls, tensor: Any) -> tuple[Any, Any]:
        """Gives a narrow copy of a wider floating-point array, and a context for decompress()."""
        is_wide = tensor.dtype.name in ("float32", "float64")
        return tensor.astype(cls._wire_dtype) if is_wide else tensor, tensor.dtype

    @staticmethod
    def decompress(tensor: Any, ctx: Any) -> Any:
        """Gives the array in the dtype that it had."""
        return tensor.astype(ctx)


class Compression:
    """The library narrows the values as they move, and adds them up in float32."""

    class none(Unchanged):
        """Arrays travel as they are."""

    class fp16(_Narrowing):
        """Float32 travels as float16."""

        _wire_dtype = "float16"

    class bf16(_Narrowing):
        """Float32 travels as bfloat16, which has its range."""

        _wire_dtype = "bfloat16"

    class int8(Quantized):
        """Float32 travels as blocks of 8-bit values.

        A distributed optimizer carries what the rounding loses into the next step.
        """


def wire_code(compression: type, reduction: int) -> int:
    codes = {
        Compression.none: 0,
        Compression.fp16: DTYPES["float16"],
        Compression.bf16: DTYPES["bfloat16"],
        Compression.int8: DTYPES["int8"],
    }
    if compression not in codes:
        raise ValueError("roundel: on JAX, compression is Compression.none, fp16, bf16 or int8")
    return codes[compression] if reduction in ADDING else 0
