"""Wraps the functions of torch.distributed that go by a list of PyTorch's own backends."""

from __future__ import annotations

import datetime
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from .. import _core
from . import NAME, _compat


def _ours(group: Any) -> Any:
    """The group or the default one, if that is Roundel's. Otherwise None."""
    group = dist.group.WORLD if group is None else group
    return group if type(group).__name__ == "RoundelGroup" else None


def _replaces_gloo() -> bool:
    return _core.read_option("ROUNDEL_REPLACE_GLOO") == "1"


def _make_group(original: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    call = inspect.signature(original).bind(*arguments, **keywords)
    asked = call.arguments["backend"]
    if NAME not in str(asked).lower() and not _replaces_gloo():
        return original(*arguments, **keywords)

    names = _compat.backends_by_device(asked)
    if _replaces_gloo() and "gloo" in names.values():
        names = {device: NAME if name == "gloo" else name for device, name in names.items()}
    if NAME not in names.values():
        return original(*arguments, **keywords)
    # The group makes the other backends itself.
    call.arguments["backend"] = dist.Backend(NAME)
    group, store = original(*call.args, **call.kwargs)
    if _ours(group):
        group.backends.choose(names)
        group.options.backend = "gloo" if asked == "gloo" else NAME
        _compat.rename_backend(group, asked)
    return group, store


def _monitored_barrier(
    original: Callable[..., Any],
    /,
    group: Any = None,
    timeout: Any = None,
    wait_all_ranks: bool = False,
) -> Any:
    if (own := _ours(group)) is None:
        return original(group, timeout, wait_all_ranks)
    if isinstance(timeout, (int, float)):
        timeout = datetime.timedelta(seconds=timeout)
    return own.monitored_barrier(timeout, wait_all_ranks)


def _set_timeout(original: Callable[..., Any], /, timeout: Any, group: Any = None) -> Any:
    own = _ours(group)
    return original(timeout, group) if own is None else own.set_timeout(timeout)


def _batch_isend_irecv(original: Callable[..., Any], /, p2p_op_list: Any) -> Any:
    """NCCL may deadlock unless it gets them as one batch, and PyTorch sees to that only in groups
    of its own class."""
    first: Any = p2p_op_list[0] if isinstance(p2p_op_list, list) and p2p_op_list else None
    own = _ours(first.group) if isinstance(first, dist.P2POp) else None
    if own is None or own.backends.names.get(first.tensor.device.type) != "nccl":
        return original(p2p_op_list)

    from ..torch._backend._compat import coalescing

    with coalescing(own, first.tensor.device, async_ops=True) as batch:
        original(p2p_op_list)
    return batch.works


def _destroy(original: Callable[..., Any], /, group: Any = None) -> Any:
    """PyTorch leaves groups one by one, and would wait in one for a rank that is in another."""
    leaving = sys.modules.get("roundel.torch._backend._leaving")
    if leaving is not None and (group is None or group is dist.group.WORLD):
        leaving.leave(leaving.open_groups())
    return original(group)


def _wrap(name: str, replacement: Callable[..., Any]) -> None:
    if (original := getattr(c10d, name, None)) is None:
        return

    @functools.wraps(original)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        return replacement(original, *arguments, **keywords)

    for module in c10d, dist:
        if getattr(module, name, None) is original:
            setattr(module, name, wrapper)


def install() -> None:
    _wrap(_compat.MAKE_GROUP, _make_group)
    _wrap(_compat.SET_TIMEOUT, _set_timeout)
    _wrap("destroy_process_group", _destroy)
    _wrap("monitored_barrier", _monitored_barrier)
    _wrap("batch_isend_irecv", _batch_isend_irecv)
