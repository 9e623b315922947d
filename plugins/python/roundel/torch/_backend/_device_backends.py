"""Each type of device has a backend in a group, as "cpu:roundel,cuda:nccl" gives.

PyTorch takes a group in Python for all its devices, and drops the other backends. So the group
makes those again, and passes their tensors on.
"""

from __future__ import annotations

import datetime
from typing import Any

import torch
import torch.distributed as dist

from ..._torch_backend import NAME
from . import _compat


class OwnBackend:
    """What PyTorch asks of the backend for a device. The rest is the group's."""

    supports_splitting = supports_coalescing = supports_time_estimate = False
    supports_shrinking = False

    def __init__(self, group: Any) -> None:
        self._process_group = group

    def supports_tensor_alloc(self, device: Any) -> bool:
        return False

    def _set_default_timeout(self, timeout: datetime.timedelta) -> None:
        self._process_group.set_timeout(timeout)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._process_group, name)


class DeviceBackends:
    def __init__(self, store: Any, rank: int, size: int, timeout: datetime.timedelta) -> None:
        self._store, self._rank, self._size, self._timeout = store, rank, size, timeout
        self.names = {"cpu": NAME, "cuda": NAME}
        self.has_others = False
        self._others: dict[str, Any] = {}

    def choose(self, names: dict[str, str]) -> None:
        if unknown := set(names.values()) - {NAME, "gloo", "nccl"}:
            raise ValueError(
                f"roundel: it shares a group only with gloo and nccl, not {unknown.pop()}"
            )
        self.names = names
        self.has_others = set(names.values()) != {NAME}
        # All ranks make Gloo's together. NCCL's waits for a first use, and so for a GPU.
        for device, name in names.items():
            if name == "gloo":
                self.other_for(device)

    def other_for(self, device: str) -> Any:
        """The group of PyTorch's that takes that type of device, or None."""
        name = self.names.get(device, NAME)
        if name != NAME and device not in self._others:
            store = dist.PrefixStore(f"{name}-{device}", self._store)
            place = self._rank, self._size
            self._others[device] = _compat.plain_group(device, name, store, *place, self._timeout)
        return self._others.get(device)

    def in_use(self) -> list[Any]:
        return [
            _compat.backend_of(each, torch.device(device)) for device, each in self._others.items()
        ]

    def set_timeout(self, timeout: datetime.timedelta) -> None:
        self._timeout = timeout
        for each in self.in_use():
            _compat.set_timeout(each, timeout)

    def close(self, how: str) -> None:
        """`how` is "shutdown" or "abort", which older backends leave to their destructors."""
        for each in self.in_use():
            getattr(each, how, lambda: None)()
        self._others.clear()
