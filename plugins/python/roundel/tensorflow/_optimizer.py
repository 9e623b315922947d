"""DistributedOptimizer, and its wrapper for the optimizers of version 1."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from .._ops.operations import Adasum, Average
from .._runtime.process_sets import ProcessSet, global_process_set
from ._accumulator import Accumulator
from ._compression import Compression
from ._drift import Checks
from ._names import identity_of, name_of
from ._origin import origin_of
from ._reducer import Reducer, is_reduced


class _Wrapper(tf.compat.v1.train.Optimizer):  # type: ignore[misc]
    def __init__(
        self, optimizer: Any, name: str | None, use_locking: bool, reducer: Reducer
    ) -> None:
        super().__init__(use_locking, name or f"Distributed{type(optimizer).__name__}")
        self._optimizer = optimizer
        self._reducer = reducer
        self._checks = Checks()

    def __repr__(self) -> str:
        """TensorFlow Recommenders Addons knows a distributed optimizer by the last word."""
        return f"<{type(self._optimizer).__name__}, distributed as by horovod>"

    def register_local_var(self, var: Any) -> None:
        """Leaves this variable's gradient out of the reduction, and its value to each rank."""
        self._reducer.keep_local(var)

    def get_slot(self, *arguments: Any, **options: Any) -> Any:
        return self._optimizer.get_slot(*arguments, **options)

    def get_slot_names(self) -> Any:
        return self._optimizer.get_slot_names()

    def variables(self) -> Any:
        return self._optimizer.variables()


class _ReducingGradients(_Wrapper):
    """compute_gradients() reduces, so that the program clips what one process would."""

    def __init__(self, accumulator: Accumulator | None, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._accumulator = accumulator
        # The variables whose gradients were reduced and not yet applied, and whether they are due.
        self._computed: set[int] = set()
        self._due: Any = None

    def _reduce(self, gradients: Sequence[Any], variables: Sequence[Any]) -> list[Any]:
        if self._accumulator is None:
            return self._reducer(gradients, variables, self._checks)

        self._due, totals = self._accumulator.add(gradients, variables)
        present = [variable for variable, total in zip(variables, totals) if total is not None]
        sums = [total for total in totals if total is not None]
        results = tf.cond(self._due, lambda: self._reducer(sums, present, None), lambda: sums)
        reduced = iter(self._reducer.checked(tf.nest.flatten(results), present, self._checks))
        return [None if each is None else next(reduced) for each in totals]

    def compute_gradients(self, *arguments: Any, **options: Any) -> list[tuple[Any, Any]]:
        gradients, variables = zip(*self._optimizer.compute_gradients(*arguments, **options))
        self._computed.update(map(identity_of, variables))
        return list(zip(self._reduce(gradients, variables), variables))

    def _needs_reducing(self, gradient: Any, variable: Any) -> bool:
        """An average may be taken twice, but neither a sum nor an accumulation."""
        may_repeat = self._reducer.op == Average and self._accumulator is None
        was_computed = identity_of(variable) in self._computed
        if tf.executing_eagerly():
            return not is_reduced(gradient) and (may_repeat or not was_computed)
        found = origin_of(gradient)
        if (
            found.from_collectives
            and not found.from_data
            and (found.from_gradients or not may_repeat)
        ):
            return False
        if not may_repeat and (found.from_gradients or was_computed):
            raise ValueError(
                f"roundel: compute_gradients() has reduced the gradient of {name_of(variable)!r}, "
                "and apply_gradients() was given one that also depends on this rank's data; add "
                "that term to the loss, or take all gradients from tf.gradients()"
            )
        return True

    def apply_gradients(
        self, grads_and_vars: Any, global_step: Any = None, name: str | None = None
    ) -> Any:
        pairs = list(grads_and_vars)
        own = [
            place
            for place, (gradient, variable) in enumerate(pairs)
            if gradient is not None and self._needs_reducing(gradient, variable)
        ]
        if own:
            gradients, variables = zip(*(pairs[place] for place in own))
            for place, pair in zip(own, zip(self._reduce(gradients, variables), variables)):
                pairs[place] = pair
        self._computed.difference_update(identity_of(variable) for _, variable in pairs)

        def step() -> Any:
            return tf.group(self._optimizer.apply_gradients(pairs, global_step, name))

        def skip() -> Any:
            return tf.no_op() if global_step is None else tf.group(global_step.assign_add(1))

        return step() if self._due is None else tf.cond(self._due, step, skip)


class _ReducingUpdates(_Wrapper):
    """Adasum combines the steps that the ranks' optimizers took, and not their gradients."""

    def compute_gradients(self, *arguments: Any, **options: Any) -> Any:
        return self._optimizer.compute_gradients(*arguments, **options)

    def apply_gradients(
        self, grads_and_vars: Any, global_step: Any = None, name: str | None = None
    ) -> Any:
        pairs = [pair for pair in grads_and_vars if pair[0] is not None]
        variables = [variable for _, variable in pairs]
        checked = self._reducer.checked([each for each, _ in pairs], variables, self._checks)
        with tf.control_dependencies(checked):
            starts = [tf.raw_ops.DeepCopy(x=variable) for variable in variables]
        with tf.control_dependencies(starts):
            stepped = self._optimizer.apply_gradients(pairs, global_step, name)
        with tf.control_dependencies([stepped]):
            updates = [each.read_value() - start for each, start in zip(variables, starts)]
        combined = self._reducer(updates, variables, None)
        return tf.group([v.assign(start + u) for v, start, u in zip(variables, starts, combined)])


def DistributedOptimizer(
    optimizer: Any,
    name: str | None = None,
    use_locking: bool = False,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Any = Compression.none,
    sparse_as_dense: bool = False,
    backward_passes_per_step: int = 1,
    op: int = Average,
    gradient_predivide_factor: float = 1.0,
    average_aggregated_gradients: bool = False,
    num_groups: int = 0,
    groups: Any = None,
    process_set: ProcessSet = global_process_set,
    scale_local_gradients: bool = True,
) -> Any:
    """Makes an optimizer step by the members' average gradient.

    It changes and gives a Keras optimizer, and gives a wrapper for one of version 1. From then on
    each step is a collective, which every member takes part in. The result also has
    register_local_var(var).
    """
    reducer = Reducer(
        device_dense,
        device_sparse,
        compression,
        sparse_as_dense,
        op,
        gradient_predivide_factor,
        num_groups,
        groups,
        process_set,
        scale_local_gradients,
    )
    passes = backward_passes_per_step, average_aggregated_gradients
    if not isinstance(optimizer, tf.compat.v1.train.Optimizer):
        from ..keras._api import distribute_patched

        return distribute_patched(optimizer, reducer, *passes)
    accumulator = Accumulator.for_passes(*passes)
    if op != Adasum:
        return _ReducingGradients(accumulator, optimizer, name, use_locking, reducer)
    if accumulator is not None:
        raise ValueError("roundel: op=Adasum takes one backward pass a step")
    return _ReducingUpdates(optimizer, name, use_locking, reducer)
