"""The one change to PyTorch itself. It does nothing for an optimizer that is not distributed.

GradScaler looks for overflows without calling the optimizer. Gradients that are accumulating, or
that a rank has had no pass for, would not be reduced by then, and ranks would skip different steps.
"""

from __future__ import annotations

import functools
from typing import Any

from ._compat import GradScaler
from ._optimizer import Distributed


def _reducing_first(method: Any) -> Any:
    @functools.wraps(method)
    def wrapper(self: Any, optimizer: Any, *arguments: Any, **options: Any) -> Any:
        if not (isinstance(optimizer, Distributed) and self.is_enabled()):
            return method(self, optimizer, *arguments, **options)
        distribution = optimizer._roundel
        if not distribution.is_active() or distribution.is_skipping:
            return method(self, optimizer, *arguments, **options)

        if distribution.is_adasum:
            distribution.share_overflow()
        distribution.synchronize(optimizer)
        result = method(self, optimizer, *arguments, **options)
        distribution.note_unscaled()
        return result

    return wrapper


def install() -> None:
    GradScaler.unscale_ = _reducing_first(GradScaler.unscale_)
    GradScaler.step = _reducing_first(GradScaler.step)
