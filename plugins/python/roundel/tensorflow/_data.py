"""Dividing a tf.data pipeline among the ranks."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from .._runtime.process_sets import ProcessSet, global_process_set, id_of
from .._training.inputs import sharded
from ._compat import inputs_of_dataset, is_unseeded_shuffle


def _shuffles_unseeded(dataset: Any) -> bool:
    return is_unseeded_shuffle(dataset) or any(map(_shuffles_unseeded, inputs_of_dataset(dataset)))


def shard(dataset: Any, *, process_set: ProcessSet = global_process_set) -> Any:
    """A new data set with this rank's share of the elements. It talks to no other rank.

    Call it early: on the files, and before any shuffle. An unseeded one before it is a ValueError.
    """
    id_of(process_set)
    if not isinstance(dataset, tf.data.Dataset):
        raise TypeError(f"roundel: shard() takes a tf.data.Dataset, not a {type(dataset).__name__}")
    if process_set.size() != 1 and _shuffles_unseeded(dataset):
        raise ValueError(
            "roundel: each rank shuffles this data set in its own order, so the shards would "
            "overlap and miss elements; shuffle after shard(), and give list_files() shuffle=False"
        )
    return sharded(dataset.shard(process_set.size(), process_set.rank()))
