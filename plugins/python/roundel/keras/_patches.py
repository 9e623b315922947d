"""The changes to Keras itself. None does anything for a model that has no part of Roundel's.

They go in at import, since `model.compile(hvd.DistributedOptimizer(...))` finds the method before
it makes the optimizer.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import weakref
from collections.abc import Callable
from typing import Any

from .._runtime.place import is_initialized, size
from .._runtime.profiling import is_recording
from .._training.shares import current_weighting
from . import _compat as compat
from ._backend import Compression, Reducer, can_compile, has_our_strategy, keras, replica_strategy
from ._distribute import job_of
from ._distribution import distribution_of
from ._fit import evaluate_together, fit_together, is_together, listed
from ._marks import marking
from ._optimizer import attach, distribute
from ._sharding import _weights
from ._sharding._checkpoint import check_callbacks, require_whole
from ._sharding._compat import before_state_dict, counting_functions, saving_functions
from ._sharding._variables import table_of
from ._state import share_before_first_step
from ._stored import was_distributed

Method = Callable[..., Any]

# Whether a model's compile() left it to Keras. distribute() comes later.
_left_xla_open: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()
# The Distribution that a model's train_function was made for.
_traced_with: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


def _compile(method: Method, bound: inspect.BoundArguments) -> Any:
    """Keras 3 turns XLA on by itself when there is a GPU."""
    optimizer = bound.arguments.get("optimizer")
    may_reduce = optimizer is None or distribution_of(optimizer) is not None
    if may_reduce and bound.arguments.get("jit_compile", "auto") == "auto" and not can_compile():
        bound.arguments["jit_compile"] = False
    _left_xla_open[bound.args[0]] = bound.arguments.get("jit_compile", "auto") == "auto"
    result = method(*bound.args, **bound.kwargs)
    model = bound.args[0]
    if model.optimizer is not None and any(map(table_of, model.weights)):
        _distribute_plainly(model.optimizer)
    return result


def _distribute_plainly(optimizer: Any) -> Any:
    if distribution_of(optimizer) is None:
        distribute(optimizer, Reducer.plain(Compression.none), 1, False)
    return optimizer


def _job_without_unusable_xla(model: Any) -> Any:
    job = job_of(model)
    if job is not None and _left_xla_open.pop(model, False) and not can_compile():
        model.jit_compile = False
    return job


def _update_as_distributed(method: Method, bound: inspect.BoundArguments) -> Any:
    """Keras 3 would add up a strategy's gradients only after it has clipped and judged them. And it
    knows nothing of a table's shares."""
    optimizer = bound.args[0]
    if distribution_of(optimizer) is None:
        given = bound.arguments.get("trainable_variables")
        if given is not None:
            given = bound.arguments["trainable_variables"] = list(given)
        variables = compat.built_for(optimizer, ()) if given is None else given
        if replica_strategy() is not None or any(map(table_of, variables)):
            return _distribute_plainly(optimizer).apply(*bound.args[1:], **bound.kwargs)
    return method(*bound.args, **bound.kwargs)


def _refuse_plain_copy(optimizer: Any) -> None:
    """Keras' own load_model() gives a plain optimizer, which would check nothing."""
    is_plain_copy = distribution_of(optimizer) is None and was_distributed(optimizer)
    if is_plain_copy and is_initialized() and size() > 1:
        raise ValueError(
            "roundel: this optimizer is a plain one that was loaded or copied from a "
            "DistributedOptimizer, so each rank would train its own model. Use hvd.load_model() or "
            "DistributedOptimizer(), or make a new optimizer to train on this rank alone"
        )


def _update(method: Method, bound: inspect.BoundArguments) -> Any:
    optimizer = bound.args[0]
    if distribution_of(optimizer) is None and current_weighting() is not None:
        raise ValueError(
            f"roundel: the model's step uses {type(optimizer).__name__} {optimizer.name!r}, which "
            "distribute() could not find; keep it in an attribute of the model"
        )
    _refuse_plain_copy(optimizer)
    return method(*bound.args, **bound.kwargs)


def _forget_plain_step(model: Any) -> None:
    """One that was traced before the optimizer was distributed would reduce nothing."""
    distribution = distribution_of(getattr(model, "optimizer", None))
    if distribution is None or has_our_strategy(model):
        return
    if _traced_with.get(model) != id(distribution) and model.train_function is not None:
        model.make_train_function(force=True)
    _traced_with[model] = id(distribution)


def _train_on_batch(method: Method, bound: inspect.BoundArguments) -> Any:
    if (job := job_of(bound.args[0])) is not None and not has_our_strategy(bound.args[0]):
        job.distribute_optimizers()
    _forget_plain_step(bound.args[0])
    share_before_first_step(bound.args[0])
    return method(*bound.args, **bound.kwargs)


