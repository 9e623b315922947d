"""Tells StepMarks what a PyTorch loop does, while a timeline is recorded.

Until an optimizer steps during one, nothing else of PyTorch's is hooked or wrapped.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.utils.data import DataLoader

from .._runtime.profiling import is_recording, span
from . import _compat
from ._compat import is_compiling
from ._step_marks import StepMarks

# A future's callbacks may run this much later during a backward pass that is recorded.
_POLL_SECONDS = 0.001


class _Observer:
    def __init__(self) -> None:
        self.marks: StepMarks | None = None
        self.thread = 0
        self.is_in_loader = False
        self.has_seen_compiled_module = False
        self._forward_hook: Any = None

    def listens(self) -> bool:
        """Other threads work beside the loop, and a loader's own calls are part of its wait."""
        return (
            self.marks is not None
            and not self.is_in_loader
            and threading.get_ident() == self.thread
        )

    def tell(self, event: Callable[..., None], *arguments: Any) -> None:
        if not self.listens():
            return
        if is_recording():
            event(self.marks, *arguments)
        else:
            self.marks = None
        self.update_forward_hook()

    def update_forward_hook(self) -> None:
        """A global hook slows every module's call, so there is one only until a step begins. The
        compiler would trace it and warn of it, so a program that compiles gets none."""
        compiles = self.has_seen_compiled_module or _compat.has_compiled()
        is_needed = self.marks is not None and self.marks.needs_forwards and not compiles
        if is_needed and self._forward_hook is None:
            self._forward_hook = register_module_forward_pre_hook(_before_forward)
        elif not is_needed and self._forward_hook is not None:
            self._forward_hook.remove()
            self._forward_hook = None


_observer = _Observer()


def _before_forward(module: Any, arguments: Any) -> None:
    if not is_compiling():
        _observer.tell(StepMarks.before_forward, module)


def _call_compiled(original: Any, module: Any, /, *arguments: Any, **options: Any) -> Any:
    _observer.has_seen_compiled_module = True
    if _observer.marks is not None and _observer.marks.needs_forwards:
        _observer.tell(StepMarks.before_forward, module)
    return original(module, *arguments, **options)


def _backward(original: Any, /, *arguments: Any, **options: Any) -> Any:
    result = original(*arguments, **options)
    # Activation checkpointing runs passes within the pass.
    if not _compat.is_in_backward():
        _observer.tell(StepMarks.after_backward)
    return result


def _call_loader(original: Any, owner: Any) -> Any:
    _observer.tell(StepMarks.before_loader_call, isinstance(owner, DataLoader))
    is_exhausted = False
    _observer.is_in_loader = True
    try:
        return original(owner)
    except StopIteration:
        is_exhausted = True
        raise
    finally:
        _observer.is_in_loader = False
        _observer.tell(StepMarks.after_loader_call, is_exhausted)


def _state_dict(original: Any, /, *arguments: Any, **options: Any) -> Any:
    _observer.tell(StepMarks.before_other_work)
    return original(*arguments, **options)


def _save(original: Any, /, *arguments: Any, **options: Any) -> Any:
    _observer.tell(StepMarks.before_other_work)
    with span("torch.save"):
        return original(*arguments, **options)


def _wrap(owner: Any, name: str, observed: Callable[..., Any]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        if is_compiling() or not _observer.listens():
            return original(*arguments, **options)
        return observed(original, *arguments, **options)

    setattr(owner, name, wrapper)


@functools.cache
def _wrap_once() -> None:
    """PyTorch has no hooks for these."""
    _wrap(_compat.compiled_module_class(), "__call__", _call_compiled)
    _wrap(torch.autograd, "backward", _backward)
    _wrap(DataLoader, "__iter__", _call_loader)
    _wrap(_compat.LoaderIterator, "__next__", _call_loader)
    _wrap(torch.nn.Module, "state_dict", _state_dict)
    _wrap(torch, "save", _save)


def after_optimizer_step(optimizer: Any) -> None:
    if is_compiling():
        return
    if _observer.marks is None and is_recording():
        _wrap_once()
        _observer.marks, _observer.thread = StepMarks(), threading.get_ident()
    # An optimizer that steps from a gradient's hook does so for each parameter.
    if _observer.marks is not None and not _compat.is_in_backward():
        _observer.tell(StepMarks.after_optimizer_step, optimizer)


def after_overlap(is_done: Callable[[], bool], wait: Callable[[], None]) -> Callable[[], None]:
    """Wraps another thread's wait for an operation that this thread has started.

    DistributedDataParallel starts one for each bucket while the backward pass goes on. A wait would
    be recorded as time blocked, so until the pass has ended the other thread only polls.
    """
    if _observer.marks is None or not _compat.is_in_backward():
        return wait
    has_ended = threading.Event()
    _compat.at_end_of_pass(has_ended.set)

    def poll_then_wait() -> None:
        while not is_done() and not has_ended.wait(_POLL_SECONDS):
            pass
        wait()

    return poll_then_wait
