"""The parts of a Keras 3 optimizer that have to know of shares. Without any, each is Keras' own."""

from __future__ import annotations

from typing import Any

import keras

from ..._ops.operations import Min
from .._backend import outside_graph, to_numpy
from .._compat import variables_of
from . import _backend as backend
from ._shares import shares_for, shares_of
from ._variables import assign_whole, mark, table_of, whole_shape


class Sharding:
    _iterations: Any
    add_variable: Any
    clipnorm: float | None
    global_clipnorm: float | None
    gradient_accumulation_steps: int | None
    variables: list[Any]

    @property
    def _plain(self) -> Any:
        return super()

    def _own_shares(self) -> Any:
        """A loss scaler has none."""
        return vars(self).get("_roundel_shares")

    # Slots

    def build(self, variables: Any) -> None:
        shares = shares_for(self, variables)
        self._plain.build(variables)
        if shares is not None:
            shares.adopt_slots(self)

    def add_variable_from_reference(
        self, reference_variable: Any, name: str | None = None, initializer: Any = "zeros"
    ) -> Any:
        """A whole slot, even for a moment, would set the peak of memory."""
        shares = self._own_shares()
        layout = shares and shares.layout_for(reference_variable)
        is_table = layout is not None and layout.table is not None
        if layout is None or name == "average" or (is_table and name != "gradient_accumulator"):
            return self._plain.add_variable_from_reference(reference_variable, name, initializer)

        name = f"{reference_variable.path.replace('/', '_')}_{name}"
        slot = self.add_variable((), initializer, reference_variable.dtype, name=name)
        if not is_table:
            with outside_graph():
                first = keras.ops.full((len(layout.span),), float(to_numpy(slot)), slot.dtype)
                mark(slot, layout)
                backend.fill(slot, first)
        return slot

    # The update

    def check_finite(self, grads: Any) -> Any:
        """This is a loss scaler's. All ranks have to skip the same steps."""
        own = self._plain.check_finite(grads)
        if shares_of(self) is None:
            return own
        return backend.combine(keras.ops.cast(own, "float32"), "gradients/finite", Min) > 0

    def _backend_apply_gradients(self, grads: Any, trainable_variables: Any) -> None:
        if (shares := self._own_shares()) is not None:
            grads, shares.variables = list(grads), list(trainable_variables)
            if steps := self.gradient_accumulation_steps:
                shares.accumulate_update(grads, keras.ops.equal((self._iterations + 1) % steps, 0))
        self._plain._backend_apply_gradients(grads, trainable_variables)

    def _backend_increment_gradient_accumulators(self, grads: Any, acc_grads: Any) -> None:
        """A table's stays a zero, since its gradient is the total already."""
        if (shares := self._own_shares()) is not None:
            places = [i for i, each in enumerate(shares.variables) if table_of(each) is None]
            grads, acc_grads = [grads[i] for i in places], [acc_grads[i] for i in places]
        if grads:
            self._plain._backend_increment_gradient_accumulators(grads, acc_grads)

    def _clip_gradients(self, grads: Any) -> Any:
        shares, limit = self._own_shares(), self.clipnorm or self.global_clipnorm
        if shares is None or not limit or limit < 0:
            return self._plain._clip_gradients(grads)
        ops, squares = keras.ops, shares.squared_norms(grads)
        if self.global_clipnorm:
            squares = [ops.sum(ops.stack(squares))] * len(squares)
        # A norm that is not finite spoils all that it is for, as it does in Keras.
        factors = [limit / ops.maximum(ops.sqrt(each), limit) + (each - each) for each in squares]
        return [ops.multiply(each, ops.cast(by, each.dtype)) for each, by in zip(grads, factors)]

    def _apply_weight_decay(self, variables: Any) -> None:
        if self._own_shares() is None:
            self._plain._apply_weight_decay(variables)

    def _backend_update_step(
        self, grads: Any, trainable_variables: Any, learning_rate: Any
    ) -> None:
        if (shares := self._own_shares()) is None:
            self._plain._backend_update_step(grads, trainable_variables, learning_rate)
            return
        with shares.narrowed(self):
            self._plain._apply_weight_decay(trainable_variables)
            self._plain._backend_update_step(grads, trainable_variables, learning_rate)

    # Keras' own files, and TensorFlow's

    def save_own_variables(self, store: Any) -> None:
        shares, variables = shares_of(self), variables_of(self)
        if shares is None and len(variables) == len(self.variables):
            self._plain.save_own_variables(store)
            return
        if shares is not None:
            shares.require_whole()
        for place, each in enumerate(variables):
            store[str(place)] = to_numpy(each).reshape(whole_shape(each))

    def load_own_variables(self, store: Any) -> None:
        shares, variables = shares_of(self), variables_of(self)
        is_plain = shares is None and len(variables) == len(self.variables)
        if is_plain or len(store.keys()) != len(variables):
            self._plain.load_own_variables(store)
            return
        if shares is not None:
            shares.lay_out()
        digests = [assign_whole(each, store[str(i)]) for i, each in enumerate(variables)]
        if shares is not None:
            shares.origin = hash(tuple(digests))

    def _trackable_children(self, *arguments: Any, **options: Any) -> Any:
        if (shares := shares_of(self)) is not None:
            shares.require_whole()
        return self._plain._trackable_children(*arguments, **options)
