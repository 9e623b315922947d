"""Error feedback for Compression.int8. The library keeps the residuals, under a number."""

from __future__ import annotations

import itertools
import weakref
from typing import Any

from .. import _core
from .._ops.compression import Quantized
from .._ops.operations import Average, Sum

_numbers = itertools.count(1)


def feedback_for(owner: object, compression: Any, op: int) -> int:
    """Gives 0 for any other compression. The residuals are freed with `owner`."""
    if not (isinstance(compression, type) and issubclass(compression, Quantized)):
        return 0
    if op not in (Average, Sum):
        raise ValueError("roundel: Compression.int8 is only for op=Average or op=Sum")
    number = next(_numbers)
    weakref.finalize(owner, _core.drop_residuals, number).atexit = False
    return number
