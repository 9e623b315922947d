"""The Strategy's distributed data sets. Each is a tf.data.Dataset of this replica's batches.

All replicas get as many, so a replica that has no rows in a step gets an empty batch.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from .._core import MismatchError
from .._runtime.place import place
from .._runtime.process_sets import global_process_set
from .._training import inputs
from .._training.agreement import bounds
from .._training.batches import Part, combine, scatter
from . import _batches
from ._pipeline import Pipeline, Way, is_sharded, parts_of
from ._stages import for_elements_of, parse

# Each gets a name of its own, since a function may read from several at once.
_numbers = itertools.count()


def _part_spec(spec: Any, ranks: int | None) -> Any:
    """The number of rows stays known if `ranks` divides it."""
    if not getattr(spec, "shape", None) or not spec.shape.rank:
        return spec
    rows = spec.shape[0]
    shape = [rows // ranks if rows and ranks and rows % ranks == 0 else None, *spec.shape[1:]]
    if isinstance(spec, tf.RaggedTensorSpec):
        return tf.RaggedTensorSpec(shape, spec.dtype, spec.ragged_rank, spec.row_splits_dtype)
    return type(spec)(shape, spec.dtype)


def _from_parts(
    original: Any, open_pass: Callable[[int, str], Iterator[Part]], is_even: bool
) -> Any:
    name, passes = f"data set {next(_numbers)}", itertools.count()

    def generate() -> Iterator[Any]:
        number = next(passes)
        if bounds([number], f"{name}/pass", global_process_set)[0].differ:
            raise MismatchError(
                "roundel: the ranks have read a data set different numbers of times"
            )
        for batch, share in open_pass(number, f"{name}/{number}"):
            yield batch if share.rows else _batches.cut(batch, 0, 0)

    ranks = place().size if is_even else None
    spec = tf.nest.map_structure(lambda each: _part_spec(each, ranks), original.element_spec)
    dataset = tf.data.Dataset.from_generator(generate, output_signature=spec)
    if is_even and original.cardinality() != tf.data.UNKNOWN_CARDINALITY:
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(original.cardinality()))
    # Each item may be a collective, which no rank must start before it is asked.
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    dataset = _batches.without_tuner(dataset).with_options(options)
    vars(dataset)["_roundel_original"] = original
    return dataset


def in_lockstep(own: Any) -> Any:
    """`own` has this replica's batches."""
    own = inputs.sharded(own.prefetch(tf.data.AUTOTUNE))
    is_endless = own.cardinality() == tf.data.INFINITE_CARDINALITY
    if bounds([int(is_endless)], "endless", global_process_set)[0].lowest:
        return own
    return _from_parts(own, lambda _, name: combine(_batches.Elements(own), _batches, name), False)


def _in_pieces(dataset: Any) -> Any:
    """Under tf.distribute, a worker's shard has global batches, and each lasts several steps."""
    ranks = place().size

    def pieces(batch: Any) -> Any:
        rows = _batches.rows_in_graph(batch)
        return tf.data.Dataset.range(ranks).map(
            lambda each: _batches.cut(batch, each * rows // ranks, (each + 1) * rows // ranks)
        )

    is_marked = inputs.is_sharded([each.dataset for each in parse(dataset).walk()])
    return (
        dataset if is_marked else inputs.sharded(dataset.flat_map(for_elements_of(dataset, pieces)))
    )


def divided(dataset: Any) -> Any:
    """`dataset` has global batches."""
    if not isinstance(dataset, tf.data.Dataset):
        raise TypeError(f"roundel: cannot distribute a {type(dataset).__name__} as a data set")
    if is_sharded(dataset, "the data set"):
        return in_lockstep(_in_pieces(dataset))
    pipeline = Pipeline.of(dataset)
    if pipeline is None:
        reads = place().rank == 0
        return _from_parts(
            dataset,
            lambda _, name: scatter(_batches.Elements(dataset) if reads else None, _batches, name),
            True,
        )

    def open_pass(_: int, name: str) -> Iterator[Part]:
        way = pipeline.agree(may_shard_files=True)
        parts = parts_of(pipeline.dataset(), way, name, None)
        pipeline.passes += 1
        return parts

    return _from_parts(dataset, open_pass, pipeline.agree(may_shard_files=True) is not Way.FILES)


def for_keras(data: Any) -> Any:
    """Keras' calls share out their data themselves. It is a collective."""
    if not isinstance(data, tf.data.Dataset):
        return data
    data = vars(data).get("_roundel_original", data)
    return _in_pieces(data) if is_sharded(data, "the data set") else data
