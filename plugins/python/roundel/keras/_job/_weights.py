"""Keeps the ranks' weights alike, and their random numbers apart."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._ops.collectives import allreduce
from ..._ops.operations import Sum
from ..._runtime.process_sets import global_process_set
from ..._runtime.sharded import sharded_of
from ..._training.agreement import bounds
from ..._training.shares import seed_offset
from .._backend import assign_from, identity_of, replicas, to_numpy
from .._state import compare_replicas, share_state, shared_weights_of
from ._backend import draw_apart


def settle(model: Any, rows: int, when: str) -> None:
    """Checks the trained weights, and merges what each rank has taken from its own `rows`, such as
    the statistics of batch normalisation. It is a collective."""
    compare_replicas(model, when)
    skipped = set(map(identity_of, shared_weights_of(model)))
    own = [
        each
        for each in model.non_trainable_weights
        if identity_of(each) not in skipped and not sharded_of(each)
    ]
    found = bounds([replicas.checksum(each) for each in own], "statistics", global_process_set)
    differing = [each for each, its in zip(own, found) if its.differ]

    floats = [each for each in differing if "float" in each.dtype]
    if floats:
        values = [to_numpy(each).astype(np.float64).ravel() for each in floats]
        sums = allreduce(np.concatenate([[1], *values]) * rows, op=Sum, name="means")
        parts = np.split(sums[1:] / sums[0], np.cumsum([each.size for each in values]))
        for variable, part in zip(floats, parts):
            variable.assign(part.reshape(variable.shape))
    assign_from([each for each in differing if "float" not in each.dtype], 0, global_process_set)


def share_if_different(model: Any) -> None:
    own = [replicas.checksum(each) for each in model.weights if not sharded_of(each)]
    if any(each.differ for each in bounds(own, "weights", global_process_set)):
        share_state(model, 0, global_process_set)


@contextlib.contextmanager
def own_seeds(model: Any) -> Iterator[None]:
    """With one seed, every rank would drop the same units of its rows. Between calls all have rank
    0's, so that they save the same. It is a collective."""
    weights = set(map(identity_of, model.weights))
    states = [each for each in model.variables if identity_of(each) not in weights]
    seeds = [each for each in states if each.shape == (2,) and "int" in each.dtype]
    assign_from(seeds, 0, global_process_set)
    offset = np.array([seed_offset(), 0])

    def shift(by: Any) -> None:
        for each in seeds:
            state = to_numpy(each)
            each.assign(state + by.astype(state.dtype))

    shift(offset)
    draw_apart()
    try:
        yield
    finally:
        shift(-offset)
