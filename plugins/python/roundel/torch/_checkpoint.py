"""Checkpoints that all ranks write and read together."""

from __future__ import annotations

import os
from typing import Any

import torch

from .._runtime.sharded import sharded_of
from .._sharding import structure
from .._sharding.checkpoint import Checkpoint, Stored
from ._optimizer_state import load_in_place, replaced
from ._sharded_optimizer import parameters_of, shares_of
from ._shards import name_of_dtype, source_of, tensor_of


def is_sharded(value: Any) -> bool:
    if isinstance(value, torch.nn.Module):
        return any(map(sharded_of, value.parameters()))
    return isinstance(value, torch.optim.Optimizer) and shares_of(value) is not None


def save_checkpoint(folder: str | os.PathLike[str], /, **contents: Any) -> None:
    """Saves modules, optimizers, whatever else has a state_dict(), and plain values.

    Every rank calls it, and writes its own shares into a folder that all hosts see. The checkpoint
    that was there stays until this one is whole.
    """
    objects = {name: it.state_dict() for name, it in contents.items() if hasattr(it, "state_dict")}
    values = {name: each for name, each in contents.items() if name not in objects}
    structure.save(folder, objects, values, source_of)


def _require_fit(stored: Stored, tensor: Any) -> None:
    """A table's rows are moved as bytes, so nothing casts them."""
    if (table := sharded_of(tensor)) is not None:
        stored.require(table.shape, name_of_dtype(tensor))
    elif not torch.nn.parameter.is_lazy(tensor):
        stored.require(tensor.shape)


def _check_module(module: Any, state: dict[str, Any], opened: Checkpoint) -> None:
    own, parameters = module.state_dict(), dict(module.named_parameters(remove_duplicate=False))
    for name in sorted(own.keys() ^ state.keys()):
        where = "the module and not in" if name in own else "not the module, but in"
        raise ValueError(f"roundel: {name!r} is in {where} {opened.folder}")
    for name, each in state.items():
        if isinstance(each, Stored):
            _require_fit(each, parameters.get(name, own[name]))


def _check_optimizer(optimizer: Any, state: dict[str, Any], opened: Checkpoint) -> None:
    groups = state.get("param_groups", [])
    stored, own = ([len(it["params"]) for it in each] for each in (groups, optimizer.param_groups))
    if stored != own:
        raise ValueError(
            f"roundel: in {opened.folder}, the optimizer's groups have {stored} parameters, and "
            f"not {own}"
        )
    numbers = (each for group in groups for each in group["params"])
    for number, parameter in zip(numbers, parameters_of(optimizer)):
        for each in state["state"].get(number, {}).values():
            if isinstance(each, Stored) and each.shape:
                _require_fit(each, parameter)


def _load_module(module: Any, state: dict[str, Any]) -> None:
    named = module.named_parameters(remove_duplicate=False)
    tables = {name for name, each in named if sharded_of(each)}
    # Its own has the versions of its parts.
    given = module.state_dict()
    given.update(
        {k: v if k in tables else replaced(v, Stored, tensor_of) for k, v in state.items()}
    )
    module.load_state_dict(given)


def _load_optimizer(optimizer: Any, state: dict[str, Any]) -> None:
    if shares_of(optimizer) is None:
        load_in_place(optimizer, replaced(state, Stored, tensor_of))
        return
    # There may be no room for the old state beside the new.
    optimizer.state.clear()
    load_in_place(
        optimizer, state | {"param_groups": replaced(state["param_groups"], Stored, tensor_of)}
    )


def load_checkpoint(folder: str | os.PathLike[str], /, **objects: Any) -> dict[str, Any]:
    """Loads those objects in place, and gives the plain values that were saved with them.

    Every rank calls it. The job may have any size, and the objects may be sharded or not.
    """
    opened = Checkpoint(folder)
    states = structure.read_objects(opened, objects)
    modules = [name for name, each in objects.items() if isinstance(each, torch.nn.Module)]
    for name in modules:
        _check_module(objects[name], states[name], opened)
    # Any other optimizer may keep its state in a form of its own.
    for name in (name for name in objects if name not in modules and is_sharded(objects[name])):
        _check_optimizer(objects[name], states[name], opened)
    # An optimizer lays its state out as its tables are.
    for name in modules:
        _load_module(objects[name], states.pop(name))
    for name, state in states.items():
        if isinstance(objects[name], torch.optim.Optimizer):
            _load_optimizer(objects[name], state)
        else:
            objects[name].load_state_dict(replaced(state, Stored, tensor_of))
    values = structure.read_values(opened, tensor_of)
    opened.close()
    return values
