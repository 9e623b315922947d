"""Collective communication for data-parallel training, on NumPy arrays and DLPack objects.

The frameworks have modules of their own: roundel.tensorflow, roundel.keras and roundel.torch.
"""

from . import _common, _core, _exports, elastic
from ._collectives import (
    allgather,
    allgather_async,
    allreduce,
    allreduce_async,
    alltoall,
    alltoall_async,
    barrier,
    barrier_async,
    broadcast,
    broadcast_async,
    grouped_allgather,
    grouped_allgather_async,
    grouped_allreduce,
    grouped_allreduce_async,
    grouped_broadcast,
    grouped_broadcast_async,
    grouped_reducescatter,
    grouped_reducescatter_async,
    join,
    recv,
    recv_async,
    reduce,
    reduce_async,
    reducescatter,
    reducescatter_async,
    send,
    send_async,
    sparse_allreduce,
    sparse_allreduce_async,
)
from ._common import *  # noqa: F403
from ._flights import Handle, poll, synchronize
from ._objects import allgather_object, broadcast_object

__version__ = _core.version

__all__ = [
    "Handle",
    "allgather",
    "allgather_async",
    "allgather_object",
    "allreduce",
    "allreduce_async",
    "alltoall",
    "alltoall_async",
    "barrier",
    "barrier_async",
    "broadcast",
    "broadcast_async",
    "broadcast_object",
    "elastic",
    "grouped_allgather",
    "grouped_allgather_async",
    "grouped_allreduce",
    "grouped_allreduce_async",
    "grouped_broadcast",
    "grouped_broadcast_async",
    "grouped_reducescatter",
    "grouped_reducescatter_async",
    "join",
    "poll",
    "recv",
    "recv_async",
    "reduce",
    "reduce_async",
    "reducescatter",
    "reducescatter_async",
    "send",
    "send_async",
    "sparse_allreduce",
    "sparse_allreduce_async",
    "synchronize",
]
__all__ += _common.__all__
_exports.claim(__name__)
