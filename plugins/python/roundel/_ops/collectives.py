"""The collectives, on NumPy arrays and DLPack objects.

Each is written once, as a function that makes a Plan. Its public forms come from that, at the end
of this file.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .._runtime.place import place
from .._runtime.process_sets import ProcessSet, global_process_set, id_of, note_join
from .._runtime.sharded import refuse_joining
from . import arrays, operations
from .forms import forms, grouped
from .operations import Average, Operation, OpParams, reduction_code, scale
from .planner import Planner
from .plans import Plan

_plan = Planner(arrays)


def _moving(members: ProcessSet, priority: int = 0, root: int = 0) -> OpParams:
    return OpParams(root=root, process_set=id_of(members), priority=priority)


def _reducing(
    op: int, prescale: float, postscale: float, members: ProcessSet, priority: int, wire: Any = None
) -> OpParams:
    wire_name = getattr(wire, "name", None) or getattr(wire, "__name__", wire)
    if wire_name not in (None, "float16", "bfloat16", "int8"):
        raise ValueError(f"roundel: wire_dtype is {wire!r}; it must be float16, bfloat16 or int8")
    scales, wire_code = (scale(prescale), scale(postscale)), operations.DTYPES.get(wire_name, 0)
    return OpParams(reduction_code(op), 0, *scales, id_of(members), priority, wire_code)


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

    `out` may be `tensor`. float32 travels as `wire_dtype`: float16, bfloat16 or int8.
    """
    op_params = _reducing(op, prescale_factor, postscale_factor, process_set, priority, wire_dtype)
    return _plan.keeping_shape(operations.ALLREDUCE, tensor, name, op_params, out)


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
    op_params = _reducing(op, prescale_factor, postscale_factor, process_set, priority)
    op_params = op_params._replace(root=root_rank)
    if place().rank == root_rank:
        return _plan.keeping_shape(operations.REDUCE, tensor, name, op_params, out)
    return _plan.giving(operations.REDUCE, tensor, name, op_params)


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
    op_params = _moving(process_set, priority, root_rank)
    return _plan.keeping_shape(operations.BROADCAST, tensor, name, op_params, out)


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
    return _plan.changing_rows(
        operations.ALLGATHER, tensor, name, _moving(process_set, priority), out
    )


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
    op_params = _reducing(op, prescale_factor, postscale_factor, process_set, priority, wire_dtype)
    return _plan.changing_rows(operations.REDUCE_SCATTER, tensor, name, op_params, out)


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
    op_params = _moving(process_set, priority)
    rows = _plan.changing_rows(operations.ALLTOALL, tensor, name, op_params, out)
    if splits is None:
        return rows
    return _plan.counting_rows(rows, place(op_params.process_set).set_size, splits)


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
    op_params = _reducing(op, prescale_factor, postscale_factor, process_set, priority)
    rows = _plan.sparse_rows(values, indices, table_rows, name, op_params)
    return rows.then(lambda it: (it[0], arrays.adopt(it[1], it[0].shape[:1], np.dtype(np.int64))))


def _send(tensor: Any, peer: int, *, name: str | None = None, priority: int = 0) -> Plan[None]:
    """Sends a tensor to a rank that calls recv() with the same name. No other rank takes part."""
    return _plan.giving(operations.SEND, tensor, name, OpParams(root=peer, priority=priority))


def _recv(out: Any, peer: int, *, name: str | None = None, priority: int = 0) -> Plan[Any]:
    """Fills `out` with the tensor of that shape and dtype which `peer` sends, and gives `out`."""
    return _plan.keeping_shape(
        operations.RECEIVE, out, name, OpParams(root=peer, priority=priority), out
    )


def _barrier(
    *, name: str | None = None, process_set: ProcessSet = global_process_set
) -> Plan[None]:
    """Waits for all members."""
    operation = Operation(operations.BARRIER, name, op_params=_moving(process_set))
    return Plan((operation,), None, lambda _: None)


def _join(*, process_set: ProcessSet = global_process_set) -> Plan[int]:
    """Stands in for this rank until all members have joined, and gives the last to do so."""
    refuse_joining()
    return plan_join(process_set)


def plan_join(process_set: ProcessSet) -> Plan[int]:
    note_join(process_set)
    last = np.empty((), np.intc)
    operation = Operation(operations.JOIN, output=last.ctypes.data, op_params=_moving(process_set))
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
