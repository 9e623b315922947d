"""Horovod's API for TensorFlow: `import roundel.tensorflow as hvd`.

help(roundel) has the rules for all collectives. Those on tensors are ops here, which work eagerly
and in graphs and have gradients. An op raises TensorFlow's own classes: FailedPreconditionError for
a mismatch or a missing init(), InvalidArgumentError for a bad argument, and UnknownError for a lost
peer. Under XLA, all are InternalError.
"""

import importlib as _importlib

import keras as _keras

from .. import _common, _exports
from .._common import *  # noqa: F403
from .._training.inputs import sharded
from . import _gpus, elastic
from ._batch_norm import SyncBatchNormalization
from ._collectives import (
    allgather,
    allreduce,
    alltoall,
    broadcast,
    grouped_allgather,
    grouped_allreduce,
    grouped_reducescatter,
    join,
    local_rank_op,
    local_size_op,
    process_set_included_op,
    rank_op,
    reducescatter,
    size_op,
)
from ._compression import Compression
from ._data import shard
from ._optimizer import DistributedOptimizer
from ._strategy import Strategy
from ._tape import DistributedGradientTape, PartialDistributedGradientTape
from ._variables import (
    BroadcastGlobalVariablesHook,
    allgather_object,
    broadcast_,
    broadcast_global_variables,
    broadcast_object,
    broadcast_object_fn,
    broadcast_variables,
)

__all__ = [
    "BroadcastGlobalVariablesHook",
    "Compression",
    "DistributedGradientTape",
    "DistributedOptimizer",
    "PartialDistributedGradientTape",
    "Strategy",
    "SyncBatchNormalization",
    "allgather",
    "allgather_object",
    "allreduce",
    "alltoall",
    "broadcast",
    "broadcast_",
    "broadcast_global_variables",
    "broadcast_object",
    "broadcast_object_fn",
    "broadcast_variables",
    "elastic",
    "grouped_allgather",
    "grouped_allreduce",
    "grouped_reducescatter",
    "join",
    "local_rank_op",
    "local_size_op",
    "process_set_included_op",
    "rank_op",
    "reducescatter",
    "shard",
    "sharded",
    "size_op",
]
__all__ += _common.__all__
_exports.set_public_module(__name__)
_gpus.pin_when_devices_start()

# DistributedOptimizer() takes Keras' optimizers too, and needs its patches in before compile().
if _keras.backend.backend() == "tensorflow":
    _importlib.import_module("roundel.keras")
