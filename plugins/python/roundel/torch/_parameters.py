"""Making every rank's parameters, buffers and extra state the same."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, MutableMapping
from typing import Any

import numpy as np
import torch

from .._ops.objects import broadcast_object
from .._ops.operations import BROADCAST, OpParams
from .._ops.plans import Plan, synchronize_all
from .._runtime.place import rank
from .._runtime.process_sets import ProcessSet, global_process_set, id_of
from .._runtime.sharded import sharded_of
from .._sharding.state import agree
from .._training.instances import instances_of, subclasses_of
from ._compat import EXTRA_STATE_KEY
from ._plans import planner
from ._shards import Shard, TensorRows
from ._tensors import CODES


def broadcast_each(
    named: Iterable[tuple[str | None, Any]], root: int, members: ProcessSet = global_process_set
) -> None:
    """In place. Nothing starts unless all of them can."""
    op_params, pairs = OpParams(root=root, process_set=id_of(members)), list(named)
    ready = [_plan(each, name, op_params) for name, each in pairs if not _is_share(each)]
    synchronize_all([each.start() for each in ready])
    agree_on_shares([each for _, each in pairs if _is_share(each)], root)


def _is_share(value: Any) -> bool:
    return isinstance(value, Shard) or sharded_of(value) is not None


def agree_on_shares(shares: Iterable[Any], root: int) -> None:
    pairs = ((s.owner, s.values) if isinstance(s, Shard) else (sharded_of(s), s) for s in shares)
    agree({owner: TensorRows(tensor) for owner, tensor in pairs}, root)


def _plan(tensor: Any, name: str | None, op_params: OpParams) -> Plan[Any]:
    if tensor.dtype in CODES or tensor.is_complex() or tensor.is_quantized:
        return planner.in_place(BROADCAST, tensor, name, op_params)
    # An 8-bit floating-point tensor is only moved, so its bytes will do.
    return planner.in_place(BROADCAST, tensor.detach().view(torch.uint8), name, op_params)


def _is_extra(name: str | None) -> bool:
    return name is not None and name.rpartition(".")[2] == EXTRA_STATE_KEY


def _are_equal(own: Any, other: Any) -> bool:
    if type(own) is not type(other):
        return False
    if isinstance(own, torch.Tensor):
        return own.dtype == other.dtype and bool(torch.equal(own.cpu(), other.cpu()))
    if isinstance(own, Mapping):
        return own.keys() == other.keys() and all(_are_equal(own[key], other[key]) for key in own)
    if isinstance(own, (list, tuple)):
        return len(own) == len(other) and all(map(_are_equal, own, other))
    return bool(np.all(own == other))


def _broadcast(pairs: list[tuple[str | None, Any]], root: int) -> dict[Any, Any]:
    """Sets the tensors. Of the other entries, it gives those that the root has otherwise."""
    tensors, others = [], {}
    for place, (name, value) in enumerate(pairs):
        if isinstance(value, (torch.Tensor, Shard)) and not _is_extra(name):
            tensors.append((name, value))
        elif name is None:
            raise TypeError(f"roundel: params[{place}] is a {type(value).__name__}, not a tensor")
        else:
            others[name] = value
    broadcast_each(tensors, root)
    if not others:
        return {}
    roots = broadcast_object(others, root, "extra state")
    if rank() == root:
        return {}
    return {name: each for name, each in roots.items() if not _are_equal(others.get(name), each)}


def _load(module: Any, entries: dict[str, Any]) -> None:
    if all(map(_is_extra, entries)):
        for name, value in entries.items():
            module.get_submodule(name.rpartition(".")[0]).set_extra_state(value)
    else:
        state = module.state_dict()
        state.update(entries)
        module.load_state_dict(state)


def broadcast_module(module: Any, root: int) -> None:
    _load(module, _broadcast(list(module.state_dict().items()), root))


def _module_behind(state: dict[Any, Any]) -> Any:
    """A state_dict() does not lead to its module, but has that module's memory in it."""

    def addresses(values: Iterable[Any]) -> set[int]:
        plain = (v for v in values if isinstance(v, torch.Tensor) and v.layout is torch.strided)
        return {each.data_ptr() for each in plain}

    given = addresses(state.values())
    found = []
    for module in instances_of(set(subclasses_of(torch.nn.Module))):
        # One whose constructor has raised is empty, and a lazy one has no memory yet.
        if "training" not in vars(module) or any(
            map(torch.nn.parameter.is_lazy, module.parameters())
        ):
            continue
        # A Keras layer with a share has no state_dict().
        if any(_is_share(each) and name not in state for name, each in module.named_parameters()):
            continue
        whole = (each for each in module.parameters() if not _is_share(each))
        if addresses(whole) <= given and module.state_dict().keys() == state.keys():
            found.append(module)
    return found[0] if len(found) == 1 else None


def broadcast_parameters(params: Any, root_rank: int) -> None:
    """Sets a state_dict(), named_parameters() or parameters() to the root's values, in place.

    Every rank calls it. The tensors match by their names, or without names by position. A module's
    extra state goes to its set_extra_state(), and any other object takes its place in the dict.
    """
    if isinstance(params, (torch.Tensor, str)) or not isinstance(params, Iterable):
        raise ValueError(f"roundel: params is a {type(params).__name__}, not a dict or a list")
    items = params.items() if isinstance(params, Mapping) else params
    given = [each if isinstance(each, tuple) else (None, each) for each in items]
    pairs = [(name if name is None else str(name), each) for name, each in given]
    changed = _broadcast(pairs, root_rank)
    if not changed:
        return

    module = _module_behind(dict(pairs))
    if module is not None:
        _load(module, changed)
    elif any(map(_is_extra, changed)) or not isinstance(params, MutableMapping):
        raise ValueError(
            f"roundel: {min(changed)!r} differs from rank {root_rank}'s and cannot be set in "
            "place; give the module's whole state_dict(), or load one from broadcast_object()"
        )
    if isinstance(params, MutableMapping):
        params.update({key: changed[str(key)] for key in params if str(key) in changed})
