"""The compression that is the same in every framework."""

from __future__ import annotations

from typing import Any, ClassVar


class Unchanged:
    @staticmethod
    def compress(tensor: Any) -> tuple[Any, Any]:
        """Gives what to reduce, and a context for decompress()."""
        return tensor, None

    @staticmethod
    def decompress(tensor: Any, ctx: Any) -> Any:
        """Gives the result, from what was reduced."""
        return tensor


class Narrowing:
    """A sum or average of float32 bypasses these methods: the library converts it as it moves."""

    _wire_dtype: ClassVar[Any]
    _wider_dtypes: ClassVar[tuple[Any, ...]]

    @staticmethod
    def _cast(tensor: Any, dtype: Any) -> Any:
        raise NotImplementedError

    @classmethod
    def compress(cls, tensor: Any) -> tuple[Any, Any]:
        """Gives a narrow copy of a wider floating-point tensor, and a context for decompress()."""
        is_wide = tensor.dtype in cls._wider_dtypes
        return cls._cast(tensor, cls._wire_dtype) if is_wide else tensor, tensor.dtype

    @classmethod
    def decompress(cls, tensor: Any, ctx: Any) -> Any:
        """Gives the tensor in the dtype that it had."""
        return cls._cast(tensor, ctx)


class Quantized(Unchanged):
    """The base of each framework's Compression.int8. The library does the rounding."""
