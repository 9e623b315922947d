"""Training that goes on when ranks are lost or added, with a state of arrays and other objects."""

from . import _exports
from ._elastic.loop import HostsUpdatedInterrupt, run
from ._elastic.state import ObjectState, State

__all__ = ["HostsUpdatedInterrupt", "ObjectState", "State", "run"]
_exports.set_public_module(__name__)
