"""Nested values as JSON, with their arrays set aside. Nothing in a checkpoint runs as it loads."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from . import checkpoint
from .checkpoint import Checkpoint, Source, Stored

_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set}


def bytes_of(array: Any) -> Any:
    """An array from a file may have the other byte order, which its dtype's name does not tell."""
    flat = np.ascontiguousarray(array).reshape(-1)
    return (flat if flat.dtype.isnative else flat.byteswap()).view(np.uint8)


class Encoder:
    def __init__(self, source_of: Callable[[Any], Source | None]) -> None:
        """That gives None for whatever is not an array of the framework's."""
        self._source_of = source_of
        self.sources: dict[str, Source] = {}

    def _set_aside(self, source: Source, path: str) -> str:
        while path in self.sources:
            path += "'"
        self.sources[path] = source
        return path

    def encode(self, value: Any, path: str) -> Any:
        """Whatever JSON lacks is an object with one key, which names its kind."""
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": repr(value)}
        if value is None or isinstance(value, (str, int, float)):
            return value
        if isinstance(value, Mapping):
            pairs = [(key, self.encode(its, f"{path}/{key}")) for key, its in value.items()]
            return {"dict": [[self.encode(key, path), its] for key, its in pairs]}
        if isinstance(value, (list, tuple, set)):
            items = [self.encode(each, f"{path}/{i}") for i, each in enumerate(value)]
            kind = next((name for name, its in _COLLECTIONS.items() if isinstance(value, its)), "")
            return {kind: items} if kind else items
        if isinstance(value, np.ndarray):
            whole = checkpoint.replicated(value.dtype.name, value.shape, lambda: bytes_of(value))
            return {"numpy": self._set_aside(whole, path)}
        if (source := self._source_of(value)) is not None:
            return {"tensor": self._set_aside(source, path)}
        raise TypeError(
            f"roundel: a checkpoint cannot hold {path!r}, which is a {type(value).__name__}; it "
            "takes tensors, arrays, numbers and text, in lists, tuples, sets and dicts"
        )


def decode(value: Any, opened: Checkpoint, tensor_of: Callable[[Stored], Any]) -> Any:
    def inner(each: Any) -> Any:
        return decode(each, opened, tensor_of)

    if not isinstance(value, dict):
        return list(map(inner, value)) if isinstance(value, list) else value
    [(kind, content)] = value.items()
    if kind == "dict":
        return {inner(key): inner(its) for key, its in content}
    if kind == "numpy":
        stored = opened.arrays[content]
        return stored.read().view(stored.dtype).reshape(stored.shape)
    if kind == "tensor":
        return tensor_of(opened.arrays[content])
    return float(content) if kind == "float" else _COLLECTIONS[kind](map(inner, content))


def save(
    folder: Any,
    objects: Mapping[str, Any],
    values: Mapping[str, Any],
    source_of: Callable[[Any], Source | None],
) -> None:
    """`objects` has the state of each that is loaded in place."""
    encoder = Encoder(source_of)
    structure = {
        kind: {name: encoder.encode(each, name) for name, each in found.items()}
        for kind, found in (("objects", objects), ("values", values))
    }
    checkpoint.save(folder, encoder.sources, structure)


def read_objects(opened: Checkpoint, names: Mapping[str, Any]) -> dict[str, Any]:
    """Their states, with a Stored for each tensor."""
    stored = opened.structure["objects"]
    for name in names.keys() - stored.keys():
        raise ValueError(f"roundel: {opened.folder} has no {name!r}; it has {sorted(stored)}")
    return {name: decode(stored[name], opened, lambda each: each) for name in names}


def read_values(opened: Checkpoint, tensor_of: Callable[[Stored], Any]) -> dict[str, Any]:
    return {
        name: decode(its, opened, tensor_of) for name, its in opened.structure["values"].items()
    }
