"""Persistence for a state of which each rank has a share.

A lost rank takes its share with it, so memory holds no commit to go back to. Commits are
checkpoints instead, which all ranks write together, and every new group starts from the latest.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._ops.objects import broadcast_object, pickling_module
from .._runtime.place import rank
from .._sharding import checkpoint

if TYPE_CHECKING:
    from .state import State

# So checkpoints take a tenth of the time at most.
REST_PER_WRITE = 9


class ShardedParts(NamedTuple):
    """The objects that go into the checkpoint, and the framework's functions for that."""

    objects: dict[str, Any]
    save: Callable[..., None]
    load: Callable[..., dict[str, Any]]


class Checkpointing:
    def __init__(self, state: State, folder: str | os.PathLike[str]) -> None:
        self._state = state
        self._folder = Path(folder).expanduser().absolute()
        self._commits = 0
        self._due_at = 0.0

    def writing(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def _parts(self) -> ShardedParts:
        parts = self._state._sharded_parts()
        assert parts is not None
        return parts

    def _rest_after(self, began: float) -> None:
        now = time.monotonic()
        self._due_at = now + REST_PER_WRITE * (now - began)

    def note_commit(self, is_urgent: bool = False) -> None:
        """It is a collective."""
        self._commits += 1
        began = time.monotonic()
        if is_urgent or broadcast_object(began >= self._due_at, 0, "checkpoint is due"):
            others = pickling_module().dumps(self._state.get_saved()) if rank() == 0 else b""
            others = np.frombuffer(broadcast_object(others, 0, "state's values"), np.uint8)
            parts = self._parts()
            parts.save(self._folder, **parts.objects, _commit=self._commits, _values=others)
            self._rest_after(began)

    def note_end_of_group(self) -> None:
        """Nothing can be written without the other ranks."""

    def finish_together(self) -> None:
        """A checkpoint is on the disk when its commit returns."""

    def describe(self) -> bool:
        return checkpoint.exists(self._folder)

    def follow(self, described: dict[int, Any]) -> None:
        if not any(described.values()):
            return
        began, parts = time.monotonic(), self._parts()
        values = parts.load(self._folder, **parts.objects)
        if "_commit" not in values:
            raise ValueError(
                f"roundel: the checkpoint in {self._folder} is not of an elastic state"
            )
        self._commits = values["_commit"]
        self._state.set_saved(pickle.loads(values["_values"]))
        self._rest_after(began)
        if rank() == 0:
            print(
                f"roundel: resuming from commit {self._commits} in {self._folder}", file=sys.stderr
            )
