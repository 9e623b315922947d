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
from .._runtime.sharded import sharded_of
from .._sharding.state import check_reduction
from .._training.agreement import disagreements, gather, spell_ranks
from .._training.settings import declared_local
from . import _compat as compat
from ._backend import (
    IS_STATELESS,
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
from ._sharding import _backend as sharding
from ._sharding._shares import Shares, Touched, shares_for
from ._sharding._variables import agree, table_of


def shared_state_of(optimizer: Any, variables: Sequence[Any]) -> list[Any]:
    """Its own variables, but for the slots of those among `variables` that each rank keeps."""
    state = [each for each in compat.variables_of(optimizer) if not sharded_of(each)]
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
        # What reduce() has passed on for each table, by the id of its variable.
        self._table_gradients: dict[int, Any] = {}

        # Keras 3 takes each repeat of a row apart, which matters unless the update is linear.
        package = compat.package_of(inner)
        self._keeps_repeats = compat.is_version_3(package) and not (
            isinstance(inner, package.optimizers.SGD)
            and not (inner.clipnorm or inner.global_clipnorm or inner.clipvalue)
        )

    @property
    def has_started(self) -> bool:
        return bool(self._alike)

    def note_built(self, inner: Any) -> None:
        if IS_STATELESS and self.accumulator is not None and inner.built:
            self.accumulator.build(inner, compat.built_for(inner, ()))  # type: ignore[attr-defined]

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
            agree([*new, *compat.variables_of(optimizer)], min(found))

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
        tables = {
            place: sharding.among_reduced(table, gradients[place])
            for place, table in enumerate(map(table_of, variables))
            if table is not None
        }
        self._table_gradients |= {id(variables[place]): each for place, each in tables.items()}
        own = weigh([None if i in tables else each for i, each in enumerate(gradients)], variables)
        reduced = self.reducer(own, variables, None, places, self._keeps_repeats)
        return [tables.get(place, each) for place, each in enumerate(reduced)]

    def _take_tables(self, shares: Shares, gradients: list[Any], variables: list[Any]) -> Touched:
        check_reduction(self.reducer.op, self.reducer.process_set, "a ShardedEmbedding")
        if shares.shards_state and self.reducer.locals():
            raise ValueError("roundel: shard_state cannot be used with local variables")
        for gradient, variable in zip(gradients, variables):
            if self._table_gradients.pop(id(variable), gradient) is not gradient:
                raise ValueError(
                    f"roundel: the step has changed the gradient of {sharded_of(variable).name}, "
                    "of which this rank has only a share; leave clipping to the optimizer"
                )
        return shares.take_tables(gradients, variables, self.reducer.op)

    def _reduce_shares(
        self, shares: Shares, gradients: list[Any], variables: list[Any], places: Any
    ) -> list[Any]:
        """The settings are compared along with the weights, and a model may have only tables."""
        shares.scatter(gradients, variables, self.reducer)
        gradient, weight = shares.blank_weight()
        own, places = [*gradients, gradient], places and [*places, len(places)]
        return self.reducer(own, [*variables, weight], self._checks, places, self._keeps_repeats)[
            :-1
        ]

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
        if is_stateless and self.accumulator is not None and not IS_STATELESS:
            raise ValueError("roundel: stateless_apply() cannot keep backward_passes_per_step")
        shares = shares_for(optimizer, variables)
        if shares is not None and is_stateless and not IS_STATELESS:
            raise ValueError(f"roundel: stateless_apply() cannot keep the shares of {shares.name}")
        if shares is not None:
            compat.build(optimizer, variables)
            shares.adopt_slots(optimizer)
        if not is_stateless:
            self._start_alike(optimizer, variables)
        touched = {} if shares is None else self._take_tables(shares, gradients, variables)
        gradients = weigh(gradients, variables)

        def reduce_and_update(own: list[Any]) -> Any:
            places = None if is_stateless else compat.places_in(optimizer, variables)
            if shares is None:
                return update(
                    self.reducer(own, variables, self._checks, places, self._keeps_repeats)
                )
            reduced = self._reduce_shares(shares, list(own), variables, places)
            shares.put_tables(reduced, variables, touched)
            return update(reduced)

        with self.unreduced():
            if self.accumulator is None:
                return reduce_and_update(gradients)
            # Variables cannot be made inside a branch.
            compat.build(optimizer, variables)
            due, totals = self.accumulator.add(gradients, variables)
            if shares is not None:
                divisor = self.passes if self.averages_passes else 1
                parts = {key: (rows, each / divisor) for key, (rows, each) in touched.items()}
                touched = shares.accumulate(parts, variables, due)
            counter = compat.pass_counter(optimizer)

            def take_step() -> Any:
                if not compat.skips_without_counting(optimizer):
                    return reduce_and_update(totals)
                # A step that the loss scaler skips must not leave its earlier passes counted.
                ops = compat.package_of(optimizer).ops
                before = ops.add(counter, 0)
                reduce_and_update(totals)
                after = ops.add(counter, 0)
                return counter.assign(
                    ops.where(ops.equal(after, before), before - (self.passes - 1), after)
                )

            changing = [*variables, *compat.variables_of(optimizer)]
            return either(due, take_step, lambda: counter.assign_add(1), changing)


def distribution_of(optimizer: Any) -> Distribution | None:
    return vars(optimizer).get("_roundel") if compat.is_optimizer(optimizer) else None
