"""The collectives, on NumPy arrays and DLPack objects.

Each is written once, as a function that makes a Plan. Its public forms come from that, at the end
of this file.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from . import _arrays as arrays
from . import _operations as operations
from ._arrays import View
from ._flights import Plan
from ._forms import forms, grouped
from ._operations import FROM_THE_HEAP, Average, Operation, Terms, describe, reduction_code, scale
from ._place import place
from ._process_sets import ProcessSet, global_process_set, id_of


def _operation(
    collective: int, name: str | None, source: View, output: int, terms: Terms, **more: Any
) -> Operation:
    head = collective, name, source.address, output, source.shape, source.dtype
    return Operation(*head, terms, source.device, **more)


def _keeping_shape(
    collective: int, tensor: Any, out: Any, name: str | None, terms: Terms
) -> Plan[Any]:
    if out is tensor:
        source = target = arrays.for_writing(tensor, name)
    else:
        source = arrays.for_reading(tensor, name)
        if out is None:
            out = np.empty(source.shape, arrays.result_dtype(source, name))
        target = arrays.output_for(source, out, name)
    operation = _operation(collective, name, source, target.address, terms)
    return Plan((operation,), (source, target), lambda _: out)


def _changing_rows(
    collective: int, tensor: Any, out: Any, name: str | None, terms: Terms, **more: Any
) -> Plan[Any]:
    source = arrays.for_reading(tensor, name)
    if out is not None:
        target = arrays.output_for(source, out, name, any_rows=True)
        more["capacity"] = target.bytes
        operation = _operation(collective, name, source, target.address, terms, **more)
        return Plan((operation,), (source, target), lambda _: out)

    dtype, row = arrays.result_dtype(source, name), source.shape[1:]
    return Plan(
        (_operation(collective, name, source, 0, terms, capacity=FROM_THE_HEAP, **more),),
        source,
        lambda results: arrays.adopt(results[0][1], (results[0][0], *row), dtype),
    )


def _giving(collective: int, tensor: Any, name: str | None, terms: Terms) -> Plan[None]:
    source = arrays.for_reading(tensor, name)
    return Plan((_operation(collective, name, source, 0, terms),), source, lambda _: None)


def _moving(members: ProcessSet, priority: int = 0, root: int = 0) -> Terms:
    return Terms(root=root, process_set=id_of(members), priority=priority)


def _reducing(
    op: int, prescale: float, postscale: float, members: ProcessSet, priority: int, wire: Any = None
) -> Terms:
    wire_name = getattr(wire, "name", None) or getattr(wire, "__name__", wire)
    if wire_name not in (None, "float16", "bfloat16"):
        raise ValueError(f"roundel: wire_dtype is {wire!r}; it must be float16 or bfloat16")
    scales, wire_code = (scale(prescale), scale(postscale)), operations.DTYPES.get(wire_name, 0)
    return Terms(reduction_code(op), 0, *scales, id_of(members), priority, wire_code)


def _allreduce(
    tensor: Any,
    *,
    op: int = Average,
    name: str | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    wire_dtype: Any = None,
    process_set: ProcessSet = global_process_set,
    priority: int = 0,
    out: Any = None,
) -> Plan[Any]:
    """Gives every member the reduction of all members' tensors, in a new array or in `out`.

    `out` may be `tensor`. With a `wire_dtype` of float16 or bfloat16, float32 travels as that.
    """
    terms = _reducing(op, prescale_factor, postscale_factor, process_set, priority, wire_dtype)
    return _keeping_shape(operations.ALLREDUCE, tensor, out, name, terms)


def _reduce(
    tensor: Any,
    root_rank: int,
    *,
    op: int = Average,
    name: str | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
    priority: int = 0,
    out: Any = None,
) -> Plan[Any]:
    """Gives the root what allreduce() would. The others get None, and their `out` is not used."""
    terms = _reducing(op, prescale_factor, postscale_factor, process_set, priority)
    terms = terms._replace(root=root_rank)
    if place().rank == root_rank:
        return _keeping_shape(operations.REDUCE, tensor, out, name, terms)
    return _giving(operations.REDUCE, tensor, name, terms)


def _broadcast(
    tensor: Any,
    root_rank: int,
    *,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
    priority: int = 0,
    out: Any = None,
) -> Plan[Any]:
    """Gives every member the root's tensor, in a new array or in `out`, which may be `tensor`.

    All give a tensor of the same shape and dtype. `root_rank` is a rank of the job, not of the set.
    """
    terms = _moving(process_set, priority, root_rank)
    return _keeping_shape(operations.BROADCAST, tensor, out, name, terms)


def _allgather(
    tensor: Any,
    *,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
    priority: int = 0,
    out: Any = None,
) -> Plan[Any]:
    """Gives every member all members' rows, in a new array or in an `out` that they fill exactly.

    Members may bring different numbers of rows.
    """
    return _changing_rows(operations.ALLGATHER, tensor, out, name, _moving(process_set, priority))


def _reducescatter(
    tensor: Any,
    *,
    op: int = Average,
    name: str | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    wire_dtype: Any = None,
    process_set: ProcessSet = global_process_set,
    priority: int = 0,
    out: Any = None,
) -> Plan[Any]:
    """Gives each member its share of the reduced rows, in a new array or in an `out` of that size.

    The first members get any rows that are over.
    """
    terms = _reducing(op, prescale_factor, postscale_factor, process_set, priority, wire_dtype)
    return _changing_rows(operations.REDUCE_SCATTER, tensor, out, name, terms)


def _alltoall(
    tensor: Any,
    splits: Any = None,
    *,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
    priority: int = 0,
    out: Any = None,
) -> Plan[Any]:
    """Deals the rows out to the members, and gives those that were dealt to this one.

    Without `splits` all get as many. With it, the number for each member, the result is a pair: the
    rows, and the number that came from each. The rows are a new array, or an `out` of their size.
    """
    terms = _moving(process_set, priority)
    if splits is None:
        return _changing_rows(operations.ALLTOALL, tensor, out, name, terms)

    splits = arrays.integers(splits, "splits", name)
    received = np.empty(place(terms.process_set).set_size, np.int64)
    rows = _changing_rows(
        operations.ALLTOALL,
        tensor,
        out,
        name,
        terms,
        splits=splits.ctypes.data,
        split_count=len(splits),
        received_splits=received.ctypes.data,
    )
    finish = rows.finish
    return Plan(
        rows.operations, (rows.owner, splits, received), lambda results: (finish(results), received)
    )


def _sparse_allreduce(
    values: Any,
    indices: Any,
    table_rows: int,
    *,
    op: int = Average,
    name: str | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
    priority: int = 0,
) -> Plan[tuple[Any, Any]]:
    """Reduces some rows of a table that has `table_rows`. `indices` has one number for each row.

    It gives two new arrays: each row that any member named, once, and their ascending indices.
    """
    indices = arrays.integers(indices, "indices", name)
    rows = _changing_rows(
        operations.SPARSE_ALLREDUCE,
        values,
        None,
        name,
        _reducing(op, prescale_factor, postscale_factor, process_set, priority),
        indices=indices.ctypes.data,
        table_rows=table_rows,
    )
    shape, finish_values = rows.operations[0].shape, rows.finish
    if shape[:1] != indices.shape:
        raise ValueError(f"roundel: {describe(name)} has shape {shape}, and {len(indices)} indices")

    def finish(results: Any) -> tuple[Any, Any]:
        count, _, memory = results[0]
        return finish_values(results), arrays.adopt(memory, (count,), np.dtype(np.int64))

    return Plan(rows.operations, (rows.owner, indices), finish)


def _send(tensor: Any, peer: int, *, name: str | None = None, priority: int = 0) -> Plan[None]:
    """Sends a tensor to a rank that calls recv() with the same name. No other rank takes part."""
    return _giving(operations.SEND, tensor, name, Terms(root=peer, priority=priority))


def _recv(out: Any, peer: int, *, name: str | None = None, priority: int = 0) -> Plan[Any]:
    """Fills `out` with the tensor of that shape and dtype which `peer` sends, and gives `out`."""
    return _keeping_shape(operations.RECEIVE, out, out, name, Terms(root=peer, priority=priority))


def _barrier(
    *, name: str | None = None, process_set: ProcessSet = global_process_set
) -> Plan[None]:
    """Waits for all members."""
    operation = Operation(operations.BARRIER, name, terms=_moving(process_set))
    return Plan((operation,), None, lambda _: None)


def _join(*, process_set: ProcessSet = global_process_set) -> Plan[int]:
    """Stands in for this rank until all members have joined, and gives the last to do so."""
    last = np.empty((), np.intc)
    operation = Operation(operations.JOIN, output=last.ctypes.data, terms=_moving(process_set))
    return Plan((operation,), last, lambda _: int(last))


allreduce, allreduce_async = forms(_allreduce)
reduce, reduce_async = forms(_reduce)
broadcast, broadcast_async = forms(_broadcast)
allgather, allgather_async = forms(_allgather)
reducescatter, reducescatter_async = forms(_reducescatter)
alltoall, alltoall_async = forms(_alltoall)
sparse_allreduce, sparse_allreduce_async = forms(_sparse_allreduce)
send, send_async = forms(_send)
recv, recv_async = forms(_recv)
barrier, barrier_async = forms(_barrier)
join = forms(_join)[0]
grouped_allreduce, grouped_allreduce_async = forms(grouped(_allreduce))
grouped_broadcast, grouped_broadcast_async = forms(grouped(_broadcast))
grouped_allgather, grouped_allgather_async = forms(grouped(_allgather))
grouped_reducescatter, grouped_reducescatter_async = forms(grouped(_reducescatter))
