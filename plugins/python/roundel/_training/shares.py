"""A rank's rows of a global batch, and what they count for in the step that is running."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .._runtime.place import place

# Keras gives layers seeds that lie close together, so ranks' have to lie far apart.
_SEED_STRIDE = 1_000_003


def seed_offset() -> int:
    """What keeps this rank's random numbers apart from the others', under one seed."""
    return place().rank * _SEED_STRIDE % 2**30


class Share(NamedTuple):
    """A share without rows is given one all the same, the stand-in, which counts for nothing. Its
    rank has to take the step with the others, and many layers fail on an empty batch."""

    start: int
    rows: int
    total: int


def share_of(total: int, rank: int, ranks: int) -> Share:
    """The first ranks get any rows that are over."""
    rows, over = divmod(total, ranks)
    return Share(rank * rows + min(rank, over), rows + (rank < over), total)


class Weighting(NamedTuple):
    """A share as a step sees it. In a graph, each field may be a tensor."""

    start: Any
    rows: Any
    total: Any
    # The fraction of the batch that is here, and its reciprocal or else zero.
    weight: Any
    inverse: Any
    # It turns the ranks' plain average into the weighted one. It is None in place of 1.
    factor: Any


def weighting_of(share: Share, ranks: int) -> Weighting:
    _, rows, total = share
    factor = None if rows * ranks == total else rows * ranks / total
    return Weighting(*share, rows / total, total / rows if rows else 0.0, factor)


class _Running(threading.local):
    weighting: Weighting | None = None
    replicas = 1


_running = _Running()


def current_weighting() -> Weighting | None:
    """It is None outside the steps of a distributed model."""
    return _running.weighting


@contextlib.contextmanager
def weighted(weighting: Weighting | None) -> Iterator[None]:
    earlier, _running.weighting = _running.weighting, weighting
    try:
        yield
    finally:
        _running.weighting = earlier


def replicas_summed() -> int:
    """A step that is written for tf.distribute divides its loss by this many replicas, and counts
    on their gradients being added up. In any other it is 1."""
    return _running.replicas


@contextlib.contextmanager
def summing(replicas: int) -> Iterator[None]:
    earlier, _running.replicas = _running.replicas, replicas
    try:
        yield
    finally:
        _running.replicas = earlier


def weighted_sum(own: Any, add_up: Callable[[Any], Any], constant: Callable[[Any], Any]) -> Any:
    """The sum over the ranks of what their rows give, for use in a forward pass.

    Each rank's gradient is multiplied by its factor only at the end of the backward pass. What
    crosses to another rank has to carry the sender's factor instead. `constant` stops a gradient.
    """
    weighting = current_weighting()
    if weighting is None or weighting.factor is None:
        return add_up(own)

    def scale_gradient(value: Any, by: Any) -> Any:
        return constant(value) + by * (value - constant(value))

    has_rows = weighting.weight * weighting.inverse
    reciprocal = has_rows / (weighting.factor + (1 - has_rows))
    return scale_gradient(add_up(scale_gradient(own * has_rows, reciprocal)), weighting.factor)
