"""The planner's adapter for NumPy arrays and DLPack objects."""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from . import dlpack
from .operations import DTYPE_NAMES, DTYPES, ON_HOST, describe, dtype_code
from .planner import Finish, Rows, View

if TYPE_CHECKING:
    from .._core import Memory

_NATIVE = {np.dtype(name): code for name, code in DTYPES.items() if name != "bfloat16"}


def _view_array(array: Any, name: str | None) -> View:
    dtype = _NATIVE.get(array.dtype) or dtype_code(array.dtype.name, name)
    return View(array, array, array.ctypes.data, array.shape, dtype)


def _view_exported(it: dlpack.Exported, name: str | None) -> View:
    return View(None, it.capsule, it.address, it.shape, dtype_code(it.dtype, name), it.device)


def read(tensor: Any, name: str | None) -> View:
    """It is copied only if its elements are not side by side, or it is no array at all."""
    if not isinstance(tensor, np.ndarray) and hasattr(tensor, "__dlpack__"):
        exported = dlpack.export(tensor)
        if exported.contiguous:
            return _view_exported(exported, name)
        if exported.device != ON_HOST or exported.dtype == "bfloat16":
            raise ValueError(f"roundel: {describe(name)} is not contiguous")
        tensor = np.from_dlpack(tensor)

    array = np.asarray(tensor, order="C")
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    return _view_array(array, name)


def write(tensor: Any, name: str | None) -> tuple[View, Finish]:
    if isinstance(tensor, np.ndarray):
        contiguous = tensor.flags.c_contiguous and tensor.dtype.isnative
        writable = tensor.flags.writeable
        view = _view_array(tensor, name)
    elif hasattr(tensor, "__dlpack__"):
        exported = dlpack.export(tensor)
        contiguous, writable = exported.contiguous, exported.writable
        view = _view_exported(exported, name)
    else:
        raise TypeError(
            f"roundel: cannot write {describe(name)} into a {type(tensor).__name__}; "
            "it takes a NumPy array or a DLPack object"
        )
    if not (contiguous and writable):
        problem = "read-only" if contiguous else "not contiguous, or not in native byte order"
        raise ValueError(f"roundel: cannot write {describe(name)} into memory that is {problem}")
    return view, lambda _: tensor


def _result_dtype(source: View, name: str | None) -> Any:
    """The dtype of a new array for its result. It is asked before anything is submitted."""
    if source.device != ON_HOST:
        raise ValueError(f"roundel: {describe(name)} is on a GPU, so its result needs out")
    if source.tensor is not None:
        return source.tensor.dtype
    if source.dtype != DTYPES["bfloat16"]:
        return np.dtype(DTYPE_NAMES[source.dtype])
    try:
        import ml_dtypes
    except ImportError:
        raise ValueError(
            f"roundel: {describe(name)} is bfloat16, so its result needs out, or ml_dtypes"
        ) from None
    return np.dtype(ml_dtypes.bfloat16)


def like(source: View, name: str | None) -> tuple[Any, int]:
    result = np.empty(source.shape, _result_dtype(source, name))
    return result, result.ctypes.data


def rows_like(source: View, name: str | None) -> Rows:
    dtype, row = _result_dtype(source, name), source.shape[1:]
    return Rows(None, lambda count, memory: adopt(memory, (count, *row), dtype))


def adopt(memory: Memory, shape: tuple[int, ...], dtype: Any) -> Any:
    """An array over memory that the extension took from the heap."""
    address, capsule = memory
    size = math.prod(shape) * dtype.itemsize
    interface = {"version": 3, "data": (address, False), "shape": (size,), "typestr": "|u1"}
    holder = SimpleNamespace(__array_interface__=interface, capsule=capsule)
    return np.asarray(holder).view(dtype).reshape(shape)


def integers(values: Any, what: str, name: str | None) -> Any:
    """Splits or indices, as the library reads them."""
    array = np.asarray(values)
    if array.ndim != 1 or (array.size > 0 and array.dtype.kind not in "iu"):
        raise ValueError(
            f"roundel: the {what} of {describe(name)} must be a list of integers, "
            f"not {array.dtype} of shape {array.shape}"
        )
    return np.ascontiguousarray(array, np.int64)
