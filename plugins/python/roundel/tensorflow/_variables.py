"""Making every rank's variables and objects the same."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tensorflow as tf

from .._ops import objects
from .._ops.operations import ALLGATHER, BROADCAST, MAX_GROUPED
from .._runtime.process_sets import ProcessSet, global_process_set, id_of
from .._runtime.sharded import sharded_of
from .._sharding.state import agree
from .._training.layers import deriving_layers
from . import _kernels
from ._collectives import on_device
from ._names import identity_of, name_of, unique
from ._spec import Spec
from ._tables import VariableRows

# While a group of variables is broadcast, there is a second copy of it.
GROUP_BYTES = 256 << 20


def _in_groups(variables: dict[int, Any]) -> Iterator[list[int]]:
    group: list[int] = []
    size = 0
    for place, each in variables.items():
        group.append(place)
        size += (tf.TensorShape(each.shape).num_elements() or 0) * tf.as_dtype(each.dtype).size
        if size >= GROUP_BYTES or len(group) == MAX_GROUPED:
            yield group
            group, size = [], 0
    if group:
        yield group


def _roots_numbers(spec: Spec, variables: list[Any]) -> list[Any]:
    values = [tf.convert_to_tensor(each) for each in variables]
    real = [
        tf.bitcast(each, each.dtype.real_dtype) if each.dtype.is_complex else each
        for each in values
    ]
    real = [_kernels.as_tensor(value, name_of(each) or "") for value, each in zip(real, variables)]
    try:
        results = _kernels.run(spec, real)
    except tf.errors.FailedPreconditionError as error:
        named = [v for v, name in zip(variables, spec.names) if f'"{name}"' in error.message]
        if not named:
            raise
        message = f"{error.message} (on this rank, that is variable {name_of(named[-1])!r})"
        raise tf.errors.FailedPreconditionError(None, None, message) from None
    return [
        tf.bitcast(new, old.dtype) if old.dtype.is_complex else new
        for new, old in zip(results, values)
    ]


def _roots_strings(spec: Spec, variable: Any) -> Any:
    """Only the root knows their length, so it is the one to bring rows to an all-gather."""
    octets = tf.io.decode_raw(tf.io.serialize_tensor(tf.convert_to_tensor(variable)), tf.uint8)
    is_root = tf.cast(tf.equal(_kernels.fact("rank"), spec.root), tf.int32)
    own = octets[: is_root * tf.size(octets)]
    [octets] = _kernels.run(spec._replace(collective=ALLGATHER, root=0), [own])
    every_byte = tf.constant([bytes([each]) for each in range(256)])
    text = tf.strings.reduce_join(tf.gather(every_byte, tf.cast(octets, tf.int32)))
    return tf.ensure_shape(tf.io.parse_tensor(text, tf.string), variable.shape)


def _set_vocabulary(table: Any, root: int, process_set: ProcessSet) -> Any:
    """Keras 2 lists a stand-in for a lookup layer's table among its variables."""
    with tf.init_scope():
        own = [each.numpy() for each in table.get_tensors()]
        table.set_weights(objects.broadcast_object(own, root, "vocabulary", process_set))
        return table.get_tensors()[0]


def assign_from_root(
    variables: list[Any], root: int, name: str, process_set: ProcessSet
) -> list[Any]:
    """They match by position, since Keras numbers its layers by what else a rank has built."""
    prefix, numbers, assigned = unique(name), {}, {}
    spec = Spec(BROADCAST, (), id_of(process_set), root=operator.index(root))
    for place, each in enumerate(variables):
        if sharded_of(each):
            assigned[place] = each
        elif hasattr(each, "get_tensors"):
            assigned[place] = _set_vocabulary(each, root, process_set)
        elif tf.as_dtype(each.dtype).base_dtype == tf.string:
            value = _roots_strings(spec._replace(names=(f"{prefix}/{place}",)), each)
            assigned[place] = each.assign(value)
        else:
            numbers[place] = each
    for group in _in_groups(numbers):
        named = spec._replace(names=tuple(f"{prefix}/{place}" for place in group))
        values = _roots_numbers(named, [variables[place] for place in group])
        assigned |= {place: variables[place].assign(value) for place, value in zip(group, values)}
    if tf.executing_eagerly():
        shares = [each for each in variables if sharded_of(each)]
        agree({sharded_of(each): VariableRows(each) for each in shares}, root)
    return [assigned[place] for place in range(len(variables))]


