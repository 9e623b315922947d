"""The caller's bounds on an elastic job."""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Sequence
from typing import NamedTuple

from ..job import require_count

# The library's own limit.
MAX_WORKERS = 1024
DEFAULT_COOLDOWN_RANGE = (1.0, 300.0)
DEFAULT_ELASTIC_TIMEOUT = 600


class Limits(NamedTuple):
    """Without `max_workers`, the job takes as many as the cluster has room for."""

    min_workers: int
    initial_workers: int
    max_workers: int | None
    reset_limit: int | None
    cooldown_range: tuple[float, float]
    start_timeout: float
    elastic_timeout: float


def require_rising(**counts: object) -> None:
    """Checks numbers of workers, under the caller's names for them. None is no bound."""
    lower_name, lower = "", 1
    for name, value in counts.items():
        if value is None:
            continue
        count = require_count(name, value)
        if count < lower:
            raise ValueError(f"roundel: {name} is {count}, less than {lower_name}, {lower}")
        if count > MAX_WORKERS:
            raise ValueError(
                f"roundel: {name} is {count}, but an elastic job has at most {MAX_WORKERS} ranks"
            )
        lower_name, lower = name, count


def read_reset_limit(value: object) -> int | None:
    return None if value is None else require_count("reset_limit", value, least=0)


def read_cooldown_range(value: Sequence[float] | None) -> tuple[float, float]:
    if value is None:
        return DEFAULT_COOLDOWN_RANGE
    is_pair = isinstance(value, Sequence) and len(value) == 2 and all(map(_is_seconds, value))
    if not is_pair or value[0] > value[1]:
        raise ValueError(f"roundel: cooldown_range is {value!r}, not the least and most seconds")
    return float(value[0]), float(value[1])


def read_elastic_timeout(value: float | None) -> float:
    name, typed = "elastic_timeout", repr(value)
    if value is None:
        name = "HOROVOD_ELASTIC_TIMEOUT"
        typed = os.environ.get(name, str(DEFAULT_ELASTIC_TIMEOUT))
        try:
            value = float(typed)
        except ValueError:
            value = math.nan
    if not _is_seconds(value) or value == 0:
        raise ValueError(f"roundel: {name} is {typed}, not a number of seconds above 0")
    return float(value)


def _is_seconds(value: object) -> bool:
    return isinstance(value, numbers.Real) and 0 <= float(value) < math.inf
