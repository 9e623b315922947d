"""Takes a tf.data pipeline apart, and puts it together again.

This reads private attributes of tf.data. A stage that lacks one counts as unknown, and a pipeline
with such a stage is read by one rank as it is, so a change in TensorFlow costs only speed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from ._compat import (
    flat_structure_of,
    from_tensor_list,
    inputs_of_dataset,
    is_stateful,
    to_tensor_list,
)

_INTERLEAVE = "interleave map_func cycle_length block_length"
# For each class: the method that makes it, and those arguments that it keeps as attributes.
_KINDS = {
    "_TensorSliceDataset": "source tensors",
    "_TensorDataset": "source tensors",
    "_RangeDataset": "source start stop step",
    "_MapDataset": "map map_func",
    "_ParallelMapDataset": "map map_func num_parallel_calls",
    "_FilterDataset": "filter predicate",
    "_FlatMapDataset": "flat_map map_func",
    "_InterleaveDataset": _INTERLEAVE,
    "_ParallelInterleaveDataset": f"{_INTERLEAVE} num_parallel_calls",
    "ParallelInterleaveDataset": _INTERLEAVE,
    "_ShuffleDataset": "shuffle buffer_size seed seed2 reshuffle_each_iteration",
    "_BatchDataset": "batch batch_size drop_remainder",
    "_ParallelBatchDataset": "batch batch_size drop_remainder num_parallel_calls",
    "_PaddedBatchDataset": "padded_batch batch_size padded_shapes padding_values drop_remainder",
    "_PrefetchDataset": "prefetch buffer_size",
    "CacheDataset": "cache filename",
    "_RepeatDataset": "repeat count",
    "_TakeDataset": "take count",
    "_SkipDataset": "skip count",
    "_ShardDataset": "shard num_shards index",
    "_AssertCardinalityDataset": "assert_cardinality",
    "_OptionsDataset": "options",
    "_ZipDataset": "zip datasets",
    "_ConcatenateDataset": "concatenate",
}
FILE_READERS = {
    *("TFRecordDataset", "TFRecordDatasetV2", "TextLineDataset", "FixedLengthRecordDatasetV2"),
    *("CSVDataset", "CSVDatasetV2"),
}
# TensorFlow calls these stateful, but they give every rank the same.
_REPEATABLE = FILE_READERS | {
    *("TensorSliceDataset", "TensorDataset", "RangeDataset", "ReadFile", "Assert", "PrintV2"),
    *("LookupTableFindV2", "StatefulPartitionedCall", "If", "While", "Case"),
}


@dataclass(eq=False)
class Stage:
    kind: str
    arguments: dict[str, Any]
    inputs: list[Stage]
    dataset: Any

    def walk(self) -> Iterator[Stage]:
        """This and all that it reads from."""
        yield self
        for each in self.inputs:
            yield from each.walk()

    @property
    def function(self) -> Any:
        return self.arguments.get("map_func") or self.arguments.get("predicate")


def parse(dataset: Any, known: dict[int, Stage] | None = None) -> Stage:
    known = {} if known is None else known
    if id(dataset) not in known:
        # A reader of files only wraps the stage that does its work.
        inner = getattr(dataset, "_impl", dataset)
        kind, *names = _KINDS.get(type(inner).__name__, "unknown").split()
        if not all(hasattr(inner, f"_{name}") for name in names):
            kind, names = "unknown", []
        arguments = {name: getattr(inner, f"_{name}") for name in names}
        if type(inner).__name__ == "ParallelInterleaveDataset" and arguments:
            arguments["num_parallel_calls"] = arguments["cycle_length"]
        inputs = [parse(each, known) for each in inputs_of_dataset(inner)]
        known[id(dataset)] = Stage(kind, arguments, inputs, dataset)
    return known[id(dataset)]


def nodes_of(stage: Stage) -> list[Any]:
    """The ops of its function, and of those that this calls."""
    if stage.function is None:
        return []
    graph = stage.function.function.graph.as_graph_def()
    return [*graph.node, *(node for each in graph.library.function for node in each.node_def)]


def is_repeatable(stage: Stage) -> bool:
    """Whether its function gives every rank the same for the same element."""
    return not any(
        (is_stateful(node.op) and node.op not in _REPEATABLE)
        or "Shuffle" in node.op
        or ("deterministic" in node.attr and node.attr["deterministic"].s == b"false")
        for node in nodes_of(stage)
    )


def calling(stage: Stage) -> Callable[[Any], Any]:
    """Its function as it was traced, for a whole element. Tracing the Python again could give
    something else, as for a closure that was made in a loop."""
    spec, function = stage.inputs[0].dataset.element_spec, stage.function
    return lambda element: from_tensor_list(
        function.output_structure, function.function(*to_tensor_list(spec, element))
    )


def for_elements_of(dataset: Any, function: Callable[[Any], Any]) -> Callable[..., Any]:
    """tf.data spreads a plain tuple over a function's arguments."""
    if type(dataset.element_spec) is tuple:
        return lambda *element: function(element)
    return function


def _shuffle(dataset: Any, arguments: dict[str, Any]) -> Any:
    """The public method makes its own pair of seeds from one."""
    variant = tf.raw_ops.ShuffleDatasetV3(
        input_dataset=tf.data.experimental.to_variant(dataset),
        seed_generator=tf.raw_ops.DummySeedGenerator(),
        **arguments,
        **flat_structure_of(dataset),
    )
    shuffled = tf.data.experimental.from_variant(variant, dataset.element_spec)
    # The variant refers to the earlier stages' functions, but does not keep them alive.
    shuffled._roundel_input = dataset
    return shuffled


def rebuild(stage: Stage, inputs: list[Any], **changes: Any) -> Any:
    """The stage on other inputs. It keeps their order, even if the original was free not to."""
    arguments = stage.arguments | changes
    if stage.kind == "source":
        return stage.dataset
    if stage.kind in ("options", "assert_cardinality"):
        return inputs[0]
    if stage.kind == "zip":
        return tf.data.Dataset.zip(tf.nest.pack_sequence_as(arguments["datasets"], inputs))
    if stage.kind == "prefetch":
        return inputs[0].prefetch(int(arguments["buffer_size"]))
    if stage.kind == "shuffle":
        return _shuffle(inputs[0], arguments)
    for name in {"map_func", "predicate"} & arguments.keys():
        arguments[name] = for_elements_of(inputs[0], calling(stage))
    return getattr(inputs[0], stage.kind)(*inputs[1:], **arguments)
