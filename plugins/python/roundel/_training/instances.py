"""Finds the object behind some tensors, for the calls of Horovod's that are given only those."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from typing import Any


def subclasses_of(base: type) -> Iterator[type]:
    yield base
    each: type
    for each in type.__subclasses__(base):
        yield from subclasses_of(each)


def instances_of(kinds: set[type]) -> list[Any]:
    """It reads the whole heap, which takes tens of milliseconds beside a framework."""
    return [each for each in gc.get_objects() if type(each) in kinds] if kinds else []
