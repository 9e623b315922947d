"""What a distributed optimizer has beside its own state, and what goes before its update."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .._core import MismatchError
from .._ops.operations import Sum
from .._runtime.place import place
from .._runtime.process_sets import count_joins
from .._training.agreement import disagreements, gather, spell_ranks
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
    replica_strategy,
    weigh,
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

    def come_together(self) -> bool:
        """Whether all members reach a first step at once. If not, the drift check guards them."""
        members = self.reducer.process_set
        is_disturbed = place().epoch > 0 or count_joins(members) != self._joins
        return not is_disturbed and members.size() != 1

    def note_alike(self, variables: Sequence[Any], names: Sequence[str | None] = ()) -> None:
        """`names` are the first member's. A variable that Keras has loaded may have another."""
        self._alike.update(map(identity_of, variables))
        self.reducer.agreed_names.update(zip(map(identity_of, variables), names))

    def names_of(self, variables: Sequence[Any]) -> list[str | None]:
        return [self.reducer.agreed_names.get(identity_of(v)) or name_of(v) for v in variables]

    def _start_alike(self, optimizer: Any, variables: list[Any]) -> None:
        """Gives the members the first one's values. In a tf.function that happens as it is traced,
        and so before the first gradient is taken."""
        new = [each for each in variables if identity_of(each) not in self._alike]
        members = self.reducer.process_set
        if not new or not is_eager_outside():
            return
        if not self.come_together():
            self.note_alike(new)
            return

        self.reducer.locals()
        shared = [each for each in new if identity_of(each) not in declared_local]
        compat.build(optimizer, variables)
        if not self.has_started:
            shared += shared_state_of(optimizer, variables)
        self.note_alike(new)
        with outside_graph():
            own = (
                compat.places_in(optimizer, new),
                [has_value(each) for each in shared],
                self.names_of(new),
            )
            found = gather(own, "first step", members)
            outlines = {rank: {"": (at, len(have))} for rank, (at, have, _) in found.items()}
            for ranks in disagreements(outlines).values():
                raise MismatchError(
                    f"roundel: on {spell_ranks(ranks)}, the optimizer was given other variables "
                    f"than on rank {min(found)}, or was built for others, or has other local ones"
                )
            self.note_alike(new, found[min(found)][2])
            haves = [have for _, have, _ in found.values()]
            ready = [each for each, *have in zip(shared, *haves) if all(have)]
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

    @contextlib.contextmanager
    def _adding_up(self) -> Iterator[None]:
        """Under tf.distribute, each replica's loss is already divided by the global batch."""
        earlier, self.reducer.op = self.reducer.op, Sum
        try:
            yield
        finally:
            self.reducer.op = earlier

    def reduce(self, gradients: list[Any], variables: list[Any], places: Any) -> list[Any]:
        """For gradients that are to come to step() later, which then leaves them as they are."""
        own = weigh(gradients, variables)
        return self.reducer(own, variables, None, places, self._keeps_repeats)

    def step(
        self,
        optimizer: Any,
        gradients: list[Any],
        variables: list[Any],
        update: Callable[[list[Any]], Any],
        is_stateless: bool = False,
    ) -> Any:
        if (strategy := replica_strategy()) is not None:
            with strategy.extended.alone(), self._adding_up():
                return self.step(optimizer, gradients, variables, update, is_stateless)
        if self._is_stepping:
            with self.unreduced():
                return update(gradients)
        if is_stateless and self.accumulator is not None:
            raise ValueError("roundel: stateless_apply() cannot keep backward_passes_per_step")
        if not is_stateless:
            self._start_alike(optimizer, variables)
        gradients = weigh(gradients, variables)

        def reduce_and_update(own: list[Any]) -> Any:
            places = None if is_stateless else compat.places_in(optimizer, variables)
            return update(self.reducer(own, variables, self._checks, places, self._keeps_repeats))

        with self.unreduced():
            if self.accumulator is None:
                return reduce_and_update(gradients)
            # Variables cannot be made inside a branch.
            compat.build(optimizer, variables)
            due, totals = self.accumulator.add(gradients, variables)
            counter = compat.pass_counter(optimizer)

            def take_step() -> Any:
                if not compat.skips_without_counting(optimizer):
                    return reduce_and_update(totals)
                # A step that the loss scaler skips must not leave its earlier passes counted.
                ops = compat.package_of(optimizer).ops
                before = ops.add(counter, 0)
                reduce_and_update(totals)
                return counter.assign(
                    ops.where(ops.equal(counter, before), before - (self.passes - 1), counter)
                )

            return either(due, take_step, lambda: counter.assign_add(1))


def distribution_of(optimizer: Any) -> Distribution | None:
    return vars(optimizer).get("_roundel") if compat.is_optimizer(optimizer) else None
