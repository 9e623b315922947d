"""The drift check, as calls within a step. plugins/xla/drift.h has the comparison."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import batching

from .._runtime.process_sets import ProcessSet, id_of
from .._training.drift import SAMPLE_WIDTH, VARIABLES_PER_STEP, Rotation
from ._calls import Call, define

_keys = itertools.count()


def _define(name: str) -> Any:
    number = jax.core.ShapedArray((), np.int32)
    return define(name, lambda *_, **__: [number], lambda *_, text, is_on_gpu: Call(text))


_turn, _compare = _define("drift_turn"), _define("compare_replicas")


def _compare_batch(operands: Any, axes: Any, **settings: Any) -> Any:
    header, values = operands
    return _compare.bind(header, values.sum(axes[1]), **settings), [None]


batching.primitive_batchers[_compare] = _compare_batch


def _fold(values: Any) -> Any:
    """Sums, unlike a checksum, stay close when processors round differently."""
    real = values.real + values.imag if jnp.iscomplexobj(values) else values
    flat = real.astype(jnp.float32).ravel()
    return jnp.pad(flat, (0, -len(flat) % SAMPLE_WIDTH)).reshape(-1, SAMPLE_WIDTH).sum(0)


def _sample(step: int, turn: Any, arrays: Sequence[Any]) -> Any:
    rotation, rows = Rotation(len(arrays)), []
    for each in (arrays[place] for place in rotation.places(step)):
        length, windows = rotation.window(each.shape)
        start = turn // rotation.turns % windows * length
        rows.append(
            _fold(jax.lax.dynamic_slice_in_dim(each, start, length) if windows > 1 else each)
        )
    missing = (VARIABLES_PER_STEP - len(rows)) * SAMPLE_WIDTH
    return jnp.concatenate([*rows, jnp.zeros(missing, jnp.float32)])


@functools.partial(jax.jit, static_argnums=(0, 1, 2), inline=True)
def _check(key: int, process_set: int, labels: str, numbers: list[Any], arrays: list[Any]) -> Any:
    [turn] = _turn.bind(np.int32(key), text=str(key))
    branches = [functools.partial(_sample, each) for each in range(Rotation(len(arrays)).turns)]
    sample = jax.lax.switch(turn % len(branches), branches, turn, arrays)
    values = jnp.concatenate([jnp.array(numbers, jnp.float32), sample])
    header = jnp.array([key, turn, process_set, len(numbers), len(arrays), 0], jnp.int32)
    return _compare.bind(header, values, text=labels)


class Check:
    """One optimizer's."""

    def __init__(self) -> None:
        self._key = next(_keys) % np.iinfo(np.int32).max

    def run(
        self,
        named: Sequence[tuple[str, Any]],
        settings: Mapping[str, Any],
        members: ProcessSet,
    ) -> None:
        """It goes before the reduction. Then the update waits for the sample, and XLA need not copy
        the weights."""
        named = [(name, each) for name, each in named if np.size(each) > 0]
        lines = ["replicas", *settings, *(name for name, _ in named)]
        labels = "\n".join(each.replace("\n", " ") for each in lines)
        numbers = [math.nan if each is None else each for each in settings.values()]
        values = jax.lax.stop_gradient((numbers, [each for _, each in named]))
        _check(self._key, id_of(members), labels, *values)
