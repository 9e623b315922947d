"""The compression that is the same in every framework."""

from __future__ import annotations

from typing import Any


class Unchanged:
    @staticmethod
    def compress(tensor: Any) -> tuple[Any, Any]:
        """Gives what to reduce, and a context for decompress()."""
        return tensor, None

    @staticmethod
    def decompress(tensor: Any, ctx: Any) -> Any:
        """Gives the result, from what was reduced."""
        return tensor


class Quantized(Unchanged):
    """The base of each framework's Compression.int8. The library does the rounding."""
