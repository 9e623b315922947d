"""Checkpoints that all ranks write and read together."""

from __future__ import annotations

import os
from typing import Any

import torch

from .._runtime.sharded import sharded_of
from .._sharding import structure
from .._sharding.checkpoint import Checkpoint, Stored
from ._optimizer_state import load_in_place, replaced
from ._sharded_optimizer import shares_of
from ._shards import source_of, tensor_of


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


def _check_module(module: Any, state: dict[str, Any], opened: Checkpoint) -> None:
    own = module.state_dict()
    for name in sorted(own.keys() ^ state.keys()):
        where = "the module and not in" if name in own else "not the module, but in"
        raise ValueError(f"roundel: {name!r} is in {where} {opened.folder}")
    for name, each in state.items():
        if isinstance(each, Stored) and not torch.nn.parameter.is_lazy(own[name]):
            each.require(own[name].shape)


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
