"""For each framework's _compat, which holds all that Roundel uses beyond its public API."""

from __future__ import annotations

from typing import Any


def require(owner: Any, path: str, framework: str) -> Any:
    """The attribute at a dotted path. A framework that has moved it must fail at import, and not
    train wrongly."""
    for name in path.split("."):
        try:
            owner = getattr(owner, name)
        except AttributeError:
            raise ImportError(
                f"roundel: {framework} has no {path}, which this release of Roundel needs; "
                "upgrade Roundel, or use an earlier version of the framework"
            ) from None
    return owner
