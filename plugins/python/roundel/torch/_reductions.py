"""Horovod's reductions. The blocking forms that return new tensors have gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .._core import InPlace
from .._ops.operations import (
    ALLREDUCE,
    REDUCE_SCATTER,
    REDUCTIONS,
    Average,
    OpParams,
    choose_op,
    names_for,
    reduction_code,
    scale,
)
from .._ops.plans import Handle, Started, synchronize
from .._runtime.process_sets import ProcessSet, global_process_set, id_of
from ._autograd import run
from ._compression import Compression, wire_code
from ._plans import each_in_place, planner, sparse
from ._tensors import ORDINARY, is_plain

# A step may have thousands of calls, and a Plan would take longer than all the rest of one.
_in_place = InPlace(tuple(ORDINARY), torch.Tensor.is_neg, torch.Tensor.untyped_storage)
_reduce, _reduce_group = _in_place.reduce, _in_place.reduce_group
_REDUCTIONS: dict[Any, int] = {None: REDUCTIONS[Average], **REDUCTIONS}


def _op_params(
    op: int, prescale: float, postscale: float, process_set: ProcessSet
) -> tuple[Any, ...]:
    """The fields of OpParams, in a plain tuple, which is much quicker to make."""
    if prescale != 1 or postscale != 1:
        prescale, postscale = scale(prescale), scale(postscale)
    return reduction_code(op), 0, prescale, postscale, id_of(process_set), 0, 0, False, 0


def _compressed(
    collective: int, tensors: Sequence[Any], name: str | None, fields: Any, compression: Any
) -> list[Any]:
    op_params = OpParams(*fields)
    wire = wire_code(compression, tensors, op_params.reduction)
    if wire is not None:
        return run(collective, tensors, name, op_params._replace(wire_dtype=wire))
    packed = [compression.compress(each) for each in tensors]
    tensors = [each for each, _ in packed]
    wire = wire_code(compression, tensors, op_params.reduction) or 0
    results = run(collective, tensors, name, op_params._replace(wire_dtype=wire))
    return [compression.decompress(each, ctx) for each, (_, ctx) in zip(results, packed)]


def _try_quickly(
    way: Any, subject: Any, name: str | None, op: Any, members: ProcessSet, waits: bool
) -> Any:
    """Whatever is unusual or wrong gives None, and is left to a Plan."""
    try:
        reduction = _REDUCTIONS[op]
    except (KeyError, TypeError):
        return None
    return way(subject, name, reduction, members.process_set_id, waits)


def allreduce(
    tensor: Any,
    average: bool | None = None,
    name: str | None = None,
    compression: Any = Compression.none,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """Gives every member the reduction of all members' tensors, by default their average."""
    op_params = _op_params(choose_op(op, average), prescale_factor, postscale_factor, process_set)
    if compression is Compression.none and is_plain(tensor) and not tensor.requires_grad:
        return planner.keeping_shape(ALLREDUCE, tensor, name, op_params).run()
    return _compressed(ALLREDUCE, [tensor], name, op_params, compression)[0]


