"""The vocabulary of roundel.h, and the checks of arguments that are written in it."""

from __future__ import annotations

import enum
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

MAX_GROUPED = 16384
WORKSPACE_BYTES = 64 << 20
# A smaller table gains more by fusing than by skipping its zero rows.
LARGE_TABLE_BYTES = 1 << 20

ALLREDUCE = 1
BROADCAST = 2
BARRIER = 3
ALLGATHER = 4
ALLTOALL = 5
REDUCE_SCATTER = 6
REDUCE = 7
SEND = 8
RECEIVE = 9
SPARSE_ALLREDUCE = 10
JOIN = 11
PROBE = 12

DTYPES = {
    "int8": 1,
    "uint8": 2,
    "int16": 3,
    "uint16": 4,
    "int32": 5,
    "uint32": 6,
    "int64": 7,
    "uint64": 8,
    "float16": 9,
    "bfloat16": 10,
    "float32": 11,
    "float64": 12,
    "bool": 13,
}
DTYPE_NAMES = {code: name for name, code in DTYPES.items()}

ON_HOST = -1
NO_ALLOCATOR = -2
FROM_THE_HEAP = -1


class ReduceOp(enum.IntEnum):
    """The numbers are Horovod's, since programs store them."""

    Average = 0
    Sum = 1
    Adasum = 2
    Min = 3
    Max = 4
    Product = 5

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        """Stored settings then open without Roundel."""
        return int, (self.value,)


Average, Sum, Adasum, Min, Max, Product = ReduceOp

REDUCTIONS: dict[int, int] = {Sum: 0, Average: 1, Min: 2, Max: 3, Product: 4, Adasum: 5}
ADDING = REDUCTIONS[Sum], REDUCTIONS[Average]


class OpParams(NamedTuple):
    """What ranks have to agree on beside the tensor. A plain tuple of these fields will do."""

    reduction: int = 0
    root: int = 0
    prescale: float = 1.0
    postscale: float = 1.0
    process_set: int = 0
    priority: int = 0
    wire_dtype: int = 0
    skips_zero_rows: bool = False
    # It is this rank's own, and counts only on an int8 wire.
    error_feedback: int = 0


class Operation(NamedTuple):
    """A roundel_op, in the order in which the extension reads it. Pointers are integers."""

    collective: int
    name: str | None = None
    input: int = 0
    output: int = 0
    shape: tuple[int, ...] = ()
    dtype: int = 0
    op_params: tuple[Any, ...] = OpParams()
    device: int = ON_HOST
    # For a result whose size the ranks decide: the bytes at `output`, or FROM_THE_HEAP.
    capacity: int = NO_ALLOCATOR
    splits: int = 0
    split_count: int = 0
    received_splits: int = 0
    indices: int = 0
    table_rows: int = 0
    # With FROM_THE_HEAP, it gives the address for so many rows instead.
    provider: Callable[[int], int] | None = None


def describe(name: str | None) -> str:
    return f"tensor {name!r}" if name else "a tensor"


def dtype_code(dtype: str, name: str | None) -> int:
    try:
        return DTYPES[dtype]
    except KeyError:
        raise TypeError(
            f"roundel: {describe(name)} has dtype {dtype}; the dtypes are {', '.join(DTYPES)}"
        ) from None


def reduction_code(op: int) -> int:
    try:
        return REDUCTIONS[op]
    except (KeyError, TypeError):
        names = ", ".join(ReduceOp.__members__)
        raise ValueError(f"roundel: op is {op!r}; it must be one of {names}") from None


def scale(factor: float) -> float:
    # To the library, zero means that there is no factor.
    if factor == 0:
        raise ValueError("roundel: prescale_factor and postscale_factor cannot be 0")
    return float(factor)


def choose_op(op: int | None, average: bool | None) -> int:
    """For the functions that still take Horovod's older argument."""
    if average is None:
        return Average if op is None else op
    if op is not None:
        raise ValueError("roundel: give op or average, but not both")
    warnings.warn("roundel: use op in place of average", DeprecationWarning, stacklevel=3)
    return Average if average else Sum


def names_for(name: str | None, count: int) -> list[str | None]:
    """The names of a group's tensors."""
    return [f"{name}/{i}" if name and count > 1 else name for i in range(count)]
