"""The drift check, as ops that run beside a step's gradients. plugins/xla/drift.h has the
comparison."""

from __future__ import annotations

import functools
import itertools
import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from .._runtime.process_sets import ProcessSet, id_of
from .._training.drift import SAMPLE_WIDTH, VARIABLES_PER_STEP, Rotation
from . import _xla
from ._compat import indexed_case
from ._library import ops
from ._names import name_of, unique
from ._tracing import add_op

Settings = Callable[[], Mapping[str, Any]]

_keys = itertools.count()


def _fold(values: Any) -> Any:
    """Sums, unlike a checksum, stay close when processors round differently."""
    if values.dtype.is_complex:
        values = tf.math.real(values) + tf.math.imag(values)
    flat = tf.cast(tf.reshape(values, [-1]), tf.float32)
    missing = -flat.shape[0] % SAMPLE_WIDTH
    flat = tf.pad(flat, [[0, missing]]) if missing else flat
    return tf.reduce_sum(tf.reshape(flat, [-1, SAMPLE_WIDTH]), 0)


class Check:
    """For one list of variables. It does not keep them alive."""

    def __init__(
        self,
        variables: Sequence[Any],
        are_sparse: Sequence[bool],
        members: ProcessSet,
        settings: Settings,
    ) -> None:
        self._variables = [weakref.ref(each) for each in variables]
        self._are_sparse = are_sparse
        self._members = members
        self._settings = settings
        self._key = next(_keys) % tf.int32.max
        self._rotation = Rotation(len(variables))
        self._functions: dict[int, Any] = {}

    def _window(self, place: int, turn: Any) -> Any:
        variable: Any = self._variables[place]()
        shape = variable.shape.as_list()
        length, windows = self._rotation.window(shape)
        if windows == 1:
            return tf.convert_to_tensor(variable)
        start = tf.minimum(turn // self._rotation.turns % windows * length, shape[0] - length)
        # Reading a whole variable that is updated by rows would copy it.
        if self._are_sparse[place]:
            return tf.gather(variable, start + tf.range(length))
        return tf.slice(variable, [start, *[0] * (len(shape) - 1)], [length, *shape[1:]])

    def _sample(self, step: int, turn: Any) -> Any:
        rows = [_fold(self._window(place, turn)) for place in self._rotation.places(step)]
        return tf.concat([*rows, tf.zeros((VARIABLES_PER_STEP - len(rows)) * SAMPLE_WIDTH)], 0)

    def _add_ops(self, name: str, after: Sequence[Any] = ()) -> Any:
        if _xla.is_compiling():
            key = tf.constant(self._key)
            [turn] = _xla.call("roundel_drift_turn", [key], [_xla.NUMBER], str(self._key))
        else:
            turn = add_op(lambda: ops.roundel_drift_turn(self._key))
        branches = [functools.partial(self._sample, i, turn) for i in range(self._rotation.turns)]
        if len(branches) == 1:
            sample = branches[0]()
        else:
            sample = indexed_case(turn % len(branches), branches, lower_using_switch_merge=False)

        settings = self._settings()
        numbers = [
            tf.cast(math.nan if each is None else each, tf.float32) for each in settings.values()
        ]
        values = tf.concat([tf.stack(numbers), sample], 0) if numbers else sample
        counts = len(numbers), len(self._variables)
        awaits_update = int(tf.compat.v1.executing_eagerly_outside_functions())
        header = tf.stack([self._key, turn, id_of(self._members), *counts, awaits_update])
        names = [name, *settings, *(name_of(each()) or "a variable" for each in self._variables)]
        labels = "\n".join(each.replace("\n", " ") for each in names)
        if _xla.is_compiling():
            return _xla.call("roundel_compare_replicas", [header, values], [_xla.NUMBER], labels)[0]
        message = add_op(lambda: ops.roundel_compare_replicas(header, values, labels=labels))
        with tf.control_dependencies(list(after)):
            return add_op(lambda: ops.roundel_report_drift(message))

    def run(self, name: str, after: Sequence[Any]) -> Any:
        """In a graph, it gives a tensor that is ready once the check has passed."""
        if not tf.executing_eagerly():
            return self._add_ops(unique(name), after)
        # One call is much quicker than thirty eager ops. A trace has its process set's id.
        number = id_of(self._members)
        if number not in self._functions:
            add_ops = weakref.WeakMethod(self._add_ops)
            function = tf.function(lambda: add_ops()(name))  # type: ignore[misc]
            self._functions[number] = function.get_concrete_function()
        try:
            return self._functions[number]()
        except tf.errors.OpError as error:
            # The stack of a function that the program never wrote would only mislead.
            _, found, rest = error.message.rpartition("roundel: ")
            message = found + rest.partition("\n")[0] if found else error.message
            raise type(error)(None, None, message) from None


class Checks:
    """One for each list of variables that comes, until one of those is gone."""

    def __init__(self, settings: Settings = dict) -> None:
        self._settings = settings
        self._checks: dict[tuple[int, ...], Check] = {}

    def of(
        self, variables: Sequence[Any], are_sparse: Sequence[bool], members: ProcessSet
    ) -> Check:
        key = (id(members), *map(id, variables))
        if key not in self._checks:
            self._checks[key] = Check(variables, are_sparse, members, self._settings)
            for each in variables:
                weakref.finalize(each, _forget, weakref.ref(self), key)
        return self._checks[key]

    def forget(self, key: tuple[int, ...]) -> None:
        self._checks.pop(key, None)


def _forget(checks: weakref.ref[Checks], key: tuple[int, ...]) -> None:
    if (found := checks()) is not None:
        found.forget(key)
