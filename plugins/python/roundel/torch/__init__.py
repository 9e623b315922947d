"""Horovod's API for PyTorch: `import roundel.torch as hvd`.

help(roundel) has the rules for all collectives. The blocking forms that give a new tensor have
gradients, and their backward pass is a collective too.

Importing this module also gives torch.distributed the backend "roundel", which PyTorch 2.5 and
later find by themselves.
"""

from .. import _common, _exports, _torch_backend
from .._common import *  # noqa: F403
from .._ops.objects import allgather_object, broadcast_object
from .._ops.plans import Handle, poll, synchronize
from . import _patches, _serialization, elastic
from ._arena import arena_zeros
from ._batch_norm import SyncBatchNorm
from ._checkpoint import load_checkpoint, save_checkpoint
from ._comm_hook import register_comm_hook
from ._compression import Compression
from ._embedding import ShardedEmbedding
from ._local_steps import LocalSteps
from ._moves import (
    allgather,
    allgather_async,
    alltoall,
    alltoall_async,
    barrier,
    broadcast,
    broadcast_,
    broadcast_async,
    broadcast_async_,
    grouped_allgather,
    grouped_allgather_async,
    join,
)
from ._optimizer import DistributedOptimizer
from ._optimizer_state import broadcast_optimizer_state
from ._parameters import broadcast_parameters
from ._reductions import (
    allreduce,
    allreduce_,
    allreduce_async,
    allreduce_async_,
    grouped_allreduce,
    grouped_allreduce_,
    grouped_allreduce_async,
    grouped_allreduce_async_,
    grouped_reducescatter,
    grouped_reducescatter_async,
    reducescatter,
    reducescatter_async,
    sparse_allreduce_async,
)

_patches.install()
_serialization.install()
_torch_backend.register()

__all__ = [
    "Compression",
    "DistributedOptimizer",
    "Handle",
    "LocalSteps",
    "ShardedEmbedding",
    "SyncBatchNorm",
    "allgather",
    "allgather_async",
    "allgather_object",
    "allreduce",
    "allreduce_",
    "allreduce_async",
    "allreduce_async_",
    "alltoall",
    "alltoall_async",
    "arena_zeros",
    "barrier",
    "broadcast",
    "broadcast_",
    "broadcast_async",
    "broadcast_async_",
    "broadcast_object",
    "broadcast_optimizer_state",
    "broadcast_parameters",
    "elastic",
    "grouped_allgather",
    "grouped_allgather_async",
    "grouped_allreduce",
    "grouped_allreduce_",
    "grouped_allreduce_async",
    "grouped_allreduce_async_",
    "grouped_reducescatter",
    "grouped_reducescatter_async",
    "join",
    "load_checkpoint",
    "poll",
    "reducescatter",
    "reducescatter_async",
    "register_comm_hook",
    "save_checkpoint",
    "sparse_allreduce_async",
    "synchronize",
]
__all__ += _common.__all__
_exports.set_public_module(__name__)
