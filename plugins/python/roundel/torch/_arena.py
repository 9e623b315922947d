"""Tensors in the arena, and the gradients that an optimizer keeps there."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from .. import _core
from .._runtime.place import place
from ._compat import count_storage_users
from ._tensors import CODES, adopt, is_plain

ALIGNMENT = 64
MOST_RANKS = 8
# A smaller step gains less than the two further hops cost.
FEWEST_BYTES = 1 << 20


def arena_zeros(shape: int | Sequence[int], dtype: Any = torch.float32) -> Any:
    """Zeros that an all-reduce in place need not copy, if every rank's tensor is from here.

    That takes 2 to 8 ranks on one host. Anywhere else it is an ordinary tensor on the CPU.
    """
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"roundel: dtype is {dtype!r}, not a torch.dtype")
    extents = np.broadcast_shapes(shape)
    return adopt(_core.allocate_in_arena(math.prod(extents) * dtype.itemsize), extents, dtype)


def _is_only_a_gradient(tensor: Any) -> bool:
    """Whether it has ordinary memory that nothing else looks at, such as a view."""
    if tensor is None or not is_plain(tensor) or tensor.dtype not in CODES or tensor.requires_grad:
        return False
    storage = tensor.untyped_storage()
    is_whole = 0 < tensor.nbytes == storage.nbytes()
    # The other user is `storage` itself.
    return bool(is_whole and count_storage_users(storage) == 2 and not tensor.is_pinned())


class GradientArena:
    """Moves the gradients that outlive a step. One that is made anew in each would have to be
    copied there, which costs more than it saves."""

    def __init__(self) -> None:
        self._epoch: int | None = None
        self._addresses: set[int] = set()

    def take(self, parameters: Iterable[Any]) -> None:
        """It looks once in each group, as soon as there are gradients."""
        here = place()
        if self._epoch == here.epoch or not 1 < here.size == here.local_size <= MOST_RANKS:
            return
        kept = [each.grad for each in parameters if each.grad is not None]
        if not kept:
            return
        self._epoch = here.epoch
        movable = [each for each in kept if _is_only_a_gradient(each) and self._may_move(each)]
        sizes = [-(-each.nbytes // ALIGNMENT) * ALIGNMENT for each in movable]
        if sum(sizes) < FEWEST_BYTES:
            return
        address, capsule = _core.allocate_in_arena(sum(sizes))
        for each, start in zip(movable, itertools.accumulate(sizes, initial=address)):
            each.data = adopt((start, capsule), each.shape, each.dtype).copy_(each)
        self._addresses = {each.data_ptr() for each in movable}

    def _may_move(self, tensor: Any) -> bool:
        """Memory that PyTorch cannot resize is someone else's, unless it is an earlier group's."""
        return tensor.untyped_storage().resizable() or tensor.data_ptr() in self._addresses
