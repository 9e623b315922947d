"""The collectives on pytrees. The leaves of one call go as one fused group."""

from __future__ import annotations

import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._ops import collectives, operations
from .._ops.operations import (
    ADDING,
    MAX_GROUPED,
    Average,
    OpParams,
    describe,
    dtype_code,
    reduction_code,
    scale,
)
from .._runtime.place import place
from .._runtime.process_sets import ProcessSet, global_process_set, id_of
from . import _compat as compat
from ._compression import Compression, wire_code
from ._primitive import run


def _as_array(leaf: Any, name: str) -> Any:
    array = jnp.asarray(leaf)
    is_narrowed = isinstance(leaf, (np.ndarray, np.integer)) and leaf.dtype != array.dtype
    if is_narrowed and leaf.dtype.kind in "iu" and np.any(leaf.astype(array.dtype) != leaf):
        raise ValueError(
            f"roundel: {describe(name)} does not fit {array.dtype}; set jax_enable_x64"
        )
    return array


def _as_real(leaf: Any, name: str, collective: int, params: OpParams) -> Any:
    if leaf.ndim == 0 and collective not in (operations.ALLREDUCE, operations.BROADCAST):
        raise ValueError(f"roundel: {describe(name)} is a scalar, and so has no rows")
    if collective == operations.ALLTOALL and len(leaf) % place(params.process_set).set_size:
        raise ValueError(
            f"roundel: the {len(leaf)} rows of {describe(name)} cannot be dealt evenly"
        )
    if not jnp.iscomplexobj(leaf):
        dtype_code(leaf.dtype.name, name)
        return leaf
    if params.reduction not in ADDING:
        raise TypeError(f"roundel: {describe(name)} is complex, so it takes only Sum and Average")
    return jnp.stack([leaf.real, leaf.imag], -1)


def on_leaves(collective: int, params: OpParams, names: list[str], leaves: list[Any]) -> list[Any]:
    arrays = list(map(_as_array, leaves, names))
    real = [_as_real(each, name, collective, params) for each, name in zip(arrays, names)]
    units = (slice(each, each + MAX_GROUPED) for each in range(0, len(real), MAX_GROUPED))
    found = [each for unit in units for each in run(collective, params, names[unit], real[unit])]
    return [
        jax.lax.complex(each[..., 0], each[..., 1]) if jnp.iscomplexobj(given) else each
        for each, given in zip(found, arrays)
    ]


def named_leaves(tree: Any, name: str) -> tuple[list[str], list[Any], Any]:
    """A leaf's name has its path, so that an error says which it is."""
    pairs, structure = jax.tree_util.tree_flatten_with_path(tree)
    names = [name + jax.tree_util.keystr(path) for path, _ in pairs]
    return names, [leaf for _, leaf in pairs], structure


def on_tree(collective: int, params: OpParams, tree: Any, name: str) -> Any:
    names, leaves, structure = named_leaves(tree, name)
    return structure.unflatten(on_leaves(collective, params, names, leaves))


def reducing(
    op: int,
    prescale: float,
    postscale: float,
    compression: Any,
    members: ProcessSet,
    error_feedback: int = 0,
) -> OpParams:
    reduction = reduction_code(op)
    scales, wire = (scale(prescale), scale(postscale)), wire_code(compression, reduction)
    return OpParams(reduction, 0, *scales, id_of(members), 0, wire, False, error_feedback)


def allreduce(
    tree: Any,
    *,
    op: int = Average,
    name: str | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    compression: Any = Compression.none,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """Gives every member the reduction of all members' leaves, by default their average."""
    params = reducing(op, prescale_factor, postscale_factor, compression, process_set)
    return on_tree(operations.ALLREDUCE, params, tree, name or "allreduce")


def reducescatter(
    tree: Any,
    *,
    op: int = Average,
    name: str | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    compression: Any = Compression.none,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """Gives each member its share of the reduced rows. The first get any that are over."""
    params = reducing(op, prescale_factor, postscale_factor, compression, process_set)
    return on_tree(operations.REDUCE_SCATTER, params, tree, name or "reducescatter")


def broadcast(
    tree: Any,
    root_rank: int,
    *,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """Gives every member the root's leaves. `root_rank` is a rank of the job, not of the set."""
    params = OpParams(root=operator.index(root_rank), process_set=id_of(process_set))
    return on_tree(operations.BROADCAST, params, tree, name or "broadcast")


def allgather(
    tree: Any, *, name: str | None = None, process_set: ProcessSet = global_process_set
) -> Any:
    """Gives every member all members' rows. All bring as many, since JAX's shapes are static."""
    params = OpParams(process_set=id_of(process_set))
    return on_tree(operations.ALLGATHER, params, tree, name or "allgather")


def alltoall(
    tree: Any, *, name: str | None = None, process_set: ProcessSet = global_process_set
) -> Any:
    """Deals the rows out evenly to the members, and gives those that were dealt to this one."""
    params = OpParams(process_set=id_of(process_set))
    return on_tree(operations.ALLTOALL, params, tree, name or "alltoall")


def barrier(*, name: str | None = None, process_set: ProcessSet = global_process_set) -> None:
    """Waits for all members. In a compiled function, later collectives wait for it."""
    params = OpParams(process_set=id_of(process_set))
    on_tree(operations.ALLREDUCE, params, jnp.int8(0), name or "barrier")


def join(*, process_set: ProcessSet = global_process_set) -> int:
    """Stands in for this rank until all members have joined, and gives the last to do so.

    It cannot be in a compiled function.
    """
    if isinstance(jnp.zeros(()) + 0, jax.core.Tracer):
        raise ValueError("roundel: join() cannot be in a compiled function")
    compat.wait_for_effects()
    return int(collectives.join(process_set=process_set))
