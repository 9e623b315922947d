"""The planner's adapter for PyTorch's tensors.

A view's owner is a storage and not a tensor, since a tensor can be given other memory at any time.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from .._ops import arrays
from .._ops.operations import DTYPES, ON_HOST, describe, dtype_code
from .._ops.planner import Finish, Rows, View
from ._cuda import DeviceRows, submitter_for

if TYPE_CHECKING:
    from .._core import Memory

# Older versions lack the wider unsigned ones.
CODES = {getattr(torch, name): code for name, code in DTYPES.items() if hasattr(torch, name)}
ORDINARY = {torch.Tensor, torch.nn.Parameter}


def check(tensor: Any, name: str | None) -> None:
    """Refuses one whose values are not simply in its memory."""
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"roundel: {describe(name)} is a {type(tensor).__name__}, not a tensor")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise ValueError(
            f"roundel: {describe(name)} is a {type(tensor).__name__}, which only stands for its "
            "values; give the plain tensor inside it"
        )
    if tensor.is_nested or tensor.layout is not torch.strided:
        layout = "nested" if tensor.is_nested else tensor.layout
        raise ValueError(
            f"roundel: {describe(name)} has the layout {layout}; make it dense, or use "
            "sparse_allreduce_async()"
        )
    if not (tensor.is_cpu or tensor.is_cuda):
        raise ValueError(f"roundel: {describe(name)} is on {tensor.device}, not the CPU or CUDA")


def is_plain(tensor: Any) -> bool:
    """The quick test, which nearly every tensor passes. It is on the host, and needs no copy."""
    try:
        return bool(
            type(tensor) in ORDINARY
            and tensor.is_cpu
            and tensor.is_contiguous()
            and not (tensor.is_neg() or tensor.is_nested or tensor.is_mkldnn)
        )
    except RuntimeError:
        return False


def readable(tensor: Any, name: str | None) -> Any:
    """The tensor itself, unless its elements are not side by side."""
    check(tensor, name)
    if tensor.is_contiguous() and not tensor.is_neg() and not tensor.is_conj():
        return tensor
    return tensor.detach().resolve_conj().resolve_neg().contiguous()


def check_writable(tensor: Any, name: str | None) -> None:
    if any(stride == 0 and size > 1 for size, stride in zip(tensor.shape, tensor.stride())):
        raise ValueError(
            f"roundel: cannot write {describe(name)}, whose elements share memory; clone it first"
        )


def read(tensor: Any, name: str | None) -> View:
    if is_plain(tensor) and (dtype := CODES.get(tensor.dtype)):
        return View(tensor, tensor.untyped_storage(), tensor.data_ptr(), tensor.shape, dtype)

    source = readable(tensor, name)
    real = torch.view_as_real(source.detach()) if source.is_complex() else source
    dtype = CODES.get(real.dtype) or dtype_code(str(real.dtype).removeprefix("torch."), name)
    device = source.device.index if source.is_cuda else ON_HOST
    submitter = submitter_for(device) if source.is_cuda else None
    memory = source.untyped_storage(), source.data_ptr()
    return View(source, *memory, real.shape, dtype, device, submitter, source.is_complex())


def write(tensor: Any, name: str | None) -> tuple[View, Finish]:
    view = read(tensor, name)
    if view.tensor is tensor:
        return view, lambda _: tensor

    def copy_back(_: object) -> Any:
        # This goes through .data, since the tensor may be a leaf that wants gradients.
        tensor.data.copy_(view.tensor)
        return tensor

    check_writable(tensor, name)
    return view, copy_back


def like(source: View, name: str | None) -> tuple[Any, int]:
    result = torch.empty_like(source.tensor, memory_format=torch.contiguous_format)
    return result, result.data_ptr()


def rows_like(source: View, name: str | None) -> Rows:
    tensor = source.tensor
    if tensor.dim() == 0:
        raise ValueError(f"roundel: {describe(name)} is a scalar, and so has no rows")
    if tensor.is_cuda:
        provider = DeviceRows(tensor)
        return Rows(provider, lambda *_: provider.result)
    row, dtype = tensor.shape[1:], tensor.dtype
    return Rows(None, lambda count, memory: adopt(memory, (count, *row), dtype))


def adopt(memory: Memory, shape: tuple[int, ...], dtype: Any) -> Any:
    """A tensor over memory that the extension took from the heap."""
    empty = torch.empty(0, dtype=dtype, device="cpu")
    size = math.prod(shape) * empty.element_size()
    if size == 0:
        return empty.new_empty(shape)
    octets = torch.from_numpy(arrays.adopt(memory, (size,), np.dtype(np.uint8)))
    return empty.set_(octets.untyped_storage(), 0, shape)


def integers(values: Any, what: str, name: str | None) -> Any:
    is_tensor = isinstance(values, torch.Tensor)
    return arrays.integers(values.detach().cpu().numpy() if is_tensor else values, what, name)
