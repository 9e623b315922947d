"""A distributed model's steps and batches on TensorFlow."""

from __future__ import annotations

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..._runtime.place import place
from ..._training.shares import (
    Share,
    Weighting,
    current_weighting,
    replicas_summed,
    seed_offset,
    weighting_of,
)
from ...tensorflow import _batches as batches
from ...tensorflow._batch_norm import add_up, whole_moments
from ...tensorflow._dispatch import Dispatcher
from ...tensorflow._gpus import require_own_gpu
from ...tensorflow._strategy_input import for_keras
from .._backend import building, has_our_strategy, identity_of
from .._compat import layers_of
from . import _compat as compat

__all__ = [
    "READS_BEFORE_CALLBACKS",
    "ArrayRows",
    "CompiledStep",
    "add_up",
    "as_given_to_strategy",
    "batches",
    "compile_function",
    "concatenate",
    "draw_apart",
    "iterating",
    "outside_strategy",
    "reduce_when_differentiated",
    "require_own_gpu",
    "set_training",
    "take_step",
    "whole_moments",
]

READS_BEFORE_CALLBACKS = False
# A smaller batch is gathered sooner than another thread could hand it over.
_LEAST_BYTES_READ_AHEAD = 1 << 20
# Each shape of a batch takes a trace of its own, which a loop would not make up for if they vary.
_MOST_LOOPS = 2


def _without_optionals(batch: Any) -> Any:
    """A generator's None comes through tf.data as an empty Optional."""
    return tf.nest.map_structure(
        lambda each: None if isinstance(each, tf.experimental.Optional) else each, batch
    )


def iterating(adapter: Any) -> Callable[[], Iterator[Any]]:
    """Each call of the result starts a pass over the data, as Keras would."""
    dataset = adapter.get_tf_dataset()
    if isinstance(adapter, compat.DatasetAdapter):
        # Even an iterator that is never read draws the seeds of its shuffles.
        return lambda: batches.Elements(dataset)
    untuned = batches.without_tuner(dataset)

    def start_pass() -> Iterator[Any]:
        yield from map(_without_optionals, untuned)

    return start_pass


class ArrayRows:
    """Takes rows from arrays, which are not copied as a whole."""

    def __init__(self, arrays: Any) -> None:
        self._structure = keras.tree.lists_to_tuples(arrays)
        self._arrays = [compat.sliceable(e, "tensorflow") for e in tf.nest.flatten(self._structure)]
        dense = [each for each in self._arrays if isinstance(each, (np.ndarray, tf.Tensor))]
        self._row_bytes = 4 * sum(math.prod(each.shape[1:]) for each in dense)

    def _gather(self, rows: Any) -> Any:
        def gather(array: Any) -> Any:
            if isinstance(array, compat.SparseRows):
                return compat.gather_sparse_rows(array, tf.constant(rows))
            if tf.is_tensor(array):
                return tf.gather(array, rows)
            return None if array is None else tf.convert_to_tensor(np.asarray(array[rows]))

        return tf.nest.pack_sequence_as(self._structure, list(map(gather, self._arrays)))

    def sample(self, rows: Any) -> list[Any]:
        found = tf.nest.flatten(self._gather(rows), expand_composites=True)
        return [each.numpy() for each in found if each is not None]

    def read(self, batches: list[Any]) -> Iterator[Any]:
        """Gives a batch for each array of row numbers."""
        if not batches or len(batches[0]) * self._row_bytes < _LEAST_BYTES_READ_AHEAD:
            yield from map(self._gather, batches)
            return
        with ThreadPoolExecutor(1, "roundel rows") as thread:
            ahead = thread.submit(self._gather, batches[0])
            for rows in batches[1:]:
                batch, ahead = ahead.result(), thread.submit(self._gather, rows)
                yield batch
            yield ahead.result()


@functools.lru_cache(64)
def _as_tensor(weighting: Weighting) -> Any:
    return tf.constant([each or 0 for each in weighting], tf.float64)


