"""The drift check's adapter for Keras' variables on PyTorch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras

from ...torch import _replicas as tensors


def tensor_of(variable: Any) -> Any:
    return variable.value if isinstance(variable, keras.Variable) else variable


def checksum(variable: Any, rows: slice | None = None) -> int:
    return tensors.checksum(tensor_of(variable), rows)


class Sampler(tensors.Sampler):
    def checksums(self, step: int, windows: Sequence[tuple[Any, slice | None]]) -> list[int]:
        return super().checksums(step, [(tensor_of(each), rows) for each, rows in windows])


def read(variable: Any) -> tuple[Any, float]:
    return tensors.read(tensor_of(variable))


def write(variable: Any, values: Any) -> None:
    tensors.write(tensor_of(variable), values)
