"""Does for a group's methods what PyTorch's dispatcher does for a backend in C++."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist

from .._tensors import ORDINARY
from . import _compat
from ._profiler import Range
from ._subclasses import has_dispatch, on_plain_tensors, tensors_in
from ._work import Work, all_of

if TYPE_CHECKING:
    from ._group import RoundelGroup

_TAKE_LISTS = {
    "allreduce",
    "broadcast",
    "reduce",
    "allgather",
    "gather",
    "scatter",
    "reduce_scatter",
}
# What these were called before PyTorch 2.13.
_OLDER_NAMES = {
    "all_gather_single": "_allgather_base",
    "all_gather_single_coalesced": "allgather_into_tensor_coalesced",
    "reduce_scatter_single": "_reduce_scatter_base",
    "reduce_scatter_single_coalesced": "reduce_scatter_tensor_coalesced",
    "all_to_all_single": "alltoall_base",
}


def _method_of(other: Any, name: str) -> Any:
    return getattr(other, name if hasattr(other, name) else _OLDER_NAMES[name])


def _is_short_form(method: str, arguments: Any, keywords: dict[str, Any]) -> bool:
    """As in group.broadcast(tensor, root=1)."""
    if keywords and keywords.keys() != {"opts"}:
        return True
    return method in _TAKE_LISTS and any(isinstance(each, torch.Tensor) for each in arguments[:2])


def range_for(group: RoundelGroup, method: str, arguments: Any) -> Range:
    """The inputs come after any outputs. A rank that scatters nothing shows its output."""
    inputs = tensors_in(arguments[1:2]) or tensors_in(arguments[:1])
    return Range(group.options.backend, method, inputs, group.pool)


def routed(method: Callable[..., Work]) -> Callable[..., Any]:
    """Passes tensors on to another backend, or to their subclass, if they are for that."""

    @functools.wraps(method)
    def wrapper(group: RoundelGroup, *arguments: Any, **keywords: Any) -> Any:
        if _is_short_form(method.__name__, arguments, keywords):
            # PyTorch spells it out, and then comes back here.
            return getattr(dist.ProcessGroup, method.__name__)(group, *arguments, **keywords)
        backends, has_subclass = group.backends, False
        for tensor in tensors_in(arguments):
            if backends.has_others and (other := backends.other_for(tensor.device.type)):
                return _method_of(other, method.__name__)(*arguments, **keywords)
            has_subclass |= type(tensor) not in ORDINARY and has_dispatch(tensor)
        profiled = range_for(group, method.__name__, arguments) if _compat.is_profiling() else None
        if has_subclass:
            works = on_plain_tensors(functools.partial(method, group, **keywords), arguments)
            work = all_of(works, tensors_in(arguments[:1]), group.pool)
        else:
            work = method(group, *arguments, **keywords)
        if profiled is not None:
            work.end_with_it(profiled)
        group.note(work)
        return work

    return wrapper
