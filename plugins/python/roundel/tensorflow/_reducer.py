"""Reduces a step's gradients, for the tape and for every kind of optimizer."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from .._ops.operations import ALLREDUCE, MAX_GROUPED
from .._runtime.process_sets import id_of
from .._training.settings import Settings, identity_of, name_for, split
from . import _kernels, _xla
from ._collectives import reduce_together, reduction_spec
from ._tracing import unique


class Reducer(Settings):
    def __call__(
        self, gradients: Sequence[Any], variables: Sequence[Any], generic_names: bool = False
    ) -> list[Any]:
        local, results, shared = self.locals(), list(gradients), []
        for place, (gradient, variable) in enumerate(zip(gradients, variables)):
            if gradient is None:
                continue
            if identity_of(variable) in local:
                results[place] = self._scale_local(gradient)
            else:
                results[place] = self._prepare(gradient, variable)
                shared.append(place)

        factor = self.gradient_predivide_factor
        spec = reduction_spec(ALLREDUCE, self.op, 1 / factor, factor, self.process_set)
        names = [name_for(place, each, generic_names) for place, each in enumerate(variables)]
        for unit in self._units(shared, variables):
            reduced = reduce_together(
                spec._replace(names=tuple(unique(names[i]) for i in unit)),
                [results[i] for i in unit],
                self.compression,
                self.device_dense,
                self.device_sparse,
            )
            for place, gradient in zip(unit, reduced):
                results[place] = gradient
        return results

    def _prepare(self, gradient: Any, variable: Any) -> Any:
        if _xla.is_compiling():
            return tf.ensure_shape(tf.convert_to_tensor(gradient), variable.shape)
        return tf.convert_to_tensor(gradient) if self.sparse_as_dense else gradient

    def _scale_local(self, gradient: Any) -> Any:
        if not self.scale_local_gradients:
            return gradient
        members = tf.cast(_kernels.fact("set_size", id_of(self.process_set)), gradient.dtype)
        if isinstance(gradient, tf.IndexedSlices):
            return tf.IndexedSlices(
                gradient.values / members, gradient.indices, gradient.dense_shape
            )
        return gradient / members

    def _units(self, places: list[int], variables: Sequence[Any]) -> Sequence[Sequence[int]]:
        # Each op blocks there, so only those that go together could fuse.
        if tf.executing_eagerly() or _xla.is_compiling():
            return split(places, len(places) // MAX_GROUPED + 1)
        if isinstance(self.groups, int) and self.groups > 0:
            return split(places, self.groups)

        # Otherwise each starts as soon as it is ready, and they fuse as the load demands.
        unit_of = {identity_of(v): -1 - i for i, unit in enumerate(self.groups or []) for v in unit}
        units = collections.defaultdict(list)
        for place in places:
            units[unit_of.get(identity_of(variables[place]), place)].append(place)
        return list(units.values())
