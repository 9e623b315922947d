"""Shares as TensorFlow's variables and tensors."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from ..._ops.operations import ALLGATHER, ALLREDUCE, REDUCE_SCATTER
from ..._runtime.process_sets import global_process_set
from ..._runtime.sharded import MARK, Sharded
from ..._sharding.table import Table
from ..._training.shares import share_of
from ...tensorflow import _kernels, _table_gradients, _xla
from ...tensorflow._collectives import reduce_together, reduction_spec
from ...tensorflow._names import unique
from ...tensorflow._reducer import is_reduced, mark_reduced
from ...tensorflow._spec import Spec
from ...tensorflow._table_gradients import among_reduced
from ...tensorflow._tables import VariableRows as Rows
from ...tensorflow._tables import look_up, merge
from . import _compat as compat

__all__ = [
    "RowTotals",
    "Rows",
    "among_reduced",
    "check_tables",
    "combine",
    "fill",
    "gather_into",
    "holding",
    "is_reduced",
    "look_up",
    "mark_reduced",
    "mark_storage",
    "put_rows",
    "read",
    "reduce_scatter",
    "refuse_strategy",
    "rows_and_values",
    "take_rows",
    "values_of",
]

values_of = compat.storage_of

_ELEMENTS_AT_ONCE = 4 << 20
# Few enough to stay in the cache from their update until they are added to the weights.
_ELEMENTS_IN_A_UNIT = 128 << 10


def check_tables() -> None:
    refuse_strategy("a ShardedEmbedding")


def refuse_strategy(what: str) -> None:
    if tf.distribute.has_strategy():
        raise ValueError(f"roundel: {what} cannot be under a Strategy; use hvd.distribute()")


def mark_storage(variable: Any, owner: Sharded, dimensions: int) -> None:
    """It gets a variable whose length may change, and which shares the old one's memory."""
    if isinstance(owner, Table):
        _table_gradients.install()
    old = compat.storage_of(variable)
    values = tf.reshape(old, [-1]) if dimensions == 1 else old
    shape = [None, *values.shape[1:]]
    compat.set_storage(variable, tf.Variable(values, old.trainable, shape=shape))
    setattr(compat.storage_of(variable), MARK, owner)


def fill(variable: Any, values: Any) -> None:
    """They may have another length than it had."""
    compat.storage_of(variable).assign(values)
    compat.set_shape(variable, values.shape)


class _StandIn:
    """As much of a variable as an optimizer's update needs. It only holds a tensor, so that tensor
    may have any number of rows, and takes no memory between steps."""

    def __init__(self, storage: Any, values: Any) -> None:
        self.values, self.dtype, self.shape = values, values.dtype, values.shape
        self.first_values, self.device = values, storage.device
        # The argument of the only update so far, and whether it was subtracted.
        self._only_change: tuple[Any, bool] | None = None
        vars(self).update(compat.key_of(storage))

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        return self.values

    def __mul__(self, other: Any) -> Any:
        return self.values * other

    def assign(self, values: Any) -> None:
        self.values, self._only_change = values, None

    def assign_add(self, values: Any) -> None:
        self._only_change = (values, False) if self.values is self.first_values else None
        self.values += values

    def assign_sub(self, values: Any) -> None:
        self._only_change = (values, True) if self.values is self.first_values else None
        self.values -= values

    def change(self) -> tuple[Any, bool]:
        """With whether it is to be subtracted. Most optimizers make one, without reading the
        weights, and a graph then drops the slice of those and the arithmetic on it."""
        change, subtracts = self._only_change or (self.values - self.first_values, False)
        return tf.broadcast_to(tf.convert_to_tensor(change, self.dtype), self.shape), subtracts


def holding(variable: Any, values: Any) -> Any:
    return compat.holding(variable, _StandIn(compat.storage_of(variable), values))


def read(held: Any) -> Any:
    return held.values


def take_rows(variable: Any, rows: Any) -> Any:
    return tf.gather(compat.storage_of(variable), rows)


def put_rows(variable: Any, rows: Any, values: Any) -> None:
    compat.storage_of(variable).scatter_update(tf.IndexedSlices(values, rows))


def rows_and_values(table: Table, gradient: Any) -> tuple[Any, Any] | None:
    """None if the gradient has come from anything but lookups."""
    if not isinstance(gradient, tf.IndexedSlices):
        return None
    return merge(table, gradient.indices, gradient.values)


