"""Making every rank's parameters and optimizer state the same."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import torch

from .._ops.objects import broadcast_object
from .._ops.operations import BROADCAST, Terms
from .._ops.plans import synchronize
from .._runtime.place import rank
from .._runtime.process_sets import ProcessSet, global_process_set, id_of
from ._plans import planner
from ._tensors import CODES


def broadcast_each(
    named: Iterable[tuple[str | None, Any]], root: int, members: ProcessSet = global_process_set
) -> None:
    """In place. Nothing starts unless all of them can."""
    terms = Terms(root=root, process_set=id_of(members))
    ready = [_plan(tensor, name, terms) for name, tensor in named]
    handles = [each.start() for each in ready]
    failures = []
    for handle in handles:
        try:
            synchronize(handle)
        except (RuntimeError, ValueError) as error:
            failures.append(error)
    if failures:
        raise failures[0]


def _plan(tensor: Any, name: str | None, terms: Terms) -> Any:
    is_unknown = isinstance(tensor, torch.Tensor) and tensor.dtype not in CODES
    if not is_unknown or tensor.is_quantized:
        return planner.in_place(BROADCAST, tensor, name, terms)
    # A complex or an 8-bit floating-point tensor is only moved, so its bytes will do.
    octets = tensor.detach().resolve_conj().contiguous().view(-1).view(torch.uint8)
    return planner.in_place(BROADCAST, octets, name, terms).then(
        lambda _: tensor.data.copy_(octets.view(tensor.dtype).view(tensor.shape)),
    )


def broadcast_parameters(params: Any, root_rank: int) -> None:
    """Sets a state_dict(), named_parameters() or parameters() to the root's values, in place.

    Every rank calls it. The tensors match by their names, or without names by position.
    """
    if isinstance(params, Mapping):
        params = params.items()
    elif isinstance(params, (torch.Tensor, str)) or not isinstance(params, Iterable):
        raise ValueError(f"roundel: params is a {type(params).__name__}, not a dict or a list")
    pairs = [each if isinstance(each, tuple) else (None, each) for each in params]
    broadcast_each([(name if name is None else str(name), each) for name, each in pairs], root_rank)


class _Outline(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any
    is_on_host: bool


def _replaced(value: Any, kind: type, by: Callable[[Any], Any]) -> Any:
    if isinstance(value, kind):
        return by(value)
    if isinstance(value, dict):
        return {key: _replaced(each, kind, by) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_replaced(each, kind, by) for each in value)
    return value


def broadcast_optimizer_state(optimizer: Any, root_rank: int, model: Any = None) -> None:
    """Gives every rank's optimizer the root's state and settings, in place.

    Every rank calls it, whether or not it has taken a step yet. `model` has no effect.
    """
    devices = [each.device for group in optimizer.param_groups for each in group["params"]]
    device = next((each for each in devices if each.type != "cpu"), "cpu")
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

    is_root = rank() == root_rank
    state = _replaced(optimizer.state_dict(), torch.Tensor, outline_of) if is_root else None
    state = broadcast_object(state, root_rank, "optimizer state")
    if not is_root:
        state = _replaced(state, _Outline, room_for)
    broadcast_each([(f"optimizer state/{i}", each) for i, each in enumerate(tensors)], root_rank)
    if not is_root:
        optimizer.load_state_dict(state)
