"""Registers the backend "roundel" with torch.distributed.

PyTorch calls register() as it is imported, through an entry point, in every program. So the backend
itself is imported only when a group is made, and other backends' groups work as before.
"""

from __future__ import annotations

import functools
from typing import Any

NAME = "roundel"


def _make_group(given: Any, _: object) -> Any:
    from ..torch._backend._group import RoundelGroup

    place = given.group_rank, given.group_size
    return RoundelGroup(
        given.store, *place, given.timeout, given.global_ranks_in_group, given.group_id
    )


@functools.cache
def register() -> None:
    import torch.distributed as dist

    if dist.is_available():
        from . import _patches

        dist.Backend.register_backend(NAME, _make_group, extended_api=True, devices=["cpu", "cuda"])
        _patches.install()
