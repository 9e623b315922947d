"""Reduces and accumulates a step's gradients."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras
import torch

from ..._ops.operations import LARGE_TABLE_BYTES, OpParams, reduction_code
from ..._ops.plans import synchronize, together
from ..._runtime import rewind
from ..._runtime.process_sets import ProcessSet, id_of
from ..._runtime.profiling import count_step
from ..._training.agreement import plan_bounds
from ..._training.drift import LATER_ADVICE, DriftCheck
from ..._training.groups import plan_groups
from ..._training.settings import Settings, check_passes, declared_local, name_for
from ..._training.shares import current_weighting
from ...torch._compat import version_of
from ...torch._reducer import plan_reduction
from . import _replicas
from ._replicas import tensor_of

_accumulators: weakref.WeakSet[Accumulator] = weakref.WeakSet()


def name_of(variable: Any) -> str | None:
    return str(variable.path) if isinstance(variable, keras.Variable) else None


def is_reduced(gradient: Any) -> bool:
    """Whether a Reducer has given it, and nothing has changed it since."""
    return bool(getattr(gradient, "_roundel_version", None) == version_of(gradient))


def _is_large_table(gradient: Any, variable: Any) -> bool:
    """A variable does not know its layer, but Embedding always gives its table this name."""
    is_table = isinstance(variable, keras.Variable) and variable.name == "embeddings"
    return is_table and not gradient.is_sparse and gradient.nbytes >= LARGE_TABLE_BYTES


def mark_reduced(gradient: Any) -> Any:
    gradient._roundel_version = version_of(gradient)
    return gradient


def weigh(gradients: list[Any], variables: list[Any]) -> list[Any]:
    """Within the step of a distributed model, a gradient counts for its rank's rows."""
    weighting = current_weighting()
    if weighting is None or weighting.factor is None:
        return gradients

    def scale(gradient: Any, variable: Any) -> Any:
        if gradient is None or is_reduced(gradient):
            return gradient
        own = gradient if gradient is tensor_of(variable).grad else gradient.detach().clone()
        return own.mul_(weighting.factor) if weighting.factor else own.zero_()

    with torch.no_grad():
        return list(map(scale, gradients, variables))


class Checks:
    """One optimizer's drift check."""

    def __init__(self, settings: Callable[[], Mapping[str, Any]]) -> None:
        self._settings = settings
        self._drift = DriftCheck(_replicas, _replicas.Sampler(), LATER_ADVICE)

    @contextlib.contextmanager
    def beside(self, variables: Sequence[Any], members: ProcessSet) -> Iterator[None]:
        """The digest travels while the block reduces the gradients."""
        found = self._settings().items()
        settings = {name: float(tensor_of(value)) for name, value in found if value is not None}
        digest = self._drift.digest(tuple(settings.values()), variables)
        handle = plan_bounds([digest], "replicas", members).start()
        try:
            yield
        finally:
            [digests] = synchronize(handle)
        count_step()
        if digests.differ:
            named = [(name_of(each) or f"variable {i}", each) for i, each in enumerate(variables)]
            self._drift.investigate(settings, named, members)
        else:
            self._drift.advance()


class Reducer(Settings):
    def __call__(
        self,
        gradients: Sequence[Any],
        variables: Sequence[Any],
        checks: Checks | None,
        numbers: Sequence[int] | None,
        keeps_repeats: bool,
    ) -> list[Any]:
        """Keras has no sparse gradients on PyTorch, so there are no repeats to keep."""
        factor, members = self.gradient_predivide_factor, self.process_set
        op_params = OpParams(reduction_code(self.op), 0, 1 / factor, factor, id_of(members))
        op_params = op_params._replace(error_feedback=self.error_feedback)
        local, results, plans = self.locals(), list(gradients), {}
        for place, (gradient, variable) in enumerate(zip(gradients, variables)):
            if gradient is None or (torch.is_tensor(gradient) and is_reduced(gradient)):
                continue
            gradient = keras.ops.convert_to_tensor(gradient).detach()
            if id(variable) in local:
                results[place] = gradient / (members.size() if self.scale_local_gradients else 1)
                continue
            # What the caller holds stays as it is, unless it is the variable's own gradient.
            if gradients[place] is not tensor_of(variable).grad:
                gradient = gradient.clone()
            gradient = gradient.to_dense() if self.sparse_as_dense else gradient
            name = name_for(
                numbers[place] if numbers else place,
                self.agreed_names.get(id(variable)) or name_of(variable),
            )
            skips = self.may_skip_zero_rows and _is_large_table(gradient, variable)
            its_params = op_params._replace(skips_zero_rows=True) if skips else op_params
            plans[place] = plan_reduction(gradient, name, its_params, self.compression)

        places = list(plans)
        shared = [each for each in variables if id(each) not in declared_local]
        with checks.beside(shared, members) if checks else contextlib.nullcontext():
            for unit in plan_groups(places, 1):
                reduced = together([plans[places[each]] for each in unit]).run()
                for each, gradient in zip(unit, reduced):
                    results[places[each]] = mark_reduced(gradient)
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
        keys = list(map(id, variables))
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
