"""Finds the memory of NumPy arrays and DLPack objects, and makes arrays for results."""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import _dlpack
from ._operations import DTYPES, ON_HOST, describe, dtype_code

if TYPE_CHECKING:
    from ._core import Memory

DTYPE_NAMES = {code: name for name, code in DTYPES.items()}
_NATIVE = {np.dtype(name): code for name, code in DTYPES.items() if name != "bfloat16"}


class View(NamedTuple):
    owner: object
    address: int
    shape: tuple[int, ...]
    dtype: int
    bytes: int
    device: int = ON_HOST


def _view_array(array: Any, name: str | None) -> View:
    dtype = _NATIVE.get(array.dtype) or dtype_code(array.dtype.name, name)
    return View(array, array.ctypes.data, array.shape, dtype, array.nbytes)


def _view_exported(it: _dlpack.Exported, name: str | None) -> View:
    size = math.prod(it.shape) * it.item_bytes
    return View(it.capsule, it.address, it.shape, dtype_code(it.dtype, name), size, it.device)


def for_reading(tensor: Any, name: str | None) -> View:
    """It is copied only if its elements are not side by side, or it is no array at all."""
    if not isinstance(tensor, np.ndarray) and hasattr(tensor, "__dlpack__"):
        exported = _dlpack.export(tensor)
        if exported.contiguous:
            return _view_exported(exported, name)
        if exported.device != ON_HOST or exported.dtype == "bfloat16":
            raise ValueError(f"roundel: {describe(name)} is not contiguous")
        tensor = np.from_dlpack(tensor)

    array = np.asarray(tensor, order="C")
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    return _view_array(array, name)


def for_writing(tensor: Any, name: str | None) -> View:
    if isinstance(tensor, np.ndarray):
        contiguous = tensor.flags.c_contiguous and tensor.dtype.isnative
        writable = tensor.flags.writeable
        view = _view_array(tensor, name)
    elif hasattr(tensor, "__dlpack__"):
        exported = _dlpack.export(tensor)
        contiguous, writable = exported.contiguous, exported.writable
        view = _view_exported(exported, name)
    else:
        raise TypeError(
            f"roundel: cannot write {describe(name)} into a {type(tensor).__name__}; "
            "it takes a NumPy array or a DLPack object"
        )
    if not (contiguous and writable):
        flaw = "read-only" if contiguous else "not contiguous, or not in native byte order"
        raise ValueError(f"roundel: cannot write {describe(name)} into memory that is {flaw}")
    return view


def output_for(source: View, out: Any, name: str | None, *, any_rows: bool = False) -> View:
    """The caller's own output, which must be like the input."""
    target = for_writing(out, name)
    first = 1 if any_rows else 0
    for what, given, wanted in (
        ("dtype", DTYPE_NAMES[target.dtype], DTYPE_NAMES[source.dtype]),
        ("device", target.device, source.device),
        ("rows of shape" if any_rows else "shape", target.shape[first:], source.shape[first:]),
    ):
        if given != wanted:
            raise ValueError(f"roundel: {describe(name)} has {what} {wanted}, but out has {given}")
    return target


def result_dtype(source: View, name: str | None) -> Any:
    """The dtype of a new array for its result. It is asked before anything is submitted."""
    if source.device != ON_HOST:
        raise ValueError(f"roundel: {describe(name)} is on a GPU, so its result needs out")
    if isinstance(source.owner, np.ndarray):
        return source.owner.dtype
    if source.dtype != DTYPES["bfloat16"]:
        return np.dtype(DTYPE_NAMES[source.dtype])
    try:
        import ml_dtypes
    except ImportError:
        raise ValueError(
            f"roundel: {describe(name)} is bfloat16, so its result needs out, or ml_dtypes"
        ) from None
    return np.dtype(ml_dtypes.bfloat16)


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
