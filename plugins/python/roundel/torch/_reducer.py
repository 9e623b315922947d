"""Reduces an optimizer's gradients, each as soon as the backward pass has finished it."""

from __future__ import annotations

import collections
import contextlib
import functools
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from .._ops.operations import ALLREDUCE, Terms
from .._ops.plans import Handle, Plan, synchronize, together
from .._training.settings import split
from ._compression import wire_code
from ._plans import planner, sparse

# How far a step's gradients have come. Once a GradScaler has judged them, they stay as they are.
OWN, REDUCED, JUDGED = range(3)


def plan_reduction(tensor: Any, name: str, terms: Terms, compression: Any) -> Plan[Any]:
    """Gives the reduced tensor, which is the same one unless it is sparse."""
    if tensor.is_sparse:
        return sparse(tensor, name, terms)
    wire = wire_code(compression, [tensor], terms.reduction)
    if wire is not None:
        return planner.in_place(
            ALLREDUCE, tensor, name, terms._replace(wire_dtype=wire) if wire else terms
        )
    packed, ctx = compression.compress(tensor)
    return planner.in_place(ALLREDUCE, packed, name, terms).then(
        lambda result: tensor.copy_(compression.decompress(result, ctx)),
    )


@dataclass(eq=False)
class _Unit:
    """Parameters whose gradients go together."""

    parameters: list[Any] = field(default_factory=list)
    finished: int = 0
    handle: Handle[list[Any]] | None = None
    # Each parameter that is in flight, its gradient, and that one's version when it was handed in.
    given: list[tuple[Any, Any, int]] = field(default_factory=list)


class Reducer:
    def __init__(self, terms: Terms, compression: Any, passes: int, sparse_as_dense: bool) -> None:
        self.terms = terms
        self.compression = compression
        self.passes = passes
        self.sparse_as_dense = sparse_as_dense
        self.stage = OWN

        self._names: dict[Any, str] = {}
        self._unit_of: dict[Any, _Unit] = {}
        self._units: list[_Unit] = []
        self._passes_done: collections.Counter[Any] = collections.Counter()
        self._were_sparse: set[Any] = set()
        self._unhooks: list[Callable[[], object]] = []

    def knows(self, parameter: Any) -> bool:
        return parameter in self._names

    def is_busy(self) -> bool:
        return bool(self._passes_done)

    def watch(self, named: dict[Any, str], groups: Any = None) -> None:
        """`groups` is a count or lists of parameters. Any that it leaves out go alone."""
        parameters = list(named)
        listed: Sequence[Sequence[Any]] = groups or []
        if isinstance(groups, int) and groups > 0:
            listed = split(parameters, groups)
        for members in [*listed, *([each] for each in parameters)]:
            unit = _Unit([each for each in members if each in named and each not in self._unit_of])
            self._unit_of.update(dict.fromkeys(unit.parameters, unit))
            self._units += [unit] if unit.parameters else []
        self._names.update(named)

        # A parameter outlives an optimizer that is replaced, and must not keep it at work.
        hook = functools.partial(_on_gradient, weakref.ref(self))
        for each in parameters:
            registered = each.register_post_accumulate_grad_hook(hook)
            self._unhooks.append(weakref.finalize(self, registered.remove))

    def forget(self) -> None:
        """Watches nothing any more, and drops the step that a group has ended in."""
        for unit in self._units:
            with contextlib.suppress(RuntimeError, ValueError), torch.no_grad():
                self._finish(unit)
        for unhook in self._unhooks:
            unhook()
        for each in self._names, self._unit_of, self._units, self._passes_done, self._unhooks:
            each.clear()
        self.stage = OWN

    def note_gradient(self, parameter: Any) -> None:
        if self._passes_done[parameter] >= self.passes:
            raise AssertionError(
                f"roundel: {self._names[parameter]!r} got a gradient in more than "
                f"backward_passes_per_step={self.passes} passes; call step() or raise that number"
            )
        self.stage = OWN
        self._passes_done[parameter] += 1
        unit = self._unit_of[parameter]
        unit.finished += self._passes_done[parameter] == self.passes
        if unit.finished == len(unit.parameters):
            self._start(unit)

    def _gradient_of(self, parameter: Any) -> Any:
        """Another rank may have used a parameter that this one has not."""
        if parameter.grad is None:
            zeros = torch.zeros_like(parameter)
            parameter.grad = zeros.to_sparse(1) if parameter in self._were_sparse else zeros
        elif parameter.grad.is_sparse and self.sparse_as_dense:
            parameter.grad = parameter.grad.to_dense()
        elif parameter.grad.is_sparse:
            self._were_sparse.add(parameter)
        return parameter.grad

    def _start(self, unit: _Unit) -> None:
        # A zero for a frozen parameter would let momentum and weight decay move it.
        pairs = [(each, self._gradient_of(each)) for each in unit.parameters if each.requires_grad]
        with torch.no_grad():
            parts = [
                plan_reduction(gradient, self._names[each], self.terms, self.compression)
                for each, gradient in pairs
            ]
        unit.given = [(each, gradient, gradient._version) for each, gradient in pairs]
        unit.handle = together(parts).start()

    def _finish(self, unit: _Unit) -> None:
        handle, given = unit.handle, unit.given
        unit.handle, unit.given, unit.finished = None, [], 0
        if handle is None:
            return
        changed = [
            self._names[each]
            for each, gradient, version in given
            if each.grad is not gradient or gradient._version != version
        ]
        for (parameter, _, _), result in zip(given, synchronize(handle)):
            if result.is_sparse:
                parameter.grad = result
        if changed:
            raise RuntimeError(
                f"roundel: the gradient of {changed[0]!r} was changed while it was being reduced; "
                "call optimizer.synchronize() before you clip or scale gradients"
            )

    def synchronize(self) -> None:
        """After a failure too, nothing is left in flight."""
        if self.stage == JUDGED:
            return
        for unit in self._units:
            if unit.handle is None and any(each.requires_grad for each in unit.parameters):
                self._start(unit)
        self._passes_done.clear()

        failures = []
        with torch.no_grad():
            for unit in self._units:
                try:
                    self._finish(unit)
                except (RuntimeError, ValueError) as error:
                    failures.append(error)
        if failures:
            raise failures[0]
        self.stage = REDUCED


def _on_gradient(reference: Any, parameter: Any) -> None:
    if (reducer := reference()) is not None:
        reducer.note_gradient(parameter)
