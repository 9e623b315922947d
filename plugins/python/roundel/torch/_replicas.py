"""The drift check's adapter for PyTorch's tensors, and what it compares of an optimizer."""

from __future__ import annotations

import ctypes
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ._sharded_gradient import ShardedGradient
from ._tensors import is_plain

# Above this many bytes, summing a tensor first is quicker than a CRC of it all.
MOST_BYTES_UNFOLDED = 1 << 16
# It is odd, so that flipping every sign changes the sum of a row.
FOLD_WIDTH = 1021
NUMBERS = bool, int, float


def _fold(octets: Any) -> Any:
    """The sums of the rows and of the columns, which are exact and stay on the tensor's device."""
    whole = len(octets) // (4 * FOLD_WIDTH) * (4 * FOLD_WIDTH)
    aligned = octets if octets.storage_offset() % 4 == 0 else octets.clone()
    table = aligned[:whole].view(torch.int32).view(-1, FOLD_WIDTH)
    sums = [table.sum(each, dtype=torch.int32).view(torch.uint8) for each in (0, 1)]
    return torch.cat([*sums, octets[whole:]])


def checksum(variable: Any, rows: slice | None = None) -> int:
    if isinstance(variable, ShardedGradient):
        return variable.digest()
    tensor = variable if rows is None else variable.detach()[rows]
    if tensor.layout is not torch.strided:
        merged = tensor.detach().to_sparse_coo().coalesce()
        return hash((checksum(merged.indices()), checksum(merged.values())))
    if is_plain(tensor) and (size := tensor.nbytes) <= MOST_BYTES_UNFOLDED and not tensor.is_conj():
        return zlib.crc32(ctypes.string_at(tensor.data_ptr(), size))
    return zlib.crc32(_summary(tensor).cpu().numpy()) if tensor.numel() > 0 else 0


def _summary(tensor: Any) -> Any:
    """Its bytes or their sums, on its device."""
    elements = tensor.detach().resolve_conj().resolve_neg().contiguous()
    octets = elements.as_strided((elements.numel(),), (1,)).view(torch.uint8)
    return _fold(octets) if len(octets) > MOST_BYTES_UNFOLDED else octets


class Sampler:
    """Reading a GPU's sample at once would leave the GPU idle in every step. So it is copied in the
    background, and compared in the next step."""

    def __init__(self) -> None:
        self._step = 0
        self._copies: list[tuple[Any, Any]] = []

    def checksums(self, step: int, windows: Sequence[tuple[Any, slice | None]]) -> list[int]:
        earlier = self._copies if self._step == step - 1 else []
        self._step, self._copies, sums = step, [], []
        for variable, rows in windows:
            if variable.is_cuda and variable.layout is torch.strided and variable.numel() > 0:
                tensor = variable if rows is None else variable.detach()[rows]
                copy = _summary(tensor).to("cpu", non_blocking=True)
                self._copies.append((copy, torch.cuda.current_stream(tensor.device).record_event()))
            else:
                sums.append(checksum(variable, rows))
        for copy, event in earlier:
            event.synchronize()
            sums.append(zlib.crc32(copy.numpy()))
        return sums


def read(variable: Any) -> tuple[Any, float]:
    tensor = variable.detach().cpu().to_dense()
    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    if not tensor.is_floating_point():
        return tensor.numpy(), 0
    wide = tensor if tensor.dtype is torch.float64 else tensor.float()
    return wide.numpy(), torch.finfo(tensor.dtype).eps


def write(variable: Any, values: Any) -> None:
    tensor = torch.from_numpy(values)
    tensor = torch.view_as_complex(tensor) if variable.is_complex() else tensor
    variable.data.copy_(tensor.to_sparse(variable.sparse_dim()) if variable.is_sparse else tensor)


def settings_of(optimizer: Any) -> Iterator[tuple[int, str, Any]]:
    """The numbers in each group. Other objects may differ by rank in no more than their address."""
    for place, group in enumerate(optimizer.param_groups):
        for key, value in group.items():
            if isinstance(value, NUMBERS):
                yield place, key, value
            elif isinstance(value, (tuple, list)) and key != "params":
                if value and all(isinstance(each, (*NUMBERS, torch.Tensor)) for each in value):
                    yield place, key, tuple(_number(each) for each in value)
            elif hasattr(value, "item"):
                yield place, key, _number(value)


def _number(value: Any) -> Any:
    if isinstance(value, NUMBERS):
        return value
    return value.item() if value.ndim == 0 else checksum(torch.as_tensor(value))
