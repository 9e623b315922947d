"""Runs each kind of op, and differentiates it.

The gradients are Horovod's. Those of all-gather, broadcast and reduce-scatter differ from the
adjoint of the summed losses by a factor of the number of members.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from .._ops import operations
from .._ops.operations import ALLGATHER, ALLREDUCE, BROADCAST, REDUCE_SCATTER, REDUCTIONS
from . import _xla
from ._library import ops
from ._names import unique
from ._spec import Spec
from ._tracing import add_op

SUM, AVERAGE, MIN, MAX, PRODUCT = (
    REDUCTIONS[operations.ReduceOp[name]] for name in ("Sum", "Average", "Min", "Max", "Product")
)

_LIST_OPS = {
    ALLREDUCE: ops.roundel_allreduce,
    BROADCAST: ops.roundel_broadcast,
    ALLGATHER: ops.roundel_allgather,
    REDUCE_SCATTER: ops.roundel_reducescatter,
}
# What RoundelPlace gives.
_FACTS = ("rank", "local_rank", "local_size", "set_rank", "set_size")


def as_tensor(value: Any, name: str) -> Any:
    tensor = tf.convert_to_tensor(value)
    operations.dtype_code(tensor.dtype.base_dtype.name, name)
    return tensor


def fact(which: str, process_set: int = 0, name: str | None = None) -> Any:
    if _xla.is_compiling():
        result = tf.TensorSpec([len(_FACTS)], tf.int32)
        [facts] = _xla.call("roundel_place", [tf.convert_to_tensor(process_set)], [result])
    else:
        facts = ops.roundel_place(process_set)
    return tf.identity(facts[_FACTS.index(which)], name=name)


def run(spec: Spec, values: Sequence[Any]) -> list[Any]:
    """For the collectives that take a list of tensors."""
    tensors = [as_tensor(value, name) for value, name in zip(values, spec.names)]
    if not tensors:
        return []
    if _xla.is_compiling():
        return _run_compiled(spec, tensors)
    return list(add_op(lambda: _LIST_OPS[spec.collective](tensors, **spec.attributes())))


def _run_compiled(spec: Spec, tensors: list[Any]) -> list[Any]:
    def forward(*inputs: Any) -> tuple[list[Any], Any]:
        outputs = _xla.collective(spec, inputs)
        return outputs, lambda *upstream: _list_gradient(spec, inputs, outputs, upstream)

    return list(tf.custom_gradient(forward)(*tensors))


def alltoall(spec: Spec, value: Any, splits: Any) -> tuple[Any, Any]:
    if _xla.is_compiling():
        raise _xla.refusal(f"alltoall {spec.names[0]!r}", "the ranks decide its result's shape")
    tensor, splits = as_tensor(value, spec.names[0]), tf.cast(splits, tf.int64)
    return tuple(add_op(lambda: ops.roundel_alltoall(tensor, splits, **spec.attributes())))


def sparse_allreduce(spec: Spec, slices: Any) -> Any:
    spec = spec._replace(collective=operations.SPARSE_ALLREDUCE)
    values, indices = as_tensor(slices.values, spec.names[0]), tf.cast(slices.indices, tf.int64)
    rows = tf.int64.max if slices.dense_shape is None else tf.cast(slices.dense_shape[0], tf.int64)
    values, indices = add_op(
        lambda: ops.roundel_sparse_allreduce(values, indices, rows, **spec.attributes())
    )
    return tf.IndexedSlices(values, tf.cast(indices, slices.indices.dtype), slices.dense_shape)


def join(process_set: int) -> Any:
    if _xla.is_compiling():
        raise _xla.refusal("join", "it has to wait for the ops before it")
    spec = Spec(operations.JOIN, ("",), process_set)
    return ops.roundel_join(**spec.attributes())


def _derived(spec: Spec, purpose: str = "gradient", **changes: Any) -> Spec:
    names = tuple(name and unique(f"{name}/{purpose}") for name in spec.names)
    return spec._replace(names=names, skips_zero_rows=(), **changes)


def _plain(spec: Spec, purpose: str, collective: int, reduction: int = SUM) -> Spec:
    return Spec(collective, _derived(spec, purpose).names, spec.process_set, reduction)


def _shaped_like(tensor: Any, other: Any) -> Any:
    """tf.ensure_shape() refuses a shape of unknown rank."""
    return tensor if other.shape.rank is None else tf.ensure_shape(tensor, other.shape)


def _scaled(spec: Spec, tensor: Any, factor: Any = 1) -> Any:
    return tensor * tf.cast(factor, tensor.dtype) * (spec.prescale * spec.postscale)


def _selection_gradient(spec: Spec, inputs: list[Any], upstream: list[Any]) -> list[Any]:
    """For a minimum or a maximum. Ranks that tie share it."""
    scaled = [each * spec.prescale for each in inputs]
    best = run(_plain(spec, "extremes", ALLREDUCE, spec.reduction), scaled)
    chosen = [tf.cast(tf.equal(own, each), own.dtype) for own, each in zip(scaled, best)]
    ties = run(_plain(spec, "ties", ALLREDUCE), chosen)
    totals = run(_plain(spec, "gradient", ALLREDUCE), upstream)
    return [_scaled(spec, total * own / n) for total, own, n in zip(totals, chosen, ties)]


def _product_gradient(spec: Spec, inputs: list[Any], upstream: list[Any]) -> list[Any]:
    """The product of the others' values, found without dividing by a zero."""
    zeros = [tf.cast(tf.equal(each, 0), each.dtype) for each in inputs]
    factors = [each * spec.prescale + zero for each, zero in zip(inputs, zeros)]
    products = run(_plain(spec, "products", ALLREDUCE, PRODUCT), factors)
    all_zeros = run(_plain(spec, "zeros", ALLREDUCE), zeros)
    totals = run(_plain(spec, "gradient", ALLREDUCE), upstream)
    return [
        _scaled(spec, total * product / factor * tf.cast(tf.equal(count, own), total.dtype))
        for total, product, factor, count, own in zip(totals, products, factors, all_zeros, zeros)
    ]


