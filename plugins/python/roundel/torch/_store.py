"""Meeting through one of PyTorch's stores."""

from __future__ import annotations

import os
from typing import Any

import torch.distributed as dist

from .. import _core
from .._runtime.place import is_initialized
from ._compat import default_store


class RendezvousStore:
    """PyTorch's get() waits, and only add() can ask without waiting in every version."""

    def __init__(self, store: Any) -> None:
        self.store = store

    def set(self, key: str, value: str) -> None:
        self.store.set(key, value)
        self.store.add(f"{key}/posted", 1)

    def get(self, key: str) -> bytes | None:
        return bytes(self.store.get(key)) if self.store.add(f"{key}/posted", 0) else None


def refuse_servers() -> None:
    """For a group that is about to meet through a store, where they would never find it."""
    if _core.read_option("ROUNDEL_SERVERS") != "0" and not is_initialized():
        raise ValueError(
            "roundel: reduction servers (ROUNDEL_SERVERS, --servers) cannot join a group that "
            "meets through torch.distributed. Call hvd.init() before init_process_group(), and "
            "give DistributedDataParallel to hvd.register_comm_hook(); or run without servers"
        )


def of_running_job() -> tuple[int, int, RendezvousStore] | tuple[()]:
    """The rank, size and store of torch.distributed, which is running."""
    # An elastic job's ranks come from its own agreement.
    if _core.read_option("ROUNDEL_MIN_RANKS") != "0":
        return ()
    size = dist.get_world_size()
    if size == 1 or os.environ.get("WORLD_SIZE", str(size)).strip() != str(size):
        return ()
    refuse_servers()
    store = dist.PrefixStore("roundel.init", default_store())
    return dist.get_rank(), size, RendezvousStore(store)