def _from_tensor(numbers: Any, has_factor: bool) -> Weighting:
    *counts, weight, inverse, factor = tf.unstack(numbers)
    start, rows, total = (tf.cast(each, tf.int32) for each in counts)
    return Weighting(start, rows, total, weight, inverse, factor if has_factor else None)


def take_step(model: Any, kind: str, batch: Any) -> Any:
    return getattr(model, f"{kind}_step")(batch)


class CompiledStep:
    def __init__(self, model: Any, step: Callable[[Any, Weighting], Any]) -> None:
        self._model = model
        strategy = model.distribute_strategy

        def run(batch: Any, numbers: Any, has_factor: bool) -> Any:
            weighting = _from_tensor(numbers, has_factor) if tf.is_tensor(numbers) else numbers
            graph = tf.compat.v1.get_default_graph()
            if not tf.executing_eagerly() and graph.seed is not None:
                graph.seed += seed_offset()
            return strategy.run(lambda: step(batch, weighting))

        # A collective under XLA needs its shapes at the trace, and XLA compiles each shape anyway.
        self._is_static = model.run_eagerly or model.jit_compile
        self._function: Any = run
        if not model.run_eagerly:
            self._function = tf.function(
                tf.autograph.experimental.do_not_convert(run),
                jit_compile=model.jit_compile,
                reduce_retracing=not self._is_static,
            )
        # The first step may make variables, which a loop cannot.
        self._has_run = False
        self._loops: set[Any] = set()
        self._once = run if model.run_eagerly else Dispatcher(self._function)
        self._loop = Dispatcher(tf.function(self._in_a_loop, autograph=False))

    def _arguments(self, batch: Any, share: Share) -> tuple[Any, ...]:
        weighting = weighting_of(share, place().size)
        numbers = weighting if self._is_static else _as_tensor(weighting)
        return batch, numbers, weighting.factor is not None

    def __call__(self, batch: Any, share: Share) -> Any:
        self._has_run = True
        return self._once(*self._arguments(batch, share))

    def _in_a_loop(self, columns: list[Any], first: Any, *arguments: Any) -> Any:
        stacks, count = list(map(tf.stack, columns)), len(columns[0])

        def step(number: Any) -> Any:
            batch = tf.nest.pack_sequence_as(first, [each[number] for each in stacks])
            return self._function(batch, *arguments)

        def go_on(number: Any) -> list[Any]:
            step(number)
            return [number + 1]

        tf.while_loop(lambda number: number < count - 1, go_on, [0], parallel_iterations=1)
        return step(count - 1)

    def repeat(self, batches: list[Any], share: Share) -> Any:
        """Gives the result for the last. It is one call of TensorFlow if they have one shape."""
        columns = list(zip(*map(tf.nest.flatten, batches)))
        is_uniform = all(
            isinstance(each, tf.Tensor) and each.shape == column[0].shape
            for column in columns
            for each in column
        )
        if is_uniform and self._has_run and not self._model.run_eagerly:
            key = share, *(tuple(column[0].shape) for column in columns)
            if key in self._loops or len(self._loops) < _MOST_LOOPS:
                self._loops.add(key)
                return self._loop(columns, *self._arguments(batches[0], share))
        return [self(each, share) for each in batches][-1]

    def needs_batch_to_build(self) -> bool:
        return not all(each.built for each in layers_of(self._model))

    def build(self, batch: Any, share: Share) -> None:
        """Makes all the variables that a step would, without taking one."""
        if not self._model.run_eagerly:
            with building(self._model):
                self._function.get_concrete_function(*self._arguments(batch, share))
        else:
            compat.build_from(self._model, batch)


