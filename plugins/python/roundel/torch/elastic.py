"""Elastic training for PyTorch."""

from .. import _exports
from ..elastic import HostsUpdatedInterrupt, ObjectState, State, run
from ._elastic import TorchState
from ._elastic_group import run_distributed
from ._sampler import ElasticSampler

__all__ = [
    "ElasticSampler",
    "HostsUpdatedInterrupt",
    "ObjectState",
    "State",
    "TorchState",
    "run",
    "run_distributed",
]
_exports.set_public_module(__name__)
