"""torch.distributed goes by the number of elements, and moves tensors of any dtype."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from ..._ops.plans import Plan
from .. import _tensors as tensors
from .._plans import planner


def flat(tensor: Any) -> Any:
    """Its elements in one dimension. It is a copy if they are not side by side."""
    return tensors.readable(tensor, None).detach().view(-1)


def moved(tensor: Any) -> Any:
    """As flat(), but as bytes if the library does not know the dtype."""
    elements = flat(tensor)
    is_known = elements.dtype in tensors.CODES or elements.is_quantized
    return elements if is_known else elements.view(torch.uint8)


def restore(tensor: Any, elements: Any) -> Any:
    """Undoes either, for elements that have been written."""
    if elements.data_ptr() != tensor.data_ptr():
        tensors.check_writable(tensor, None)
        # This may be on another thread than the one that is in that mode.
        with torch.inference_mode(tensor.is_inference()):
            tensor.data.copy_(elements.view(tensor.dtype).view(tensor.shape))
    return tensor


def moved_in_place(collective: int, tensor: Any, name: str | None, op_params: Any) -> Plan[Any]:
    plan = planner.in_place(collective, moved(tensor), name, op_params)
    return plan.then(lambda elements: restore(tensor, elements))


def check_list(parts: Sequence[Any], like: Any, ranks: int, what: str) -> None:
    if len(parts) != ranks:
        raise ValueError(f"roundel: the {what} list has {len(parts)} tensors, for {ranks} ranks")
    for each in parts:
        tensors.check(each, None)
        if (each.dtype, each.device) != (like.dtype, like.device):
            raise ValueError(
                f"roundel: the {what} list has {each.dtype} on {each.device}, "
                f"beside {like.dtype} on {like.device}"
            )


def lengths_of(parts: Sequence[Any]) -> list[int]:
    """In the elements that moved() gives."""
    return [
        each.numel() * (1 if each.dtype in tensors.CODES else each.element_size()) for each in parts
    ]


def joined(parts: Sequence[Any]) -> Any:
    return moved(parts[0]) if len(parts) == 1 else torch.cat([moved(each) for each in parts])


def deal_out(elements: Any, parts: Sequence[Any]) -> list[Any]:
    return [restore(*each) for each in zip(parts, elements.split(lengths_of(parts)))]
