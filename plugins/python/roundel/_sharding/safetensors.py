"""The header of a safetensors file. Its own library cannot write a tensor a chunk at a time."""

from __future__ import annotations

import json
import math
import struct
from collections.abc import Mapping, Sequence
from typing import IO, Any

# Each with its bytes.
DTYPES = {
    "bool": ("BOOL", 1),
    "uint8": ("U8", 1),
    "int8": ("I8", 1),
    "float8_e4m3fn": ("F8_E4M3", 1),
    "float8_e5m2": ("F8_E5M2", 1),
    "uint16": ("U16", 2),
    "int16": ("I16", 2),
    "float16": ("F16", 2),
    "bfloat16": ("BF16", 2),
    "uint32": ("U32", 4),
    "int32": ("I32", 4),
    "float32": ("F32", 4),
    "uint64": ("U64", 8),
    "int64": ("I64", 8),
    "float64": ("F64", 8),
    "complex64": ("C64", 8),
}
_LENGTH = struct.Struct("<Q")


def item_bytes(dtype: str) -> int:
    return DTYPES[dtype][1]


def make_header(tensors: Mapping[str, tuple[str, Sequence[int]]]) -> bytes:
    """The tensors' bytes follow it, in their order."""
    entries: dict[str, Any] = {}
    end = 0
    for name, (dtype, shape) in tensors.items():
        start, end = end, end + math.prod(shape) * item_bytes(dtype)
        entries[name] = {"dtype": DTYPES[dtype][0], "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(entries).encode()
    text += b" " * (-len(text) % 8)
    return _LENGTH.pack(len(text)) + text


def read_offsets(file: IO[bytes]) -> dict[str, int]:
    """Where in the file each tensor starts."""
    [length] = _LENGTH.unpack(file.read(_LENGTH.size))
    entries = json.loads(file.read(length))
    return {name: _LENGTH.size + length + its["data_offsets"][0] for name, its in entries.items()}
