"""An embedding table of which each rank holds a share of the rows."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional

from .._runtime.sharded import MARK, sharded_of
from .._sharding.initial import Distribution
from .._sharding.table import Table
from ._compat import uncompiled
from ._lookup import look_up
from ._shards import Shard, TensorRows, from_bytes, load_rows


class ShardedEmbedding(torch.nn.Module):  # type: ignore[misc]
    """As torch.nn.Embedding or, with a `mode` of "sum" or "mean", as torch.nn.EmbeddingBag.

    `weight` has only this rank's rows, so a lookup and its backward pass are collectives. An
    optimizer updates only the rows that have a gradient. The first values are normal, with a
    deviation of `std`, and by default their seed is drawn from PyTorch's generator.
    """

    def __init__(
        self,
        rows: int,
        width: int,
        *,
        padding_idx: int | None = None,
        mode: str | None = None,
        include_last_offset: bool = False,
        std: float = 1.0,
        seed: int | None = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if mode not in (None, "sum", "mean"):
            raise ValueError(f'roundel: mode is {mode!r}; it must be "sum", "mean" or None')
        seed = int(torch.randint(2**62, (), device="cpu")) if seed is None else seed
        self._table = Table(rows, width, Distribution(True, 0, std), seed)
        if padding_idx is not None and not -rows <= padding_idx < rows:
            raise ValueError(f"roundel: padding_idx is {padding_idx}, in a table of {rows} rows")
        self.num_embeddings, self.embedding_dim = self._table.shape
        self.padding_idx = None if padding_idx is None else padding_idx % rows
        self.mode, self.include_last_offset = mode, include_last_offset
        self._table.padding = self.padding_idx
        self.weight = torch.nn.Parameter(torch.empty(0, width, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Gives the table its first values again. Every rank calls it."""
        table, own = self._table, TensorRows(self.weight)
        table.lay_out()
        table.origin, table.is_trained = 0, False
        if self.weight.is_meta:
            own.resize(table.own_rows)
        else:
            table.initialize(own)

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}" + f", mode={self.mode!r}" * bool(
            self.mode
        )

    @uncompiled
    def forward(self, ids: Any, offsets: Any = None, per_sample_weights: Any = None) -> Any:
        if ids.is_floating_point() or ids.is_complex() or ids.dtype is torch.bool:
            raise TypeError(f"roundel: the ids for {self._table.name} are {ids.dtype}")
        if self.mode is None and not (offsets is None and per_sample_weights is None):
            raise ValueError('roundel: only a table with mode="sum" or "mean" takes bags')
        rows, positions = look_up(self._table, self.weight, ids)
        padded = [] if self.padding_idx is None else positions[ids == self.padding_idx]
        padding = int(padded[0]) if len(padded) else None
        if self.mode is None:
            return functional.embedding(positions, rows, padding)
        return functional.embedding_bag(
            positions,
            rows,
            offsets,
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=padding,
        )

    def assign(self, whole: Any) -> None:
        """Takes this rank's rows from a tensor or an array, which may be mapped from a file.

        Every rank calls it, with the same values.
        """
        if self.weight.is_meta:
            self.to_empty(device=whole.device if torch.is_tensor(whole) else "cpu")
        self._table.lay_out()
        self._table.origin = load_rows(self._table, self.weight, whole) or self._table.origin

    def to_embedding(self, root_rank: int | None = None) -> Any:
        """Gives a plain Embedding or EmbeddingBag on the CPU, with the whole table.

        Every rank calls it. With a `root_rank`, the others get None and need no room for it.
        """
        table, dtype = self._table, self.weight.dtype
        is_wanted = table.is_wanted_here(root_rank)
        whole = torch.empty(table.shape if is_wanted else 0, dtype=dtype, device="cpu")
        for ids, octets in table.read_whole(TensorRows(self.weight), is_wanted):
            whole[ids.start : ids.stop] = from_bytes(octets, dtype).view(-1, table.width)
        if not is_wanted:
            return None
        common = {"freeze": not self.weight.requires_grad, "padding_idx": self.padding_idx}
        if self.mode is None:
            return torch.nn.Embedding.from_pretrained(whole, **common)
        return torch.nn.EmbeddingBag.from_pretrained(
            whole, mode=self.mode, include_last_offset=self.include_last_offset, **common
        )

    # A parameter loses its attributes when it is copied or replaced.

    def _mark(self) -> None:
        setattr(self.weight, MARK, self._table)

    def register_parameter(self, name: str, param: Any) -> None:
        if name == "weight" and sharded_of(param) is not None:
            self._table = sharded_of(param)
        elif name == "weight" and hasattr(self, "weight"):
            raise ValueError("roundel: a ShardedEmbedding takes other values through assign()")
        super().register_parameter(name, param)
        self._mark()

    def _apply(self, *arguments: Any, **options: Any) -> Any:
        was_meta = self.weight.is_meta
        result = super()._apply(*arguments, **options)
        self._mark()
        # After to_empty() a program draws its other weights with torch.nn.init, which cannot
        # draw these.
        if was_meta and not self.weight.is_meta:
            self.reset_parameters()
        return result

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state)
        self._mark()

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self._table.members > 1:
            own = self.weight.detach()
            destination[f"{prefix}weight"] = Shard(own, self._table.shape, self._table)

    def _load_from_state_dict(
        self, state: Any, prefix: str, metadata: Any, strict: bool, missing: Any, *rest: Any
    ) -> None:
        key, unexpected = f"{prefix}weight", rest[0]
        unexpected += [each for each in state if each.startswith(prefix) and each != key]
        if key in state:
            self.assign(state[key])
        else:
            missing.append(key)
