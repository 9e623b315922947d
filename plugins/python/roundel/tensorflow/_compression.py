"""Ways to make tensors smaller while they travel."""

from __future__ import annotations

from typing import Any, ClassVar

import tensorflow as tf

from .._ops.compression import Quantized, Unchanged


class _Narrowing:
    """A sum or average of float32 bypasses these methods: the library converts it as it moves."""

    _wire_dtype: ClassVar[Any]

    @classmethod
    def compress(cls, tensor: Any) -> tuple[Any, Any]:
        """Gives a narrow copy of a wider floating-point tensor, and a context for decompress()."""
        is_wide = tensor.dtype.is_floating and tensor.dtype.size > cls._wire_dtype.size
        return tf.cast(tensor, cls._wire_dtype) if is_wide else tensor, tensor.dtype

    @staticmethod
    def decompress(tensor: Any, ctx: Any) -> Any:
        """Gives the tensor in the dtype that it had."""
        return tf.cast(tensor, ctx)


class Compression:
    """The values for a `compression` argument. Any object with their two methods will also do."""

    class none(Unchanged):
        """Tensors travel as they are."""

    class fp16(_Narrowing):
        """Wider floating-point tensors travel as float16."""

        _wire_dtype = tf.float16

    class bf16(_Narrowing):
        """Wider floating-point tensors travel as bfloat16, which has the range of float32."""

        _wire_dtype = tf.bfloat16

    class int8(Quantized):
        """In a sum or an average, floating-point tensors travel as blocks of 8-bit values.

        A distributed optimizer or tape carries what the rounding loses into the next step.
        """

        _wire_dtype = tf.int8

        @staticmethod
        def compress(tensor: Any) -> tuple[Any, Any]:
            """Gives the tensor in float32, which the library rounds, and a context."""
            return tf.cast(tensor, tf.float32) if tensor.dtype.is_floating else tensor, tensor.dtype

        @staticmethod
        def decompress(tensor: Any, ctx: Any) -> Any:
            """Gives the tensor in the dtype that it had."""
            return tf.cast(tensor, ctx)
