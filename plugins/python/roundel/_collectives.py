"""The collectives, on NumPy arrays and DLPack objects.

Each is written once, as a function that makes a Plan. Its blocking and asynchronous forms come from
that, at the end of this file.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from . import _arrays as arrays
from . import _operations as operations
from ._flights import Handle, Plan, together
from ._operations import Average, Operation, describe, reduction_code, scale
from ._place import place
from ._process_sets import ProcessSet, global_process_set, id_of

if TYPE_CHECKING:
    from typing import ParamSpec

    P = ParamSpec("P")

T = TypeVar("T")


def _keeping_shape(
    collective: int, tensor: Any, out: Any, name: str | None, **more: Any
) -> Plan[Any]:
    if out is tensor:
        source = target = arrays.for_writing(tensor, name)
    else:
        source = arrays.for_reading(tensor, name)
        if out is None:
            out = np.empty(source.shape, arrays.result_dtype(source, name))
        target = arrays.output_for(source, out, name)
    operation = Operation(
        collective,
        name,
        source.address,
        target.address,
        source.shape,
        source.dtype,
        device=source.device,
        **more,
    )
    return Plan((operation,), (source, target), lambda _: out)


def _changing_rows(
    collective: int, tensor: Any, out: Any, name: str | None, **more: Any
) -> Plan[Any]:
    source = arrays.for_reading(tensor, name)
    operation = Operation(
        collective,
        name,
        source.address,
        0,
        source.shape,
        source.dtype,
        device=source.device,
        **more,
    )
    if out is not None:
        target = arrays.output_for(source, out, name, any_rows=True)
        operation = operation._replace(output=target.address, capacity=target.bytes)
        return Plan((operation,), (source, target), lambda _: out)

    dtype, row = arrays.result_dtype(source, name), source.shape[1:]
    return Plan(
        (operation._replace(capacity=operations.FROM_THE_HEAP),),
        source,
        lambda results: arrays.adopt(results[0][1], (results[0][0], *row), dtype),
    )


def _arithmetic(op: int, prescale: float, postscale: float, wire: Any = None) -> dict[str, Any]:
    wire_name = getattr(wire, "name", None) or getattr(wire, "__name__", wire)
    if wire_name not in (None, "float16", "bfloat16"):
        raise ValueError(f"roundel: wire_dtype is {wire!r}; it must be float16 or bfloat16")
    return {
        "reduction": reduction_code(op),
        "prescale": scale(prescale),
        "postscale": scale(postscale),
        "wire_dtype": operations.DTYPES.get(wire_name, 0),
    }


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
    """Gives every member the reduction of all members' tensors. `out` may be `tensor`."""
    return _keeping_shape(
        operations.ALLREDUCE,
        tensor,
        out,
        name,
        process_set=id_of(process_set),
        priority=priority,
        **_arithmetic(op, prescale_factor, postscale_factor, wire_dtype),
    )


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
    """Gives the root the reduction of all members' tensors, and the others None."""
    more = _arithmetic(op, prescale_factor, postscale_factor)
    more.update(root=root_rank, process_set=id_of(process_set), priority=priority)
    if place().rank == root_rank:
        return _keeping_shape(operations.REDUCE, tensor, out, name, **more)
    return _giving(operations.REDUCE, tensor, name, **more)


def _giving(collective: int, tensor: Any, name: str | None, **more: Any) -> Plan[None]:
    source = arrays.for_reading(tensor, name)
    operation = Operation(
        collective,
        name,
        source.address,
        0,
        source.shape,
        source.dtype,
        device=source.device,
        **more,
    )
    return Plan((operation,), source, lambda _: None)


def _broadcast(
    tensor: Any,
    root_rank: int,
    *,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
    priority: int = 0,
    out: Any = None,
) -> Plan[Any]:
    """Gives every member the root's tensor. `out` may be `tensor`."""
    return _keeping_shape(
        operations.BROADCAST,
        tensor,
        out,
        name,
        root=root_rank,
        process_set=id_of(process_set),
        priority=priority,
    )


