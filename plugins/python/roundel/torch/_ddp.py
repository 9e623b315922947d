"""Keeps DistributedDataParallel from the weights of an optimizer with shard_state."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from torch.nn.parallel import DistributedDataParallel

from .._training.instances import instances_of, subclasses_of
from ._compat import left_out_of_ddp

_sharding_optimizers: weakref.WeakSet[Any] = weakref.WeakSet()


def _name_in_both(modules: Iterable[Any], optimizers: Iterable[Any]) -> str | None:
    sharded = {id(p) for each in optimizers for its in each.param_groups for p in its["params"]}
    for module in modules:
        for name, each in module.named_parameters():
            if id(each) in sharded and each.requires_grad and name not in left_out_of_ddp(module):
                return str(name)
    return None


def _refuse(find: Callable[[], str | None]) -> None:
    """What the program has dropped may still be in a cycle."""
    if find() is None:
        return
    gc.collect()
    if (name := find()) is not None:
        raise ValueError(
            f"roundel: DistributedDataParallel would reduce the whole gradient of {name!r}, of "
            "which an optimizer with shard_state keeps only a share. That optimizer reduces the "
            "gradients itself, so leave out DistributedDataParallel, and start all ranks alike "
            "with hvd.broadcast_parameters(model.state_dict(), 0)"
        )


def _wrapped_modules() -> list[Any]:
    """One whose constructor has raised has none."""
    found = instances_of(set(subclasses_of(DistributedDataParallel)))
    return [each.module for each in found if "training" in vars(each) and hasattr(each, "module")]


def before_sharding(optimizer: Any) -> None:
    _refuse(lambda: _name_in_both(_wrapped_modules(), [optimizer]))
    _sharding_optimizers.add(optimizer)


def before_wrapping(module: Any) -> None:
    _refuse(lambda: _name_in_both([module], _sharding_optimizers))
