"""Finds the operations in flight whose memory a new one would read too early, or overwrite."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

if TYPE_CHECKING:
    from ._work import Work


class Access(NamedTuple):
    """A tensor with gaps counts as all that lies between its first element and its last."""

    storage: int
    start: int
    end: int
    writes: bool

    def conflicts_with(self, other: Access) -> bool:
        return (self.writes or other.writes) and self.start < other.end and other.start < self.end


def _access(tensor: Any, writes: bool) -> Access:
    if tensor.layout is not torch.strided:
        return Access(id(tensor), 0, 1, writes)
    elements = tensor.numel()
    if elements > 0 and not tensor.is_contiguous():
        elements = 1 + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride()))
    start, width = tensor.data_ptr(), tensor.element_size()
    return Access(start - tensor.storage_offset() * width, start, start + elements * width, writes)


def accesses(reads: Iterable[Any], writes: Iterable[Any]) -> list[Access]:
    found = [_access(each, False) for each in reads] + [_access(each, True) for each in writes]
    return [each for each in found if each.start < each.end]


class _Storage:
    def __init__(self) -> None:
        self.claims: dict[Claim, list[Access]] = {}
        # Slices of one buffer mostly come in order, and these bounds spare comparing all pairs.
        self.start, self.end = math.inf, 0


class Claim:
    """It holds a work until that has settled, and then a device's event until that has passed."""

    __slots__ = ("event", "storages", "work")

    def __init__(self, work: Work, storages: set[int]) -> None:
        self.work: Work | None = work
        self.storages = storages
        self.event: Any = None


class Hazards:
    def __init__(self) -> None:
        self._storages: dict[int, _Storage] = {}
        self._on_device: list[Claim] = []
        self._lock = threading.RLock()

    def __bool__(self) -> bool:
        return bool(self._storages)

    def conflicts(self, wanted: list[Access]) -> list[Claim]:
        if not self._storages:
            return []
        found: dict[Claim, None] = {}
        with self._lock:
            while self._on_device and self._on_device[0].event.query():
                self._drop(self._on_device.pop(0))
            for access in wanted:
                storage = self._storages.get(access.storage)
                if (
                    storage is not None
                    and access.start < storage.end
                    and storage.start < access.end
                ):
                    for claim, held in storage.claims.items():
                        if any(map(access.conflicts_with, held)):
                            found[claim] = None
        return list(found)

    def claim(self, work: Work, wanted: list[Access]) -> Claim:
        claim = Claim(work, {each.storage for each in wanted})
        with self._lock:
            for access in wanted:
                storage = self._storages.get(access.storage) or _Storage()
                self._storages[access.storage] = storage
                storage.claims.setdefault(claim, []).append(access)
                storage.start = min(storage.start, access.start)
                storage.end = max(storage.end, access.end)
        return claim

    def release(self, claim: Claim, event: Any) -> None:
        """`event` marks the work's end on its device, and is None on the host."""
        with self._lock:
            claim.event, claim.work = event, None
            if event is None:
                self._drop(claim)
            else:
                self._on_device.append(claim)

    def _drop(self, claim: Claim) -> None:
        for key in claim.storages:
            claims = self._storages[key].claims
            del claims[claim]
            if not claims:
                del self._storages[key]
