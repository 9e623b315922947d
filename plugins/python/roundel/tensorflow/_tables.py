"""A sharded table's lookups as ops, and its variable as Rows."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from .._ops.operations import ALLTOALL
from .._sharding.table import Table
from .._training.shares import current_weighting
from . import _xla
from ._compat import unwrap
from ._library import ops
from ._spec import Spec


def _describe(table: Table) -> tuple[Any, Any]:
    name = np.frombuffer(table.name.encode(), np.uint8)
    return tf.constant([table.rows, table.members], tf.int64), tf.constant(name)


def _exchange(rows: Any, splits: Any, name: str) -> Any:
    """These stay in the program's order. Then a bad id stops all ranks at the same point, and none
    is left waiting in another table's lookup."""
    return ops.roundel_alltoall(rows, splits, **Spec(ALLTOALL, (name,)).attributes())


def _expand(rows: Any, places: Any) -> Any:
    """As tf.gather(), whose gradient would leave the repeats apart."""

    def forward(given: Any) -> tuple[Any, Any]:
        def backward(upstream: Any) -> Any:
            dense = tf.convert_to_tensor(upstream)
            return tf.math.unsorted_segment_sum(dense, places, tf.shape(given)[0])

        return tf.gather(given, places), backward

    return tf.custom_gradient(forward)(rows)


def _deliver(table: Table, answers: Any, received_splits: Any, splits: Any) -> Any:
    weighting = current_weighting()

    def backward(upstream: Any) -> Any:
        factor = 1 if weighting is None or weighting.factor is None else weighting.factor
        own = tf.math.multiply_no_nan(upstream, tf.cast(factor / table.members, upstream.dtype))
        return _exchange(own, splits, f"{table.name}/gradient")[0]

    def forward(given: Any) -> tuple[Any, Any]:
        return _exchange(given, received_splits, f"{table.name}/rows")[0], backward

    return tf.custom_gradient(forward)(answers)


def look_up(table: Table, variable: Any, ids: Any) -> Any:
    """It is a collective, and so is its gradient, which is the ranks' mean."""
    if _xla.is_compiling():
        raise _xla.refusal(f"a lookup in {table.name}", "the ids decide its shapes")
    if isinstance(ids, tf.RaggedTensor):
        return ids.with_flat_values(look_up(table, variable, ids.flat_values))
    table.require_current()
    flat = tf.reshape(tf.cast(ids, tf.int64), [-1])
    requests, positions, splits = ops.roundel_route_ids(flat, *_describe(table))
    asked, received_splits = _exchange(requests, splits, f"{table.name}/ids")
    rows, places = ops.roundel_merge_requests(asked, *_describe(table))
    answers = _expand(tf.gather(unwrap(variable), rows), places)
    found = _expand(_deliver(table, answers, received_splits, splits), positions)
    shaped = tf.reshape(found, tf.concat([tf.shape(ids), [table.width]], 0))
    return tf.ensure_shape(shaped, ids.shape.concatenate([table.width])) if ids.shape else shaped


def merge(table: Table, rows: Any, values: Any) -> tuple[Any, Any]:
    """Adds up the values that are for the same row."""
    distinct, places = ops.roundel_merge_requests(tf.cast(rows, tf.int64), *_describe(table))
    return distinct, tf.math.unsorted_segment_sum(values, places, tf.shape(distinct)[0])


class VariableRows:
    """A table's Rows, in a variable whose first dimension may change."""

    def __init__(self, variable: Any) -> None:
        self._variable = unwrap(variable)
        self._numpy_dtype = np.dtype(self._variable.dtype.as_numpy_dtype)
        self.dtype = self._variable.dtype.name

    def take(self, rows: Any) -> Any:
        return tf.gather(self._variable, rows).numpy().view(np.uint8)

    def put(self, rows: Any, values: Any) -> None:
        self._variable.scatter_update(tf.IndexedSlices(values.view(self._numpy_dtype), rows))

    def encode(self, numbers: Any) -> Any:
        return numbers.astype(self._numpy_dtype).view(np.uint8)

    def resize(self, count: int) -> None:
        variable = self._variable
        if count != int(tf.raw_ops.VariableShape(input=variable.handle, out_type=tf.int64)[0]):
            variable.assign(tf.zeros([count, variable.shape[1]], variable.dtype))


for _kind in "RouteIds", "MergeRequests":
    tf.no_gradient(f"Roundel{_kind}")
