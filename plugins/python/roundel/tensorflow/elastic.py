"""Elastic training for TensorFlow."""

from .. import _exports
from ..elastic import HostsUpdatedInterrupt, ObjectState, State, run
from ._elastic import TensorFlowKerasState, TensorFlowState

__all__ = [
    "HostsUpdatedInterrupt",
    "ObjectState",
    "State",
    "TensorFlowKerasState",
    "TensorFlowState",
    "run",
]
_exports.set_public_module(__name__)
