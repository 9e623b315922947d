"""Keeps the package's private layout out of what programs see and store."""

from __future__ import annotations

import sys
from types import FunctionType


def claim(module_name: str) -> None:
    """Makes a public module the home of the classes and functions that it is the first to export.

    Pickles and saved Keras models name a class by its module, and private modules may move.
    """
    module = sys.modules[module_name]
    for name in module.__all__:
        value = getattr(module, name)
        if isinstance(value, (type, FunctionType)) and "._" in value.__module__:
            value.__module__ = module_name
