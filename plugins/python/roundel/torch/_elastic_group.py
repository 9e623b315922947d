"""A default process group for each group of an elastic job."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch.distributed as dist

from .._core import PeerLostError
from .._elastic.failures import describe
from .._elastic.loop import run
from .._elastic.state import State
from .._init import init
from .._runtime.place import rank, size
from .._torch_backend import NAME

T = TypeVar("T")


def _in_default_group(train: Callable[[], T]) -> T:
    # This is not imported with roundel.torch, since some builds of PyTorch cannot have it.
    from ._backend import _leaving, _rendezvous, _work

    with _rendezvous.through_the_job():
        try:
            dist.init_process_group(NAME, store=dist.HashStore(), rank=rank(), world_size=size())
            result = train()
            _leaving.leave(_leaving.open_groups())
            return result
        except RuntimeError as error:
            # What comes through C++, as from DDP's backward pass, has lost its class.
            if any(each.has_lost_peer() for each in _leaving.open_groups()):
                raise PeerLostError(describe(error)) from error
            raise
        finally:
            for each in _leaving.open_groups():
                each.abort()
            _work.peer_failed.clear()
            if dist.is_initialized():
                dist.destroy_process_group()


def run_distributed(func: Callable[..., T]) -> Callable[..., T]:
    """As run(), for a function that uses torch.distributed, and it also calls init().

    Each call has a new default process group, of the ranks that the job has by then. So the
    function makes all that refers to a group, such as DistributedDataParallel and its sampler.
    """

    @run
    def in_group(state: State, *args: Any, **kwargs: Any) -> T:
        return _in_default_group(lambda: func(state, *args, **kwargs))

    @functools.wraps(func)
    def wrapper(state: State, *args: Any, **kwargs: Any) -> T:
        if dist.is_initialized():
            raise ValueError(
                "roundel: run_distributed() makes the default process group itself; leave out "
                "init_process_group()"
            )
        init()
        return in_group(state, *args, **kwargs)

    return wrapper
