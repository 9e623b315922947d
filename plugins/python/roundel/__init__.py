"""Collective communication for data-parallel training, on NumPy arrays and DLPack objects.

The frameworks have modules of their own: roundel.tensorflow, roundel.keras and roundel.torch. They
share one job, and these rules hold in all of them unless a docstring says otherwise.

Who calls. Every member of `process_set`, which by default is every rank, calls a collective. Calls
match by `name`, or without one by their order. What only reads, such as rank(), is local.

Memory. An input is only read, and a result is new. The exceptions are `out`, and functions whose
names end in an underscore, which write in place. After a function with `_async` in its name, do not
write an input or touch an output until synchronize() has returned or raised.

Threads. Any thread may call a collective, and a wait releases the GIL. Threads that do so at once
have to give names. Call init(), shutdown() and the functions that add and remove process sets from
one thread at a time.

Failure. A bad argument, a name that is still pending or a missing init() raises ValueError, and an
unknown dtype TypeError. MismatchError comes on all members, and the job carries on. After
PeerLostError it has ended. Those two are RoundelErrors. What a failed collective leaves in its
output is undefined.

What is public. The names in each public module's `__all__`. Modules and attributes whose names
begin with an underscore may change in any release.
"""

from . import _common, _core, _exports, elastic
from ._clusters.launch import run
from ._common import *  # noqa: F403
from ._ops.arena import arena_zeros
from ._ops.collectives import (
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
from ._ops.objects import allgather_object, broadcast_object
from ._ops.plans import Handle, poll, synchronize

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
    "arena_zeros",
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
    "run",
    "send",
    "send_async",
    "sparse_allreduce",
    "sparse_allreduce_async",
    "synchronize",
]
__all__ += _common.__all__
_exports.set_public_module(__name__)
