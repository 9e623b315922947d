"""torch.distributed's collectives, as Plans. Each gives the tensors that it has written."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.distributed import ReduceOp

from ..._core import MismatchError
from ..._ops import operations
from ..._ops.operations import ALLGATHER, ALLREDUCE, ALLTOALL, REDUCTIONS, OpParams
from ..._ops.plans import Plan
from .._plans import planner, sparse
from . import _shapes as shapes
from ._compat import factor_of
from ._shapes import flat, moved, restore

_ARITHMETIC = [
    (ReduceOp.SUM, OpParams(REDUCTIONS[operations.Sum])),
    (ReduceOp.AVG, OpParams(REDUCTIONS[operations.Average])),
    (ReduceOp.MAX, OpParams(REDUCTIONS[operations.Max])),
    (ReduceOp.MIN, OpParams(REDUCTIONS[operations.Min])),
    (ReduceOp.PRODUCT, OpParams(REDUCTIONS[operations.Product])),
    (ReduceOp.PREMUL_SUM, OpParams(REDUCTIONS[operations.Sum])),
]
_BITWISE = [
    (ReduceOp.BAND, torch.bitwise_and),
    (ReduceOp.BOR, torch.bitwise_or),
    (ReduceOp.BXOR, torch.bitwise_xor),
]


def _op_params_for(op: Any) -> OpParams | None:
    for known, op_params in _ARITHMETIC:
        if op == known:
            return op_params
    return None


def _is_premultiplied(op: Any) -> bool:
    return bool(op == ReduceOp.PREMUL_SUM)


def _terms(tensor: Any, op: Any) -> Any:
    """What this rank adds. Ranks may have different factors, so the library's scale will not do."""
    if not _is_premultiplied(op):
        return flat(tensor)
    if not (tensor.is_floating_point() or tensor.is_complex()):
        raise ValueError(f"roundel: there is no ReduceOp.PREMUL_SUM for {tensor.dtype}")
    factor = factor_of(op)
    return flat(tensor) * (
        factor.detach().to(tensor).view(()) if torch.is_tensor(factor) else factor
    )


def _bitwise(elements: Any, op: Any) -> Plan[Any]:
    """The library has no such reductions, so each rank does the work. Further dimensions of one
    tell the operators apart, which makes ranks that disagree on them a mismatch."""
    for place, (known, combine) in enumerate(_BITWISE):
        if op == known and not elements.is_floating_point():
            row = elements.view(1, elements.numel(), *[1] * (place + 1))
            gathered = planner.changing_rows(ALLGATHER, row, None, OpParams())
            return gathered.then(functools.partial(_fold, combine))
    name = getattr(getattr(op, "op", op), "name", op)
    raise ValueError(f"roundel: there is no ReduceOp.{name} for {elements.dtype}")


def _fold(combine: Any, rows: Any) -> Any:
    return functools.reduce(combine, rows).view(-1)


def _reduced(elements: Any, op: Any) -> Plan[Any]:
    op_params = _op_params_for(op)
    return (
        planner.in_place(ALLREDUCE, elements, None, op_params)
        if op_params
        else _bitwise(elements, op)
    )


def _check_lengths(received: list[int], expected: Sequence[int], what: str) -> None:
    if received != list(expected):
        raise MismatchError(
            f"roundel: {what}: the ranks sent {received}, but the output has room for "
            f"{list(expected)}"
        )


