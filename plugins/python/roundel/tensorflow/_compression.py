"""Ways to make tensors smaller while they travel."""

from __future__ import annotations

from typing import Any, ClassVar

import tensorflow as tf

from .._compressors import Compressor


class Narrowing(Compressor):
    """A sum or average of float32 bypasses these methods: the library converts it as it moves."""

    wire_dtype: ClassVar[Any]

    @classmethod
    def compress(cls, tensor: Any) -> tuple[Any, Any]:
        is_wide = tensor.dtype.is_floating and tensor.dtype.size > cls.wire_dtype.size
        return tf.cast(tensor, cls.wire_dtype) if is_wide else tensor, tensor.dtype

    @staticmethod
    def decompress(tensor: Any, ctx: Any) -> Any:
        return tf.cast(tensor, ctx)


class Float16(Narrowing):
    wire_dtype = tf.float16


class BFloat16(Narrowing):
    wire_dtype = tf.bfloat16


class Compression:
    """The values for a `compression` argument."""

    none = Compressor
    fp16 = Float16
    bf16 = BFloat16
