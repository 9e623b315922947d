"""Divides the work of a tf.data pipeline among the ranks, and keeps its batches as they are.

Every rank runs the start of the pipeline, with rank 0's seeds, and so sees the same elements in the
same order. Each then drops the others' as early as it can: before the maps that decode them.
"""

from __future__ import annotations

import enum
import functools
import itertools
import secrets
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from .._ops.objects import broadcast_object
from .._runtime.place import place
from .._runtime.process_sets import global_process_set
from .._training import inputs
from .._training.agreement import gather
from .._training.batches import Part, combine, scatter
from .._training.shares import share_of
from . import _batches
from ._fingerprint import has_same_files_in_other_order, what_functions_use
from ._stages import (
    FILE_READERS,
    Stage,
    calling,
    for_elements_of,
    is_repeatable,
    nodes_of,
    parse,
    rebuild,
)

# After the batches are made, these do the same to each rank's parts as to the whole.
_KEEP_BATCHES = {"prefetch", "options", "assert_cardinality", "repeat", "take", "skip", "shuffle"}
_KEEP_BATCHES |= {"cache"}
_ONE_FOR_ONE = {"map", "prefetch", "options", "assert_cardinality"}
# The values of the elements decide what these give next.
_READ_VALUES = {"filter", "flat_map", "interleave"}
# With these, every record of the files comes once, whichever rank has which file.
_KEEP_RECORDS = _ONE_FOR_ONE | {"filter", "shuffle", "cache"}
# Ranks that have run out of files make the last batches smaller.
MOST_IMBALANCE = 1.05


class Way(enum.Enum):
    ROWS = "each rank makes its own rows of every batch"
    BATCHES = "the ranks make whole batches in turn, and scatter them"
    FILES = "each rank reads files of its own"


def _excerpts(last: Stage) -> list[Any]:
    found = []
    for stage in last.walk():
        if stage.kind == "source":
            for each in tf.nest.flatten(stage.arguments):
                if each.dtype not in (tf.variant, tf.resource):
                    count = each.shape[0] if each.shape.rank else 0
                    rows = tf.gather(each, inputs.sampled_rows(count)) if count else each
                    found += [np.array(count), inputs.excerpt(rows.numpy())]
        elif stage.kind != "shuffle":
            sizes = [stage.arguments.get(name) for name in ("batch_size", "count")]
            found += [each.numpy() for each in sizes if each is not None]
    return found


def is_sharded(dataset: Any, what: str) -> bool:
    """Whether each rank has rows of its own. If not, all must have the same. It is a collective."""
    last = parse(dataset)
    stages = list(last.walk())
    is_marked = inputs.is_sharded([each.dataset for each in stages])
    shards = [int(each.arguments["index"]) for each in stages if each.kind == "shard"]
    found = gather((is_marked, tuple(shards)), "shards", global_process_set).values()
    if any(marked for marked, _ in found) or len({its for _, its in found}) > 1:
        return True

    # Programs turn this off for data that they have sharded, but also just to silence a warning.
    policy = dataset.options().experimental_distribute.auto_shard_policy
    is_off = policy == tf.data.experimental.AutoShardPolicy.OFF
    if is_off and (inputs.ranks_that_differ(_excerpts(last)) or not _has_rows(stages)):
        return True
    if inputs.ranks_that_differ(_excerpts(last)) and not has_same_files_in_other_order(last):
        inputs.require_same(_excerpts(last), what)
    return False


def _has_rows(stages: list[Stage]) -> bool:
    """Whether the rows are in its sources, which can be compared, and come from no generator."""
    sources = [each for each in stages if not each.inputs]
    return all(each.kind == "source" for each in sources) and all(
        is_repeatable(each) for each in stages if each.kind in _READ_VALUES
    )


def _is_unseeded(stage: Stage) -> bool:
    return stage.kind == "shuffle" and not any(map(int, _seeds_of(stage)))


def _seeds_of(stage: Stage) -> tuple[Any, Any]:
    return stage.arguments["seed"], stage.arguments["seed2"]


def _follows_shuffle(stage: Stage) -> bool:
    return any(
        each.kind == "shuffle" and each.arguments["reshuffle_each_iteration"]
        for each in stage.walk()
    )


def _is_endless(stage: Stage) -> bool:
    return stage.kind == "repeat" and int(stage.arguments["count"]) < 0


def _has_same_order_everywhere(stage: Stage) -> bool:
    if stage.kind in _READ_VALUES:
        return all(map(is_repeatable, stage.walk()))
    if stage.kind == "cache" and stage.arguments["filename"].numpy():
        return False
    # How many seeds these draw depends on how far each rank has read ahead.
    if stage.kind in ("cache", "repeat", "concatenate") and not _is_endless(stage):
        return not _follows_shuffle(stage)
    # Such a shuffle is how programs split off validation data, and only the original has its order.
    if _is_unseeded(stage):
        return bool(stage.arguments["reshuffle_each_iteration"])
    return stage.kind != "unknown"


