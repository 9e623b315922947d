"""A table's gradient, of which each rank has the rows that it owns.

It is a tf.IndexedSlices whose indices are marked, since whatever scales or clips one passes those
on. TensorFlow's norms of it are then the whole gradient's, and it cannot become a dense tensor.
"""

from __future__ import annotations

import functools
import typing
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from .._ops.operations import ALLREDUCE, Sum
from .._runtime.process_sets import global_process_set
from .._runtime.sharded import sharded_of
from .._sharding.table import Table
from . import _compat, _kernels
from ._collectives import reduction_spec
from ._names import unique
from ._tables import merge

_MARK = "_roundel_share"
# TensorFlow's dispatch knows only this spelling of a list. It calls for one with any slices in it.
_ANY_LIST = typing.List[typing.Union[tf.IndexedSlices, object]]  # noqa: UP006


class _Share(NamedTuple):
    table: str
    # Whether the gradients that came with it are the same on all ranks.
    is_among_reduced: bool


def _share_of(value: Any) -> _Share | None:
    return getattr(value.indices, _MARK, None) if isinstance(value, tf.IndexedSlices) else None


def _marked(table: Table, slices: Any, is_among_reduced: bool) -> Any:
    if table.members == 1:
        return slices
    indices = tf.identity(slices.indices)
    setattr(indices, _MARK, _Share(table.name, is_among_reduced))
    return tf.IndexedSlices(slices.values, indices, slices.dense_shape)


def among_reduced(table: Table, gradient: Any) -> Any:
    """For a tape that reduces the other gradients. Each row is in it once, as a norm needs."""
    if not isinstance(gradient, tf.IndexedSlices):
        return gradient
    rows, values = merge(table, gradient.indices, gradient.values)
    return _marked(table, tf.IndexedSlices(values, rows, gradient.dense_shape), True)


def _marking(gradient: Any) -> Any:
    def marked(own: Any, source: Any) -> Any:
        table = sharded_of(source)
        is_new = isinstance(own, tf.IndexedSlices) and _share_of(own) is None
        return _marked(table, own, False) if isinstance(table, Table) and is_new else own

    @functools.wraps(gradient)
    def wrapper(tape: Any, target: Any, sources: Any, *rest: Any, **options: Any) -> Any:
        own, flat = gradient(tape, target, sources, *rest, **options), tf.nest.flatten(sources)
        if not any(map(sharded_of, flat)):
            return own
        return tf.nest.pack_sequence_as(own, list(map(marked, tf.nest.flatten(own), flat)))

    return wrapper


class _ShareSpec(tf.IndexedSlicesSpec):  # type: ignore[misc]
    """Takes the mark into and out of a tf.function."""

    def __init__(self, share: Sequence[Any], *fields: Any) -> None:
        super().__init__(*fields)
        self._share = _Share(*share)

    def _serialize(self) -> tuple[Any, ...]:
        return (tuple(self._share), *super()._serialize())

    def _from_components(self, components: Any) -> Any:
        slices = super()._from_components(components)
        if tf.is_tensor(slices.indices):
            setattr(slices.indices, _MARK, self._share)
        return slices


def _spec_for(slices: Any, fields: Sequence[Any]) -> Any:
    share = _share_of(slices)
    return share and _ShareSpec(share, *fields)


def _whole_norm(gradient: Any, share: _Share) -> Any:
    """It is a collective."""
    if not share.is_among_reduced:
        raise ValueError(
            f"roundel: a plain tape gives this rank's share of the gradient of {share.table} "
            "beside gradients that are not reduced, so they have no norm. Use "
            "hvd.DistributedGradientTape(), or leave clipping to the optimizer"
        )
    own = tf.reduce_sum(tf.square(tf.cast(gradient.values, tf.float64)))
    spec = reduction_spec(ALLREDUCE, Sum, 1, 1, global_process_set)
    [whole] = _kernels.run(spec._replace(names=(unique(f"{share.table}/norm"),)), [own])
    return tf.cast(tf.sqrt(whole), gradient.dtype)


def _global_norm(t_list: Any, name: str | None = None) -> Any:
    shares = list(map(_share_of, t_list))
    if not any(shares):
        return NotImplemented
    parts = [_whole_norm(each, its) if its else each for each, its in zip(t_list, shares)]
    return tf.linalg.global_norm(parts, name)


def _clip_by_norm(t: Any, clip_norm: Any, axes: Any = None, name: str | None = None) -> Any:
    """A row's own norm needs no other rank."""
    share = _share_of(t)
    reduced = {0, 1} if axes is None or not share else {int(a) % 2 for a in tf.nest.flatten(axes)}
    if share is None or 0 not in reduced:
        return NotImplemented
    if reduced == {0}:
        raise ValueError(f"roundel: this rank has only a part of each column of {share.table}")
    limit = tf.maximum(tf.cast(clip_norm, t.dtype), 0)
    factor = limit / tf.maximum(_whole_norm(t, share), limit)
    return tf.IndexedSlices(tf.multiply(t.values, factor, name), t.indices, t.dense_shape)


def _refuse_dense(value: Any, *_: object, **__: object) -> Any:
    if (share := _share_of(value)) is None:
        return NotImplemented
    # TensorFlow's ops would put words of their own in place of a ValueError's.
    raise RuntimeError(
        f"roundel: this rank has only its share of the gradient of {share.table}, so that cannot "
        "become a dense tensor. Use tf.linalg.global_norm(), tf.clip_by_global_norm(), "
        "tf.clip_by_norm(), tf.clip_by_value() or tf.scalar_mul()"
    )


@functools.cache
def install() -> None:
    """A program without a table never gets here."""
    _compat.choose_spec_of_slices(_spec_for)
    dispatch = tf.experimental.dispatch_for_api
    dispatch(tf.linalg.global_norm, {"t_list": _ANY_LIST})(_global_norm)
    dispatch(tf.clip_by_norm, {"t": tf.IndexedSlices})(_clip_by_norm)
    tf.register_tensor_conversion_function(tf.IndexedSlices, _refuse_dense, 0)
    tf.GradientTape.gradient = _marking(tf.GradientTape.gradient)
