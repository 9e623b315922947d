"""The drift check's adapter for Keras' variables on JAX."""

from __future__ import annotations

import zlib
from typing import Any

import jax.numpy as jnp
import keras
import numpy as np


def array_of(variable: Any) -> Any:
    return variable.value if isinstance(variable, keras.Variable) else variable


def checksum(variable: Any, rows: slice | None = None) -> int:
    values = np.asarray(array_of(variable))
    return zlib.crc32((values if rows is None else values[rows]).tobytes())


def read(variable: Any) -> tuple[Any, float]:
    values = np.asarray(array_of(variable))
    if not jnp.issubdtype(values.dtype, jnp.floating):
        return values, 0
    return values.astype(np.promote_types(values.dtype, np.float32)), float(
        jnp.finfo(values.dtype).eps
    )


def write(variable: Any, values: Any) -> None:
    variable.assign(values)
