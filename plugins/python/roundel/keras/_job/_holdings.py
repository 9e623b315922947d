"""Compares what the ranks' PyDatasets or DataLoaders hold, since only rank 0's is read.

Their batches cannot be compared, because each rank may shuffle and augment in its own way.
"""

from __future__ import annotations

import math
import weakref
import zlib
from typing import Any

import keras
import numpy as np

from ..._core import MismatchError
from ..._runtime.place import place
from ..._runtime.process_sets import global_process_set
from ..._training.agreement import disagreements, gather, spell_ranks

# Adding up more elements would delay the call.
_MOST_ELEMENTS, _MOST_ITEMS = 1 << 26, 1 << 20

# Reading may change one, and only rank 0's is read. They are here by their ids.
_compared: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def _array_of(value: Any) -> Any:
    """None for one that is large, mapped from a file, sparse, or on a device."""
    is_array = type(value).__name__ in ("ndarray", "Tensor", "EagerTensor")
    if not is_array or not value.ndim or math.prod(value.shape) > _MOST_ELEMENTS:
        return None
    try:
        return np.asarray(value)
    except (TypeError, RuntimeError):
        return None


def _digest(value: Any, batches: int) -> int | None:
    """It is the same for any order of the rows, and None unless there are rows for all batches."""
    if (array := _array_of(value)) is not None:
        if array.dtype.kind in "biuf" and array.itemsize <= 8 and len(array) >= batches:
            return int(array.view(f"u{array.itemsize}").sum(dtype=np.uint64))
        value = array.tolist() if array.ndim == 1 and len(array) <= _MOST_ITEMS else None
    if not isinstance(value, (list, tuple, range)) or not 0 < len(value) <= _MOST_ITEMS:
        return None
    if all(isinstance(each, (str, bytes, int, np.integer)) for each in value):
        return sum(zlib.crc32(ascii(e).encode()) for e in value) if len(value) >= batches else None
    # A TensorDataset has a few tensors in a tuple.
    return _digest(value[0], batches) if isinstance(value, tuple) else None


def _holdings(data: Any) -> dict[str, Any]:
    is_keras = isinstance(data, keras.utils.PyDataset)
    holder = data if is_keras else getattr(data, "dataset", None)
    if holder is None or _compared.get(id(data)) is data:
        return {}
    _compared[id(data)] = data
    try:
        batches = len(data)
    except (TypeError, NotImplementedError):
        return {}
    attributes = getattr(holder, "__dict__", {})
    digests = {repr(name): _digest(each, batches) for name, each in attributes.items()}
    return {"length": batches} | {name: each for name, each in digests.items() if each is not None}


def require_same_holdings(data: Any, what: str) -> None:
    """It is a collective. A newcomer to an elastic job would meet data that has been read."""
    if place().epoch > 0:
        return
    found = gather(_holdings(data), "holdings", global_process_set)
    names = [name for name in found[0] if all(name in each for each in found.values())]
    common = {rank: {name: each[name] for name in names} for rank, each in found.items()}
    for name, ranks in disagreements(common).items():
        raise MismatchError(
            f"roundel: {what} has another {name} on {spell_ranks(ranks)} than on rank 0, and only "
            "rank 0's would be read. If each rank has rows of its own, say so with "
            "hvd.sharded(). Otherwise give a random split or random noise a seed"
        )
