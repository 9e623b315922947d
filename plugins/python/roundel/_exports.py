"""Keeps the package's private layout out of what programs see and store."""

from __future__ import annotations

import sys
from types import FunctionType


def set_public_module(module_name: str) -> None:
    """Makes a public module the home of the classes and functions that it is the first to export.

    Pickles and saved Keras models name a class by its module, and private modules may move.
    """
    module = sys.modules[module_name]
    for name in module.__all__:
        _set_module(getattr(module, name), module_name)


def _set_module(value: object, module_name: str) -> None:
    if not isinstance(value, (type, FunctionType)) or "._" not in value.__module__:
        return
    value.__module__ = module_name
    for member in vars(value).values():
        if isinstance(member, type) and member.__qualname__.startswith(f"{value.__qualname__}."):
            _set_module(member, module_name)
