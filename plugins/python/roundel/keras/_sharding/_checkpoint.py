"""Checkpoints that all ranks write and read together, and the refusal of Keras' own."""

from __future__ import annotations

import os
from typing import Any

import keras

from ..._runtime.process_sets import global_process_set
from ..._runtime.sharded import Sharded, sharded_of
from ..._sharding import structure
from ..._sharding.checkpoint import Checkpoint, Stored
from ..._sharding.table import Table
from ..._training.agreement import bounds
from .. import _compat as optimizers
from .._state import (
    all_optimizers,
    note_new_weights,
    set_vocabularies,
    sharded_parts_of,
    vocabularies_of,
)
from . import _compat as compat
from ._shares import shares_for, shares_of
from ._variables import array_of, load, source_of, table_of, whole_shape


def _is_object(value: Any) -> bool:
    return isinstance(value, keras.layers.Layer) or optimizers.is_optimizer(value)


def _variables_of(optimizer: Any) -> list[Any]:
    """A plain optimizer that was built for a table learns of it only at its first step."""
    if optimizers.is_built(optimizer):
        shares = shares_for(optimizer, optimizers.built_for(optimizer, ()))
        if shares is not None:
            shares.adopt_slots(optimizer)
    return optimizers.variables_of(optimizer)


def _state_of(value: Any) -> dict[str, Any]:
    if optimizers.is_optimizer(value):
        return {"variables": _variables_of(value)}
    return {
        "weights": value.weights,
        "optimizers": list(map(_state_of, all_optimizers(value))),
        "vocabularies": vocabularies_of(value),
    }


def save_checkpoint(folder: str | os.PathLike[str], /, **contents: Any) -> None:
    """Saves models with their optimizers, layers, further optimizers, and plain values.

    Every rank calls it, and writes its own shares into a folder that all hosts see. The checkpoint
    that was there stays until this one is whole.
    """
    compat.check("save_checkpoint()")
    objects = {name: _state_of(each) for name, each in contents.items() if _is_object(each)}
    values = {name: each for name, each in contents.items() if name not in objects}
    structure.save(folder, objects, values, source_of)


def _pair(what: str, own: list[Any], stored: list[Any], opened: Checkpoint) -> list[Any]:
    if len(own) != len(stored):
        raise ValueError(
            f"roundel: {opened.folder} has {len(stored)} {what}, and not {len(own)}; load it into "
            "the same kind of model and optimizer, and build those first"
        )
    return list(zip(own, stored))


def _match(name: str, value: Any, state: Any, opened: Checkpoint) -> list[tuple[Any, Stored]]:
    """A model without an optimizer gets only its weights."""
    if optimizers.is_optimizer(value):
        own = _variables_of(value)
        return _pair(f"variables for {name}", own, state.get("variables", []), opened)
    pairs = _pair(f"weights for {name}", value.weights, state.get("weights", []), opened)
    _pair(f"vocabularies for {name}", vocabularies_of(value), state["vocabularies"], opened)
    own = all_optimizers(value)
    for each, its in _pair("optimizers", own, state["optimizers"] if own else [], opened):
        if len(its["variables"]) > len(optimizers.variables_of(each)):
            optimizers.build(each, value.trainable_variables)
        pairs += _match(f"{name}'s optimizer", each, its, opened)
    return pairs


def load_checkpoint(folder: str | os.PathLike[str], /, **objects: Any) -> dict[str, Any]:
    """Loads those objects in place, and gives the plain values that were saved with them.

    Every rank calls it. The job may have any size, and the objects may be sharded or not.
    """
    compat.check("load_checkpoint()")
    for name in (name for name, each in objects.items() if not _is_object(each)):
        raise TypeError(f"roundel: {name} is no model, layer or optimizer, so it cannot be loaded")
    opened = Checkpoint(folder)
    states = structure.read_objects(opened, objects)
    pairs = [p for name, each in objects.items() for p in _match(name, each, states[name], opened)]
    for variable, stored in pairs:
        stored.require(whole_shape(variable), variable.dtype)

    owners: dict[Sharded, None] = dict.fromkeys(filter(None, (sharded_of(v) for v, _ in pairs)))
    for each in objects.values():
        found = [each] if optimizers.is_optimizer(each) else all_optimizers(each)
        owners |= dict.fromkeys(filter(None, map(shares_of, found)))
    for owner in owners:
        owner.lay_out()
        owner.origin = opened.origin
    for variable, stored in pairs:
        load(variable, stored)
    for name, each in objects.items():
        if isinstance(each, keras.layers.Layer):
            set_vocabularies(each, states[name]["vocabularies"])
            note_new_weights(each)
    values = structure.read_values(opened, array_of)
    opened.close()
    return values


def require_whole(model: Any, with_optimizers: bool = True) -> None:
    for each in sharded_parts_of(model):
        if with_optimizers or isinstance(each, Table):
            each.require_whole()


def check_callbacks(model: Any, callbacks: list[Any]) -> None:
    """It is a collective. They would otherwise fail after an epoch, and on one rank."""
    parts = [each for each in sharded_parts_of(model) if each.members > 1]
    if not parts:
        return
    names = "ModelCheckpoint", "BackupAndRestore", "OrbaxCheckpoint"
    stock = [getattr(keras.callbacks, each, None) for each in names]
    saves = any(type(each) in stock for each in callbacks)
    restores = any(getattr(each, "restore_best_weights", False) for each in callbacks)
    saving, restoring = bounds([saves, restores], "sharded callbacks", global_process_set)
    if saving.highest:
        raise ValueError(
            f"roundel: {' or '.join(names)} would save only one rank's share of "
            f"{parts[0].name}; call hvd.save_checkpoint() from a callback on every rank"
        )
    if restoring.differ and any(map(table_of, model.weights)):
        raise ValueError(
            f"roundel: each rank has to restore its own share of {parts[0].name}, so give all of "
            "them the EarlyStopping"
        )
