"""The planner for PyTorch's tensors, and the plans that only they need."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .._ops.operations import OpParams, describe
from .._ops.planner import Fields, Planner
from .._ops.plans import Plan, together
from . import _tensors
from ._compat import indices_of, values_of
from ._tensors import CODES, adopt, is_plain

planner = Planner(_tensors)


def each_in_place(
    collective: int, tensors: Sequence[Any], names: Sequence[str | None], op_params: Fields
) -> Plan[list[Any]]:
    """A step may have thousands of tensors, so plain ones do without a plan of their own."""
    named, results = list(zip(tensors, names)), list(tensors)
    if not all(is_plain(each) and each.dtype in CODES for each in tensors):
        return together([planner.in_place(collective, *each, op_params) for each in named])
    plain = [
        (collective, name, at := each.data_ptr(), at, each.shape, CODES[each.dtype], op_params)
        for each, name in named
    ]
    return Plan(tuple(plain), [each.untyped_storage() for each in tensors], lambda _: results)


def sparse(tensor: Any, name: str | None, op_params: OpParams) -> Plan[Any]:
    """Reduces a COO tensor. Its sparse dimensions together number the rows of a table."""
    if getattr(tensor, "layout", None) is not torch.sparse_coo or tensor.sparse_dim() == 0:
        raise ValueError(f"roundel: {describe(name)} is not a sparse tensor in the COO layout")
    shape, device = tensor.shape, tensor.device
    table = tuple(shape[: tensor.sparse_dim()])
    places = indices_of(tensor).cpu().numpy()
    indices = places[0].copy() if len(table) == 1 else np.ravel_multi_index(places, table)

    def assemble(merged: Any) -> Any:
        values, memory = merged
        found = adopt(memory, values.shape[:1], torch.int64).numpy()
        coordinates = torch.from_numpy(np.stack(np.unravel_index(found, table))).to(device)
        return torch.sparse_coo_tensor(
            coordinates, values, shape, is_coalesced=True, check_invariants=False
        )

    rows = planner.sparse_rows(values_of(tensor), indices, int(np.prod(table)), name, op_params)
    return rows.then(assemble)
