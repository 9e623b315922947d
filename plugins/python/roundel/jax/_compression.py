"""How float32 travels in a sum or an average."""

from __future__ import annotations

from typing import Any

from .._ops.compression import Narrowing, Quantized, Unchanged
from .._ops.operations import ADDING, DTYPES


class _Narrowing(Narrowing):
    _wider_dtypes = "float32", "float64"

    @staticmethod
    def _cast(tensor: Any, dtype: Any) -> Any:
        return tensor.astype(dtype)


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
