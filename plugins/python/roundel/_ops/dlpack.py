"""Reads a DLPack capsule where it is. It is not consumed, so it goes on owning the data."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

from .operations import ON_HOST

CUDA_DEVICE_TYPES = (2, 13)
# Plain and pinned.
HOST_DEVICE_TYPES = (1, 3)
# The stream that the library follows when it is given none.
LEGACY_DEFAULT_STREAM = 1
READ_ONLY = 1
TYPE_NAMES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
BOOL = 6


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


# Prototypes of our own, since those of ctypes.pythonapi are shared with the whole program.
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Exported(NamedTuple):
    capsule: object
    address: int
    shape: tuple[int, ...]
    dtype: str
    device: int
    contiguous: bool
    writable: bool


def export(source: Any) -> Exported:
    device_type, device_id = source.__dlpack_device__()
    if device_type not in CUDA_DEVICE_TYPES + HOST_DEVICE_TYPES:
        raise ValueError(f"roundel: DLPack device type {device_type} is neither the host nor CUDA")

    on_device = device_type in CUDA_DEVICE_TYPES
    stream = {"stream": LEGACY_DEFAULT_STREAM} if on_device else {}
    try:
        capsule = source.__dlpack__(max_version=(1, 0), **stream)
    except TypeError:
        capsule = source.__dlpack__(**stream)

    name = _name_of(capsule)
    if name == b"dltensor_versioned":
        versioned = _Versioned.from_address(_pointer_in(capsule, name))
        tensor, writable = versioned.tensor, not versioned.flags & READ_ONLY
    else:
        tensor, writable = _Tensor.from_address(_pointer_in(capsule, b"dltensor")), True

    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    return Exported(
        capsule,
        tensor.data + tensor.byte_offset,
        shape,
        _dtype_of(tensor),
        device_id if on_device else ON_HOST,
        not tensor.strides or _is_contiguous(shape, tensor.strides[: tensor.ndim]),
        writable,
    )


def _dtype_of(tensor: _Tensor) -> str:
    if tensor.code == BOOL and tensor.bits == 8:
        return "bool"
    kind = TYPE_NAMES.get(tensor.code, f"code{tensor.code}_")
    return f"{kind}{tensor.bits}" + (f"x{tensor.lanes}" if tensor.lanes != 1 else "")


def _is_contiguous(shape: tuple[int, ...], strides: list[int]) -> bool:
    expected = 1
    for extent, stride in zip(reversed(shape), reversed(strides)):
        if extent > 1 and stride != expected:
            return 0 in shape
        expected *= extent
    return True
