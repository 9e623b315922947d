"""An embedding table of which each rank holds a share of the rows."""

from __future__ import annotations

import random
from typing import Any

import keras
import numpy as np

from ..._sharding.initial import Distribution
from ..._sharding.table import Table
from .._backend import outside_graph, to_numpy
from . import _backend as backend
from . import _compat as compat
from ._variables import Layout, assign_whole, mark


def _distribution_of(initializer: Any) -> Distribution:
    """Any other would have to make the whole table at once."""
    kinds = keras.initializers
    if type(initializer) is kinds.RandomUniform:
        low, high = initializer.minval, initializer.maxval
        return Distribution(False, (low + high) / 2, (high - low) / 2)
    if type(initializer) is kinds.RandomNormal:
        return Distribution(True, initializer.mean, initializer.stddev)
    if type(initializer) in (kinds.Zeros, kinds.Ones) or (
        type(initializer) is kinds.Constant and np.ndim(initializer.value) == 0
    ):
        return Distribution(False, float(to_numpy(initializer(()))), 0)
    raise ValueError(
        f"roundel: a ShardedEmbedding cannot start from {type(initializer).__name__}; use "
        "RandomUniform, RandomNormal or one constant, or give assign() the values"
    )


def _seed_of(initializer: Any) -> int:
    """keras.utils.set_random_seed() seeds Python's generator."""
    seed = getattr(initializer, "seed", 0)
    return seed if isinstance(seed, int) else random.getrandbits(62)


@keras.utils.register_keras_serializable("roundel")
class ShardedEmbedding(keras.layers.Layer):  # type: ignore[misc]
    """As keras.layers.Embedding, but `embeddings` has only this rank's rows.

    So a call is a collective, and so is its gradient. The optimizer becomes a distributed one, and
    updates only the rows that have a gradient.
    """

    def __init__(
        self,
        rows: int,
        width: int,
        embeddings_initializer: Any = "uniform",
        mask_zero: bool = False,
        **options: Any,
    ) -> None:
        compat.check("a ShardedEmbedding")
        backend.check_tables()
        super().__init__(**options)
        self.embeddings_initializer = keras.initializers.get(embeddings_initializer)
        self.mask_zero = self.supports_masking = mask_zero
        self.autocast = self.supports_jit = False

        with outside_graph():
            initial = _distribution_of(self.embeddings_initializer)
            table = Table(rows, width, initial, _seed_of(self.embeddings_initializer))
            self.input_dim, self.output_dim = table.shape
            self.embeddings = self.add_weight(
                shape=(0, table.width), initializer="zeros", name="embeddings", autocast=False
            )
            if compat.storage_of(self.embeddings) is None:
                raise ValueError("roundel: make a ShardedEmbedding in __init__(), not in build()")
            mark(self.embeddings, Layout(table, table.shape, table))
            table.initialize(backend.Rows(self.embeddings))
        compat.set_shape(self.embeddings, (table.own_rows, table.width))
        self._table = table
        self.built = True

    def call(self, inputs: Any) -> Any:
        found = backend.look_up(self._table, self.embeddings, inputs)
        return keras.ops.cast(found, self.compute_dtype)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return keras.ops.not_equal(inputs, 0) if self.mask_zero else None

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, ...]:
        return (*input_shape, self.output_dim)

    def compute_output_spec(self, inputs: Any) -> Any:
        shape, is_ragged = self.compute_output_shape(inputs.shape), inputs.ragged
        return keras.KerasTensor(shape, self.compute_dtype, ragged=is_ragged)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "rows": self.input_dim,
            "width": self.output_dim,
            "embeddings_initializer": keras.initializers.serialize(self.embeddings_initializer),
            "mask_zero": self.mask_zero,
        }

    def assign(self, whole: Any) -> None:
        """Takes this rank's rows from an array, which may be mapped from a file.

        Every rank calls it, with the same values.
        """
        self._table.lay_out()
        self._table.origin = assign_whole(self.embeddings, whole)

    def to_embedding(self, root_rank: int | None = None) -> Any:
        """Gives a plain Embedding with the whole table.

        Every rank calls it. With a `root_rank`, the others get None and need no room for it.
        """
        table, dtype = self._table, self.embeddings.dtype
        is_wanted = table.is_wanted_here(root_rank)
        whole = np.empty(table.shape if is_wanted else 0, dtype)
        for ids, octets in table.read_whole(backend.Rows(self.embeddings), is_wanted):
            whole[ids.start : ids.stop] = octets.view(dtype)
        if not is_wanted:
            return None
        settings = {"name": self.name, "dtype": self.dtype_policy, "trainable": self.trainable}
        return keras.layers.Embedding(
            *table.shape, "zeros", mask_zero=self.mask_zero, weights=whole, **settings
        )

    def save_own_variables(self, store: Any) -> None:
        self._table.require_whole()
        super().save_own_variables(store)

    def load_own_variables(self, store: Any) -> None:
        self.assign(store["0"])

    def _trackable_children(self, *arguments: Any, **options: Any) -> Any:
        """TensorFlow's own checkpoints find the variables through this."""
        self._table.require_whole()
        return super()._trackable_children(*arguments, **options)
