"""Collectives on anything that can be pickled."""

from __future__ import annotations

import contextvars
import io
import pickle
from typing import Any

import numpy as np

from .._runtime.place import rank, size
from .._runtime.process_sets import ProcessSet, global_process_set
from .collectives import allgather, alltoall, broadcast

# Whether what is being unpickled has come from another rank.
is_receiving = contextvars.ContextVar("is_receiving", default=False)


def pickling_module() -> Any:
    """cloudpickle also takes the main program's functions and classes, and copies them."""
    try:
        import cloudpickle
    except ImportError:
        return pickle
    return cloudpickle


def _pickled(obj: Any) -> tuple[Any, Exception | None]:
    """A rank that cannot pickle still takes part, so that the others hear why and do not wait."""
    try:
        data, error = pickling_module().dumps((obj, None)), None
    except Exception as cause:
        complaint = f"roundel: rank {rank()} cannot pickle its object: {cause!r}"
        data, error = pickle.dumps((None, complaint)), cause
    return np.frombuffer(data, np.uint8), error


def _load(stream: io.BytesIO) -> Any:
    earlier = is_receiving.set(True)
    try:
        return pickle.load(stream)
    finally:
        is_receiving.reset(earlier)


def _unpickled(data: Any, own_error: Exception | None) -> list[Any]:
    stream, objects = io.BytesIO(data), []
    while stream.tell() < data.size:
        obj, complaint = _load(stream)
        if complaint is not None:
            raise pickle.PicklingError(complaint) from own_error
        objects.append(obj)
    return objects


def broadcast_object(
    obj: Any,
    root_rank: int = 0,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """Gives every member a copy of the root's object. The others' `obj` is not used.

    If it cannot be pickled, all raise pickle.PicklingError.
    """
    data, error = _pickled(obj if rank() == root_rank else None)
    length = int(broadcast(np.int64(data.size), root_rank, name=name, process_set=process_set))
    data = data if rank() == root_rank else np.empty(length, np.uint8)
    return _unpickled(broadcast(data, root_rank, name=name, process_set=process_set), error)[0]


def allgather_object(
    obj: Any, name: str | None = None, *, process_set: ProcessSet = global_process_set
) -> list[Any]:
    """Gives every member a list of copies of all members' objects, in rank order.

    If one cannot be pickled, all raise pickle.PicklingError.
    """
    data, error = _pickled(obj)
    return _unpickled(allgather(data, name=name, process_set=process_set), error)


def alltoall_objects(objects: list[Any] | None, name: str) -> list[Any]:
    """A rank gives one object for each rank, or None. It gets those for it, in rank order."""
    pickles = [_pickled(each) for each in objects or ()]
    splits = [data.size for data, _ in pickles] or [0] * size()
    own = np.concatenate([np.empty(0, np.uint8), *(data for data, _ in pickles)])
    errors = [error for _, error in pickles if error is not None]
    return _unpickled(alltoall(own, splits, name=name)[0], errors[0] if errors else None)