def _allgather(
    tensor: Any,
    *,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
    priority: int = 0,
    out: Any = None,
) -> Plan[Any]:
    """Gives every member all members' rows. They may bring different numbers of them."""
    return _changing_rows(
        operations.ALLGATHER, tensor, out, name, process_set=id_of(process_set), priority=priority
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
    """Gives each member its share of the reduced rows. The first members get any that are over."""
    return _changing_rows(
        operations.REDUCE_SCATTER,
        tensor,
        out,
        name,
        process_set=id_of(process_set),
        priority=priority,
        **_arithmetic(op, prescale_factor, postscale_factor, wire_dtype),
    )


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

    With `splits`, the number for each member, it also gives the number that came from each.
    """
    more = {"process_set": id_of(process_set), "priority": priority}
    if splits is None:
        return _changing_rows(operations.ALLTOALL, tensor, out, name, **more)

    splits = arrays.integers(splits, "splits", name)
    received = np.empty(place(id_of(process_set)).set_size, np.int64)
    rows = _changing_rows(
        operations.ALLTOALL,
        tensor,
        out,
        name,
        splits=splits.ctypes.data,
        split_count=len(splits),
        received_splits=received.ctypes.data,
        **more,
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
    """Reduces some rows of a table. Gives each row that any member named once, and its index."""
    indices = arrays.integers(indices, "indices", name)
    rows = _changing_rows(
        operations.SPARSE_ALLREDUCE,
        values,
        None,
        name,
        indices=indices.ctypes.data,
        table_rows=table_rows,
        process_set=id_of(process_set),
        priority=priority,
        **_arithmetic(op, prescale_factor, postscale_factor),
    )
    shape, finish_values = rows.operations[0].shape, rows.finish
    if shape[:1] != indices.shape:
        raise ValueError(f"roundel: {describe(name)} has shape {shape}, and {len(indices)} indices")

    def finish(results: Any) -> tuple[Any, Any]:
        count, _, memory = results[0]
        return finish_values(results), arrays.adopt(memory, (count,), np.dtype(np.int64))

    return Plan(rows.operations, (rows.owner, indices), finish)


def _send(tensor: Any, peer: int, *, name: str | None = None, priority: int = 0) -> Plan[None]:
    """Sends a tensor to the rank that calls recv() with the same name."""
    return _giving(operations.SEND, tensor, name, root=peer, priority=priority)


def _recv(out: Any, peer: int, *, name: str | None = None, priority: int = 0) -> Plan[Any]:
    """Fills `out` with what that rank sends."""
    return _keeping_shape(operations.RECEIVE, out, out, name, root=peer, priority=priority)


def _barrier(
    process_set: ProcessSet = global_process_set, *, name: str | None = None
) -> Plan[None]:
    """Waits for all members."""
    operation = Operation(operations.BARRIER, name, process_set=id_of(process_set))
    return Plan((operation,), None, lambda _: None)


def _join(*, process_set: ProcessSet = global_process_set) -> Plan[int]:
    """Stands in for this rank until all members have joined, and gives the last to do so."""
    last = np.empty((), np.intc)
    operation = Operation(operations.JOIN, output=last.ctypes.data, process_set=id_of(process_set))
    return Plan((operation,), last, lambda _: int(last))


def _grouped(plan: Callable[..., Plan[Any]]) -> Callable[..., Plan[list[Any]]]:
    def plan_group(
        tensors: Sequence[Any],
        *,
        name: str | None = None,
        out: Sequence[Any] | None = None,
        **options: Any,
    ) -> Plan[list[Any]]:
        outs = [None] * len(tensors) if out is None else out
        if len(outs) != len(tensors):
            raise ValueError(f"roundel: there are {len(tensors)} tensors, but out has {len(outs)}")
        names = operations.names_for(name, len(tensors))
        parts = [plan(t, name=n, out=o, **options) for t, n, o in zip(tensors, names, outs)]
        return together(parts)

    plan_group.__name__ = f"_grouped{plan.__name__}"
    plan_group.__doc__ = f"As {plan.__name__[1:]}(), for a list of tensors that go as one unit."
    return plan_group


def _forms(plan: Callable[P, Plan[T]]) -> tuple[Callable[P, T], Callable[P, Handle[T]]]:
    @functools.wraps(plan)
    def run(*arguments: P.args, **options: P.kwargs) -> T:
        return plan(*arguments, **options).run()

    @functools.wraps(plan)
    def start(*arguments: P.args, **options: P.kwargs) -> Handle[T]:
        return plan(*arguments, **options).start()

    run.__name__ = run.__qualname__ = plan.__name__[1:]
    start.__name__ = start.__qualname__ = f"{run.__name__}_async"
    return run, start


allreduce, allreduce_async = _forms(_allreduce)
reduce, reduce_async = _forms(_reduce)
broadcast, broadcast_async = _forms(_broadcast)
allgather, allgather_async = _forms(_allgather)
reducescatter, reducescatter_async = _forms(_reducescatter)
alltoall, alltoall_async = _forms(_alltoall)
sparse_allreduce, sparse_allreduce_async = _forms(_sparse_allreduce)
send, send_async = _forms(_send)
recv, recv_async = _forms(_recv)
barrier, barrier_async = _forms(_barrier)
join = _forms(_join)[0]
grouped_allreduce, grouped_allreduce_async = _forms(_grouped(_allreduce))
grouped_broadcast, grouped_broadcast_async = _forms(_grouped(_broadcast))
grouped_allgather, grouped_allgather_async = _forms(_grouped(_allgather))
grouped_reducescatter, grouped_reducescatter_async = _forms(_grouped(_reducescatter))
