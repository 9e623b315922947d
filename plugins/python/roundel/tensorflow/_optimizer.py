"""DistributedOptimizer, and its wrapper for the optimizers of version 1."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from .._ops.operations import Adasum, Average
from .._runtime.process_sets import ProcessSet, global_process_set
from ._accumulator import Accumulator
from ._compression import Compression
from ._reducer import Reducer


class _Wrapper(tf.compat.v1.train.Optimizer):  # type: ignore[misc]
    def __init__(
        self, optimizer: Any, name: str | None, use_locking: bool, reducer: Reducer
    ) -> None:
        super().__init__(use_locking, name or f"Distributed{type(optimizer).__name__}")
        self._optimizer = optimizer
        self._reducer = reducer

    def register_local_var(self, var: Any) -> None:
        """Leaves this variable's gradient out of the reduction."""
        self._reducer.keep_local(var)

    def get_slot(self, *arguments: Any, **options: Any) -> Any:
        return self._optimizer.get_slot(*arguments, **options)

    def get_slot_names(self) -> Any:
        return self._optimizer.get_slot_names()

    def variables(self) -> Any:
        return self._optimizer.variables()


class _ReducingGradients(_Wrapper):
    def __init__(self, accumulator: Accumulator | None, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._accumulator = accumulator
        # Whether the gradients that were computed last are to be applied.
        self._due: Any = None

    def compute_gradients(self, *arguments: Any, **options: Any) -> list[tuple[Any, Any]]:
        gradients, variables = zip(*self._optimizer.compute_gradients(*arguments, **options))
        if self._accumulator is None:
            return list(zip(self._reducer(gradients, variables), variables))

        self._due, totals = self._accumulator.add(gradients, variables)
        present = [variable for variable, total in zip(variables, totals) if total is not None]
        sums = [total for total in totals if total is not None]
        reduced = iter(tf.cond(self._due, lambda: self._reducer(sums, present), lambda: sums))
        return [(None if t is None else next(reduced), v) for t, v in zip(totals, variables)]

    def apply_gradients(
        self, grads_and_vars: Any, global_step: Any = None, name: str | None = None
    ) -> Any:
        def step() -> Any:
            return tf.group(self._optimizer.apply_gradients(grads_and_vars, global_step, name))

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
        starts = [tf.raw_ops.DeepCopy(x=variable) for variable in variables]
        with tf.control_dependencies(starts):
            stepped = self._optimizer.apply_gradients(pairs, global_step, name)
        with tf.control_dependencies([stepped]):
            updates = [each.read_value() - start for each, start in zip(variables, starts)]
        combined = self._reducer(updates, variables)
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
    accumulator = Accumulator.for_passes(backward_passes_per_step, average_aggregated_gradients)
    if not isinstance(optimizer, tf.compat.v1.train.Optimizer):
        from ..keras._optimizer import distribute

        return distribute(optimizer, reducer, accumulator)
    if op != Adasum:
        return _ReducingGradients(accumulator, optimizer, name, use_locking, reducer)
    if accumulator is not None:
        raise ValueError("roundel: op=Adasum takes one backward pass a step")
    return _ReducingUpdates(optimizer, name, use_locking, reducer)
