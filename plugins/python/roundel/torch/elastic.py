"""Elastic training for PyTorch."""

from .. import _exports
from ..elastic import HostsUpdatedInterrupt, ObjectState, State, run
from ._elastic import TorchState
from ._sampler import ElasticSampler

__all__ = ["ElasticSampler", "HostsUpdatedInterrupt", "ObjectState", "State", "TorchState", "run"]
_exports.set_public_module(__name__)
