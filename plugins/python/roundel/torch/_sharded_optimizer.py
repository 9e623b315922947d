"""Has an optimizer work on a share: of each weight's elements, or of a table's rows.

For the time of a step, each such parameter, its gradient and its state are narrowed to that share.
The optimizer's own code then runs as it is.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import types
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
import torch

from .._ops.operations import ALLGATHER, MAX_GROUPED, OpParams
from .._ops.plans import together
from .._runtime.sharded import Sharded, sharded_of
from .._sharding.checkpoint import Stored
from .._sharding.state import check_elementwise, is_worth_sharding
from .._sharding.table import Table
from .._training.shares import share_of
from ._compat import copy_step_marks, uncompiled
from ._ddp import before_sharding
from ._lookup import index_on
from ._plans import planner
from ._replicas import checksum
from ._sharded_gradient import ShardedGradient, share_in
from ._shards import Shard, load_rows, tensor_of

_ELEMENTWISE = [
    "ASGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "NAdam",
    "RAdam",
    "RMSprop",
    "Rprop",
    "SGD",
]


def parameters_of(optimizer: Any) -> list[Any]:
    return [each for group in optimizer.param_groups for each in group["params"]]


def _require_elementwise(optimizer: Any, names: Sequence[str], what: str) -> None:
    """A class that derives from one of those counts, unless it has a step() of its own."""
    kind: Any = type(optimizer).__bases__[1] if "_roundel" in vars(optimizer) else type(optimizer)
    known = {inspect.unwrap(getattr(torch.optim, each).step) for each in names}
    check_elementwise(optimizer, inspect.unwrap(kind.step) in known, what)


@contextlib.contextmanager
def _narrowed(parameter: Any, values: Any, gradient: Any) -> Iterator[None]:
    whole, whole_gradient = parameter.data, parameter.grad
    try:
        parameter.grad = None
        parameter.data = values
        parameter.grad = gradient
        yield
    finally:
        parameter.grad = None
        parameter.data = whole
        parameter.grad = whole_gradient


def _shaped_like(tensor: Any, state: dict[Any, Any]) -> dict[Any, Any]:
    return {k: v for k, v in state.items() if torch.is_tensor(v) and v.shape == tensor.shape}


@contextlib.contextmanager
def _on_touched_rows(optimizer: Any, weight: Any) -> Iterator[None]:
    """One more row has zeros for its weights and gradient. Where the optimizer makes new state, it
    shows what the other rows start from."""
    if not isinstance(weight.grad, ShardedGradient):
        raise ValueError(
            f"roundel: {sharded_of(weight).name} has a gradient that came from no lookup; its "
            "weight has only this rank's rows, so no other layer or loss can use it"
        )
    part, state = weight.grad.part, optimizer.state[weight]
    count = 0 if part.is_zeroed else len(part.rows)
    index = index_on(weight, np.append(part.rows[:count], 0))
    values, slots = weight.data[index], _shaped_like(weight, state)
    gradient = torch.cat([part.values[:count], values[-1:].zero_()])
    if isinstance(optimizer, torch.optim.SparseAdam):
        every_row = torch.arange(count + 1, device=index.device)[None]
        gradient = torch.sparse_coo_tensor(every_row, gradient, check_invariants=False)

    state.update({key: each[index] for key, each in slots.items()})
    try:
        with _narrowed(weight, values, gradient):
            yield
        weight.data[index[:-1]] = values[:-1]
        for key, rows in _shaped_like(values, state).items():
            if key not in slots:
                slots[key] = rows[-1].expand_as(weight).clone()
            slots[key][index[:-1]] = rows[:-1]
    finally:
        for key in _shaped_like(values, state):
            del state[key]
        state.update(slots)


def gather_weights(weights: list[Any], shares: list[Any]) -> None:
    """The share of a contiguous weight is a view of it, so that is filled in place."""
    wholes = [each.data.contiguous() for each in weights]
    plans = [planner.filling(ALLGATHER, *each, OpParams()) for each in zip(shares, wholes)]
    for first in range(0, len(plans), MAX_GROUPED):
        together(plans[first : first + MAX_GROUPED]).named("updated weights").run()
    for weight, whole in zip(weights, wholes):
        if not weight.is_contiguous():
            weight.data.copy_(whole)


class Shares(Sharded):
    """What an optimizer with a table, or with shard_state, has beside its own state."""

    def __init__(self, optimizer: Any) -> None:
        super().__init__(f"{type(optimizer).__name__}'s state")
        self.shards_state = False

    def _span_of(self, parameter: Any) -> range | None:
        if not self.shards_state or sharded_of(parameter) or not is_worth_sharding(parameter.shape):
            return None
        start, count, _ = share_of(parameter.numel(), self.member, self.members)
        return range(start, start + count)

    # Steps

    @uncompiled
    def step(self, optimizer: Any, own_step: Any) -> Any:
        self.require_current()
        weights, shares = [], []
        with contextlib.ExitStack() as stack:
            for each in (each for each in parameters_of(optimizer) if each.grad is not None):
                if (table := sharded_of(each)) is not None:
                    table.is_trained = True
                    stack.enter_context(_on_touched_rows(optimizer, each))
                elif (span := self._span_of(each)) is not None:
                    weights.append(each)
                    shares.append(each.data.reshape(-1)[span.start : span.stop])
                    stack.enter_context(_narrowed(each, shares[-1], share_in(each.grad)))
            result = own_step()
        gather_weights(weights, shares)
        return result

    # State

    def refuse_copying(self, memo: object) -> NoReturn:
        """A copy would be a plain optimizer, which takes its share of the state for the whole."""
        raise ValueError(
            f"roundel: {self.name} is shared out, so the optimizer cannot be copied; make another, "
            "and have it load a deep copy of the state_dict()"
        )

    def _saved(self, parameter: Any, value: Any) -> Any:
        table, span = sharded_of(parameter), self._span_of(parameter)
        own_shape = parameter.shape if span is None else (len(span),)
        if not (table or span is not None) or getattr(value, "shape", None) != own_shape:
            return value
        if self.members == 1:
            return value.view(parameter.shape)
        if table:
            return Shard(value, table.shape, table)
        return Shard(value, tuple(parameter.shape), self, span)

    def _loaded(self, parameter: Any, value: Any) -> Any:
        """This rank's share of a tensor, a Shard or an array of a checkpoint."""
        table, span = sharded_of(parameter), self._span_of(parameter)
        shape = tuple(getattr(value, "shape", ()))
        if table and len(shape) == 2:
            rows = parameter.new_empty((0, table.width))
            if (origin := load_rows(table, rows, value)) is not None:
                self.origin = hash((self.origin, origin))
            return rows
        if isinstance(value, Shard):
            return value.values_for(self, parameter.shape).clone()
        if isinstance(value, Stored):
            self.origin = value.owner.origin
            if shape and span is not None:
                value.require(parameter.shape)
            return tensor_of(value, span if shape else None)
        if span is None or shape != parameter.shape:
            return value
        self.origin = hash((self.origin, checksum(value)))
        return value.reshape(-1)[span.start : span.stop].clone()

    def _converted(self, optimizer: Any, state_dict: Any, convert: Any) -> Any:
        numbers = (each for group in state_dict["param_groups"] for each in group["params"])
        state = dict(state_dict["state"])
        for number, parameter in zip(numbers, parameters_of(optimizer)):
            if number in state:
                state[number] = {key: convert(parameter, its) for key, its in state[number].items()}
        return {**state_dict, "state": state}

    def after_state_dict(self, optimizer: Any, state_dict: Any) -> Any:
        return self._converted(optimizer, state_dict, self._saved)

    def before_loading(self, optimizer: Any, state_dict: Any) -> Any:
        self.lay_out()
        given = (each for state in state_dict["state"].values() for each in state.values())
        if not any(isinstance(each, Shard) for each in given):
            self.origin = 0
        return self._converted(optimizer, state_dict, self._loaded)

    def start_sharding(self, optimizer: Any) -> None:
        self.shards_state = True
        for parameter in parameters_of(optimizer):
            state = {} if sharded_of(parameter) else optimizer.state.get(parameter, {})
            state.update({key: self._loaded(parameter, each) for key, each in state.items()})


