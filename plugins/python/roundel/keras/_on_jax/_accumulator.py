"""backward_passes_per_step: adds up gradients on each rank, and lets them through now and then.

A step is given nothing but variables, so the sums are among the optimizer's.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from ..._runtime import rewind
from ..._training.settings import UNSAVED, check_passes

_accumulators: weakref.WeakSet[Accumulator] = weakref.WeakSet()


class Accumulator:
    def __init__(self, passes: int, average: bool) -> None:
        self.passes, self.divisor = passes, passes if average else 1
        self.count: Any = None
        self._totals: dict[int, Any] = {}
        _accumulators.add(self)

    @classmethod
    def for_passes(cls, passes: int, average: bool) -> Accumulator | None:
        return cls(passes, average) if check_passes(passes) > 1 else None

    def build(self, optimizer: Any, variables: Sequence[Any]) -> None:
        def add(name: str, shape: Any, dtype: str) -> Any:
            variable = optimizer.add_variable(shape, dtype=dtype, name=f"accumulated_{name}")
            setattr(variable, UNSAVED, True)
            return variable

        if self.count is None:
            self.count = add("passes", (), "int32")
            self._totals = {
                id(each): add(str(i), each.shape, each.dtype) for i, each in enumerate(variables)
            }

    def add(self, gradients: Sequence[Any], variables: Sequence[Any]) -> tuple[Any, list[Any]]:
        """Returns whether a step is due, and the totals so far. After a step they start again."""
        is_due = self.count.value + 1 >= self.passes
        self.count.assign(jnp.where(is_due, 0, self.count.value + 1))
        totals = []
        for gradient, variable in zip(gradients, variables):
            kept = self._totals[id(variable)]
            total = kept.value if gradient is None else kept.value + gradient
            kept.assign(jnp.where(is_due, 0, total))
            totals.append(total / self.divisor)
        return is_due, totals


def _clear_accumulators() -> None:
    for each in (each for each in _accumulators if each.count is not None):
        for variable in each.count, *each._totals.values():
            variable.assign(jnp.zeros(variable.shape, variable.dtype))


rewind.register(lambda: _clear_accumulators)