class RowTotals:
    """A table's gradients since the last update."""

    def __init__(self, table: Table, dtype: str) -> None:
        self._table = table
        with tf.init_scope():
            self._rows = tf.Variable(tf.zeros([0], tf.int64), False, shape=[None])
            self._values = tf.Variable(
                tf.zeros([0, table.width], dtype), False, shape=[None, table.width]
            )

    def add(self, found: tuple[Any, Any] | None, is_due: Any) -> tuple[Any, Any]:
        """Gives the totals, which start again if the update is due."""
        kept = tf.identity(self._rows), tf.identity(self._values)
        if found is not None:
            kept = merge(self._table, *(tf.concat(each, 0) for each in zip(kept, found)))
        count = tf.where(is_due, 0, tf.size(kept[0]))
        self._rows.assign(kept[0][:count])
        self._values.assign(kept[1][:count])
        return kept

    def clear(self) -> None:
        self.add(None, True)


def combine(tensor: Any, name: str, op: int) -> Any:
    spec = reduction_spec(ALLREDUCE, op, 1, 1, global_process_set)
    return _kernels.run(spec._replace(names=(unique(name),)), [tensor])[0]


def reduce_scatter(flat: list[Any], names: list[str], reducer: Any) -> list[Any]:
    """Outside XLA each goes as soon as it is there."""
    factor = reducer.gradient_predivide_factor
    spec = reduction_spec(REDUCE_SCATTER, reducer.op, 1 / factor, factor, global_process_set)
    spec = spec._replace(error_feedback=reducer.error_feedback)
    places = range(len(flat))
    units = [places] if tf.executing_eagerly() or _xla.is_compiling() else [[i] for i in places]
    return [
        share
        for unit in units
        for share in reduce_together(
            spec._replace(names=tuple(unique(names[i]) for i in unit)),
            [flat[i] for i in unit],
            reducer.compression,
            reducer.device_dense,
            "",
        )
    ]


def _gather_compiled(spec: Spec, shares: list[Any], sizes: list[int], owner: Sharded) -> list[Any]:
    """XLA has to know the result's shape, so all ranks bring as many."""
    lengths = [[share_of(n, i, owner.members).rows for i in range(owner.members)] for n in sizes]
    padded = [tf.pad(each, [[0, its[0] - its[owner.member]]]) for each, its in zip(shares, lengths)]
    return [
        tf.concat([each[i * its[0] :][:length] for i, length in enumerate(its)], 0)
        for each, its in zip(_kernels.run(spec, padded), lengths)
    ]


def _in_units(sizes: list[int], elements: int) -> Iterator[range]:
    """The last come first, as their gradients do."""
    end, total = len(sizes), 0
    for start in reversed(range(len(sizes))):
        total += sizes[start]
        if total >= elements or start == 0:
            yield range(start, end)
            end, total = start, 0


def gather_into(variables: list[Any], held: list[Any], owner: Sharded) -> None:
    """A few at a time, since a second copy of all would take more than the shares save. It is the
    changes that travel, because only an addition writes into the memory that a variable has. New
    memory at each step would fragment the heap."""
    sizes = [math.prod(each.shape) for each in variables]
    # Each op blocks there, so small units would only be slower.
    blocks = tf.executing_eagerly() or _xla.is_compiling()
    # The units that may be under way together: the elements and the assignments of each.
    window: list[tuple[int, list[Any]]] = []
    for unit in _in_units(sizes, _ELEMENTS_AT_ONCE if blocks else _ELEMENTS_IN_A_UNIT):
        spec = Spec(ALLGATHER, tuple(unique(f"updated weights/{place}") for place in unit))
        own, subtracts = zip(*(held[i].change() for i in unit))
        earlier: list[Any] = []
        while sum(elements for elements, _ in window) >= _ELEMENTS_AT_ONCE:
            earlier += window.pop(0)[1]
        with tf.control_dependencies(earlier):
            if _xla.is_compiling():
                wholes = _gather_compiled(spec, list(own), [sizes[i] for i in unit], owner)
            else:
                wholes = _kernels.run(spec, own)
        assignments = [
            _add_to(compat.storage_of(variables[i]), whole, its)
            for i, whole, its in zip(unit, wholes, subtracts)
        ]
        window.append((sum(sizes[i] for i in unit), assignments))


def _add_to(storage: Any, change: Any, subtracts: bool) -> Any:
    assign = storage.assign_sub if subtracts else storage.assign_add
    return assign(tf.reshape(change, storage.shape), read_value=False)
