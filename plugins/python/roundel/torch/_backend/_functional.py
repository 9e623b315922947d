"""The one functional collective whose C++ cannot reach a group in Python. Compiled code uses it."""

from __future__ import annotations

import functools
from typing import Any

import torch

from . import _compat

_NAMESPACE, _OPERATOR = "_c10d_functional", "all_gather_into_tensor_out"


def _all_gather_into(tensor: Any, size: int, group: Any, *, out: Any) -> Any:
    """It serves the groups of all backends."""
    group = _compat.group_named(group) if isinstance(group, str) else group
    _compat.wait_with_tensor(out, group._allgather_base(out, tensor.contiguous()))
    return out


@functools.cache
def install() -> Any:
    """The kernels last as long as the library, which the cache keeps."""
    if not hasattr(getattr(torch.ops, _NAMESPACE), _OPERATOR):
        return None
    library = torch.library.Library(_NAMESPACE, "IMPL")
    for device in "CPU", "CUDA":
        library.impl(_OPERATOR, _all_gather_into, device)
    return library
