"""Dividing a tf.data pipeline among the ranks."""

from __future__ import annotations

import warnings
from typing import Any

import tensorflow as tf

from .._runtime.process_sets import ProcessSet, global_process_set, id_of


def _shuffles_unseeded(dataset: Any) -> bool:
    if type(dataset).__name__.endswith("ShuffleDataset"):
        seeds = [tf.get_static_value(getattr(dataset, name, 1)) for name in ("_seed", "_seed2")]
        if seeds == [0, 0]:
            return True
    return any(map(_shuffles_unseeded, dataset._inputs()))


def shard(dataset: Any, *, process_set: ProcessSet = global_process_set) -> Any:
    """A new data set with this rank's share of the elements. It talks to no other rank.

    Call it early: on the files, and before any shuffle. It warns of an unseeded shuffle before it.
    """
    id_of(process_set)
    if not isinstance(dataset, tf.data.Dataset):
        raise TypeError(f"roundel: shard() takes a tf.data.Dataset, not a {type(dataset).__name__}")
    if _shuffles_unseeded(dataset):
        warnings.warn(
            "roundel: each rank shuffles this data set in its own order, so the shards overlap "
            "and miss elements; shuffle after shard(), and give list_files() shuffle=False",
            stacklevel=2,
        )
    return dataset.shard(process_set.size(), process_set.rank())
