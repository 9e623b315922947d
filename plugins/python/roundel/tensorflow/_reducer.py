"""Reduces a step's gradients, for the tape and for every kind of optimizer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from .._ops.operations import ALLGATHER, ALLREDUCE, Average, Sum
from .._runtime.process_sets import id_of
from .._runtime.sharded import sharded_of
from .._sharding import state as sharding
from .._training.feedback import feedback_for
from .._training.groups import plan_groups
from .._training.settings import Settings, declared_local, name_for
from . import _kernels, _xla
from ._accumulator import is_sum_of_slices
from ._collectives import is_large_table, on_device, reduce_together, reduction_spec
from ._compat import unwrap
from ._drift import Checks
from ._names import identity_of, name_of, unique
from ._spec import Spec
from ._table_gradients import among_reduced

MARK = "_roundel_is_reduced"
FEEDBACK = "_roundel_error_feedback"


def is_reduced(gradient: Any) -> bool:
    """Whether it is the very result of a Reducer."""
    return hasattr(gradient, MARK)


def _values_of(gradient: Any) -> Any:
    return gradient.values if isinstance(gradient, tf.IndexedSlices) else gradient


def mark_reduced(gradient: Any) -> Any:
    setattr(gradient, MARK, True)
    setattr(_values_of(gradient), MARK, True)
    return gradient


class Reducer(Settings):
    identity_of = staticmethod(identity_of)

    def __call__(
        self,
        gradients: Sequence[Any],
        variables: Sequence[Any],
        checks: Checks | None,
        places: Sequence[int] | None = None,
        keeps_repeats: bool = False,
        generic_names: bool = False,
    ) -> list[Any]:
        """`places` number the variables in their names, where those are a part of some list.

        With `keeps_repeats`, a row that is in a sparse gradient twice stays there twice.
        """
        local, results, shared = self.locals(), list(gradients), []
        for place, (gradient, variable) in enumerate(zip(gradients, variables)):
            if gradient is None or is_reduced(gradient):
                continue
            if sharded_of(variable):
                results[place] = self._for_table(among_reduced(sharded_of(variable), gradient))
            elif identity_of(variable) in local:
                results[place] = self._scale_local(gradient)
            else:
                results[place] = self._prepare(gradient, variable)
                shared.append(place)

        names = [
            name_for(
                i, None if generic_names else self.agreed_names.get(identity_of(v)) or name_of(v)
            )
            for i, v in zip(places or range(len(variables)), variables)
        ]
        # XLA copies every variable unless the update depends on the sample, as it then does.
        if _xla.is_compiling():
            self._compare(gradients, variables, checks)
            checks = None
        if keeps_repeats and self.op in (Average, Sum):
            for place in [i for i in shared if isinstance(results[i], tf.IndexedSlices)]:
                results[place] = self._gather(results[place], names[place])
                shared.remove(place)
        for unit in self._units(shared, variables):
            tables = [at for at, i in enumerate(unit) if self._skips_rows(gradients[i], results[i])]
            own = [results[i] for i in unit], [names[i] for i in unit]
            reduced = self._reduce(*own, tables, self._feedback_of(variables[unit[0]]))
            for place, gradient in zip(unit, reduced):
                results[place] = gradient
        return self.checked(results, variables, checks)

    def _for_table(self, gradient: Any) -> Any:
        """Its lookups have found the ranks' mean."""
        sharding.check_reduction(self.op, self.process_set, "a ShardedEmbedding")
        if self.op != Sum or not isinstance(gradient, tf.IndexedSlices):
            return gradient
        total = gradient.values * self.process_set.size()
        return tf.IndexedSlices(total, gradient.indices, gradient.dense_shape)

    def checked(
        self, gradients: Sequence[Any], variables: Sequence[Any], checks: Checks | None
    ) -> list[Any]:
        """Compares the replicas, and marks the gradients as reduced."""
        passed = self._compare(gradients, variables, checks)
        # A version 1 graph runs only what its results depend on.
        if passed is not None and not tf.compat.v1.executing_eagerly_outside_functions():
            with tf.control_dependencies([passed]):
                gradients = [each if each is None else tf.identity(each) for each in gradients]
        return [each if each is None else mark_reduced(each) for each in gradients]

    def _compare(
        self, gradients: Sequence[Any], variables: Sequence[Any], checks: Checks | None
    ) -> Any:
        pairs = [(each, unwrap(variable)) for each, variable in zip(gradients, variables)]
        compared = [
            (variable, isinstance(gradient, tf.IndexedSlices))
            for gradient, variable in pairs
            if gradient is not None
            and isinstance(variable, tf.Variable)
            and variable.shape.is_fully_defined()
            and id(variable) not in declared_local
        ]
        if checks is None or not compared:
            return None
        sampled, are_sparse = zip(*compared)
        check = checks.of(sampled, are_sparse, self.process_set)
        return check.run("replicas", [_values_of(each) for each in gradients if each is not None])

    def _skips_rows(self, given: Any, prepared: Any) -> bool:
        """Whether it was sparse until XLA or an Accumulator made it dense."""
        was_sparse = isinstance(given, tf.IndexedSlices) or is_sum_of_slices(given)
        is_dense = not isinstance(prepared, tf.IndexedSlices)
        return was_sparse and is_dense and self.may_skip_zero_rows and is_large_table(prepared)

    def _feedback_of(self, variable: Any) -> int:
        """A tape lasts for one step, so the residuals belong to a unit's first variable."""
        if self.error_feedback and not hasattr(variable := unwrap(variable), FEEDBACK):
            setattr(variable, FEEDBACK, feedback_for(variable, self.compression, self.op))
        return int(self.error_feedback and getattr(variable, FEEDBACK))

    def _reduce(
        self, gradients: list[Any], names: list[str], tables: list[int], error_feedback: int
    ) -> list[Any]:
        factor = self.gradient_predivide_factor
        spec = reduction_spec(ALLREDUCE, self.op, 1 / factor, factor, self.process_set)
        spec = spec._replace(
            names=tuple(map(unique, names)),
            skips_zero_rows=tuple(tables),
            error_feedback=error_feedback,
        )
        return reduce_together(
            spec, gradients, self.compression, self.device_dense, self.device_sparse
        )

    def _gather(self, slices: Any, name: str) -> Any:
        """The slices that one process would have had from all members' rows."""
        members = id_of(self.process_set)
        spec = Spec(ALLGATHER, (unique(name), unique(f"{name}/indices")), members)
        with on_device(self.device_sparse):
            values, indices = _kernels.run(spec, [slices.values, slices.indices])
        if self.op == Average:
            values /= tf.cast(_kernels.fact("set_size", members), values.dtype)
        return tf.IndexedSlices(values, indices, slices.dense_shape)

    def _prepare(self, gradient: Any, variable: Any) -> Any:
        if _xla.is_compiling():
            return tf.ensure_shape(tf.convert_to_tensor(gradient), variable.shape)
        return tf.convert_to_tensor(gradient) if self.sparse_as_dense else gradient

    def _scale_local(self, gradient: Any) -> Any:
        if not self.scale_local_gradients:
            return tf.identity(gradient)
        members = tf.cast(_kernels.fact("set_size", id_of(self.process_set)), gradient.dtype)
        if isinstance(gradient, tf.IndexedSlices):
            return tf.IndexedSlices(
                gradient.values / members, gradient.indices, gradient.dense_shape
            )
        return gradient / members

    def _units(self, places: list[int], variables: Sequence[Any]) -> list[list[int]]:
        # Each op blocks there, so only those that go together could fuse.
        groups = 1 if tf.executing_eagerly() or _xla.is_compiling() else self.groups
        units = plan_groups([variables[each] for each in places], groups, identity_of)
        return [[places[each] for each in unit] for unit in units]
