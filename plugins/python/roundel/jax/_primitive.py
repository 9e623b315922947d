"""One primitive for all collectives, with its rules for differentiation and batching.

A transpose is the adjoint for the sum of all members' losses, as that of jax.lax.psum is.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad, batching

from .._ops import xla
from .._ops.operations import (
    ADDING,
    ALLGATHER,
    ALLREDUCE,
    BROADCAST,
    REDUCE_SCATTER,
    REDUCTIONS,
    Average,
    OpParams,
    dtype_code,
)
from .._runtime.place import place, rank
from ._calls import Call, define

_WORKSPACE = jax.core.ShapedArray((xla.WORKSPACE_BYTES,), np.uint8)


def _results(*avals: Any, collective: int, params: OpParams, **_: Any) -> list[Any]:
    shapes = (xla.result_shape(collective, params.process_set, each.shape) for each in avals)
    return [jax.core.ShapedArray(shape, each.dtype) for shape, each in zip(shapes, avals)]


def _describe(
    *avals: Any, is_on_gpu: bool, collective: int, params: OpParams, names: Any, tables: Any
) -> Call:
    operands = [
        xla.Operand(name, dtype_code(each.dtype.name, name), each.shape, name in tables)
        for name, each in zip(names, avals)
    ]
    text = xla.describe(collective, params, operands, is_on_gpu)
    return Call(text, collective in (ALLREDUCE, BROADCAST), [_WORKSPACE] * is_on_gpu)


_primitive = define("collective", _results, _describe)


def run(collective: int, params: OpParams, names: Any, arrays: Any, tables: Any = ()) -> list[Any]:
    """`tables` are the names of those whose rows are mostly zero."""
    if not arrays:
        return []
    settings = {"collective": collective, "params": params, "tables": tuple(tables)}
    return list(_primitive.bind(*arrays, names=tuple(names), **settings))


def _jvp(
    primals: Any, tangents: Any, *, collective: int, params: OpParams, names: Any, tables: Any
) -> Any:
    if params.reduction not in ADDING:
        raise NotImplementedError(
            f"roundel: {names[0]!r} has a derivative only for Sum and Average"
        )
    results = run(collective, params, names, primals, tables)
    # A tangent may be zero on only some ranks, so all of them travel.
    places = [i for i, each in enumerate(results) if jnp.issubdtype(each.dtype, jnp.floating)]
    own = [ad.instantiate_zeros(tangents[each]) for each in places]
    found = dict(zip(places, run(collective, params, [f"{names[i]}/tangent" for i in places], own)))
    zeros = [ad.Zero(jax.typeof(each).to_tangent_aval()) for each in results]
    return results, [found.get(place, zero) for place, zero in enumerate(zeros)]


def gather_shares(process_set: int, names: Any, shares: Any, lengths: Any) -> list[Any]:
    """Joins what a reduce-scatter of so many rows has dealt out. The first may have a row more."""
    members = place(process_set).set_size
    counts = [divmod(each, members) for each in lengths]
    padded = [
        jnp.pad(each, [(0, rows + (over > 0) - len(each))] + [(0, 0)] * (each.ndim - 1))
        for each, (rows, over) in zip(shares, counts)
    ]

    def compact(array: Any, rows: int, over: int) -> Any:
        parts = enumerate(jnp.split(array, members))
        return jnp.concatenate([its[: rows + (i < over)] for i, its in parts]) if over else array

    gathered = run(ALLGATHER, OpParams(process_set=process_set), names, padded)
    return [compact(each, *count) for each, count in zip(gathered, counts)]


def _transpose(
    cotangents: Any, *operands: Any, collective: int, params: OpParams, names: Any, **_: Any
) -> Any:
    given = list(map(ad.instantiate_zeros, cotangents))
    names = [f"{each.removesuffix('/tangent')}/gradient" for each in names]
    adding = OpParams(process_set=params.process_set)
    if collective == BROADCAST:
        sums = run(ALLREDUCE, adding, names, given)
        found = sums if rank() == params.root else list(map(jnp.zeros_like, sums))
    elif collective == ALLGATHER:
        found = run(REDUCE_SCATTER, adding, names, given)
    elif collective == REDUCE_SCATTER:
        factor = params.prescale * params.postscale
        factor /= (
            place(params.process_set).set_size if params.reduction == REDUCTIONS[Average] else 1
        )
        lengths = [each.aval.shape[0] for each in operands]
        found = gather_shares(params.process_set, names, [each * factor for each in given], lengths)
    else:
        found = run(collective, params, names, given)
    return [each if ad.is_undefined_primal(its) else None for each, its in zip(found, operands)]


def _batch(operands: Any, axes: Any, **settings: Any) -> Any:
    """The batch goes behind the rows, and in the same place on all ranks."""
    places = [None if axis is None else min(1, each.ndim - 1) for each, axis in zip(operands, axes)]
    moved = [
        each if axis is None else jnp.moveaxis(each, axis, to)
        for each, axis, to in zip(operands, axes, places)
    ]
    return _primitive.bind(*moved, **settings), places


ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
