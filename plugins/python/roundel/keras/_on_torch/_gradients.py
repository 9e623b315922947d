"""Reduces and accumulates a step's gradients."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import keras
import torch

from ..._ops.operations import MAX_GROUPED, Terms, reduction_code
from ..._ops.plans import together
from ..._runtime import rewind
from ..._runtime.process_sets import id_of
from ..._training.settings import Settings, check_passes, identity_of, name_for, split
from ...torch._reducer import plan_reduction

_accumulators: weakref.WeakSet[Accumulator] = weakref.WeakSet()


class Reducer(Settings):
    def __call__(self, gradients: Sequence[Any], variables: Sequence[Any]) -> list[Any]:
        factor, members = self.gradient_predivide_factor, self.process_set
        terms = Terms(reduction_code(self.op), 0, 1 / factor, factor, id_of(members))
        local, results, plans = self.locals(), list(gradients), {}
        for place, (gradient, variable) in enumerate(zip(gradients, variables)):
            if gradient is None:
                continue
            gradient = keras.ops.convert_to_tensor(gradient).detach()
            if identity_of(variable) in local:
                results[place] = gradient / (members.size() if self.scale_local_gradients else 1)
                continue
            # What the caller holds stays as it is, unless it is the variable's own gradient.
            if gradients[place] is not variable.value.grad:
                gradient = gradient.clone()
            gradient = gradient.to_dense() if self.sparse_as_dense else gradient
            plans[place] = plan_reduction(
                gradient, name_for(place, variable), terms, self.compression
            )

        for unit in split(list(plans), len(plans) // MAX_GROUPED + 1):
            for place, reduced in zip(unit, together([plans[each] for each in unit]).run()):
                results[place] = reduced
        return results


class Accumulator:
    """backward_passes_per_step: adds up gradients, and lets them through now and then."""

    def __init__(self, passes: int, average: bool) -> None:
        self.passes, self.divisor = passes, passes if average else 1
        self.count = torch.zeros((), dtype=torch.int64, device="cpu")
        self._totals: dict[int, Any] = {}
        _accumulators.add(self)

    @classmethod
    def for_passes(cls, passes: int, average: bool) -> Accumulator | None:
        return cls(passes, average) if check_passes(passes) > 1 else None

    def add(self, gradients: Sequence[Any], variables: Sequence[Any]) -> tuple[bool, list[Any]]:
        """Returns whether a step is due, and then the totals, which start again."""
        keys = list(map(identity_of, variables))
        for key, gradient in zip(keys, gradients):
            if gradient is not None:
                self._totals[key] = self._totals.get(key, 0) + gradient.detach()
        if self.count.add_(1) < self.passes:
            return False, []
        self.count.zero_()
        totals = [self._totals.pop(key, None) for key in keys]
        return True, [each if each is None else each / self.divisor for each in totals]


def _clear_accumulators() -> None:
    for each in _accumulators:
        each.count.zero_()
        each._totals.clear()


rewind.register(lambda: _clear_accumulators)
