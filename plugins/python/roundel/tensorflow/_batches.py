"""Nests of TensorFlow's tensors as batches of rows."""

from __future__ import annotations

import threading
import weakref
from typing import Any

import numpy as np
import tensorflow as tf

from .._training.batches import common_length


class Elements:
    """An iterator over a data set, which another thread deletes.

    Deleting one can wait for the next time that tf.data's tuner wakes, which is up to a minute
    away. All the other ranks would wait too.
    """

    def __init__(self, dataset: Any) -> None:
        self._held = [iter(dataset)]
        weakref.finalize(self, _clear_on_other_thread, self._held).atexit = False

    def __iter__(self) -> Elements:
        return self

    def __next__(self) -> Any:
        return next(self._held[0])


def _clear_on_other_thread(held: list[Any]) -> None:
    if threading.main_thread().is_alive():
        threading.Thread(target=held.clear, name="roundel iterator").start()


def without_tuner(dataset: Any) -> Any:
    """For a pipeline that has nothing to tune, or to rewrite."""
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    return dataset.with_options(options)


def has_rows(value: Any) -> bool:
    """A scalar belongs to the whole batch."""
    return bool(tf.is_tensor(value) and value.shape.rank != 0)


def _length(value: Any) -> Any:
    return value.nrows() if isinstance(value, tf.RaggedTensor) else tf.shape(value, tf.int64)[0]


def rows_in_graph(batch: Any) -> Any:
    first = next(filter(has_rows, tf.nest.flatten(batch)))
    return tf.cast(_length(first), tf.int64)


def count_rows(batch: Any) -> int:
    return common_length([each.shape[0] for each in tf.nest.flatten(batch) if has_rows(each)])


def _cut(value: Any, start: Any, stop: Any) -> Any:
    if isinstance(value, tf.SparseTensor):
        start, stop = tf.cast(start, tf.int64), tf.cast(stop, tf.int64)
        rest = value.dense_shape[1:]
        corner = tf.concat([[start], tf.zeros_like(rest)], 0)
        part = tf.sparse.slice(value, corner, tf.concat([[stop - start], rest], 0))
        part.set_shape([None, *value.shape[1:]])
        return part
    return value[start:stop] if isinstance(value, np.ndarray) or has_rows(value) else value


def cut(batch: Any, start: Any, stop: Any) -> Any:
    return tf.nest.map_structure(lambda each: _cut(each, start, stop), batch)


def on_host(batch: Any) -> Any:
    return tf.nest.map_structure(
        lambda each: np.asarray(each) if isinstance(each, tf.Tensor) and has_rows(each) else each,
        batch,
    )


def split(batch: Any, ranges: list[range]) -> list[Any]:
    # NumPy cuts far faster than an eager op.
    arrays = on_host(batch)
    return [cut(arrays, each.start, each.stop) for each in ranges]


def restore(part: Any) -> Any:
    return tf.nest.map_structure(
        lambda each: tf.constant(each) if isinstance(each, np.ndarray) else each, part
    )
