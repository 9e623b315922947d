"""A table's first values. Each depends on the seed and on its place alone, so a rank can make its
own rows without the others."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np


def _mix(words: Any) -> Any:
    """SplitMix64's finalizer."""
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        words ^= words >> np.uint64(shift)
        words *= np.uint64(factor)
    return words ^ (words >> np.uint64(31))


def _fraction(halves: Any) -> Any:
    return (halves + 0.5) / 2.0**32


class Distribution(NamedTuple):
    """Normal with that deviation, or else uniform up to that distance."""

    is_normal: bool
    mean: float
    spread: float

    def draw(self, seed: int, ids: Any, width: int) -> Any:
        places = ids.astype(np.uint64)[:, None] * np.uint64(width) + np.arange(width, dtype="u8")
        start = _mix(np.array([seed % 2**64], np.uint64))
        bits = _mix(start + places * np.uint64(0x9E3779B97F4A7C15))
        first = _fraction(bits >> np.uint64(32))
        if not self.is_normal:
            return self.mean + self.spread * (2 * first - 1)
        angle = 2 * np.pi * _fraction(bits.astype(np.uint32))
        return self.mean + self.spread * np.sqrt(-2 * np.log(first)) * np.cos(angle)
