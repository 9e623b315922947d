"""Horovod's API for Keras, on TensorFlow, JAX or PyTorch: `import roundel.keras as hvd`.

help(roundel) has the rules for all collectives. Tensors and exceptions are those of
roundel.tensorflow, roundel.jax or roundel.torch, whichever Keras runs on.
"""

from .. import _common, _exports
from .._common import *  # noqa: F403
from .._ops.objects import allgather_object, broadcast_object
from .._training.inputs import sharded
from . import _patches, callbacks, elastic
from ._api import (
    DistributedOptimizer,
    PartialDistributedOptimizer,
    allgather,
    allreduce,
    barrier,
    broadcast,
    load_model,
    reducescatter,
)
from ._backend import (
    Compression,
    SyncBatchNormalization,
    broadcast_global_variables,
    broadcast_variables,
    shard,
)
from ._distribute import distribute
from ._sharding._checkpoint import load_checkpoint, save_checkpoint
from ._sharding._embedding import ShardedEmbedding

__all__ = [
    "Compression",
    "DistributedOptimizer",
    "PartialDistributedOptimizer",
    "ShardedEmbedding",
    "SyncBatchNormalization",
    "allgather",
    "allgather_object",
    "allreduce",
    "barrier",
    "broadcast",
    "broadcast_global_variables",
    "broadcast_object",
    "broadcast_variables",
    "callbacks",
    "distribute",
    "elastic",
    "load_checkpoint",
    "load_model",
    "reducescatter",
    "save_checkpoint",
    "shard",
    "sharded",
]
__all__ += _common.__all__
_exports.set_public_module(__name__)
_patches.install_all()
