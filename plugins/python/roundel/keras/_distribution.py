"""What a distributed optimizer has beside its own state, and what goes before its update."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .._runtime.place import place
from .._runtime.process_sets import count_joins
from .._training.agreement import gather
from .._training.settings import declared_local
from . import _compat as compat
from ._backend import (
    Accumulator,
    Checks,
    Reducer,
    assign_from,
    either,
    has_value,
    identity_of,
    is_eager_outside,
    name_of,
    outside_graph,
)


def shared_state_of(optimizer: Any, variables: Sequence[Any]) -> list[Any]:
    """Its own variables, but for the slots of those among `variables` that each rank keeps."""
    state = compat.variables_of(optimizer)
    local = [each for each in variables if identity_of(each) in declared_local]
    if not local:
        return state
    owners = {id(slot): owner for owner, slot in compat.slots_of(optimizer, variables)}
    for each in state:
        if id(each) not in owners and any(each.shape == its.shape != () for its in local):
            raise ValueError(
                f"roundel: cannot tell whether {name_of(each)!r} of {type(optimizer).__name__} "
                "belongs to a local variable; give local variables an optimizer of their own"
            )
    return [each for each in state if identity_of(owners.get(id(each))) not in declared_local]


def _settings_of(reference: weakref.ref[Any]) -> dict[str, Any]:
    return compat.settings_of(reference())


class Distribution:
    def __init__(self, inner: Any, reducer: Reducer, passes: int, averages_passes: bool) -> None:
        self.reducer = reducer
        self.passes, self.averages_passes = passes, averages_passes
        self.accumulator = Accumulator.for_passes(passes, averages_passes)
        self.counts_updates = False
        self.calls = 0
        self._checks = Checks(functools.partial(_settings_of, weakref.ref(inner)))
        self._is_stepping = False
        self._joins = count_joins(reducer.process_set)
        # The variables that all members have been given the same values of.
        self._alike: set[int] = set()

        # Keras 3 takes each repeat of a row apart, which matters unless the update is linear.
        package = compat.package_of(inner)
        self._keeps_repeats = compat.is_version_3(package) and not (
            isinstance(inner, package.optimizers.SGD)
            and not (inner.clipnorm or inner.global_clipnorm or inner.clipvalue)
        )

    @property
    def has_started(self) -> bool:
        return bool(self._alike)

    def note_alike(self, variables: Sequence[Any]) -> None:
        self._alike.update(map(identity_of, variables))

    def _start_alike(self, optimizer: Any, variables: list[Any]) -> None:
        """Gives the members the first one's values. In a tf.function that happens as it is traced,
        and so before the first gradient is taken."""
        new = [each for each in variables if identity_of(each) not in self._alike]
        members = self.reducer.process_set
        if not new or not is_eager_outside():
            return
        # Members might now come here at different steps. The drift check still guards them.
        if place().epoch > 0 or count_joins(members) != self._joins or members.size() == 1:
            self.note_alike(new)
            return

        self.reducer.locals()
        shared = [each for each in new if identity_of(each) not in declared_local]
        if not self.has_started:
            compat.build(optimizer, variables)
            shared += shared_state_of(optimizer, variables)
        self.note_alike(new)
        with outside_graph():
            found = gather([has_value(each) for each in shared], "first step", members)
            if len(set(map(len, found.values()))) > 1:
                counts = ", ".join(f"{len(own)} on rank {rank}" for rank, own in found.items())
                raise ValueError(
                    "roundel: the optimizer has other variables on some ranks, counting its "
                    f"state and leaving out those that are local: {counts}"
                )
            ready = [each for each, *have in zip(shared, *found.values()) if all(have)]
            assign_from(ready, min(found), members)

    @contextlib.contextmanager
    def unreduced(self) -> Iterator[None]:
        """Meanwhile, what a loss scaler hands on to its inner optimizer is not reduced again."""
        self.calls += 1
        was_stepping, self._is_stepping = self._is_stepping, True
        try:
            yield
        finally:
            self._is_stepping = was_stepping

    def step(
        self,
        optimizer: Any,
        gradients: list[Any],
        variables: list[Any],
        update: Callable[[list[Any]], Any],
        is_stateless: bool = False,
    ) -> Any:
        if self._is_stepping:
            with self.unreduced():
                return update(gradients)
        if is_stateless and self.accumulator is not None:
            raise ValueError("roundel: stateless_apply() cannot keep backward_passes_per_step")
        if not is_stateless:
            self._start_alike(optimizer, variables)

        def reduce_and_update(own: list[Any]) -> Any:
            keeps_repeats = self._keeps_repeats
            return update(self.reducer(own, variables, self._checks, keeps_repeats=keeps_repeats))

        with self.unreduced():
            if self.accumulator is None:
                return reduce_and_update(gradients)
            # Variables cannot be made inside a branch.
            compat.build(optimizer, variables)
            due, totals = self.accumulator.add(gradients, variables)
            counter = compat.pass_counter(optimizer)
            return either(due, lambda: reduce_and_update(totals), lambda: counter.assign_add(1))


def distribution_of(optimizer: Any) -> Distribution | None:
    return vars(optimizer).get("_roundel") if compat.is_optimizer(optimizer) else None
