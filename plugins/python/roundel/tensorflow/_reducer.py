"""Reduces a step's gradients, for the tape and for every kind of optimizer."""

from __future__ import annotations

import collections
import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import InitVar, dataclass, field
from typing import Any

import tensorflow as tf

from .._operations import ALLREDUCE, MAX_GROUPED, Average, reduction_code
from .._process_sets import ProcessSet, global_process_set, id_of
from . import _kernels, _xla
from ._collectives import reduce_together, reduction_spec
from ._compression import Compression
from ._tracing import unique
from ._variables import identity_of, name_of


def _split(places: list[int], parts: int) -> list[list[int]]:
    size = len(places)
    return [places[size * i // parts : size * (i + 1) // parts] for i in range(parts)]


def _name_for(place: int, variable: Any, generic: bool) -> str:
    """Keras' numbering of layers, and the start of a path, depend on what else a rank has built and
    on whether it loaded the model. So they are left out, and the place tells variables apart."""
    path = ((not generic and name_of(variable)) or "gradient").split("/")[-2:]
    return "/".join(re.sub(r"_\d+$", "", part) for part in path) + f"[{place}]"


@dataclass
class Reducer:
    """The fields are the arguments of Horovod's that have the same names."""

    device_dense: str = ""
    device_sparse: str = ""
    compression: Any = Compression.none
    sparse_as_dense: bool = False
    op: int = Average
    gradient_predivide_factor: float = 1.0
    num_groups: InitVar[int] = 0
    groups: Any = None
    process_set: ProcessSet = global_process_set
    scale_local_gradients: bool = True

    # By their identities. Holding the variables keeps those from being used again.
    local_variables: dict[int, Any] = field(default_factory=dict, init=False)
    local_layers: list[Any] = field(default_factory=list, init=False)

    def __post_init__(self, num_groups: int) -> None:
        reduction_code(self.op)
        if self.gradient_predivide_factor != 1 and self.op != Average:
            raise ValueError("roundel: gradient_predivide_factor is only for op=Average")
        if num_groups != 0:
            warnings.warn("roundel: use groups in place of num_groups", DeprecationWarning, 4)
            self.groups = num_groups if self.groups is None else self.groups
        is_count = isinstance(self.groups, int) and self.groups >= 0
        if not (self.groups is None or is_count or isinstance(self.groups, list)):
            raise ValueError(
                f"roundel: groups is {self.groups!r}, not a count or a list of lists of variables"
            )

    def keep_local(self, variable: Any) -> None:
        """Leaves this variable's gradient out of the reduction."""
        self.local_variables[identity_of(variable)] = variable

    def keep_layers_local(self, layers: Any) -> None:
        layers = (
            list(layers) if isinstance(layers, Iterable) else [] if layers is None else [layers]
        )
        for layer in layers:
            if not hasattr(layer, "trainable_weights"):
                raise ValueError(f"roundel: local_layers has {layer!r}, which is not a layer")
        self.local_layers += layers

    def locals(self) -> dict[int, Any]:
        """A layer may get its weights only after it was named."""
        weights = [each for layer in self.local_layers for each in layer.trainable_weights]
        return {**self.local_variables, **{identity_of(each): each for each in weights}}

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
        names = [_name_for(place, each, generic_names) for place, each in enumerate(variables)]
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

    def _units(self, places: list[int], variables: Sequence[Any]) -> list[list[int]]:
        # Each op blocks there, so only those that go together could fuse.
        if tf.executing_eagerly() or _xla.is_compiling():
            return _split(places, len(places) // MAX_GROUPED + 1)
        if isinstance(self.groups, int) and self.groups > 0:
            return _split(places, self.groups)

        # Otherwise each starts as soon as it is ready, and they fuse as the load demands.
        unit_of = {identity_of(v): -1 - i for i, unit in enumerate(self.groups or []) for v in unit}
        units = collections.defaultdict(list)
        for place in places:
            units[unit_of.get(identity_of(variables[place]), place)].append(place)
        return list(units.values())
