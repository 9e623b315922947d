"""The base of every framework's ways to make tensors smaller."""

from __future__ import annotations

from typing import Any


class Compressor:
    """Changes nothing. A subclass overrides both methods."""

    @staticmethod
    def compress(tensor: Any) -> tuple[Any, Any]:
        """Returns what to reduce, and a context for decompress()."""
        return tensor, None

    @staticmethod
    def decompress(tensor: Any, ctx: Any) -> Any:
        return tensor
