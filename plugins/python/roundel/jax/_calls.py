"""Primitives that are custom calls into the library.

A call blocks its thread, so all ranks have to make theirs in one order, and make them all. An
ordered effect sees to that: JAX and XLA never drop, repeat or swap what has one.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir

from .. import _core
from .._runtime import rewind
from . import _compat as compat

_PLATFORMS = {"cpu": "cpu", "cuda": "CUDA"}
_TOKEN = jax.core.ShapedArray((), np.int32)

_handlers = ctypes.CDLL(os.path.join(os.path.dirname(_core.__file__), "_jax_handlers.so"))


class _Unordered(compat.Effect):  # type: ignore[misc]
    """Without one, what lower().compile() gives takes a fast path that forgets the token."""

    def __str__(self) -> str:
        return "roundel"


class _Ordered(_Unordered):
    pass


_EFFECT = _Ordered()
_EFFECTS = {_EFFECT, _Unordered()}
compat.allow_anywhere(_Unordered)
compat.make_ordered(_Ordered)


class Call(NamedTuple):
    text: str
    # Each result takes the memory of its operand.
    is_in_place: bool = False
    scratch: Sequence[Any] = ()


def _lower(
    target: str,
    describe: Callable[..., Call],
    is_on_gpu: bool,
    ctx: Any,
    *operands: Any,
    **params: Any,
) -> Any:
    call = describe(*ctx.avals_in, is_on_gpu=is_on_gpu, **params)
    # The calls have a token of TensorFlow's kind too.
    whole = ctx.replace(
        avals_in=[*ctx.avals_in, _TOKEN, compat.abstract_token],
        avals_out=[*ctx.avals_out, _TOKEN, *call.scratch, compat.abstract_token],
    )
    aliases = {each: each for each in range(len(operands)) if call.is_in_place}
    rule = jax.ffi.ffi_lowering(target, has_side_effect=True, operand_output_aliases=aliases)
    tokens = mlir.ir_constant(np.int32(0)), ctx.tokens_in.get(_EFFECT)
    *results, token = rule(whole, *operands, *tokens, text=call.text)
    ctx.set_tokens_out(compat.TokenSet({_EFFECT: token}))
    return results[: len(ctx.avals_out)]


def define(name: str, results: Callable[..., Sequence[Any]], describe: Callable[..., Call]) -> Any:
    """For one of the calls of plugins/xla/calls.h. Both functions get its operands' types."""
    target = f"roundel_{name}"
    primitive = Primitive(target)
    primitive.multiple_results = True
    primitive.def_effectful_abstract_eval(
        lambda *its, **params: (results(*its, **params), _EFFECTS)
    )

    @functools.lru_cache(4096)
    def compiled(**params: Any) -> Any:
        return jax.jit(functools.partial(primitive.bind, **params))

    def run_eagerly(*operands: Any, **params: Any) -> Any:
        """It waits, so that a failure is raised by the call that it belongs to."""
        try:
            with jax.disable_jit(False):
                found = compiled(**params)(*operands)
        finally:
            compat.wait_for_effects()
        return jax.block_until_ready(found)

    primitive.def_impl(run_eagerly)
    for platform, its_name in _PLATFORMS.items():
        handler = jax.ffi.pycapsule(getattr(_handlers, f"{target}_on_{platform}"))
        jax.ffi.register_ffi_target(target, handler, platform=its_name)
        rule = functools.partial(_lower, target, describe, platform == "cuda")
        mlir.register_lowering(primitive, rule, platform=platform)
    return primitive


def _finish_calls() -> None:
    """JAX may still be running a function whose results the program never read."""
    with contextlib.suppress(jax.errors.JaxRuntimeError):
        compat.wait_for_effects()


def _begin_again() -> None:
    """A compiled function may hold the old size, or a process set's old number."""
    _finish_calls()
    jax.clear_caches()


atexit.register(_finish_calls)
rewind.register(lambda: _begin_again)