def _fit(method: Method, bound: inspect.BoundArguments) -> Any:
    """Callbacks alone cannot come before and after all others, or be there unasked."""
    check_callbacks(bound.args[0], listed(bound.arguments.get("callbacks")))
    if (job := _job_without_unusable_xla(bound.args[0])) is not None:
        return job.call("fit", method, bound)
    # On JAX, a model whose first step raises has lost its weights.
    if compat.is_optimizer(optimizer := getattr(bound.args[0], "optimizer", None)):
        _refuse_plain_copy(optimizer)
    _forget_plain_step(bound.args[0])
    with marking(bound) if is_recording() else contextlib.nullcontext():
        if is_together(bound.args[0], bound.arguments.get("callbacks")):
            return fit_together(method, bound)
        return method(*bound.args, **bound.kwargs)


def _evaluate(method: Method, bound: inspect.BoundArguments) -> Any:
    """A callback is given a copy of the logs, so it cannot change what evaluate() returns."""
    job = _job_without_unusable_xla(bound.args[0])
    return evaluate_together(method, bound) if job is None else job.call("evaluate", method, bound)


def _predict(method: Method, bound: inspect.BoundArguments) -> Any:
    job = job_of(bound.args[0])
    return (
        method(*bound.args, **bound.kwargs) if job is None else job.call("predict", method, bound)
    )


def _saving_only_wholes(function: Method) -> Method:
    @functools.wraps(function)
    def wrapper(model: Any, *arguments: Any, **options: Any) -> Any:
        if isinstance(model, keras.layers.Layer):
            require_whole(model)
        return function(model, *arguments, **options)

    return wrapper


def _save(method: Method, bound: inspect.BoundArguments) -> Any:
    # An export has no optimizer in it.
    require_whole(bound.args[0], with_optimizers=method.__name__ != "export")
    job = job_of(bound.args[0])
    return method(*bound.args, **bound.kwargs) if job is None else job.save(method, bound)


def _get_weights(method: Method, bound: inspect.BoundArguments) -> Any:
    return _weights.get_weights(bound.args[0], method(*bound.args))


def _set_weights(method: Method, bound: inspect.BoundArguments) -> None:
    (_weights.set_weights if _weights.needs_shares(*bound.args) else method)(*bound.args)


def _get_state_tree(method: Method, bound: inspect.BoundArguments) -> Any:
    require_whole(bound.args[0])
    return method(*bound.args, **bound.kwargs)


def _scaler_init(method: Method, bound: inspect.BoundArguments) -> None:
    """A loss scaler must judge the reduced gradient, or ranks would skip different steps."""
    method(*bound.args, **bound.kwargs)
    scaler = bound.args[0]
    if (distribution := distribution_of(scaler.inner_optimizer)) is not None:
        attach(scaler, distribution)


def _wrap(kind: type, name: str, around: Callable[[Method, inspect.BoundArguments], Any]) -> None:
    # Keras treats a model differently if it overrides compile(), so each stays in its own class.
    owner = next(each for each in kind.__mro__ if name in vars(each))
    method = vars(owner)[name]
    signature = inspect.signature(method)

    @functools.wraps(method)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        return around(method, signature.bind(*arguments, **options))

    setattr(owner, name, wrapper)


@functools.cache
def install(package: Any) -> None:
    compat.check(package)
    for scaler in compat.scaler_classes(package):
        _wrap(scaler, "__init__", _scaler_init)
    if compat.is_version_3(package):
        _wrap(package.Model, "compile", _compile)
        _wrap(package.optimizers.Optimizer, "apply", _update)
        for kind in package.optimizers.Optimizer, *compat.scaler_classes(package):
            _wrap(kind, "apply", _update_as_distributed)
        for name in "save", "save_weights", "export":
            _wrap(package.Model, name, _save)
        for module, name in saving_functions():
            setattr(module, name, _saving_only_wholes(getattr(module, name)))
        _wrap(package.layers.Layer, "get_weights", _get_weights)
        _wrap(package.layers.Layer, "set_weights", _set_weights)
        # Keras has it from 3.6 on.
        if hasattr(package.Model, "get_state_tree"):
            _wrap(package.Model, "get_state_tree", _get_state_tree)
        for module, name in counting_functions():
            setattr(module, name, _weights.counting_wholes(getattr(module, name)))
        before_state_dict(functools.partial(require_whole, with_optimizers=False))
    else:
        for kind in package.optimizers.Optimizer, package.optimizers.legacy.Optimizer:
            _wrap(kind, "apply_gradients", _update)
    _wrap(package.Model, "train_on_batch", _train_on_batch)
    _wrap(package.Model, "fit", _fit)
    _wrap(package.Model, "evaluate", _evaluate)
    _wrap(package.Model, "predict", _predict)


def install_all() -> None:
    """tf.keras is either of the two, and reading it imports that one."""
    install(compat.package_for(keras.Model))
    for package in filter(None, map(sys.modules.get, ("keras", "tf_keras"))):
        install(package)
