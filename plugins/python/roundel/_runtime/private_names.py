"""For each framework's _compat, which holds all that Roundel uses beyond its public API."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any


def _missing(what: str, framework: str) -> ImportError:
    return ImportError(
        f"roundel: {framework} has no {what}, which this release of Roundel needs; upgrade "
        "Roundel, or use an earlier version of the framework"
    )


def require(owner: Any, path: str, framework: str) -> Any:
    """The attribute at a dotted path. A framework that has moved it must fail at import, and not
    train wrongly."""
    for name in path.split("."):
        try:
            owner = getattr(owner, name)
        except AttributeError:
            raise _missing(path, framework) from None
    return owner


def require_assigned(methods: Sequence[Any], names: str, framework: str) -> None:
    """For the attributes of an instance. Making one at import would start the framework's devices
    before the program has chosen them, so this looks for the names in the code that sets them."""
    functions = filter(inspect.isfunction, map(inspect.unwrap, methods))
    used = {name for each in functions for name in each.__code__.co_names}
    for name in names.split():
        if name not in used:
            raise _missing(name, framework)
