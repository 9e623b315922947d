"""backward_passes_per_step: adds up gradients on each rank, and lets them through now and then."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from .._runtime import rewind
from .._training.settings import check_passes
from ._names import identity_of

_accumulators: weakref.WeakSet[Accumulator] = weakref.WeakSet()

_MARK = "_roundel_is_sum_of_slices"


def is_sum_of_slices(gradient: Any) -> bool:
    """Whether it is the very total that an Accumulator has made of tf.IndexedSlices."""
    return hasattr(gradient, _MARK)


def _zeros(shape: Any, dtype: Any) -> Any:
    """Its values belong to this rank, and so stay out of checkpoints."""
    with tf.init_scope():
        return tf.compat.v1.Variable(
            tf.zeros(shape, dtype),
            trainable=False,
            collections=[tf.compat.v1.GraphKeys.LOCAL_VARIABLES],
            name="accumulated",
            use_resource=True,
        )


class Accumulator:
    def __init__(self, passes: int, average: bool) -> None:
        self.passes = passes
        self.average = average
        self.count = _zeros([], tf.int64)
        self._totals: dict[int, tuple[Any, Any]] = {}
        # The variables that have had a sparse gradient. A later pass may have none for them.
        self._sparse: set[int] = set()
        _accumulators.add(self)

    @classmethod
    def for_passes(cls, passes: int, average: bool) -> Accumulator | None:
        return cls(passes, average) if check_passes(passes) > 1 else None

    def add(self, gradients: Sequence[Any], variables: Sequence[Any]) -> tuple[Any, list[Any]]:
        """Returns whether a step is due, and the totals so far. After a step they start again."""
        count = self.count + 1
        due = count >= self.passes
        updates = [self.count.assign(tf.where(due, tf.zeros_like(count), count))]
        totals: list[Any] = []
        for gradient, variable in zip(gradients, variables):
            if gradient is None and identity_of(variable) not in self._totals:
                totals.append(None)
                continue
            kept = self._total_for(variable)
            total = kept + (0 if gradient is None else tf.convert_to_tensor(gradient))
            updates.append(kept.assign(tf.where(due, tf.zeros_like(total), total)))
            totals.append(total / self.passes if self.average else total)
            if isinstance(gradient, tf.IndexedSlices):
                self._sparse.add(identity_of(variable))
            if identity_of(variable) in self._sparse:
                setattr(totals[-1], _MARK, True)
        with tf.control_dependencies(updates):
            return tf.identity(due), totals

    def _total_for(self, variable: Any) -> Any:
        key = identity_of(variable)
        if key not in self._totals:
            self._totals[key] = (
                variable,
                _zeros(variable.shape, tf.as_dtype(variable.dtype).base_dtype),
            )
        return self._totals[key][1]


def clear_all(session: Any = None) -> None:
    """Drops the passes since the last step: the session's, or else those outside any session."""
    for each in _accumulators:
        variables = [each.count, *(total for _, total in each._totals.values())]
        is_eager = each.count.initializer is None
        if session is None and is_eager:
            for variable in variables:
                variable.assign(tf.zeros_like(variable))
        elif session is not None and not is_eager and each.count.graph is session.graph:
            session.run([variable.initializer for variable in variables])


rewind.register(lambda: clear_all)