def _chain(last: Stage, kinds: set[str]) -> tuple[list[Stage], Stage]:
    """The stages of those kinds at the end, in the order of the data, and what they read from."""
    chain: list[Stage] = []
    while last.kind in kinds:
        chain.insert(0, last)
        last = last.inputs[0]
    return chain, last


def _can_batch(stage: Stage) -> bool:
    return all(
        isinstance(each, tf.TensorSpec) and each.shape.is_fully_defined()
        for each in tf.nest.flatten(stage.dataset.element_spec)
    )


def _decoding(batch: Stage) -> tuple[list[Stage], Stage]:
    """The maps before a batch, as far back as their elements can be batched and unbatched."""
    maps, start = _chain(batch.inputs[0], _ONE_FOR_ONE)
    while maps and (maps[0].kind != "map" or not _can_batch(start)):
        start = maps.pop(0)
    return maps, start


def _assign_files(sizes: list[int], rows: list[int]) -> list[list[int]] | None:
    """Gives each rank files in proportion to its rows of a batch, or None if that cannot be."""
    assigned: list[list[int]] = [[] for _ in rows]
    loads = [0.0] * len(rows)
    for file in sorted(range(len(sizes)), key=lambda each: -sizes[each]):
        rank = min(range(len(rows)), key=lambda each: loads[each] + sizes[file] / rows[each])
        assigned[rank].append(file)
        loads[rank] += sizes[file] / rows[rank]
    is_even = all(assigned) and max(loads) <= MOST_IMBALANCE * sum(sizes) / sum(rows)
    return assigned if is_even else None


class _Local:
    """One rank's version of a pipeline, with the state of its shuffles and caches."""

    def __init__(self, last: Stage, seeds: list[Any], may_shard_files: bool) -> None:
        shuffles = [each for each in last.walk() if each.kind == "shuffle"]
        self._changes: dict[Stage, dict[str, Any]] = {
            stage: {"seed": pair[0], "seed2": pair[1]} for stage, pair in zip(shuffles, seeds)
        }
        self._built: dict[Stage, Any] = {}
        self._last, self._here = last, place()
        self._options = last.dataset.options().merge(tf.data.Options())
        self._options.deterministic = True
        self.passes = 0

        self._tail, self._batch = _chain(last, _KEEP_BATCHES)
        self.way = Way.ROWS
        if self._batch.kind != "batch":
            self._tail, self._batch = _chain(last, _ONE_FOR_ONE)
            self.way = Way.BATCHES
        elif may_shard_files and self._take_own_files():
            self.way = Way.FILES
        self._whole = self._divide(0)

    def _build(self, stage: Stage) -> Any:
        if stage not in self._built:
            inputs = list(map(self._build, stage.inputs))
            self._built[stage] = rebuild(stage, inputs, **self._changes.get(stage, {}))
        return self._built[stage]

    def _extend(self, dataset: Any, stages: list[Stage]) -> Any:
        for each in stages:
            dataset = rebuild(each, [dataset], **self._changes.get(each, {}))
        return dataset

    def _take_own_files(self) -> bool:
        """Other batches are as good as one process's only if its order is left to chance."""
        _, reader = _chain(self._batch.inputs[0], _KEEP_RECORDS)
        if reader.kind not in _READ_VALUES or {each.kind for each in self._tail} - _KEEP_RECORDS:
            return False
        _, source = _chain(reader.inputs[0], {"shuffle", "prefetch", "options"})
        ranks, total = self._here.size, int(self._batch.arguments["batch_size"])
        if not (
            source.dataset.element_spec == tf.TensorSpec([], tf.string)
            and len(source.arguments.get("tensors", ())) == 1
            and FILE_READERS & {each.op for each in nodes_of(reader)}
            and any(map(_is_unseeded, self._last.walk()))
            and total >= ranks
            and not self._batch.arguments["drop_remainder"]
        ):
            return False

        files = np.atleast_1d(source.arguments["tensors"][0].numpy())
        rows = [share_of(total, each, ranks).rows for each in range(ranks)]
        assigned = None
        if self._here.rank == 0 and all(map(tf.io.gfile.exists, files)):
            assigned = _assign_files([tf.io.gfile.stat(each).length for each in files], rows)
        assigned = broadcast_object(assigned, 0, "files")
        if assigned is not None:
            own = files[sorted(assigned[self._here.rank])]
            self._built[source] = tf.data.Dataset.from_tensor_slices(own)
            self._changes[self._batch] = {"batch_size": rows[self._here.rank]}
        return assigned is not None

    def _raw_batches(self, start: Stage, skip: int) -> Any:
        sizes = {name: self._batch.arguments[name] for name in ("batch_size", "drop_remainder")}
        batches = self._build(start).batch(**sizes)
        return batches.skip(skip) if skip else batches

    def _own_rows(self, skip: int) -> Any:
        """Its elements are this rank's rows, or the stand-in, and the size of the whole batch."""
        rank, ranks = self._here.rank, self._here.size

        def cut(batch: Any) -> tuple[Any, Any]:
            total = _batches.rows_in_graph(batch)
            rows, over = total // ranks, total % ranks
            own = rows + tf.cast(rank < over, tf.int64)
            start = tf.where(own > 0, rank * rows + tf.minimum(over, rank), 0)
            return _batches.cut(batch, start, start + tf.maximum(own, 1)), total

        maps, start = _decoding(self._batch)
        raw = self._raw_batches(start, skip)
        parts = raw.map(for_elements_of(raw, cut))
        if not maps:
            return parts

        rows = parts.map(lambda part, total: (part, tf.fill([_batches.rows_in_graph(part)], total)))
        rows = rows.unbatch()
        for stage in (each for each in maps if each.kind == "map"):
            decode = functools.partial(lambda call, row, total: (call(row), total), calling(stage))
            rows = rows.map(decode, stage.arguments.get("num_parallel_calls"))
        most = share_of(int(self._batch.arguments["batch_size"]), rank, ranks).rows
        return rows.batch(max(most, 1)).map(lambda part, totals: (part, totals[0]))

    def _own_batches(self, skip: int) -> Any:
        own = self._here.size, self._here.rank
        maps, start = _decoding(self._batch) if "batch" in self._batch.kind else ([], self._batch)
        if not maps:
            return self._build(self._batch).skip(skip).shard(*own)
        rows = self._raw_batches(start, skip).shard(*own).unbatch()
        return self._extend(rows, [*maps, self._batch])

    def _divide(self, skip: int) -> Any:
        if self.way is Way.FILES:
            return self._build(self._last).with_options(self._options)
        own = self._own_rows(skip) if self.way is Way.ROWS else self._own_batches(skip)
        own = self._extend(own, self._tail)
        if not any(each.kind == "prefetch" for each in self._tail):
            own = own.prefetch(tf.data.AUTOTUNE)
        return own.with_options(self._options)

    def dataset(self, skip: int = 0) -> Any:
        """It leaves out the first batches, if it can without decoding them."""
        if not skip:
            return self._whole
        if {each.kind for each in self._tail} <= _ONE_FOR_ONE:
            return self._divide(skip)
        return self._whole.skip(skip)


