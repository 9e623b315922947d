"""Every private name of JAX's that this package needs."""

from __future__ import annotations

import importlib
import sys
import traceback
from typing import Any

import jax

from .._runtime.private_names import require

_FRAMEWORK = f"JAX {jax.__version__}"


def _from(module: str, path: str) -> Any:
    return require(importlib.import_module(f"jax._src.{module}"), path, _FRAMEWORK)


Effect = _from("effects", "Effect")
BatchTracer = _from("interpreters.batching", "BatchTracer")
abstract_token = _from("core", "abstract_token")
TokenSet = _from("interpreters.mlir", "TokenSet")
_runtime_tokens = _from("dispatch", "runtime_tokens")


def wait_for_effects() -> None:
    """JAX 0.8's own barrier keeps a failed token, and so raises its error for ever."""
    try:
        jax.effects_barrier()
    finally:
        _runtime_tokens.clear()


def make_ordered(effect: type) -> None:
    """JAX then threads a token through all that has this effect."""
    _from("effects", "ordered_effects").add_type(effect)


def allow_anywhere(effect: type) -> None:
    for kind in "lowerable", "control_flow_allowed", "custom_derivatives_allowed":
        _from("effects", f"{kind}_effects").add_type(effect)
    for kind in "remat_allowed", "partial_eval_kept":
        _from("effects", f"{kind}_effects").add_type(effect)


def follows_in_chain() -> bool:
    """Whether an optax.chain() that is calling has applied another transformation before.

    A transformation is only a pair of functions, so nothing else tells what is around it.
    """
    return any(
        frame.f_globals.get("__name__") == "optax.transforms._combining"
        and frame.f_code.co_name == "update_fn"
        and bool(frame.f_locals.get("new_state"))
        for frame, _ in traceback.walk_stack(sys._getframe())
    )
