"""Samples of what a pipeline depends on beside its sources, for comparing the ranks' pipelines."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from .._training import inputs
from ._stages import Stage, nodes_of

_SAMPLED_FILES, _SAMPLED_BYTES = 4, 4096


def _sample(values: Any) -> Any:
    values = np.atleast_1d(values)
    return inputs.excerpt(values[inputs.sampled_rows(len(values))])


def _sources(last: Stage) -> list[Any]:
    found = [tf.nest.flatten(each.arguments) for each in last.walk() if each.kind == "source"]
    return [each for its in found for each in its if each.dtype not in (tf.variant, tf.resource)]


def _table(handle: Any, nodes: list[Any]) -> Iterator[Any]:
    """Only the ops that use a table say which types it has, and the handle may be no table."""
    lookups = [each.attr for each in nodes if each.op == "LookupTableFindV2"]
    for keys, values in sorted({(each["Tin"].type, each["Tout"].type) for each in lookups}):
        with contextlib.suppress(tf.errors.OpError):
            table = tf.raw_ops.LookupTableExportV2(table_handle=handle, Tkeys=keys, Tvalues=values)
            order = np.argsort(table.keys.numpy())
            yield from (_sample(each.numpy()[order]) for each in table)


def _captures(stage: Stage) -> Iterator[Any]:
    nodes = nodes_of(stage)
    for each in stage.function.function.captured_inputs:
        if each.dtype == tf.resource:
            yield from _table(each, nodes)
        elif each.dtype != tf.variant:
            yield _sample(each.numpy())
    constants = [each.attr["value"].tensor for each in nodes if each.op == "Const"]
    # The functions of a graph come in no fixed order. Texts have paths and names of ops in them.
    numbers = [tf.make_ndarray(each) for each in constants if each.dtype != tf.string]
    samples = [_sample(each) for each in numbers if each.size > 2]
    yield from sorted(samples, key=lambda each: (each.shape, each.tobytes()))


def _start_of_file(path: bytes) -> Any:
    """Text that is no local file's name gives nothing."""
    if not os.path.isfile(path):
        return np.empty(0)
    with open(path, "rb") as file:
        return np.frombuffer(file.read(_SAMPLED_BYTES), np.uint8)


def what_functions_use(last: Stage) -> list[Any]:
    """Their tensors and vocabularies, and the starts of some of the files."""
    found = [each for stage in last.walk() if stage.function for each in _captures(stage)]
    for texts in (each for each in _sources(last) if each.dtype == tf.string):
        flat = tf.reshape(texts, [-1])
        chosen = tf.gather(
            flat, np.linspace(0, len(flat) - 1, min(len(flat), _SAMPLED_FILES), dtype=int)
        )
        found += [_start_of_file(each) for each in chosen.numpy()]
    return found


def has_same_files_in_other_order(last: Stage) -> bool:
    """As image_dataset_from_directory() gives without a seed. It is a collective."""
    sources = _sources(last)
    is_list = all(each.shape.rank <= 1 for each in sources)
    is_list &= any(each.dtype == tf.string for each in sources)
    own = [_sample(np.sort(np.atleast_1d(each.numpy()))) for each in sources] if is_list else []
    return not inputs.ranks_that_differ(own) and is_list
