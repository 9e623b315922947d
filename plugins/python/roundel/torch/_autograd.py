"""The blocking collectives, with their gradients. Those have Horovod's scales."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .._ops.operations import (
    ALLGATHER,
    ALLREDUCE,
    ALLTOALL,
    REDUCE_SCATTER,
    REDUCTIONS,
    Average,
    Max,
    Min,
    OpParams,
    Product,
    Sum,
)
from .._ops.plans import Plan
from .._runtime.place import place
from ._plans import planner

Tensors = Sequence[Any]


def _has_gradient(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def _wants_gradient(tensors: Tensors) -> bool:
    return torch.is_grad_enabled() and any(getattr(t, "requires_grad", False) for t in tensors)


def run(collective: int, tensors: Tensors, name: str | None, op_params: OpParams) -> list[Any]:
    if _wants_gradient(tensors):
        return list(_Collective.apply(collective, name, op_params, *tensors))
    return planner.each(collective, tensors, name, op_params).run()


class _Backward:
    """The collectives of one backward pass."""

    def __init__(self, name: str | None, op_params: OpParams) -> None:
        self.name, self.op_params = name, op_params
        self.factor = op_params.prescale * op_params.postscale
        self.place = place(op_params.process_set)

    def run(self, collective: int, tensors: Tensors, reduction: int = REDUCTIONS[Sum]) -> list[Any]:
        op_params = OpParams(reduction, process_set=self.op_params.process_set)
        return run(collective, tensors, self.name and f"{self.name}/gradient", op_params)

    def selection(self, inputs: Tensors, upstream: Tensors) -> list[Any]:
        """For a minimum or a maximum. Ranks that tie share it."""
        scaled = [each.detach() * self.op_params.prescale for each in inputs]
        best = self.run(ALLREDUCE, scaled, self.op_params.reduction)
        chosen = [(own == each).to(own.dtype) for own, each in zip(scaled, best)]
        parts = zip(self.run(ALLREDUCE, upstream), chosen, self.run(ALLREDUCE, chosen))
        return [total * own / ties * self.factor for total, own, ties in parts]

    def product(self, inputs: Tensors, upstream: Tensors) -> list[Any]:
        """The product of the others' values, found without dividing by a zero."""
        zeros = [(each == 0).to(each.dtype) for each in inputs]
        factors = [each * self.op_params.prescale + zero for each, zero in zip(inputs, zeros)]
        products = self.run(ALLREDUCE, factors, REDUCTIONS[Product])
        others = [
            product / factor * (count == own)
            for product, factor, count, own in zip(
                products, factors, self.run(ALLREDUCE, zeros), zeros
            )
        ]
        return [t * each * self.factor for t, each in zip(self.run(ALLREDUCE, upstream), others)]

    def allreduce(self, inputs: Tensors, upstream: Tensors) -> list[Any]:
        if self.op_params.reduction in (REDUCTIONS[Min], REDUCTIONS[Max]):
            return self.selection(inputs, upstream)
        if self.op_params.reduction == REDUCTIONS[Product]:
            return self.product(inputs, upstream)
        return run(ALLREDUCE, upstream, self.name and f"{self.name}/gradient", self.op_params)

    def broadcast(self, upstream: Tensors) -> list[Any]:
        means = self.run(ALLREDUCE, upstream, REDUCTIONS[Average])
        return (
            means if self.place.rank == self.op_params.root else list(map(torch.zeros_like, means))
        )

    def allgather(self, lengths: Sequence[int], upstream: Tensors) -> list[Any]:
        # Each says who it is, since a rank that has joined leaves no gap.
        own = self.place.set_rank
        [row_counts] = self.run(ALLGATHER, [torch.tensor([[own, *lengths]], device="cpu")])
        starts = row_counts[row_counts[:, 0] < own, 1:].sum(0).tolist()
        means = self.run(ALLREDUCE, upstream, REDUCTIONS[Average])
        return [each.narrow(0, *span) for each, *span in zip(means, starts, lengths)]

    def reducescatter(self, upstream: Tensors) -> list[Any]:
        if self.op_params.reduction not in (REDUCTIONS[Sum], REDUCTIONS[Average]):
            raise NotImplementedError("roundel: reducescatter has a gradient for Sum and Average")
        members = self.place.set_size if self.op_params.reduction == REDUCTIONS[Sum] else 1
        return self.run(ALLGATHER, [each * (members * self.factor) for each in upstream])


class _Collective(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        ctx: Any, collective: int, name: str | None, op_params: OpParams, *inputs: Any
    ) -> Any:
        results = planner.each(collective, inputs, name, op_params).run()
        ctx.collective, ctx.steps = collective, _Backward(name, op_params)
        ctx.places = [i for i, each in enumerate(inputs) if _has_gradient(each)]
        ctx.lengths = [inputs[i].shape[0] for i in ctx.places] if collective == ALLGATHER else []
        # save_for_backward() would free these after one pass, and each output may have its own.
        needs_inputs = op_params.reduction in (
            REDUCTIONS[Min],
            REDUCTIONS[Max],
            REDUCTIONS[Product],
        )
        ctx.inputs = [inputs[i].detach().clone() for i in ctx.places] if needs_inputs else []
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *all_upstream: Any) -> Any:
        steps, upstream = ctx.steps, [all_upstream[i] for i in ctx.places]
        if ctx.collective == ALLREDUCE:
            found = steps.allreduce(ctx.inputs, upstream)
        elif ctx.collective == ALLGATHER:
            found = steps.allgather(ctx.lengths, upstream)
        elif ctx.collective == REDUCE_SCATTER:
            found = steps.reducescatter(upstream)
        else:
            found = steps.broadcast(upstream)
        by_place = dict(zip(ctx.places, found))
        return None, None, None, *(by_place.get(i) for i in range(len(all_upstream)))


def plan_alltoall(tensor: Any, splits: Any, name: str | None, members: int) -> Plan[Any]:
    """Gives the rows, and how many came from each member."""
    rows = planner.changing_rows(ALLTOALL, tensor, name, OpParams(process_set=members))
    counted = planner.counting_rows(rows, place(members).set_size, splits)
    return counted.then(lambda both: (both[0], torch.from_numpy(both[1]).to(torch.int32)))


def run_alltoall(tensor: Any, splits: Any, name: str | None, members: int) -> Any:
    if _wants_gradient([tensor]):
        return _Alltoall.apply(tensor, splits, name, members)
    return plan_alltoall(tensor, splits, name, members).run()


class _Alltoall(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, tensor: Any, splits: Any, name: str | None, members: int) -> Any:
        rows, received = plan_alltoall(tensor, splits, name, members).run()
        ctx.way_back = received.tolist(), name and f"{name}/gradient", members
        ctx.mark_non_differentiable(received)
        return rows, received

    @staticmethod
    def backward(ctx: Any, upstream: Any, _: Any) -> Any:
        return run_alltoall(upstream, *ctx.way_back)[0], None, None, None
