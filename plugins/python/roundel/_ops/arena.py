"""Arrays in the arena, which the ranks of a host reduce in place with no copy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _core
from . import arrays


def arena_zeros(shape: int | Sequence[int], dtype: Any = np.float32) -> Any:
    """Zeros that an all-reduce in place need not copy, if every rank's array is from here.

    That takes 2 to 8 ranks on one host. Anywhere else it is an ordinary array.
    """
    dtype = np.dtype(dtype)
    if dtype.hasobject:
        raise TypeError("roundel: the arena cannot hold Python objects")
    extents = np.broadcast_shapes(shape)
    memory = _core.allocate_in_arena(math.prod(extents) * dtype.itemsize)
    return arrays.adopt(memory, extents, dtype)
