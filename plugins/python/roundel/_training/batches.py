"""Turns the batches that some or all ranks read into each rank's share of every global batch."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from .._ops.collectives import allgather
from .._ops.objects import alltoall_objects, broadcast_object
from .._runtime.place import place
from .shares import Share, share_of

Part = tuple[Any, Share]


class Batches(Protocol):
    """A framework's nests of tensors."""

    def count_rows(self, batch: Any) -> int: ...

    def split(self, batch: Any, ranges: list[range]) -> list[Any]:
        """Each part can be pickled."""

    def restore(self, part: Any) -> Any:
        """Makes a batch of such a part."""


def rows_of(share: Share) -> range:
    """Which rows of the batch a rank takes. The stand-in is the first."""
    return range(share.start, share.start + share.rows) if share.rows else range(1)


def common_length(lengths: list[int]) -> int:
    if len(set(lengths)) != 1:
        raise ValueError(
            f"roundel: cannot share out a batch whose tensors have {sorted(set(lengths))} rows; "
            "each needs one row for each example. Has the data set been batched?"
        )
    return lengths[0]


def _next_with_rows(batches: Iterator[Any], kind: Batches) -> tuple[Any, int]:
    for batch in batches:
        if rows := kind.count_rows(batch):
            return batch, rows
    return None, 0


def _split_next(batches: Iterator[Any], kind: Batches, ranks: int) -> list[Any]:
    batch, total = _next_with_rows(batches, kind)
    if not total:
        return [None] * ranks
    shares = [share_of(total, each, ranks) for each in range(ranks)]
    return list(zip(kind.split(batch, list(map(rows_of, shares))), shares))


def scatter(batches: Iterator[Any] | None, kind: Batches, name: str) -> Iterator[Part]:
    """The ranks that have `batches` read whole global batches in turn, and send each rank its rows.

    Every rank takes as many items. If a reader fails, all raise.
    """
    here = place()
    while True:
        parts, failure = None, None
        try:
            parts = None if batches is None else _split_next(batches, kind, here.size)
        except Exception as error:
            failure = error
            # The repr() of TensorFlow's errors leaves out their messages.
            cause = f"{type(error).__name__}: {error}"
            parts = [f"roundel: rank {here.rank} could not read a batch: {cause}"] * here.size
        received = alltoall_objects(parts, name)
        for complaint in (each for each in received if isinstance(each, str)):
            raise failure or RuntimeError(complaint)
        for each in received:
            if each is None:
                return
            yield kind.restore(each[0]), each[1]


def combine(batches: Iterator[Any], kind: Batches, name: str) -> Iterator[Part]:
    """Every rank reads batches of its own, which together are a global batch, until none has any.

    Every rank takes as many items.
    """
    here = place().rank
    while True:
        batch, rows = _next_with_rows(batches, kind)
        counts = allgather(np.array([rows]), name=name).tolist()
        if not any(counts):
            return
        if not all(counts):
            root = counts.index(max(counts))
            row = kind.split(batch, [range(1)])[0] if here == root else None
            row = broadcast_object(row, root, f"{name}/stand-in")
            batch = batch if rows else kind.restore(row)
        yield batch, Share(sum(counts[:here]), rows, sum(counts))
