"""The adapter for comparing whole variables of TensorFlow's, outside a graph."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np
import tensorflow as tf

from ._compat import unwrap


def checksum(variable: Any, rows: slice | None = None) -> int:
    values = np.atleast_1d(unwrap(variable).numpy())[rows or slice(None)]
    if values.dtype == object:
        return zlib.crc32(repr(values.tolist()).encode())
    return zlib.crc32(values.reshape(-1).view(np.uint8).data)


def read(variable: Any) -> tuple[Any, float]:
    values = tf.convert_to_tensor(unwrap(variable))
    if values.dtype.is_complex:
        values = tf.bitcast(values, values.dtype.real_dtype)
    if not values.dtype.is_floating:
        return values.numpy(), 0
    epsilon = {tf.bfloat16: 2**-7, tf.float16: 2**-10}.get(values.dtype, 0)
    return (tf.cast(values, tf.float32) if epsilon else values).numpy(), epsilon


def write(variable: Any, values: Any) -> None:
    dtype = unwrap(variable).dtype
    variable.assign((tf.bitcast if dtype.is_complex else tf.cast)(values, dtype))
