"""Shares as JAX's arrays. A table's lookups have shapes that its ids decide, so JAX has none."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import keras

from ... import jax as hvd
from ..._ops.operations import REDUCE_SCATTER
from ..._runtime.process_sets import global_process_set
from ..._runtime.sharded import Sharded
from ...jax._collectives import reducing
from ...jax._primitive import gather_shares, run
from .._on_jax._gradients import is_reduced, mark_reduced
from . import _compat as compat

__all__ = [
    "check_tables",
    "combine",
    "fill",
    "gather_into",
    "holding",
    "is_reduced",
    "mark_reduced",
    "mark_storage",
    "reduce_scatter",
    "refuse_strategy",
    "values_of",
]


def check_tables() -> None:
    raise ValueError(
        "roundel: a ShardedEmbedding needs Keras on TensorFlow or PyTorch, since JAX cannot "
        "compile shapes that the ids decide"
    )


def refuse_strategy(what: str) -> None:
    if keras.distribution.distribution() is not None:
        raise ValueError(f"roundel: {what} cannot be used with keras.distribution")


def mark_storage(variable: Any, owner: Sharded, dimensions: int) -> None:
    """An array is only a value."""


def fill(variable: Any, values: Any) -> None:
    """They may have another length than it had."""
    compat.set_shape(variable, values.shape)
    variable.assign(values)


def values_of(variable: Any) -> Any:
    return variable.value


@contextlib.contextmanager
def holding(variable: Any, values: Any) -> Iterator[Any]:
    whole, held = variable.value, SimpleNamespace()
    fill(variable, values)
    try:
        yield held
        held.values = variable.value
    finally:
        fill(variable, whole)


def combine(tensor: Any, name: str, op: int) -> Any:
    return hvd.allreduce(tensor, op=op, name=name)


def reduce_scatter(flat: list[Any], names: list[str], reducer: Any) -> list[Any]:
    factor = reducer.gradient_predivide_factor
    params = reducing(
        reducer.op,
        1 / factor,
        factor,
        reducer.compression,
        global_process_set,
        reducer.error_feedback,
    )
    return run(REDUCE_SCATTER, params, names, flat)


def gather_into(variables: list[Any], held: list[Any], owner: Sharded) -> None:
    names = [f"updated weights/{place}" for place in range(len(held))]
    sizes = [math.prod(each.shape) for each in variables]
    wholes = gather_shares(0, names, [each.values for each in held], sizes)
    for variable, whole in zip(variables, wholes):
        variable.assign(whole.reshape(variable.shape))
