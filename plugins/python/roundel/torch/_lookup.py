"""Fetches rows from their owners, and sends the gradients back."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from .._ops.operations import ALLTOALL, OpParams
from .._sharding.table import Route, Table
from .._training.shares import current_weighting
from ._compat import is_captured, uncompiled
from ._plans import planner
from ._sharded_gradient import Part, ShardedGradient


def index_on(tensor: Any, numbers: Any) -> Any:
    return torch.from_numpy(numbers).to(tensor.device)


def _exchange(rows: Any, splits: Any, name: str) -> Any:
    plan = planner.changing_rows(ALLTOALL, rows, name, OpParams())
    return planner.counting_rows(plan, len(splits), splits).run()[0]


def _merged(values: Any, places: Any, count: int) -> Any:
    total = values.new_zeros((count, values.shape[1]))
    return total.index_add_(0, index_on(values, places), values)


def add_parts(table: Table, first: Part, second: Part) -> Part:
    rows, places = table.merge(np.concatenate([first.rows, second.rows]))
    return Part(_merged(torch.cat([first.values, second.values]), places, len(rows)), rows)


class _Fetch(torch.autograd.Function):  # type: ignore[misc]
    """Autograd would make a dense copy of the gradient, so this sets `grad` itself."""

    @staticmethod
    def forward(ctx: Any, weight: Any, table: Table, route: Route) -> Any:
        ctx.weight, ctx.table, ctx.route, ctx.weighting = weight, table, route, current_weighting()
        answers = weight.index_select(0, index_on(weight, route.rows[route.answers]))
        return _exchange(answers, route.received_splits, f"{table.name}/rows")

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, upstream: Any) -> tuple[Any, None, None]:
        weight, table, route, weighting = ctx.weight, ctx.table, ctx.route, ctx.weighting
        if weighting is not None and weighting.factor is not None:
            upstream = upstream * weighting.factor if weighting.rows else torch.zeros_like(upstream)
        received = _exchange(upstream, route.splits, f"{table.name}/gradient")
        part = Part(_merged(received, route.answers, len(route.rows)), route.rows)
        if table.averages:
            part.values.div_(table.members)
        if is_captured(ctx.next_functions[0][0]):
            return ShardedGradient(weight, part), None, None
        if isinstance(weight.grad, ShardedGradient) and not weight.grad.part.is_zeroed:
            part = add_parts(table, weight.grad.part, part)
        weight.grad = ShardedGradient(weight, part)
        return None, None, None


@uncompiled
def look_up(table: Table, weight: Any, ids: Any) -> tuple[Any, Any]:
    """Gives the distinct rows, and in the shape of `ids` which of them each is. It is a
    collective, and so is its backward pass."""
    route = table.route(ids.detach().cpu().numpy())
    return _Fetch.apply(weight, table, route), index_on(weight, route.positions).view(ids.shape)