class Pipeline:
    """It lasts as long as the data set, so that each pass over that has a new order."""

    def __init__(self, last: Stage) -> None:
        self._last = last
        self._seeds = [
            (secrets.randbits(31) + 1, 0) if _is_unseeded(each) else (*map(int, _seeds_of(each)),)
            for each in last.walk()
            if each.kind == "shuffle"
        ]
        self.shuffles_endlessly = any(_is_endless(s) and _follows_shuffle(s) for s in last.walk())
        self._key: Any = None
        self._local: _Local
        # How many iterators one process would have made, before the current call.
        self.passes = 0

    @classmethod
    def of(cls, dataset: Any) -> Pipeline | None:
        """None if the ranks might see other elements, or another order. It is a collective."""
        if "_roundel" not in vars(dataset):
            last = parse(dataset)
            is_usable = all(map(_has_same_order_everywhere, last.walk()))
            vars(dataset)["_roundel"] = cls(last) if is_usable else None
        pipeline: Pipeline | None = vars(dataset)["_roundel"]
        if pipeline is None:
            return None
        used = [*_excerpts(pipeline._last), *what_functions_use(pipeline._last)]
        return None if inputs.ranks_that_differ(used) else pipeline

    def agree(self, may_shard_files: bool) -> Way:
        """It is a collective, and comes before the rest in each group."""
        self._seeds, self.passes = broadcast_object((self._seeds, self.passes), 0, "seeds")
        key = place(), may_shard_files
        if key != self._key:
            self._key, self._local = key, _Local(self._last, self._seeds, may_shard_files)
        return self._local.way

    def dataset(self, number: int = 0, skip: int = 0) -> Any:
        """This rank's data set for that pass of the current call, of which to make one iterator."""
        number += self.passes
        if self.shuffles_endlessly and number:
            # The ranks have read ahead by different amounts, and may have drawn different seeds.
            self._local = _Local(self._last, [(a, b + number) for a, b in self._seeds], False)
        elif any(self._seeds):
            for _ in range(self._local.passes, number):
                _batches.Elements(self._local.dataset())
        self._local.passes = number + 1
        return self._local.dataset(skip)


def parts_of(
    dataset: Any, way: Way, name: str, finish: Callable[..., Any] | None
) -> Iterator[Part]:
    """Reads a data set of Pipeline's. `finish` is a last map, which treats each row alone."""
    if finish is not None and way is Way.ROWS:
        dataset = dataset.map(lambda part, total: (finish(*part), total))
    elif finish is not None:
        dataset = dataset.map(finish)
    elements = _batches.Elements(dataset)
    if way is not Way.ROWS:
        return (scatter if way is Way.BATCHES else combine)(elements, _batches, name)
    here = place()
    return itertools.starmap(
        lambda part, total: (part, share_of(int(total), here.rank, here.size)), elements
    )
