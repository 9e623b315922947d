"""The states for elastic training that need no framework."""

from roundel.elastic import ObjectState, State

__all__ = ["ObjectState", "State"]
