"""Makes Keras' losses, metrics and synchronised layers give what they would on the whole batch.

A step's gradients and logs are averaged over the ranks, each weighted by its rows. That is right
for a mean over the rows. Here the other kinds of number are turned into one whose weighted average
is right. None of it has any effect outside the step of a distributed model.
"""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from ..._training.shares import Weighting, current_weighting, replicas_summed, summing, weighted
from . import _compat as compat
from ._backend import add_up, whole_moments

Method = Callable[..., Any]

_is_compiled_loss = contextvars.ContextVar("is_compiled_loss", default=False)


class _ScalarLossError(Exception):
    """The loss has reduced its rows itself, and nothing says how."""


def _is_scalar(value: Any) -> bool:
    shape = getattr(value, "shape", ())
    return bool((shape.rank if hasattr(shape, "rank") else len(shape)) == 0)


def _times(value: Any, number: Any) -> Any:
    return value * ops.cast(number, value.dtype)


def _all_rows(value: Any, weighting: Weighting) -> Any:
    """Every rank computes the same from these, and takes the gradient for its own rows alone."""
    if value is None:
        return None
    mask, value = compat.mask_of(value), ops.convert_to_tensor(value)
    dtype = keras.backend.standardize_dtype(value.dtype)
    own = ops.cast(value, "int8" if dtype == "bool" else dtype)[: weighting.rows]

    def zeros(rows: Any) -> Any:
        return ops.zeros((rows, *ops.shape(value)[1:]), own.dtype)

    after = weighting.total - weighting.start - weighting.rows
    placed = ops.concatenate([zeros(weighting.start), own, zeros(after)])
    constant = ops.stop_gradient(placed)
    whole = ops.cast(ops.reshape(add_up(constant, "whole batch"), ops.shape(placed)), dtype)
    if "float" in dtype:
        whole += _times(placed - constant, weighting.inverse)
    if mask is not None:
        compat.set_mask(whole, _all_rows(mask, weighting))
    return whole


def _gathered(values: Any, weighting: Weighting) -> Any:
    return keras.tree.map_structure(lambda each: _all_rows(each, weighting), values)


def _compiled_loss(call: Method, weighting: Weighting, *arguments: Any, **options: Any) -> Any:
    earlier = _is_compiled_loss.set(True)
    try:
        loss = call(*arguments, **options)
    finally:
        _is_compiled_loss.reset(earlier)
    if loss is not None and not _is_scalar(loss):
        raise ValueError(
            "roundel: cannot distribute a model whose compiled loss has reduction=None; use "
            '"sum" for the same gradient'
        )
    return loss


def _loss(
    call: Method,
    weighting: Weighting,
    loss: Any,
    y_true: Any,
    y_pred: Any,
    sample_weight: Any = None,
) -> Any:
    if (replicas := replicas_summed()) > 1:
        with summing(1):
            value = _loss(call, weighting, loss, y_true, y_pred, sample_weight)
        return value / replicas if _is_scalar(value) else value
    try:
        return call(loss, y_true, y_pred, sample_weight)
    except _ScalarLossError:
        arguments = _gathered((y_true, y_pred, sample_weight), weighting)
    with weighted(None):
        return call(loss, *arguments)


def _divisor(sample_weight: Any, mask: Any, reduction: str) -> Any:
    """What a mean divides by, unless that is in proportion to the rows."""
    if reduction != "mean_with_sample_weight":
        return None if mask is None else ops.sum(ops.cast(mask, "float32"))
    weights = compat.loss_module.apply_mask(sample_weight, mask, "float32", reduction)
    return None if weights is None else ops.sum(ops.cast(weights, "float32"))


def _reduced_loss(
    reduce: Method,
    weighting: Weighting,
    values: Any,
    sample_weight: Any = None,
    mask: Any = None,
    reduction: Any = "sum_over_batch_size",
    dtype: Any = None,
) -> Any:
    if _is_scalar(values) and _is_compiled_loss.get():
        raise _ScalarLossError
    own = reduce(values, sample_weight, mask, reduction, dtype)
    if _is_scalar(values) or reduction in (None, "none"):
        return own
    if reduction == "sum":
        return _times(own, weighting.inverse)
    divisor = _divisor(sample_weight, mask, reduction)
    if divisor is None:
        return own
    divisor = ops.stop_gradient(_times(divisor, weighting.weight * weighting.inverse))
    fraction = ops.divide_no_nan(divisor, add_up(divisor, "loss/divisor"))
    return _times(own, _times(fraction, weighting.inverse))


def _mean(
    update: Method, weighting: Weighting, metric: Any, values: Any, sample_weight: Any = None
) -> Any:
    """A scalar stands for the batch, which counts once. An output's loss counts for each row."""
    if _is_scalar(values) and _is_compiled_loss.get():
        sample_weight = ops.cast(weighting.rows, metric.dtype)
    elif _is_scalar(values) and sample_weight is None:
        sample_weight = ops.cast(weighting.weight, metric.dtype)
    return update(metric, values, sample_weight=sample_weight)


def _wrapped_metric(
    update: Method,
    weighting: Weighting,
    metric: Any,
    y_true: Any,
    y_pred: Any,
    sample_weight: Any = None,
) -> Any:
    function, options = compat.function_of(metric)
    is_keras = getattr(function, "__module__", "").startswith("keras.")
    if not is_keras or isinstance(function, keras.losses.Loss):
        with weighted(None):
            is_scalar = _is_scalar(function(y_true, y_pred, **options))
        if is_scalar:
            y_true, y_pred = _gathered((y_true, y_pred), weighting)
            with weighted(None):
                value = function(y_true, y_pred, **options)
            return keras.metrics.Mean.update_state(metric, value, sample_weight)
    with weighted(None):
        return update(metric, y_true, y_pred, sample_weight)


def _moments(moments: Method, weighting: Weighting, layer: Any, inputs: Any, mask: Any) -> Any:
    own = moments(layer, inputs, mask)
    return whole_moments(inputs, mask, *own) if layer.synchronized else own


def _wrap(owner: Any, name: str, around: Method) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        weighting = current_weighting()
        if weighting is None:
            return original(*arguments, **options)
        return around(original, weighting, *arguments, **options)

    setattr(owner, name, wrapper)


@functools.cache
def install() -> None:
    _wrap(compat.CompileLoss, "call", _compiled_loss)
    _wrap(keras.losses.Loss, "__call__", _loss)
    _wrap(compat.loss_module, "reduce_weighted_values", _reduced_loss)
    _wrap(keras.metrics.Mean, "update_state", _mean)
    _wrap(keras.metrics.MeanMetricWrapper, "update_state", _wrapped_metric)
    _wrap(keras.layers.BatchNormalization, "_moments", _moments)
