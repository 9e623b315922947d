"""Collectives and data-parallel training for JAX: `import roundel.jax as hvd`.

The collectives take pytrees, and work eagerly and under JAX's transformations. They run in the
program's order. A failure is a jax.errors.JaxRuntimeError with Roundel's message.
"""

from .. import _common, _exports
from .._common import *  # noqa: F403
from .._ops.objects import allgather_object, broadcast_object
from ._collectives import allgather, allreduce, alltoall, barrier, broadcast, join, reducescatter
from ._compression import Compression
from ._optimizer import DistributedOptimizer
from ._parameters import broadcast_parameters

__all__ = [
    "Compression",
    "DistributedOptimizer",
    "allgather",
    "allgather_object",
    "allreduce",
    "alltoall",
    "barrier",
    "broadcast",
    "broadcast_object",
    "broadcast_parameters",
    "join",
    "reducescatter",
]
__all__ += _common.__all__
_exports.set_public_module(__name__)
