"""What a sharded optimizer has beside its own state, and how its gradients become shares."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import keras
from keras import ops

from ..._ops.operations import Sum
from ..._runtime.sharded import Sharded, sharded_of
from ..._sharding import state
from ..._training.settings import name_for
from .. import _compat as optimizers
from .._backend import outside_graph, to_numpy
from . import _backend as backend
from . import _compat as compat
from ._variables import Layout, assign_whole, mark, table_of

_ELEMENTWISE = ["Adadelta", "Adagrad", "Adam", "Adamax", "Ftrl", "Lion", "Nadam", "RMSprop", "SGD"]

# By the id of a table's variable: some of this rank's rows, and their gradients.
Touched = dict[int, tuple[Any, Any]]


def is_known_elementwise(optimizer: Any) -> bool:
    known = {getattr(keras.optimizers, each).update_step for each in _ELEMENTWISE}
    return type(optimizer).update_step in known


def _require_elementwise(optimizer: Any, what: str) -> None:
    compat.check(what)
    state.check_elementwise(optimizer, is_known_elementwise(optimizer), what)


def shares_of(optimizer: Any) -> Shares | None:
    found: Shares | None = vars(optimizers.inner_of(optimizer)).get("_roundel_shares")
    return found


def _adopt(optimizer: Any) -> Shares:
    inner = optimizers.inner_of(optimizer)
    if (shares := shares_of(inner)) is None:
        shares = vars(inner)["_roundel_shares"] = Shares(inner)
    return shares


def shard_state_of(optimizer: Any) -> None:
    _require_elementwise(optimizers.inner_of(optimizer), "shard_state")
    backend.refuse_strategy("shard_state")
    shares = _adopt(optimizer)
    shares.shards_state = True
    shares.adopt_slots(optimizer)


def shares_for(optimizer: Any, variables: Sequence[Any]) -> Shares | None:
    """It is None if nothing is sharded."""
    inner = optimizers.inner_of(optimizer)
    if any(map(table_of, variables)):
        _require_elementwise(inner, "a ShardedEmbedding")
        if inner.use_ema:
            raise ValueError("roundel: use_ema would go through a whole ShardedEmbedding each step")
        _adopt(inner)
    return shares_of(inner)


class Shares(Sharded):
    def __init__(self, optimizer: Any) -> None:
        self.shards_state = False
        # The variables of the update that is under way, and the rows of the tables among them.
        self.variables: list[Any] = []
        self._rows: dict[int, Any] = {}
        with outside_graph():
            self._blank = keras.Variable(ops.zeros((1,), "float32"), name="blank")
        self._totals: dict[int, backend.RowTotals] = {}
        super().__init__(f"{type(optimizer).__name__}'s state")

    def layout_for(self, variable: Any) -> Layout | None:
        """That of its slots."""
        if (table := table_of(variable)) is not None:
            return Layout(self, table.shape, table)
        is_sharded = self.shards_state and state.is_worth_sharding(variable.shape)
        if not is_sharded or compat.is_overwritten_by_gradient(variable):
            return None
        return Layout(self, tuple(variable.shape), None)

    # Slots

    def adopt_slots(self, optimizer: Any) -> None:
        """Those that were made before it was sharded. A moving average replaces the weights, so it
        stays whole."""
        inner = optimizers.inner_of(optimizer)
        for variable, slot in optimizers.slots_of(inner, ()) if inner.built else ():
            if slot is None or sharded_of(slot) or slot.name.endswith("_average"):
                continue
            layout = self.layout_for(variable)
            if layout is None or slot.shape != variable.shape:
                continue
            with outside_graph():
                whole = to_numpy(slot) if layout.table is None else None
                mark(slot, layout)
                if whole is not None:
                    self.origin = hash((self.origin, assign_whole(slot, whole)))

    def lay_out(self) -> None:
        super().lay_out()
        for each in self._totals.values():
            each.clear()

    # Gradients

    def take_tables(self, gradients: list[Any], variables: Sequence[Any], op: int) -> Touched:
        """Leaves None in their places. A lookup has reduced them already."""
        touched = {}
        for place, variable in enumerate(variables):
            if (table := table_of(variable)) is None or gradients[place] is None:
                continue
            if (found := backend.rows_and_values(table, gradients[place])) is None:
                raise ValueError(
                    f"roundel: {table.name} has a gradient that came from no lookup; its variable "
                    "has only this rank's rows, so no other layer or loss can use it"
                )
            rows, values = found
            # A distributed tape has applied its own op.
            sums = op == Sum and not backend.is_reduced(gradients[place])
            touched[id(variable)] = rows, values * table.members if sums else values
            gradients[place] = None
        return touched

    def accumulate(self, touched: Touched, variables: Sequence[Any], is_due: Any) -> Touched:
        for each in variables:
            table = table_of(each)
            if table is not None and id(each) in touched.keys() - self._totals.keys():
                self._totals[id(each)] = backend.RowTotals(table, each.dtype)
        keys = [id(each) for each in variables if id(each) in self._totals]
        totals = {key: self._totals[key].add(touched.get(key), is_due) for key in keys}
        return {key: each for key, each in totals.items() if each is not None}

    def put_tables(self, gradients: list[Any], variables: Sequence[Any], touched: Touched) -> None:
        """Keras then scales and checks the rows' values as it does any gradient."""
        for place, variable in enumerate(variables):
            if id(variable) in touched:
                self._rows[id(variable)], gradients[place] = touched[id(variable)]

    def accumulate_update(self, gradients: list[Any], is_due: Any) -> None:
        """For Keras' own accumulation."""
        pairs = zip(self.variables, gradients)
        touched = {id(v): (self._rows[id(v)], each) for v, each in pairs if table_of(v)}
        self.put_tables(gradients, self.variables, self.accumulate(touched, self.variables, is_due))

    def scatter(self, gradients: list[Any], variables: Sequence[Any], reducer: Any) -> None:
        """Replaces each sharded weight's gradient with this rank's share of the reduced one."""
        self.require_current()
        flat, names = {}, []
        for place, (gradient, variable) in enumerate(zip(gradients, variables)):
            if gradient is None or (layout := self.layout_for(variable)) is None:
                continue
            whole = ops.reshape(ops.convert_to_tensor(gradient, sparse=False), (-1,))
            if backend.is_reduced(gradient):
                gradients[place] = backend.mark_reduced(whole[layout.span.start : layout.span.stop])
            else:
                flat[place] = whole
                names.append(name_for(place, variable.name))
        shares = backend.reduce_scatter(list(flat.values()), names, reducer) if flat else []
        for place, each in zip(flat, shares):
            gradients[place] = backend.mark_reduced(each)

    def blank_weight(self) -> tuple[Any, Any]:
        """A reduced gradient and its variable, which are the same on all ranks."""
        return backend.mark_reduced(ops.zeros((1,), "float32")), self._blank

    def squared_norms(self, gradients: Sequence[Any]) -> list[Any]:
        """Of the whole gradients."""
        squares = [ops.cast(ops.sum(ops.square(each)), "float32") for each in gradients]
        places = [place for place, each in enumerate(self.variables) if self.layout_for(each)]
        if places:
            sums = backend.combine(ops.stack([squares[i] for i in places]), "gradients/norms", Sum)
            for index, place in enumerate(places):
                squares[place] = sums[index]
        return squares

    # The update

    @contextlib.contextmanager
    def narrowed(self, optimizer: Any) -> Iterator[None]:
        """Meanwhile each sharded variable is this rank's span of it, or a table's touched rows."""
        tables: list[tuple[Any, Any, Any]] = []
        spans: list[tuple[Any, Any]] = []
        slots = [pair for pair in optimizers.slots_of(optimizer, ()) if sharded_of(pair[1])]
        with contextlib.ExitStack() as stack:

            def hold(variable: Any, values: Any) -> Any:
                return stack.enter_context(backend.holding(variable, values))

            for variable in self.variables:
                if (layout := self.layout_for(variable)) is None:
                    continue
                if layout.table is None:
                    flat = ops.reshape(backend.values_of(variable), (-1,))
                    spans.append(
                        (variable, hold(variable, flat[layout.span.start : layout.span.stop]))
                    )
                    continue
                layout.table.is_trained = True
                rows = self._rows[id(variable)]
                for each in [variable, *(slot for owner, slot in slots if owner is variable)]:
                    tables.append((each, rows, hold(each, backend.take_rows(each, rows))))
            yield

        for variable, rows, held in tables:
            backend.put_rows(variable, rows, backend.read(held))
        backend.gather_into([each for each, _ in spans], [its for _, its in spans], self)
