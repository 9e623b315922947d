"""Making every rank's parameters the same."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import numpy as np

from .._ops.collectives import broadcast_async
from .._ops.objects import broadcast_object
from .._ops.plans import synchronize_all
from .._runtime.place import rank
from .._runtime.process_sets import ProcessSet, global_process_set
from ._collectives import broadcast, named_leaves


class _Array(NamedTuple):
    """What the others need to rebuild one of the root's arrays from its bytes."""

    shape: tuple[int, ...]
    dtype: Any
    is_jax: bool
    # Of a random key.
    generator: str | None

    def empty(self) -> Any:
        return np.empty((*self.shape, self.dtype.itemsize), np.uint8)

    def rebuild(self, octets: Any, own: Any) -> Any:
        array = octets.view(self.dtype)[..., 0]
        if self.generator is not None:
            return jax.random.wrap_key_data(array, impl=self.generator)
        return jax.device_put(array, getattr(own, "sharding", None)) if self.is_jax else array


def _take_apart(leaf: Any) -> tuple[Any, Any]:
    """Gives a description and bytes, or for what is no array, itself and None."""
    if not isinstance(leaf, (jax.Array, np.ndarray)):
        return leaf, None
    is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    array = np.asarray(jax.random.key_data(leaf) if is_key else leaf)
    generator = str(jax.random.key_impl(leaf)) if is_key else None
    described = _Array(array.shape, array.dtype, isinstance(leaf, jax.Array), generator)
    return described, np.ascontiguousarray(array[..., None]).view(np.uint8)


def broadcast_parameters(
    tree: Any, root_rank: int = 0, *, process_set: ProcessSet = global_process_set
) -> Any:
    """Gives the root's pytree: parameters, an optimizer's state, or anything else.

    The others' trees only need its structure. Unlike broadcast(), it compiles nothing, and takes
    random keys and leaves that are no arrays.
    """
    names, leaves, structure = named_leaves(tree, "parameters")
    if any(isinstance(each, jax.core.Tracer) for each in leaves):
        return broadcast(tree, root_rank, name="parameters", process_set=process_set)
    parts = list(map(_take_apart, leaves)) if rank() == root_rank else []
    own = names, [described for described, _ in parts]
    roots_names, found = broadcast_object(own, root_rank, "parameters", process_set)
    arrays = {i: each for i, each in enumerate(found) if isinstance(each, _Array)}
    handles = [
        broadcast_async(
            parts[i][1] if parts else each.empty(),
            root_rank,
            name=roots_names[i],
            process_set=process_set,
        )
        for i, each in arrays.items()
    ]
    received = synchronize_all(handles)
    if roots_names != names:
        odd = min({*names} ^ {*roots_names}, default="the order")
        raise ValueError(f"roundel: the trees here and on rank {root_rank} differ in {odd}")
    for (i, each), octets in zip(arrays.items(), received):
        found[i] = each.rebuild(octets, leaves[i])
    return structure.unflatten(found)
