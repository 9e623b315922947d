"""PyTorch's tensors as shares: in memory, in a state_dict(), and in a checkpoint."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .._runtime.sharded import Sharded, sharded_of
from .._sharding import checkpoint
from .._sharding.checkpoint import Source, Stored
from .._sharding.table import Table


def name_of_dtype(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def bytes_of(tensor: Any) -> Any:
    flat = tensor.detach().cpu().resolve_conj().resolve_neg().reshape(-1)
    if flat.numel() == 0:
        return np.empty(0, np.uint8)
    return flat.contiguous().as_strided(flat.shape, (1,)).view(torch.uint8).numpy()


def from_bytes(octets: Any, dtype: Any) -> Any:
    if octets.size == 0:
        return torch.empty(0, dtype=dtype, device="cpu")
    return torch.from_numpy(octets.reshape(-1)).view(dtype)


def tensor_of(stored: Stored, span: range | None = None) -> Any:
    flat = from_bytes(stored.read(span), getattr(torch, stored.dtype))
    return flat.view(stored.shape) if span is None else flat


def rows_from(whole: Any, ids: Any) -> Any:
    """`whole` is a tensor, or any array that takes a list of rows, such as one that is mapped."""
    if not isinstance(whole, torch.Tensor):
        return np.array(whole[ids], np.float64)
    return whole.detach()[torch.from_numpy(ids).to(whole.device)].cpu().double().numpy()


class TensorRows:
    """A table's Rows."""

    def __init__(self, tensor: Any) -> None:
        self.tensor, self.dtype = tensor, name_of_dtype(tensor)

    def _index(self, rows: Any) -> Any:
        return torch.from_numpy(rows).to(self.tensor.device)

    def _as_rows(self, tensor: Any) -> Any:
        return bytes_of(tensor).reshape(len(tensor), tensor.shape[1] * tensor.element_size())

    def take(self, rows: Any) -> Any:
        return self._as_rows(self.tensor.data[self._index(rows)])

    def put(self, rows: Any, values: Any) -> None:
        typed = from_bytes(values, self.tensor.dtype).view(len(rows), self.tensor.shape[1])
        self.tensor.data[self._index(rows)] = typed.to(self.tensor.device)

    def encode(self, numbers: Any) -> Any:
        return self._as_rows(torch.from_numpy(numbers).to(self.tensor.dtype))

    def resize(self, count: int) -> None:
        self.tensor.grad = None
        if count != len(self.tensor):
            self.tensor.data = self.tensor.new_zeros((count, self.tensor.shape[1]))


@dataclass(eq=False)
class Shard:
    """In a state_dict(), it stands for a tensor that this rank has a share of. It can be copied and
    loaded again, but not stored."""

    values: Any
    shape: tuple[int, ...]
    owner: Sharded
    # Its elements in the flattened whole. A table's rows have None.
    span: range | None = None

    def __post_init__(self) -> None:
        self._place = self.owner.member, self.owner.members

    def __reduce_ex__(self, protocol: object) -> Any:
        self.owner.refuse_saving()

    def __deepcopy__(self, memo: object) -> Shard:
        copied = object.__new__(Shard)
        vars(copied).update(vars(self), values=copy.deepcopy(self.values))
        return copied

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"roundel: a share of {self.owner.name} is no tensor, and has no {name!r}; copy it "
            "with copy.deepcopy(), and save it with hvd.save_checkpoint()"
        )

    def values_for(self, owner: Sharded, shape: Any) -> Any:
        if (self._place, self.shape) != ((owner.member, owner.members), tuple(shape)):
            raise ValueError(f"roundel: that share of {self.owner.name} does not fit {owner.name}")
        return self.values


def source_of(value: Any) -> Source | None:
    if isinstance(value, Shard) and isinstance(value.owner, Table):
        return checkpoint.of_table(value.owner, TensorRows(value.values))
    if isinstance(value, Shard) and value.span is not None:
        dtype = name_of_dtype(value.values)
        return checkpoint.share(dtype, value.shape, value.span, lambda: bytes_of(value.values))
    if isinstance(value, torch.Tensor) and isinstance(table := sharded_of(value), Table):
        return checkpoint.of_table(table, TensorRows(value))
    if isinstance(value, torch.Tensor) and value.layout is torch.strided:
        return checkpoint.replicated(name_of_dtype(value), value.shape, lambda: bytes_of(value))
    return None


def load_rows(table: Table, tensor: Any, given: Any) -> int | None:
    """From a whole tensor, a Shard or a checkpoint. It gives the origin of what is new."""
    own = TensorRows(tensor)
    if isinstance(given, Stored):
        given.load_into(table, own)
        return given.owner.origin
    if isinstance(given, Shard):
        values = given.values_for(table, table.shape)
        own.resize(len(values))
        tensor.data.copy_(values)
        return None
    return table.assign(own, given.shape, lambda ids: rows_from(given, ids))
