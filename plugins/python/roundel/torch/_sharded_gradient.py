"""A reduced gradient of which each rank holds a different part.

It stands in `parameter.grad`. What clipping and loss scaling do works on it as on the whole, with a
small all-reduce for a norm. Anything else would see only a part, so it raises.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from .._ops.operations import ALLREDUCE, REDUCE_SCATTER, REDUCTIONS, Max, OpParams, Sum
from .._ops.plans import Plan
from .._runtime.place import rank, size
from .._training.agreement import digest_of
from .._training.shares import share_of
from . import _compat
from ._plans import planner

# They treat each element by itself, in place.
_ELEMENTWISE = {
    f"{prefix}{name}_"
    for prefix in ("", "_foreach_")
    for name in ("mul", "div", "clamp", "clamp_min", "clamp_max", "nan_to_num", "zero")
}
_UNSCALE = "_amp_foreach_non_finite_check_and_unscale_"


@dataclass
class Part:
    values: Any
    # For a table, which of this rank's rows they are.
    rows: Any = None
    is_zeroed: bool = False
    # The numbers that it has been scaled or clamped by, which must not differ by rank.
    changes: list[Any] = field(default_factory=list)


class ShardedGradient(torch.Tensor):  # type: ignore[misc]
    part: Part
    __torch_function__ = _compat.no_torch_function

    def __new__(cls, like: Any, part: Part) -> Any:
        made = _compat.make_wrapper(cls, like.shape, dtype=like.dtype, device=like.device)
        made.part = part
        return made

    def __repr__(self, **_: object) -> str:
        return f"ShardedGradient({self.part.values!r})"

    def add_earlier(self, gradient: Any) -> None:
        """For a weight's share."""
        self.part.values += share_in(gradient)
        self.part.changes = gradient.part.changes if isinstance(gradient, ShardedGradient) else []

    def digest(self) -> int:
        """Clipping after an overflow scales by NaN, whose hash() differs by process."""
        return digest_of(repr(list(map(float, self.part.changes))))

    @classmethod
    def __torch_dispatch__(
        cls, op: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        name, first = op.overloadpacket.__name__, arguments[0]
        given = dict(zip(_compat.argument_names(op), arguments)) | (options or {})
        if name == "detach":
            return ShardedGradient(first, first.part)
        if name == "add" and given.get("alpha", 1) == 1 and all(map(_has_rows, arguments)):
            return ShardedGradient(first, _added(first.part, arguments[1].part))
        if name == "_foreach_norm":
            return _norms(first, given.get("ord", 2), given.get("dtype"))
        if name in ("linalg_vector_norm", "norm") and not (
            given.get("dim") or given.get("keepdim")
        ):
            return _norms([first], given.get("ord", given.get("p", 2)), given.get("dtype"))[0]
        numbers = [each for each in _flattened(list(given.values())[1:]) if each is not None]
        if name in (*_ELEMENTWISE, _UNSCALE) and all(map(_is_number, numbers)):
            return _change(op, name, arguments, options or {}, numbers)
        raise RuntimeError(
            f"roundel: {name}() needs a whole gradient, and this rank has only its share. A "
            "sharded gradient can be scaled, clamped or zeroed in place, and has a norm()"
            + ". Call zero_grad() before you move or cast the model"
            * (name == "_to_copy")
        )


def share_in(gradient: Any) -> Any:
    """A gradient that the program has set, or that a rank alone has found, is whole."""
    if isinstance(gradient, ShardedGradient):
        return gradient.part.values
    start, count, _ = share_of(gradient.numel(), rank(), size())
    return gradient.to_dense().reshape(-1)[start : start + count]


def plan_share(gradient: Any, name: str, op_params: OpParams) -> Plan[ShardedGradient]:
    """Reduces a weight's gradient, and gives each rank its share."""
    flat = gradient.detach().reshape(-1)
    out = torch.empty_like(share_in(flat))
    plan = planner.changing_rows(REDUCE_SCATTER, flat, name, op_params, out)
    return plan.then(lambda _: ShardedGradient(gradient, Part(out)))


def _has_rows(value: Any) -> bool:
    return isinstance(value, ShardedGradient) and value.part.rows is not None


def _added(first: Part, second: Part) -> Part:
    """torch.autograd.grad() adds up what each of a table's lookups gives."""
    rows, places = np.unique(np.concatenate([first.rows, second.rows]), return_inverse=True)
    values = torch.cat([first.values, second.values])
    total = values.new_zeros((len(rows), values.shape[1]))
    return Part(total.index_add_(0, torch.from_numpy(places).to(values.device), values), rows)


def _flattened(values: Any) -> Iterator[Any]:
    for each in values:
        yield from each if isinstance(each, (list, tuple)) else [each]


def _is_number(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return value.numel() == 1 and not isinstance(value, ShardedGradient)
    return isinstance(value, (int, float))


def _own(tensor: Any) -> Any:
    return tensor.part.values if isinstance(tensor, ShardedGradient) else tensor


def _combine(tensor: Any, name: str, op: int) -> Any:
    return planner.in_place(ALLREDUCE, tensor, name, OpParams(REDUCTIONS[op])).run()


def _change(op: Any, name: str, arguments: Any, options: Any, numbers: list[Any]) -> Any:
    first, *rest = arguments
    is_list = isinstance(first, (list, tuple))
    op(list(map(_own, first)) if is_list else _own(first), *rest, **options)
    if name == _UNSCALE:
        _combine(rest[0], "gradients/overflow", Max)
    kept = [each.clone() if isinstance(each, torch.Tensor) else each for each in numbers]
    for part in (each.part for each in _flattened([first]) if isinstance(each, ShardedGradient)):
        part.is_zeroed |= name.endswith("zero_")
        part.changes = [] if part.is_zeroed else [*part.changes, *kept]
    return None if is_list else first


def _norms(tensors: Sequence[Any], order: float | None, dtype: Any) -> list[Any]:
    order = 2 if order is None else order
    if order <= 0:
        raise ValueError(f"roundel: a sharded gradient has no norm of order {order}")

    def own_norm(values: Any) -> Any:
        wide = torch.promote_types(values.dtype, torch.float32)
        padded = values if values.numel() else values.new_zeros(1)
        return torch.linalg.vector_norm(padded, order, dtype=wide).double()

    norms = [own_norm(_own(each)) for each in tensors]
    places = [place for place, each in enumerate(tensors) if isinstance(each, ShardedGradient)]
    own = torch.stack([norms[each] for each in places])
    if order == math.inf:
        whole = _combine(own, "gradients/norms", Max)
    else:
        whole = _combine(own**order, "gradients/norms", Sum) ** (1 / order)
    for place, each in zip(places, whole):
        norms[place] = each
    return [norm.to(dtype or each.dtype.to_real()) for norm, each in zip(norms, tensors)]


_compat.allow_in_foreach(ShardedGradient)