def compile_function(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """For a function of one array."""
    compiled = Dispatcher(tf.function(function, autograph=False))
    return lambda array: compiled(tf.constant(array))


def draw_apart() -> None:
    """TensorFlow's ops get their seeds when a step is traced."""


def set_training(model: Any, is_training: bool) -> None:
    """TensorFlow's layers are told at each call."""


def concatenate(parts: list[Any]) -> Any:
    if all(isinstance(each, np.ndarray) and each.shape[1:] == parts[0].shape[1:] for each in parts):
        return np.concatenate(parts)
    return compat.concatenate_tensors(batches.restore(parts))


def as_given_to_strategy(model: Any, data: Any) -> Any:
    return for_keras(data) if has_our_strategy(model) else data


@contextlib.contextmanager
def outside_strategy(model: Any) -> Iterator[None]:
    """The job does all the sharing itself, so a model's Strategy has to do none meanwhile."""
    strategy = model.distribute_strategy
    if not has_our_strategy(model):
        if strategy.num_replicas_in_sync > 1:
            raise ValueError(
                f"roundel: cannot distribute a model that was made under {type(strategy).__name__}"
                "; use roundel.tensorflow.Strategy() in its place, or no strategy"
            )
        yield
        return
    is_inside = tf.distribute.get_strategy() is strategy
    with strategy.extended.alone(), contextlib.nullcontext() if is_inside else strategy.scope():
        yield


class _Thread(threading.local):
    is_in_jacobian = False


_thread = _Thread()


def _summed(replicas: int, gradient: Any, source: Any) -> Any:
    """The average of these is the sum of the replicas' gradients."""
    if gradient is None or not isinstance(source, (tf.Variable, keras.Variable)):
        return gradient
    return tf.math.scalar_mul(replicas, gradient)


def _without_reducing(jacobian: Callable[..., Any]) -> Callable[..., Any]:
    """It takes a gradient for each of this rank's rows."""

    @functools.wraps(jacobian)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        earlier, _thread.is_in_jacobian = _thread.is_in_jacobian, True
        try:
            return jacobian(*arguments, **options)
        finally:
            _thread.is_in_jacobian = earlier

    return wrapper


def _for_the_whole_batch(average: Callable[..., Any]) -> Callable[..., Any]:
    """With a global size it gives this rank's part of the loss, where a mean is expected."""

    @functools.wraps(average)
    def wrapper(
        per_example_loss: Any, sample_weight: Any = None, global_batch_size: Any = None
    ) -> Any:
        loss, weighting = (
            average(per_example_loss, sample_weight, global_batch_size),
            current_weighting(),
        )
        if weighting is None or global_batch_size is None:
            return loss
        return loss * tf.cast(weighting.inverse, loss.dtype) / replicas_summed()

    return wrapper


def reduce_when_differentiated(training: Callable[[], Any]) -> None:
    """While `training` gives a Distribution and variables, a tape reduces their gradients."""
    gradient = tf.GradientTape.gradient

    @functools.wraps(gradient)
    def reduced_gradient(tape: Any, target: Any, sources: Any, *rest: Any, **options: Any) -> Any:
        own = gradient(tape, target, sources, *rest, **options)
        if _thread.is_in_jacobian:
            return own
        if (replicas := replicas_summed()) > 1:
            own = tf.nest.map_structure(functools.partial(_summed, replicas), own, sources)
        if (found := training()) is None:
            return own
        distribution, variables = found
        known = {identity_of(each): place for place, each in enumerate(variables)}
        places = [known.get(identity_of(each)) for each in tf.nest.flatten(sources)]
        if None in places:
            return own
        trained = [variables[each] for each in places]
        return tf.nest.pack_sequence_as(
            own, distribution.reduce(tf.nest.flatten(own), trained, places)
        )

    tf.GradientTape.gradient = reduced_gradient
    tf.GradientTape.jacobian = _without_reducing(tf.GradientTape.jacobian)
    tf.GradientTape.batch_jacobian = _without_reducing(tf.GradientTape.batch_jacobian)
    tf.nn.compute_average_loss = _for_the_whole_batch(tf.nn.compute_average_loss)
