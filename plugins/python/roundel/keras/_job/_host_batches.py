"""Batches of plain arrays and tensors, for a framework that has no other kinds."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from ..._training.batches import common_length
from .._backend import NAME, to_numpy
from . import _compat as compat


def _has_rows(value: Any) -> bool:
    """A scalar belongs to the whole batch."""
    return bool((isinstance(value, np.ndarray) or keras.ops.is_tensor(value)) and value.ndim > 0)


class HostBatches:
    def __init__(self, as_tensor: Callable[[Any], Any]) -> None:
        self._as_tensor = as_tensor

    def count_rows(self, batch: Any) -> int:
        return common_length([len(each) for each in keras.tree.flatten(batch) if _has_rows(each)])

    def on_host(self, batch: Any) -> Any:
        return keras.tree.map_structure(
            lambda each: to_numpy(each) if keras.ops.is_tensor(each) else each, batch
        )

    def split(self, batch: Any, ranges: list[range]) -> list[Any]:
        def cut(rows: range, value: Any) -> Any:
            return value[rows.start : rows.stop] if _has_rows(value) else value

        arrays = self.on_host(batch)
        return [keras.tree.map_structure(functools.partial(cut, each), arrays) for each in ranges]

    def restore(self, part: Any) -> Any:
        return keras.tree.map_structure(
            lambda each: self._as_tensor(each) if isinstance(each, np.ndarray) else each, part
        )


class ArrayRows:
    """Takes rows from arrays."""

    def __init__(self, arrays: Any) -> None:
        self._arrays = compat.sliceable(arrays, NAME)

    def _gather(self, rows: Any) -> Any:
        def gather(array: Any) -> Any:
            if array is None:
                return None
            compatible = getattr(array, f"convert_to_{NAME}_compatible")
            return keras.ops.convert_to_tensor(compatible(array[rows]))

        return keras.tree.map_structure(gather, self._arrays)

    def sample(self, rows: Any) -> list[Any]:
        found = keras.tree.flatten(self._gather(rows))
        return [to_numpy(each) for each in found if each is not None]

    def read(self, batches: list[Any]) -> Iterator[Any]:
        """Gives a batch for each array of row numbers."""
        return map(self._gather, batches)
