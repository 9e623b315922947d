"""Making every rank's optimizer state the same, in the objects that the program already holds."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from .._ops.objects import broadcast_object
from .._runtime.place import rank
from .._sharding.state import agree
from ._parameters import broadcast_each
from ._sharded_optimizer import parameters_of, shares_of
from ._shards import Shard


class _Outline(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any
    is_on_host: bool


class _OwnShare:
    """In place of the root's."""


def replaced(value: Any, kind: type, by: Callable[[Any], Any]) -> Any:
    if isinstance(value, kind):
        return by(value)
    if isinstance(value, dict):
        copied = copy.copy(value)
        copied.update({key: replaced(each, kind, by) for key, each in value.items()})
        return copied
    if type(value) in (list, tuple):
        return type(value)(replaced(each, kind, by) for each in value)
    return value


def _with_inner(optimizer: Any) -> list[Any]:
    """It, and the optimizers that it wraps."""
    found = [optimizer]
    for outer in found:
        for each in vars(outer).values():
            if isinstance(each, torch.optim.Optimizer) and each not in found:
                found.append(each)
    return found


def _uncast(given: Any, loaded: Any) -> Any:
    """PyTorch casts state to its parameter's dtype. Its choice of device stands."""
    if isinstance(given, torch.Tensor):
        return given.to(loaded.device)
    if isinstance(given, dict):
        return {key: _uncast(each, loaded[key]) for key, each in given.items()}
    if type(given) in (list, tuple):
        return type(given)(map(_uncast, given, loaded))
    return loaded if isinstance(loaded, torch.Tensor) else given


def _update(held: dict[Any, Any], loaded: dict[Any, Any]) -> None:
    """A learning rate may be a tensor, which a captured graph holds too."""
    for key in held.keys() - loaded.keys():
        del held[key]
    for key, value in loaded.items():
        own = held.get(key)
        are_tensors = isinstance(own, torch.Tensor) and isinstance(value, torch.Tensor)
        if own is not None and are_tensors and (own.shape, own.dtype) == (value.shape, value.dtype):
            own.data.copy_(value)
        else:
            held[key] = value


@contextlib.contextmanager
def _keeping_objects(optimizer: Any) -> Iterator[None]:
    """Undoes, before a subclass goes on, what Optimizer.load_state_dict() replaces and casts."""
    groups, state = optimizer.param_groups, optimizer.state
    given: dict[str, Any] = {}

    def restore(_: object) -> None:
        numbers = (each for group in given["param_groups"] for each in group["params"])
        for number, parameter in zip(numbers, parameters_of(optimizer)):
            if number in given["state"]:
                loaded = optimizer.state[parameter]
                loaded.update(_uncast(given["state"][number], loaded))
        for held, loaded in zip(groups, optimizer.param_groups):
            _update(held, dict(loaded))
        loaded = dict(optimizer.state)
        state.clear()
        state.update(loaded)
        optimizer.param_groups, optimizer.state = groups, state

    before = optimizer.register_load_state_dict_pre_hook(lambda _, each: given.update(each))
    with before, optimizer.register_load_state_dict_post_hook(restore, prepend=True):
        yield


def load_in_place(optimizer: Any, state_dict: Any) -> None:
    with contextlib.ExitStack() as stack:
        for each in _with_inner(optimizer):
            # A wrapper that never ran Optimizer.__init__() has no hooks, and passes the call on.
            with contextlib.suppress(AttributeError):
                stack.enter_context(_keeping_objects(each))
        optimizer.load_state_dict(state_dict)


def _keep_own_shares(roots: dict[Any, Any], own: dict[Any, Any]) -> None:
    for number, state in roots.items():
        state.update({k: own[number][k] for k, v in state.items() if isinstance(v, _OwnShare)})


def _broadcast_one(optimizer: Any, root: int) -> None:
    device = next((each.device for each in parameters_of(optimizer) if not each.is_cpu), "cpu")
    tensors: list[Any] = []

    def outline_of(tensor: Any) -> Any:
        if tensor.layout is not torch.strided:
            return tensor.cpu()
        tensors.append(tensor)
        return _Outline(tuple(tensor.shape), tensor.dtype, tensor.is_cpu)

    def room_for(outline: _Outline) -> Any:
        where = "cpu" if outline.is_on_host else device
        tensors.append(torch.empty(outline.shape, dtype=outline.dtype, device=where))
        return tensors[-1]

    is_root = rank() == root
    if (shares := shares_of(optimizer)) is not None:
        agree({shares: None}, root)
    state = replaced(optimizer.state_dict(), torch.Tensor, outline_of) if is_root else None
    state = broadcast_object(replaced(state, Shard, lambda _: _OwnShare()), root, "optimizer state")
    if not is_root:
        state = replaced(state, _Outline, room_for)
        if shares is not None:
            _keep_own_shares(state["state"], optimizer.state_dict()["state"])
    broadcast_each([(f"optimizer state/{i}", each) for i, each in enumerate(tensors)], root)
    if not is_root:
        load_in_place(optimizer, state)


def broadcast_optimizer_state(optimizer: Any, root_rank: int, model: Any = None) -> None:
    """Gives every rank's optimizer, and any that it wraps, the root's state and settings.

    Every rank calls it, whether or not it has taken a step yet. The state keeps the root's dtypes,
    and `param_groups` stay the same objects. `model` has no effect.
    """
    for each in _with_inner(optimizer):
        _broadcast_one(each, root_rank)
