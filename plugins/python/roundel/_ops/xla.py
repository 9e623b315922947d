"""What a framework tells XLA's custom calls. plugins/xla/work.c has the format."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import NamedTuple

from .._runtime.place import place
from .operations import ALLGATHER, REDUCE_SCATTER, OpParams

# ROUNDEL_WORKSPACE_BYTES, and room to align them.
WORKSPACE_BYTES = (64 << 20) + 256


class Operand(NamedTuple):
    name: str
    dtype: int
    shape: Sequence[int]
    skips_zero_rows: bool = False


def bits_of(value: float) -> int:
    return int(struct.unpack("q", struct.pack("d", value))[0])


def result_shape(collective: int, process_set: int, shape: Sequence[int]) -> tuple[int, ...]:
    """For an all-gather, all members have to bring as many rows."""
    if collective not in (ALLGATHER, REDUCE_SCATTER) or not shape:
        return tuple(shape)
    here = place(process_set)
    if collective == ALLGATHER:
        return shape[0] * here.set_size, *shape[1:]
    share, over = divmod(shape[0], here.set_size)
    return share + (here.set_rank < over), *shape[1:]


def describe(
    collective: int, params: OpParams, operands: Sequence[Operand], has_workspace: bool
) -> str:
    words: list[object] = [collective, params.process_set, params.reduction, params.root]
    words += [params.wire_dtype, bits_of(params.prescale), bits_of(params.postscale), len(operands)]
    for name, dtype, shape, skips_zero_rows in operands:
        words += [int(skips_zero_rows), dtype, len(shape), *shape, name.encode().hex()]
    if collective in (ALLGATHER, REDUCE_SCATTER):
        here = place(params.process_set)
        words += [here.set_size, here.set_rank if collective == REDUCE_SCATTER else -1]
    else:
        words += [0, -1]
    return "".join(f"{word} " for word in [*words, int(has_workspace), params.error_feedback])