@dataclass
class Collectives:
    rank: int
    size: int

    def allreduce(self, tensor: Any, op: Any) -> Plan[Any]:
        if tensor.is_sparse:
            op_params = _op_params_for(op)
            if op_params is None or _is_premultiplied(op):
                raise ValueError("roundel: a sparse tensor takes ReduceOp.SUM or ReduceOp.AVG")
            return sparse(tensor, None, op_params).then(tensor.copy_)
        return _reduced(_terms(tensor, op), op).then(functools.partial(restore, tensor))

    def reduce(self, tensor: Any, op: Any, root: int) -> Plan[Any]:
        op_params, is_root = _op_params_for(op), self.rank == root
        if op_params is None:
            plan = _bitwise(flat(tensor), op)
        else:
            make = planner.in_place if is_root else planner.giving
            plan = make(operations.REDUCE, _terms(tensor, op), None, op_params._replace(root=root))
        return plan.then(lambda result: restore(tensor, result) if is_root else tensor)

    def broadcast(self, tensor: Any, root: int) -> Plan[Any]:
        if self.rank == root:
            plan = planner.in_place(operations.BROADCAST, moved(tensor), None, OpParams(root=root))
            return plan.then(lambda _: tensor)
        return shapes.moved_in_place(operations.BROADCAST, tensor, None, OpParams(root=root))

    def allgather_into(self, out: Any, tensor: Any) -> Plan[Any]:
        self._check_multiple(out, tensor, "output", "input")
        plan = planner.filling(ALLGATHER, moved(tensor)[None], moved(out), OpParams())
        return plan.then(functools.partial(restore, out))

    def allgather(self, outs: Sequence[Any], tensor: Any) -> Plan[Any]:
        shapes.check_list(outs, tensor, self.size, "output")
        return self._into_list(
            planner.changing_rows(ALLGATHER, moved(tensor), None, OpParams()), outs
        )

    def reduce_scatter_from(self, out: Any, tensor: Any, op: Any) -> Plan[Any]:
        self._check_multiple(tensor, out, "input", "output")
        op_params = _op_params_for(op)
        if op_params is None:
            return self._reduce_and_pick(out, flat(tensor), [out.numel()] * self.size, op)
        rows = _terms(tensor, op).view(self.size, out.numel())
        plan = planner.filling(operations.REDUCE_SCATTER, rows, flat(out), op_params)
        return plan.then(functools.partial(restore, out))

    def reduce_scatter(self, out: Any, parts: Sequence[Any], op: Any) -> Plan[Any]:
        shapes.check_list(parts, out, self.size, "input")
        whole, lengths = torch.cat(list(map(flat, parts))), [each.numel() for each in parts]
        if len(set(lengths)) == 1:
            return self.reduce_scatter_from(out, whole, op)
        return self._reduce_and_pick(out, whole, lengths, op)

    def _reduce_and_pick(self, out: Any, whole: Any, lengths: list[int], op: Any) -> Plan[Any]:
        if out.numel() != lengths[self.rank]:
            raise ValueError(
                f"roundel: the output has {out.numel()} elements, and this rank's part of the "
                f"input has {lengths[self.rank]}"
            )
        return _reduced(_terms(whole, op), op).then(
            lambda result: restore(out, result.split(lengths)[self.rank])
        )

    def gather(self, outs: Sequence[Any], tensor: Any, root: int) -> Plan[Any]:
        parts = self._only_at(root, tensor)
        return self.alltoall(outs if self.rank == root else self._only_at(None, tensor), parts)

    def scatter(self, out: Any, parts: Sequence[Any], root: int) -> Plan[Any]:
        """The others' parts arrive in their outputs, and the root's own is only copied."""
        target = moved(out)
        nothing = target[:0]
        if self.rank != root:
            expected = shapes.lengths_of(self._only_at(root, out))
            plan = self._exchange(target, nothing, expected, [0] * self.size)
            return plan.then(functools.partial(restore, out))

        shapes.check_list(parts, out, self.size, "input")
        own, sent = parts[root], shapes.lengths_of(parts)
        _check_lengths([sent[root]], [target.numel()], "in elements from itself")
        sent[root] = 0
        others = [each for rank, each in enumerate(parts) if rank != root]
        source = shapes.joined(others) if others else nothing
        plan = self._exchange(nothing, source, [0] * self.size, sent)
        return plan.then(lambda _: restore(out, moved(own)))

    def _only_at(self, rank: int | None, tensor: Any) -> list[Any]:
        nothing = tensor.new_empty(0)
        return [tensor if each == rank else nothing for each in range(self.size)]

    def alltoall(self, outs: Sequence[Any], parts: Sequence[Any]) -> Plan[Any]:
        like = (outs or parts or [None])[0]
        shapes.check_list(outs, like, self.size, "output")
        shapes.check_list(parts, like, self.size, "input")
        plan = planner.changing_rows(ALLTOALL, shapes.joined(parts), None, OpParams())
        return self._into_list(plan, outs, shapes.lengths_of(parts))

    def _into_list(self, plan: Plan[Any], outs: Sequence[Any], splits: Any = None) -> Plan[Any]:
        def finish(both: Any) -> list[Any]:
            _check_lengths(both[1].tolist(), shapes.lengths_of(outs), "in elements from each rank")
            return shapes.deal_out(both[0], outs)

        return planner.counting_rows(plan, self.size, splits).then(finish)

    def alltoall_single(
        self, out: Any, tensor: Any, out_splits: Sequence[int], splits: Sequence[int]
    ) -> Plan[Any]:
        source, target = moved(tensor), moved(out)
        expected = self._in_elements(out_splits, out, target, "output")
        sent = self._in_elements(splits, tensor, source, "input")
        if source.data_ptr() == target.data_ptr():
            source = source.clone()
        return self._exchange(target, source, expected, sent).then(functools.partial(restore, out))

    def _exchange(
        self, target: Any, source: Any, expected: list[int], sent: list[int]
    ) -> Plan[Any]:
        def finish(both: Any) -> Any:
            _check_lengths(both[1].tolist(), expected, "in elements from each rank")
            return both[0]

        plan = planner.filling(ALLTOALL, source, target, OpParams())
        return planner.counting_rows(plan, self.size, sent).then(finish)

    def _in_elements(self, splits: Any, tensor: Any, elements: Any, what: str) -> list[int]:
        rows = tensor.shape[0] if tensor.dim() > 0 else 1
        splits = list(splits) or [rows // self.size] * self.size
        if len(splits) != self.size or sum(splits) != rows or min(splits) < 0:
            raise ValueError(
                f"roundel: the {what} has {rows} rows for {self.size} ranks, which does not fit "
                f"the splits {splits}"
            )
        return [each * (elements.numel() // max(rows, 1)) for each in splits]

    def _check_multiple(self, whole: Any, part: Any, its_name: str, part_name: str) -> None:
        if whole.numel() != part.numel() * self.size or whole.dtype != part.dtype:
            raise ValueError(
                f"roundel: the {its_name} has {whole.numel()} of {whole.dtype}, not {self.size} "
                f"times the {part_name}'s {part.numel()} of {part.dtype}"
            )
