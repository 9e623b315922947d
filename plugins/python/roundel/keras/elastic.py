"""Elastic training for Keras."""

from .. import _exports
from ..elastic import HostsUpdatedInterrupt, ObjectState, State, run
from ._elastic import (
    CommitStateCallback,
    KerasState,
    UpdateBatchStateCallback,
    UpdateEpochStateCallback,
)

__all__ = [
    "CommitStateCallback",
    "HostsUpdatedInterrupt",
    "KerasState",
    "ObjectState",
    "State",
    "UpdateBatchStateCallback",
    "UpdateEpochStateCallback",
    "run",
]
_exports.set_public_module(__name__)