def shares_of(optimizer: Any) -> Shares | None:
    found: Shares | None = vars(optimizer).get("_roundel_shares")
    return found


def _adopt(optimizer: Any) -> Shares:
    if (found := shares_of(optimizer)) is not None:
        return found
    shares = vars(optimizer)["_roundel_shares"] = Shares(optimizer)
    # A scheduler may have put its own on the object.
    wrapped, own = vars(optimizer).get("step"), type(optimizer).step

    def step(self: Any, closure: Any = None, **options: Any) -> Any:
        """The closure needs the whole weights, so it runs first."""
        with torch.enable_grad():
            loss = closure and closure()
        result = shares.step(self, functools.partial(wrapped or own.__get__(self), **options))
        return result if closure is None else loss

    copy_step_marks(step, own, wrapped or own)
    optimizer.step = types.MethodType(step, optimizer)
    optimizer.__deepcopy__ = shares.refuse_copying
    optimizer.register_state_dict_post_hook(shares.after_state_dict, prepend=True)
    optimizer.register_load_state_dict_pre_hook(shares.before_loading)
    return shares


def adopt_tables(optimizer: Any, parameters: Sequence[Any]) -> None:
    if any(isinstance(sharded_of(each), Table) for each in parameters):
        _require_elementwise(optimizer, [*_ELEMENTWISE, "SparseAdam"], "a ShardedEmbedding")
        _adopt(optimizer)


def shard_state_of(optimizer: Any) -> None:
    _require_elementwise(optimizer, _ELEMENTWISE, "shard_state")
    before_sharding(optimizer)
    _adopt(optimizer).start_sharding(optimizer)
