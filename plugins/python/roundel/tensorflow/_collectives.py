"""The collectives, with Horovod's signatures."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from .._ops import operations
from .._ops.operations import ALLREDUCE, Average, Sum, choose_op, reduction_code, scale
from .._runtime.process_sets import ProcessSet, global_process_set, id_of, note_join
from .._runtime.sharded import refuse_joining
from . import _kernels, _xla
from ._compression import Compression
from ._names import name_for
from ._spec import Spec


def on_device(device: str) -> Any:
    return tf.device(device) if device else contextlib.nullcontext()


def _names(kind: str, name: str | None, ignore_name_scope: bool, count: int) -> tuple[str, ...]:
    names = operations.names_for(name_for(kind, name, ignore_name_scope), count)
    return tuple(each or "" for each in names)


def reduction_spec(
    collective: int, op: int, prescale: float, postscale: float, process_set: ProcessSet
) -> Spec:
    return Spec(
        collective,
        (),
        id_of(process_set),
        reduction_code(op),
        prescale=scale(prescale),
        postscale=scale(postscale),
    )


def is_large_table(tensor: Any) -> bool:
    elements = tensor.shape.num_elements() or 0
    return bool(elements * tensor.dtype.size >= operations.LARGE_TABLE_BYTES)


def _reduce_dense(spec: Spec, values: Sequence[Any], compression: Any) -> list[Any]:
    adds = spec.reduction in (reduction_code(Sum), reduction_code(Average))
    on_wire = adds and compression in (Compression.fp16, Compression.bf16, Compression.int8)
    if on_wire:
        spec = spec._replace(wire_dtype=operations.DTYPES[compression._wire_dtype.name])

    tensors = [_kernels.as_tensor(value, name) for value, name in zip(values, spec.names)]
    ways = [Compression.none if on_wire and t.dtype == tf.float32 else compression for t in tensors]
    compressed = [way.compress(tensor) for way, tensor in zip(ways, tensors)]
    reduced = _kernels.run(spec, [tensor for tensor, _ in compressed])
    return [way.decompress(each, ctx) for way, each, (_, ctx) in zip(ways, reduced, compressed)]


def _reduce_sparse(spec: Spec, slices: Any) -> Any:
    if spec.reduction not in (reduction_code(Sum), reduction_code(Average)):
        raise NotImplementedError(
            f"roundel: {operations.describe(spec.names[0])} is tf.IndexedSlices, which can only be "
            "summed or averaged; convert it to a tensor, or pass sparse_as_dense=True"
        )
    if not _xla.is_compiling():
        return _kernels.sparse_allreduce(spec, slices)
    # XLA has no results whose size the ranks decide, so the result has every row.
    table = tf.convert_to_tensor(slices)
    (table,) = _kernels.run(spec._replace(skips_zero_rows=(0,) * is_large_table(table)), [table])
    rows = tf.range(table.shape[0], dtype=slices.indices.dtype)
    return tf.IndexedSlices(table, rows, slices.dense_shape)


def reduce_together(
    spec: Spec, values: Sequence[Any], compression: Any, device_dense: str, device_sparse: str
) -> list[Any]:
    """The dense ones go as one unit, and each sparse one by itself."""
    dense = [i for i, each in enumerate(values) if not isinstance(each, tf.IndexedSlices)]
    results: dict[int, Any] = {}
    with on_device(device_dense):
        names = tuple(spec.names[i] for i in dense)
        tables = tuple(map(dense.index, spec.skips_zero_rows))
        unit = spec._replace(names=names, skips_zero_rows=tables)
        reduced = _reduce_dense(unit, [values[i] for i in dense], compression)
        results.update(zip(dense, reduced))
    with on_device(device_sparse):
        for i, each in enumerate(values):
            if i not in results:
                results[i] = _reduce_sparse(
                    spec._replace(names=(spec.names[i],), skips_zero_rows=()), each
                )
    return [results[i] for i in range(len(values))]


def allreduce(
    tensor: Any,
    average: bool | None = None,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Any = Compression.none,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
    ignore_name_scope: bool = False,
) -> Any:
    """Reduces a tensor or tf.IndexedSlices over the members. The default is their average."""
    return grouped_allreduce(
        [tensor],
        None,
        device_dense,
        device_sparse,
        compression,
        choose_op(op, average),
        prescale_factor,
        postscale_factor,
        process_set,
        ignore_name_scope,
        name,
    )[0]


def grouped_allreduce(
    tensors: Sequence[Any],
    average: bool | None = None,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Any = Compression.none,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
    ignore_name_scope: bool = False,
    name: str | None = None,
) -> list[Any]:
    """As allreduce(), for tensors that go as one unit."""
    op = choose_op(op, average)
    spec = reduction_spec(ALLREDUCE, op, prescale_factor, postscale_factor, process_set)
    spec = spec._replace(names=_names("allreduce", name, ignore_name_scope, len(tensors)))
    return reduce_together(spec, tensors, compression, device_dense, device_sparse)


def reducescatter(
    tensor: Any,
    device_dense: str = "",
    compression: Any = Compression.none,
    op: int = Average,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
    ignore_name_scope: bool = False,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> Any:
    """Gives each member its share of the reduced rows. The first members get any that are over."""
    return grouped_reducescatter(
        [tensor],
        device_dense,
        compression,
        op,
        process_set,
        prescale_factor,
        postscale_factor,
        name=name,
        ignore_name_scope=ignore_name_scope,
    )[0]


def grouped_reducescatter(
    tensors: Sequence[Any],
    device_dense: str = "",
    compression: Any = Compression.none,
    op: int = Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    *,
    name: str | None = None,
    ignore_name_scope: bool = False,
) -> list[Any]:
    """As reducescatter(), for tensors that go as one unit."""
    spec = reduction_spec(
        operations.REDUCE_SCATTER, op, prescale_factor, postscale_factor, process_set
    )
    spec = spec._replace(names=_names("reducescatter", name, ignore_name_scope, len(tensors)))
    with on_device(device_dense):
        return _reduce_dense(spec, tensors, compression)


def allgather(
    tensor: Any,
    name: str | None = None,
    ignore_name_scope: bool = False,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """Gives every member all members' rows. They may bring different numbers of them."""
    return grouped_allgather([tensor], name, ignore_name_scope, process_set)[0]