def allreduce_(
    tensor: Any,
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """As allreduce(), in place."""
    is_usual = average is None and prescale_factor == 1.0 == postscale_factor
    if is_usual and _try_quickly(_reduce, tensor, name, op, process_set, True) is not None:
        return tensor
    op_params = _op_params(choose_op(op, average), prescale_factor, postscale_factor, process_set)
    return planner.in_place(ALLREDUCE, tensor, name, op_params).run()


def allreduce_async(
    tensor: Any,
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> Handle[Any]:
    """Starts allreduce(). Do not write the tensor until synchronize()."""
    op_params = _op_params(choose_op(op, average), prescale_factor, postscale_factor, process_set)
    return planner.keeping_shape(ALLREDUCE, tensor, name, op_params).start()


def allreduce_async_(
    tensor: Any,
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> Handle[Any]:
    """Starts allreduce_(). Do not touch the tensor until synchronize()."""
    is_usual = average is None and prescale_factor == 1.0 == postscale_factor
    if is_usual and (handle := _try_quickly(_reduce, tensor, name, op, process_set, False)):
        return handle  # type: ignore[no-any-return]
    op_params = _op_params(choose_op(op, average), prescale_factor, postscale_factor, process_set)
    return planner.in_place(ALLREDUCE, tensor, name, op_params).start()


def grouped_allreduce(
    tensors: Sequence[Any],
    average: bool | None = None,
    name: str | None = None,
    compression: Any = Compression.none,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> list[Any]:
    """As allreduce(), for tensors that go as one unit."""
    op_params = _op_params(choose_op(op, average), prescale_factor, postscale_factor, process_set)
    return _compressed(ALLREDUCE, tensors, name, op_params, compression)


def grouped_allreduce_(
    tensors: Sequence[Any],
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> list[Any]:
    """As grouped_allreduce(), in place."""
    is_usual = average is None and prescale_factor == 1.0 == postscale_factor
    if is_usual and (results := _try_quickly(_reduce_group, tensors, name, op, process_set, True)):
        return results  # type: ignore[no-any-return]
    op_params = _op_params(choose_op(op, average), prescale_factor, postscale_factor, process_set)
    return each_in_place(ALLREDUCE, tensors, names_for(name, len(tensors)), op_params).run()


def grouped_allreduce_async(
    tensors: Sequence[Any],
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> Handle[list[Any]]:
    """Starts grouped_allreduce(). Do not write the tensors until synchronize()."""
    op_params = _op_params(choose_op(op, average), prescale_factor, postscale_factor, process_set)
    return planner.each(ALLREDUCE, tensors, name, OpParams(*op_params)).start()


def grouped_allreduce_async_(
    tensors: Sequence[Any],
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> Handle[list[Any]]:
    """Starts grouped_allreduce_(). Do not touch the tensors until synchronize()."""
    is_usual = average is None and prescale_factor == 1.0 == postscale_factor
    if is_usual and (handle := _try_quickly(_reduce_group, tensors, name, op, process_set, False)):
        return handle  # type: ignore[no-any-return]
    op_params = _op_params(choose_op(op, average), prescale_factor, postscale_factor, process_set)
    return each_in_place(ALLREDUCE, tensors, names_for(name, len(tensors)), op_params).start()


def reducescatter(
    tensor: Any,
    name: str | None = None,
    compression: Any = Compression.none,
    op: int = Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> Any:
    """Gives each member its share of the reduced rows. The first members get any that are over."""
    op_params = OpParams(*_op_params(op, prescale_factor, postscale_factor, process_set))
    return _compressed(REDUCE_SCATTER, [tensor], name, op_params, compression)[0]


def reducescatter_async(
    tensor: Any,
    name: str | None = None,
    op: int = Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> Handle[Any]:
    """Starts reducescatter(). Do not write the tensor until synchronize()."""
    op_params = OpParams(*_op_params(op, prescale_factor, postscale_factor, process_set))
    return planner.changing_rows(REDUCE_SCATTER, tensor, name, op_params).start()


def grouped_reducescatter(
    tensors: Sequence[Any],
    name: str | None = None,
    compression: Any = Compression.none,
    op: int = Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> list[Any]:
    """As reducescatter(), for tensors that go as one unit."""
    op_params = OpParams(*_op_params(op, prescale_factor, postscale_factor, process_set))
    return _compressed(REDUCE_SCATTER, tensors, name, op_params, compression)


def grouped_reducescatter_async(
    tensors: Sequence[Any],
    name: str | None = None,
    op: int = Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> Handle[list[Any]]:
    """Starts grouped_reducescatter(). Do not write the tensors until synchronize()."""
    op_params = OpParams(*_op_params(op, prescale_factor, postscale_factor, process_set))
    return planner.each(REDUCE_SCATTER, tensors, name, op_params).start()


class SparseHandle(Started[Any]):
    """Horovod's is a function that waits."""

    __slots__ = ()
    __call__ = synchronize


def sparse_allreduce_async(
    tensor: Any, name: str | None, op: int, process_set: ProcessSet = global_process_set
) -> SparseHandle:
    """Starts to reduce a sparse COO tensor. Do not write it until synchronize().

    The result is new and coalesced. Calling the handle also gives it.
    """
    handle = sparse(tensor, name, OpParams(*_op_params(op, 1, 1, process_set))).start()
    return SparseHandle(handle._submission, handle._finish)
