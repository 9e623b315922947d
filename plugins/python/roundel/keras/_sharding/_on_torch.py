"""Shares as PyTorch's tensors."""

from __future__ import annotations

from typing import Any

import torch

from ..._ops.operations import ALLREDUCE, OpParams, reduction_code
from ..._ops.plans import together
from ..._runtime.sharded import MARK, Sharded
from ..._sharding.table import Table
from ...torch import _lookup
from ...torch._compression import wire_code
from ...torch._plans import planner
from ...torch._sharded_gradient import Part, ShardedGradient, plan_share
from ...torch._sharded_optimizer import gather_weights
from ...torch._shards import TensorRows
from .._on_torch._gradients import is_reduced, mark_reduced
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


class Rows(TensorRows):
    def __init__(self, variable: Any) -> None:
        super().__init__(compat.storage_of(variable))


def check_tables() -> None:
    """Nothing stands in their way."""


def refuse_strategy(what: str) -> None:
    """PyTorch has none."""


def mark_storage(variable: Any, owner: Sharded, dimensions: int) -> None:
    setattr(compat.storage_of(variable), MARK, owner)


def fill(variable: Any, values: Any) -> None:
    """They may have another length than it had."""
    storage = compat.storage_of(variable)
    storage.data = values.detach().to(storage.device, copy=True)
    compat.set_shape(variable, values.shape)


def look_up(table: Table, variable: Any, ids: Any) -> Any:
    if ids.is_meta:
        return torch.empty((*ids.shape, table.width), device="meta")
    rows, positions = _lookup.look_up(table, compat.storage_of(variable), ids.long())
    return torch.nn.functional.embedding(positions, rows)


def holding(variable: Any, values: Any) -> Any:
    return compat.holding(variable, values.detach())


def read(held: Any) -> Any:
    return held


def take_rows(variable: Any, rows: Any) -> Any:
    storage = compat.storage_of(variable)
    return storage.data[_lookup.index_on(storage, rows)]


def put_rows(variable: Any, rows: Any, values: Any) -> None:
    storage = compat.storage_of(variable)
    storage.data[_lookup.index_on(storage, rows)] = values


def among_reduced(table: Table, gradient: Any) -> Any:
    """It has the whole one's norm as it is."""
    return gradient


def rows_and_values(table: Table, gradient: Any) -> tuple[Any, Any] | None:
    """None if the gradient has come from anything but lookups."""
    if not isinstance(gradient, ShardedGradient):
        return None
    return gradient.part.rows, gradient.part.values


class RowTotals:
    """A table's gradients since the last update."""

    def __init__(self, table: Table, dtype: str) -> None:
        self._table = table
        self._kept: Part | None = None

    def add(self, found: tuple[Any, Any] | None, is_due: Any) -> tuple[Any, Any] | None:
        """Gives the totals, which start again if the update is due."""
        total = self._kept
        if found is not None:
            new = Part(found[1], found[0])
            total = new if total is None else _lookup.add_parts(self._table, total, new)
        self._kept = None if is_due else total
        return None if total is None else (total.rows, total.values)

    def clear(self) -> None:
        self._kept = None


def combine(tensor: Any, name: str, op: int) -> Any:
    return planner.keeping_shape(ALLREDUCE, tensor, name, OpParams(reduction_code(op))).run()


def reduce_scatter(flat: list[Any], names: list[str], reducer: Any) -> list[Any]:
    factor, reduction = reducer.gradient_predivide_factor, reduction_code(reducer.op)

    def plan(gradient: Any, name: str) -> Any:
        wire = wire_code(reducer.compression, [gradient], reduction) or 0
        op_params = OpParams(reduction, 0, 1 / factor, factor, 0, 0, wire)
        return plan_share(gradient, name, op_params._replace(error_feedback=reducer.error_feedback))

    return [each.part.values for each in together(list(map(plan, flat, names))).run()]


def gather_into(variables: list[Any], held: list[Any], owner: Sharded) -> None:
    gather_weights(list(map(compat.storage_of, variables)), held)