def _allreduce_gradient(spec: Spec, inputs: list[Any], upstream: list[Any]) -> list[Any]:
    if spec.reduction in (MIN, MAX):
        return _selection_gradient(spec, inputs, upstream)
    if spec.reduction == PRODUCT:
        return _product_gradient(spec, inputs, upstream)
    return run(_derived(spec), upstream)


def _broadcast_gradient(spec: Spec, inputs: list[Any], upstream: list[Any]) -> list[Any]:
    is_root = tf.equal(fact("rank"), spec.root)
    means = run(_plain(spec, "gradient", ALLREDUCE, AVERAGE), upstream)
    return [tf.where(is_root, each, tf.zeros_like(each)) for each in means]


def _allgather_gradient(spec: Spec, inputs: list[Any], upstream: list[Any]) -> list[Any]:
    own = fact("set_rank", spec.process_set)
    means = run(_plain(spec, "gradient", ALLREDUCE, AVERAGE), upstream)
    if _xla.is_compiling():
        return [tf.reshape(mean, [-1, *each.shape])[own] for mean, each in zip(means, inputs)]

    # Each says who it is, since a rank that has joined leaves no gap.
    row_counts = [tf.stack([own, tf.shape(each)[0]])[None] for each in inputs]
    gradients = []
    for mean, each, all_row_counts in zip(
        means, inputs, run(_plain(spec, "rows", ALLGATHER), row_counts)
    ):
        start = tf.reduce_sum(tf.where(all_row_counts[:, 0] < own, all_row_counts[:, 1], 0))
        gradients.append(_shaped_like(mean[start : start + tf.shape(each)[0]], each))
    return gradients


def _reducescatter_gradient(spec: Spec, inputs: list[Any], upstream: list[Any]) -> list[Any]:
    if spec.reduction not in (SUM, AVERAGE):
        raise LookupError("roundel: reducescatter has a gradient only for Sum and Average")
    factor = fact("set_size", spec.process_set) if spec.reduction == SUM else 1
    shares = [_scaled(spec, each, factor) for each in upstream]
    gathered = run(_plain(spec, "gradient", ALLGATHER), shares)
    return [_shaped_like(whole, each) for whole, each in zip(gathered, inputs)]


_LIST_GRADIENTS = {
    ALLREDUCE: _allreduce_gradient,
    BROADCAST: _broadcast_gradient,
    ALLGATHER: _allgather_gradient,
    REDUCE_SCATTER: _reducescatter_gradient,
}


def _list_gradient(spec: Spec, inputs: Any, outputs: Any, upstream: Any) -> list[Any]:
    places = [i for i, each in enumerate(inputs) if each.dtype.is_floating]
    found = _LIST_GRADIENTS[spec.collective](
        spec._replace(names=tuple(spec.names[i] for i in places)),
        [inputs[i] for i in places],
        [
            tf.zeros_like(outputs[i]) if upstream[i] is None else tf.convert_to_tensor(upstream[i])
            for i in places
        ],
    )
    by_place = dict(zip(places, found))
    return [by_place.get(i) for i in range(len(inputs))]


def _list_op_gradient(op: Any, *upstream: Any) -> list[Any]:
    return _list_gradient(Spec.of(op), op.inputs, op.outputs, upstream)


def _alltoall_gradient(op: Any, upstream: Any, _: Any) -> list[Any]:
    returned, _ = alltoall(_derived(Spec.of(op)), upstream, op.outputs[1])
    return [_shaped_like(returned, op.inputs[0]), None]


def _sparse_gradient(op: Any, upstream: Any, _: Any) -> list[Any]:
    (reduced,) = run(_derived(Spec.of(op), collective=ALLREDUCE), [upstream])
    return [tf.gather(reduced, tf.searchsorted(op.outputs[1], op.inputs[1])), None, None]


for _kind in "Allreduce", "Broadcast", "Allgather", "Reducescatter":
    tf.RegisterGradient(f"Roundel{_kind}")(_list_op_gradient)
tf.RegisterGradient("RoundelAlltoall")(_alltoall_gradient)
tf.RegisterGradient("RoundelSparseAllreduce")(_sparse_gradient)
for _kind in "Join", "Place", "DriftTurn", "CompareReplicas", "ReportDrift":
    tf.no_gradient(f"Roundel{_kind}")
