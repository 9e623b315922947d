"""Marks the waits for a tf.data.Dataset, which happen inside the graph."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from .. import _core
from .._runtime.profiling import INPUT


def _begin() -> Any:
    return np.array(_core.begin_span(None, INPUT, None), np.uint64)


def _end(begun: Any) -> bool:
    _core.end_span(None, INPUT, None, tuple(begun.tolist()))
    return True


def _pass_on(begun: Any, item: Any) -> Any:
    tf.numpy_function(_end, [begun], tf.bool)
    return item


def timed_dataset(dataset: Any) -> Any:
    """A zip asks its inputs in turn, so the first can note the time before the second is asked."""
    ticks = tf.data.Dataset.from_tensors(0).repeat()
    starts = ticks.map(lambda _: tf.numpy_function(_begin, [], tf.uint64))
    # TensorFlow would put its own prefetch at the very end, and the marks behind it.
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    pairs = tf.data.Dataset.zip((starts, dataset.prefetch(tf.data.AUTOTUNE)))
    return pairs.map(_pass_on).with_options(options)
