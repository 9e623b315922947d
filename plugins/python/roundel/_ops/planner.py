"""Turns a collective on some tensors into a Plan. An adapter says where their memory is."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from . import operations
from .operations import ADDING, DTYPE_NAMES, FROM_THE_HEAP, ON_HOST, Operation, describe, names_for
from .plans import Plan, Submitter, together

if TYPE_CHECKING:
    from .._core import Memory

Finish = Callable[[Any], Any]
# An OpParams, or a plain tuple of its fields, which is quicker to make.
Fields = tuple[Any, ...]


class View(NamedTuple):
    """A tensor whose elements are side by side, as the library sees it."""

    # The adapter's own form of it, which may be a copy.
    tensor: Any
    # Holding this keeps the memory alive.
    owner: object
    address: int
    shape: tuple[int, ...]
    dtype: int
    device: int = ON_HOST
    submitter: Submitter | None = None
    # The shape of a complex tensor ends in 2, and its dtype is that of the parts.
    is_complex: bool = False


class Rows(NamedTuple):
    """How a result is made whose length the ranks decide."""

    # It gives the address for so many rows. Without one they come from the heap.
    provider: Callable[[int], int] | None
    adopt: Callable[[int, Memory], Any]


class Adapter(Protocol):
    def read(self, tensor: Any, name: str | None) -> View: ...

    def write(self, tensor: Any, name: str | None) -> tuple[View, Finish]:
        """The function runs when the view has been written, and gives the tensor."""

    def like(self, source: View, name: str | None) -> tuple[Any, int]:
        """A new tensor, and its address."""

    def rows_like(self, source: View, name: str | None) -> Rows: ...

    def integers(self, values: Any, what: str, name: str | None) -> Any:
        """Splits or indices, as a NumPy array of int64."""


def _operation(
    collective: int, name: str | None, source: View, output: int, op_params: Fields
) -> Operation:
    _, _, address, shape, dtype, device, _, is_complex = source
    if is_complex and op_params[0] not in ADDING:
        raise TypeError(f"roundel: {describe(name)} is complex, so it takes only Sum and Average")
    return Operation(collective, name, address, output, shape, dtype, op_params, device)


def _check_output(source: View, target: View, name: str | None, **shapes: Any) -> None:
    dtypes = DTYPE_NAMES[source.dtype], DTYPE_NAMES[target.dtype]
    pairs = {"dtype": dtypes, "device": (source.device, target.device), **shapes}
    for what, (wanted, given) in pairs.items():
        if given != wanted:
            what = what.replace("_", " ")
            raise ValueError(f"roundel: {describe(name)} has {what} {wanted}, but out has {given}")


def _bytes_in(view: View) -> int:
    name = DTYPE_NAMES[view.dtype]
    return math.prod(view.shape) * (2 if name == "bfloat16" else np.dtype(name).itemsize)


class Planner:
    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter

    def in_place(
        self, collective: int, tensor: Any, name: str | None, op_params: Fields
    ) -> Plan[Any]:
        view, finish = self._adapter.write(tensor, name)
        operation = _operation(collective, name, view, view.address, op_params)
        return Plan((operation,), view, finish, view.submitter)

    def keeping_shape(
        self, collective: int, tensor: Any, name: str | None, op_params: Fields, out: Any = None
    ) -> Plan[Any]:
        if out is tensor and out is not None:
            return self.in_place(collective, tensor, name, op_params)
        source = self._adapter.read(tensor, name)
        if out is None:
            result, address = self._adapter.like(source, name)
            operation = _operation(collective, name, source, address, op_params)
            return Plan((operation,), (source, result), lambda _: result, source.submitter)

        target, finish = self._adapter.write(out, name)
        _check_output(source, target, name, shape=(source.shape, target.shape))
        operation = _operation(collective, name, source, target.address, op_params)
        return Plan((operation,), (source, target), finish, source.submitter)

    def giving(
        self, collective: int, tensor: Any, name: str | None, op_params: Fields
    ) -> Plan[None]:
        source = self._adapter.read(tensor, name)
        operation = _operation(collective, name, source, 0, op_params)
        return Plan((operation,), source, lambda _: None, source.submitter)

    def changing_rows(
        self, collective: int, tensor: Any, name: str | None, op_params: Fields, out: Any = None
    ) -> Plan[Any]:
        source = self._adapter.read(tensor, name)
        if out is not None:
            return self._filling(collective, source, name, op_params, out, compares_rows=True)

        rows = self._adapter.rows_like(source, name)
        operation = _operation(collective, name, source, 0, op_params)
        operation = operation._replace(capacity=FROM_THE_HEAP, provider=rows.provider)
        return Plan(
            (operation,),
            (source, rows),
            lambda results: rows.adopt(*results[0][:2]),
            source.submitter,
        )

    def filling(self, collective: int, tensor: Any, out: Any, op_params: Fields) -> Plan[Any]:
        """As changing_rows(), into an `out` that has as many elements, in any shape."""
        source = self._adapter.read(tensor, None)
        return self._filling(collective, source, None, op_params, out, compares_rows=False)

    def _filling(
        self,
        collective: int,
        source: View,
        name: str | None,
        op_params: Fields,
        out: Any,
        compares_rows: bool,
    ) -> Plan[Any]:
        target, finish = self._adapter.write(out, name)
        shapes = {"rows_of_shape": (source.shape[1:], target.shape[1:])} if compares_rows else {}
        _check_output(source, target, name, **shapes)
        operation = _operation(collective, name, source, target.address, op_params)
        operation = operation._replace(capacity=_bytes_in(target))
        return Plan((operation,), (source, target), finish, source.submitter)

    def each(
        self, collective: int, tensors: Sequence[Any], name: str | None, op_params: Fields
    ) -> Plan[list[Any]]:
        """One unit, with a new result for each tensor."""
        keeps_shape = collective in (operations.ALLREDUCE, operations.BROADCAST)
        make = self.keeping_shape if keeps_shape else self.changing_rows
        named = zip(tensors, names_for(name, len(tensors)))
        return together([make(collective, *each, op_params) for each in named])

    def counting_rows(
        self, plan: Plan[Any], members: int, splits: Any = None
    ) -> Plan[tuple[Any, Any]]:
        """Adds how many rows came from each member, and for an all-to-all how many go to each."""
        [operation], finish = plan.operations, plan.finish
        received = np.zeros(members, np.int64)
        operation = operation._replace(received_splits=received.ctypes.data)
        if splits is not None:
            # The caller may change its own list while the operation is in flight.
            splits = self._adapter.integers(splits, "splits", operation.name).copy()
            operation = operation._replace(splits=splits.ctypes.data, split_count=len(splits))
        owner = plan.owner, splits, received
        return Plan(
            (operation,), owner, lambda results: (finish(results), received), plan.submitter
        )

    def sparse_rows(
        self, values: Any, indices: Any, table_rows: int, name: str | None, op_params: Fields
    ) -> Plan[tuple[Any, Memory]]:
        """Gives the merged rows, and the memory that holds their indices."""
        indices = self._adapter.integers(indices, "indices", name)
        rows = self.changing_rows(operations.SPARSE_ALLREDUCE, values, name, op_params)
        [operation], finish = rows.operations, rows.finish
        if operation.shape[:1] != indices.shape:
            raise ValueError(
                f"roundel: {describe(name)} has shape {operation.shape}, and {len(indices)} indices"
            )
        operation = operation._replace(indices=indices.ctypes.data, table_rows=table_rows)
        owner = rows.owner, indices
        return Plan(
            (operation,), owner, lambda results: (finish(results), results[0][2]), rows.submitter
        )
