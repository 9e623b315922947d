"""Keras' variables of which each rank has a share: marking them, and their values as a whole."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import keras
import numpy as np

from ..._runtime.sharded import MARK, Sharded, sharded_of
from ..._sharding import checkpoint, state
from ..._sharding.checkpoint import Source, Stored
from ..._sharding.structure import bytes_of
from ..._sharding.table import Table
from ..._training.settings import declared_local
from ..._training.shares import share_of
from .._backend import identity_of, outside_graph, to_numpy
from . import _backend as backend
from . import _compat as compat


class Layout(NamedTuple):
    """A table's variables have some of its rows. Any other has a span of the flattened whole."""

    owner: Sharded
    shape: tuple[int, ...]
    table: Table | None

    @property
    def span(self) -> range:
        start, count, _ = share_of(int(np.prod(self.shape)), self.owner.member, self.owner.members)
        return range(start, start + count)


def layout_of(variable: Any) -> Layout | None:
    return vars(variable).get("_roundel_layout") if sharded_of(variable) else None


def table_of(variable: Any) -> Table | None:
    """For a table's weights."""
    owner = sharded_of(variable)
    return owner if isinstance(owner, Table) else None


def mark(variable: Any, layout: Layout) -> None:
    backend.mark_storage(variable, layout.owner, 1 if layout.table is None else 2)
    vars(variable).update({MARK: layout.owner, "_roundel_layout": layout})
    compat.keep_from_checkpoints(variable, layout.owner)
    declared_local[identity_of(variable)] = variable


def whole_shape(variable: Any) -> tuple[int, ...]:
    layout = layout_of(variable)
    return tuple(variable.shape) if layout is None else layout.shape


def agree(variables: Iterable[Any], root: int) -> None:
    """For those that are sharded, it stands in for a broadcast."""
    owners = {
        sharded_of(each): table_of(each) and backend.Rows(each)
        for each in variables
        if sharded_of(each)
    }
    with outside_graph():
        state.agree(owners, root)


def _rows_from(whole: Any, ids: Any) -> Any:
    """The ids ascend. A data set in an HDF5 file is quick only for slices."""
    if ids[-1] - ids[0] > 1024 * len(ids):
        return np.array([whole[int(each)] for each in ids], np.float64)
    return np.asarray(whole[int(ids[0]) : int(ids[-1]) + 1])[ids - ids[0]].astype(np.float64)


def fill(variable: Any, values: Any) -> None:
    backend.fill(variable, keras.ops.convert_to_tensor(values, variable.dtype))


def assign_whole(variable: Any, whole: Any) -> int:
    """Takes this rank's share of an array, and gives a digest. It talks to no other rank."""
    layout = layout_of(variable)
    if layout is None:
        variable.assign(whole)
        return 0
    if layout.table is not None:
        table = layout.table
        digest = table.assign(backend.Rows(variable), whole.shape, lambda i: _rows_from(whole, i))
        compat.set_shape(variable, (table.own_rows, table.width))
        return digest
    if tuple(whole.shape) != layout.shape:
        raise ValueError(f"roundel: {variable.path} has shape {layout.shape}, not {whole.shape}")
    flat = np.asarray(whole).reshape(-1)
    fill(variable, flat[layout.span.start : layout.span.stop])
    return state.digest_of(bytes_of(flat))


def source_of(variable: Any) -> Source | None:
    if not isinstance(variable, keras.Variable):
        if not keras.ops.is_tensor(variable):
            return None
        # A variable's `value` does not tell where its share belongs.
        if (owner := sharded_of(variable)) is not None:
            raise TypeError(f"roundel: give a checkpoint the variable of {owner.name} itself")

    def read() -> Any:
        return bytes_of(to_numpy(variable))

    layout = layout_of(variable)
    if layout is None:
        dtype = keras.backend.standardize_dtype(variable.dtype)
        return checkpoint.replicated(dtype, variable.shape, read)
    if layout.table is not None:
        return checkpoint.of_table(layout.table, backend.Rows(variable))
    return checkpoint.share(variable.dtype, layout.shape, layout.span, read)


def array_of(stored: Stored) -> Any:
    return stored.read().view(stored.dtype).reshape(stored.shape)


def load(variable: Any, stored: Stored) -> None:
    """It is a collective."""
    layout = layout_of(variable)
    if layout is None:
        variable.assign(array_of(stored))
    elif layout.table is None:
        fill(variable, stored.read(layout.span).view(stored.dtype))
    else:
        stored.load_into(layout.table, backend.Rows(variable))
        compat.set_shape(variable, (layout.table.own_rows, layout.table.width))