def grouped_allgather(
    tensors: Sequence[Any],
    name: str | None = None,
    ignore_name_scope: bool = False,
    process_set: ProcessSet = global_process_set,
) -> list[Any]:
    """As allgather(), for tensors that go as one unit."""
    names = _names("allgather", name, ignore_name_scope, len(tensors))
    return _kernels.run(Spec(operations.ALLGATHER, names, id_of(process_set)), tensors)


def broadcast(
    tensor: Any,
    root_rank: int,
    name: str | None = None,
    ignore_name_scope: bool = False,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """Gives every member the root's tensor."""
    names = _names("broadcast", name, ignore_name_scope, 1)
    spec = Spec(operations.BROADCAST, names, id_of(process_set), root=operator.index(root_rank))
    return _kernels.run(spec, [tensor])[0]


def alltoall(
    tensor: Any,
    splits: Any = None,
    name: str | None = None,
    ignore_name_scope: bool = False,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """Deals the rows out to the members, and gives those that were dealt to this one.

    With `splits`, the number for each member, it also gives the number that came from each.
    """
    names = _names("alltoall", name, ignore_name_scope, 1)
    spec = Spec(operations.ALLTOALL, names, id_of(process_set))
    rows, received = _kernels.alltoall(spec, tensor, [] if splits is None else splits)
    return rows if splits is None else (rows, tf.cast(received, tf.int32))


def join(*, process_set: ProcessSet = global_process_set) -> Any:
    """Stands in for this rank until all members have joined, and gives the last to do so."""
    refuse_joining()
    note_join(process_set)
    return _kernels.join(id_of(process_set))


def rank_op(name: str | None = None) -> Any:
    """rank() as it is when the graph runs."""
    return _kernels.fact("rank", name=name)


def local_rank_op(name: str | None = None) -> Any:
    """local_rank() as it is when the graph runs."""
    return _kernels.fact("local_rank", name=name)


def size_op(process_set_id: int = 0, name: str | None = None) -> Any:
    """The size of a process set as it is when the graph runs."""
    return _kernels.fact("set_size", process_set_id, name)


def local_size_op(name: str | None = None) -> Any:
    """local_size() as it is when the graph runs."""
    return _kernels.fact("local_size", name=name)


def process_set_included_op(process_set_id: int = 0, name: str | None = None) -> Any:
    """1 if this rank is in the process set when the graph runs, and otherwise 0."""
    return tf.cast(_kernels.fact("set_rank", process_set_id) >= 0, tf.int32, name=name)
