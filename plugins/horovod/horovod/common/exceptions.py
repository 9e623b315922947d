"""The exceptions that programs catch."""

from roundel import HorovodInternalError
from roundel.elastic import HostsUpdatedInterrupt

__all__ = ["HorovodInternalError", "HorovodVersionMismatchError", "HostsUpdatedInterrupt"]


class HorovodVersionMismatchError(ImportError):
    """Never raised, since one build of Roundel serves every version of a framework."""