def _assign_and_derive(
    variables: list[Any], root: int, name: str, process_set: ProcessSet
) -> list[Any]:
    assigned = assign_from_root(variables, root, name, process_set)
    if not tf.compat.v1.executing_eagerly_outside_functions():
        return assigned
    layers = deriving_layers(variables, identity_of)
    # What a layer derives is a constant of the trace, so a function cannot wait until it runs.
    if layers and tf.inside_function():
        weights = {identity_of(each) for layer in layers for each in layer.weights}
        early = [each for each in variables if identity_of(each) in weights]
        with tf.init_scope():
            assign_from_root(early, root, name, process_set)
    with tf.init_scope():
        for each in layers:
            each.finalize_state()
    return assigned


def broadcast_variables(
    variables: Iterable[Any],
    root_rank: int,
    process_set: ProcessSet = global_process_set,
    inplace: bool = False,
) -> Any:
    """Sets the variables to the root's values. They match by position.

    A layer such as Normalization also derives its state from them again.
    In a version 1 graph it gives the op for that, and elsewhere None. `inplace` has no effect.
    """
    assigned = _assign_and_derive(list(variables), root_rank, "variables", process_set)
    return None if tf.executing_eagerly() or tf.inside_function() else tf.group(assigned)


def broadcast_(
    variables: Iterable[Any],
    root_rank: int,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> list[Any]:
    """Sets the variables to the root's values, and returns those."""
    assigned = _assign_and_derive(list(variables), root_rank, name or "variables", process_set)
    return [tf.convert_to_tensor(each) for each in assigned]


def broadcast_global_variables(root_rank: int) -> Any:
    """Gives the op that broadcasts all global variables of a version 1 graph.

    In eager mode it raises RuntimeError.
    """
    if tf.executing_eagerly():
        raise RuntimeError(
            "roundel: there are no global variables in eager mode; use broadcast_variables()"
        )
    return broadcast_variables(tf.compat.v1.global_variables(), root_rank)


class BroadcastGlobalVariablesHook(tf.compat.v1.train.SessionRunHook):  # type: ignore[misc]
    """Broadcasts all global variables when a MonitoredSession has been created."""

    def __init__(self, root_rank: int, device: str = "") -> None:
        self.root_rank = root_rank
        self.device = device
        self.bcast_op: Any = None

    def begin(self) -> None:
        if self.bcast_op is None or self.bcast_op.graph is not tf.compat.v1.get_default_graph():
            with on_device(self.device):
                self.bcast_op = broadcast_global_variables(self.root_rank)

    def after_create_session(self, session: Any, coord: Any) -> None:
        session.run(self.bcast_op)


def broadcast_object(
    obj: Any,
    root_rank: int = 0,
    session: Any = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """As roundel.broadcast_object(). It is no op, so `session` has no effect."""
    return objects.broadcast_object(obj, root_rank, name, process_set)


def broadcast_object_fn(
    root_rank: int = 0,
    session: Any = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Callable[[Any], Any]:
    """Returns broadcast_object() with these arguments."""
    return lambda obj: objects.broadcast_object(obj, root_rank, name, process_set)


def allgather_object(
    obj: Any,
    session: Any = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> list[Any]:
    """As roundel.allgather_object(). It is no op, so `session` has no effect."""
    return objects.allgather_object(obj, name, process_set=process_set)
