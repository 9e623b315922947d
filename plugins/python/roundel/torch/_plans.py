"""Each collective on PyTorch's tensors, as a Plan.

A plan's owner holds storages and not tensors, since a tensor can be given other memory at any time.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .. import _operations as operations
from .._flights import Plan, together
from .._operations import FROM_THE_HEAP, Operation, Terms, describe, names_for
from . import _tensors as tensors
from ._tensors import CODES


def _operation(
    collective: int, name: str | None, source: Any, output: int, terms: tuple[Any, ...]
) -> Operation:
    dtype, where = tensors.code_of(source, name), tensors.location(source)
    return Operation(
        collective, name, source.data_ptr(), output, source.shape, dtype, terms, *where
    )


def in_place(collective: int, tensor: Any, name: str | None, terms: tuple[Any, ...]) -> Plan[Any]:
    # A step has many of these, and each takes only a few microseconds.
    if tensors.is_plain(tensor) and (dtype := CODES.get(tensor.dtype)):
        address = tensor.data_ptr()
        plain = (collective, name, address, address, tensor.shape, dtype, terms)
        return Plan((plain,), tensor.untyped_storage(), lambda _: tensor)

    source = tensors.readable(tensor, name)
    tensors.check_writable(tensor, name)
    operation = _operation(collective, name, source, source.data_ptr(), terms)
    return Plan(
        (operation,), source.untyped_storage(), lambda _: tensors.write_back(tensor, source)
    )


def each_in_place(
    collective: int, given: Sequence[Any], name: str | None, terms: tuple[Any, ...]
) -> Plan[list[Any]]:
    named, results = list(zip(given, names_for(name, len(given)))), list(given)
    if not all(tensors.is_plain(each) and each.dtype in CODES for each in given):
        return together([in_place(collective, *each, terms) for each in named])
    plain = [
        (collective, own, at := each.data_ptr(), at, each.shape, CODES[each.dtype], terms)
        for each, own in named
    ]
    return Plan(tuple(plain), [each.untyped_storage() for each in given], lambda _: results)


def keeping_shape(
    collective: int, tensor: Any, name: str | None, terms: tuple[Any, ...]
) -> Plan[Any]:
    source = tensor if tensors.is_plain(tensor) else tensors.readable(tensor, name)
    tensors.code_of(source, name)
    result = torch.empty_like(source, memory_format=torch.contiguous_format)
    operation = _operation(collective, name, source, result.data_ptr(), terms)
    return Plan((operation,), (source.untyped_storage(), result), lambda _: result)


def giving(collective: int, tensor: Any, name: str | None, terms: Terms) -> Plan[Any]:
    source = tensors.readable(tensor, name)
    operation = _operation(collective, name, source, 0, terms)
    return Plan((operation,), source.untyped_storage(), lambda _: tensor)


def changing_rows(collective: int, tensor: Any, name: str | None, terms: Terms) -> Plan[Any]:
    source = tensors.readable(tensor, name)
    if source.dim() == 0:
        raise ValueError(f"roundel: {describe(name)} is a scalar, and so has no rows")
    row, dtype = source.shape[1:], source.dtype
    rows = None if source.is_cpu else tensors.DeviceRows(source)

    def finish(results: Any) -> Any:
        count, memory, _ = results[0]
        return tensors.adopt(memory, (count, *row), dtype) if rows is None else rows.take()

    operation = _operation(collective, name, source, 0, terms)
    operation = operation._replace(capacity=FROM_THE_HEAP, provider=rows)
    return Plan((operation,), (source.untyped_storage(), rows), finish)


def filling(collective: int, tensor: Any, out: Any, terms: Terms) -> Plan[Any]:
    """For a result that has to fill `out` exactly."""
    source, target = tensors.readable(tensor, None), tensors.readable(out, None)
    tensors.check_writable(out, None)
    if (target.dtype, target.device) != (source.dtype, source.device):
        raise ValueError(
            f"roundel: the input is {source.dtype} on {source.device}, but the output is "
            f"{target.dtype} on {target.device}"
        )
    operation = _operation(collective, None, source, target.data_ptr(), terms)
    return Plan(
        (operation._replace(capacity=target.numel() * target.element_size()),),
        (source.untyped_storage(), target.untyped_storage()),
        lambda _: tensors.write_back(out, target),
    )


def counting_rows(plan: Plan[Any], members: int, splits: Any = None) -> Plan[tuple[Any, Any]]:
    """Adds how many rows came from each member, and for an all-to-all how many go to each."""
    [operation], finish = plan.operations, plan.finish
    received = np.zeros(members, np.int64)
    operation = operation._replace(received_splits=received.ctypes.data)
    if splits is not None:
        # A copy, since the caller may change its own.
        splits = tensors.integers(splits, "splits", operation.name).copy()
        operation = operation._replace(splits=splits.ctypes.data, split_count=len(splits))
    return Plan(
        (operation,), (plan.owner, splits, received), lambda results: (finish(results), received)
    )


def sparse(tensor: Any, name: str | None, terms: Terms) -> Plan[Any]:
    """Reduces a COO tensor. Its sparse dimensions together number the rows of a table."""
    if getattr(tensor, "layout", None) is not torch.sparse_coo or tensor.sparse_dim() == 0:
        raise ValueError(f"roundel: {describe(name)} is not a sparse tensor in the COO layout")
    shape, device = tensor.shape, tensor.device
    table = tuple(shape[: tensor.sparse_dim()])
    places = tensor._indices().cpu().numpy()
    indices = places[0].copy() if len(table) == 1 else np.ravel_multi_index(places, table)
    rows = changing_rows(operations.SPARSE_ALLREDUCE, tensor._values(), name, terms)
    finish_values = rows.finish

    def finish(results: Any) -> Any:
        count, _, memory = results[0]
        found = tensors.adopt(memory, (count,), torch.int64).numpy()
        coordinates = torch.from_numpy(np.stack(np.unravel_index(found, table))).to(device)
        return torch.sparse_coo_tensor(
            coordinates, finish_values(results), shape, is_coalesced=True, check_invariants=False
        )

    operation = rows.operations[0]._replace(
        indices=indices.ctypes.data, table_rows=int(np.prod(table))
    )
    return Plan((operation,), (rows.owner, indices), finish)


def then(plan: Plan[Any], step: Any) -> Plan[Any]:
    """Passes its result through one more step."""
    finish = plan.finish
    return Plan(plan.operations, plan.owner, lambda results: step(finish(results)))
