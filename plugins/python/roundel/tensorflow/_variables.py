"""Making every rank's variables and objects the same."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tensorflow as tf

from .._ops import objects as _objects
from .._ops.operations import BROADCAST, MAX_GROUPED
from .._runtime.process_sets import ProcessSet, global_process_set, id_of
from .._training.settings import name_of
from . import _kernels
from ._collectives import on_device
from ._spec import Spec
from ._tracing import unique

# While a group of variables is broadcast, there is a second copy of it.
GROUP_BYTES = 256 << 20


def _in_groups(variables: list[Any]) -> Iterator[range]:
    start = size = 0
    for end, each in enumerate(variables, 1):
        size += (tf.TensorShape(each.shape).num_elements() or 0) * tf.as_dtype(each.dtype).size
        if size >= GROUP_BYTES or end - start == MAX_GROUPED or end == len(variables):
            yield range(start, end)
            start, size = end, 0


def _assign_from_root(
    variables: list[Any], root: int, name: str, process_set: ProcessSet
) -> list[Any]:
    """They match by position, since Keras numbers its layers by what else a rank has built."""
    prefix, assigned = unique(name), []
    for group in _in_groups(variables):
        names = tuple(f"{prefix}/{i}" for i in group)
        values = [_kernels.as_tensor(variables[i], name_of(variables[i]) or "") for i in group]
        spec = Spec(BROADCAST, names, id_of(process_set), root=operator.index(root))
        try:
            values = _kernels.run(spec, values)
        except tf.errors.FailedPreconditionError as error:
            places = re.findall(rf'"{re.escape(prefix)}/(\d+)"', error.message)
            if not places:
                raise
            culprit = name_of(variables[int(places[-1])])
            message = f"{error.message} (on this rank, that is variable {culprit!r})"
            raise tf.errors.FailedPreconditionError(None, None, message) from None
        assigned += [variables[i].assign(value) for i, value in zip(group, values)]
    return assigned


def broadcast_variables(
    variables: Iterable[Any],
    root_rank: int,
    process_set: ProcessSet = global_process_set,
    inplace: bool = False,
) -> Any:
    """Sets the variables to the root's values. They match by position.

    In a version 1 graph it gives the op for that, and elsewhere None. `inplace` has no effect.
    """
    assigned = _assign_from_root(list(variables), root_rank, "variables", process_set)
    return None if tf.executing_eagerly() or tf.inside_function() else tf.group(assigned)


def broadcast_(
    variables: Iterable[Any],
    root_rank: int,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> list[Any]:
    """Sets the variables to the root's values, and returns those."""
    assigned = _assign_from_root(list(variables), root_rank, name or "variables", process_set)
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
    return _objects.broadcast_object(obj, root_rank, name, process_set)


def broadcast_object_fn(
    root_rank: int = 0,
    session: Any = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Callable[[Any], Any]:
    """Returns broadcast_object() with these arguments."""
    return lambda obj: _objects.broadcast_object(obj, root_rank, name, process_set)


def allgather_object(
    obj: Any,
    session: Any = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> list[Any]:
    """As roundel.allgather_object(). It is no op, so `session` has no effect."""
    return _objects.allgather_object(obj, name, process_set=process_set)
