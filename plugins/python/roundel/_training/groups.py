"""Which of a step's gradients wait for each other, and go as one unit."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from .._ops.operations import MAX_GROUPED

T = TypeVar("T")


def choose_groups(num_groups: int, groups: Any, stacklevel: int) -> Any:
    if num_groups != 0:
        warnings.warn("roundel: use groups in place of num_groups", DeprecationWarning, stacklevel)
        groups = num_groups if groups is None else groups
    if not (
        groups is None or isinstance(groups, list) or (isinstance(groups, int) and groups >= 0)
    ):
        raise ValueError(
            f"roundel: groups is {groups!r}, not a count or a list of lists of variables"
        )
    return groups


def _split(items: Sequence[T], parts: int) -> list[list[T]]:
    size = len(items)
    shares = (items[size * i // parts : size * (i + 1) // parts] for i in range(parts))
    return [list(each) for each in shares if each]


def plan_groups(
    variables: Sequence[Any], groups: Any, identity: Callable[[Any], Hashable] = id
) -> list[list[int]]:
    """Gives each unit's places in `variables`.

    `groups` is a count, or lists of variables. A variable that no list has goes alone, so that it
    starts as soon as it is ready and fuses with others as the load demands.
    """
    if isinstance(groups, int) and groups > 0:
        units = _split(range(len(variables)), groups)
    else:
        listed = {identity(each): -1 - i for i, unit in enumerate(groups or []) for each in unit}
        by_number: dict[int, list[int]] = {}
        for place, each in enumerate(variables):
            by_number.setdefault(listed.get(identity(each), place), []).append(place)
        units = list(by_number.values())
    return [part for unit in units for part in _split(unit, -(-len(unit) // MAX_GROUPED))]
