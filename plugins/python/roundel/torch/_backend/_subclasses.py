"""Lets a tensor that only stands for its values say which plain tensors an operation is on.

PyTorch's own backends are reached through the dispatcher, where such a subclass has its say. A
group in Python is called directly, so it passes them through an operator of its own.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from ._work import Work

_calls = threading.local()


def tensors_in(nested: Iterable[Any]) -> list[Any]:
    found = []
    for each in nested:
        if type(each) in (list, tuple):
            found += tensors_in(each)
        elif type(each) is not int and isinstance(each, torch.Tensor):
            found.append(each)
    return found


def _replace(nested: Any, tensors: Iterator[Any]) -> Any:
    if isinstance(nested, (list, tuple)):
        return [_replace(each, tensors) for each in nested]
    return next(tensors) if isinstance(nested, torch.Tensor) else nested


def has_dispatch(tensor: Any) -> bool:
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def _kernel(tensors: list[Any]) -> None:
    # A subclass with memory of its own may pass itself on.
    _calls.current([each.as_subclass(torch.Tensor) for each in tensors])


@functools.cache
def _library() -> Any:
    library = torch.library.Library("roundel", "FRAGMENT")
    library.define("collective_(Tensor(a!)[] tensors) -> ()")
    library.impl("collective_", _kernel, "CompositeExplicitAutograd")
    return library


def on_plain_tensors(method: Callable[..., Work], arguments: Any) -> list[Work]:
    """Calls the method once for each time that the subclass passes the operator on."""
    works: list[Work] = []
    _library()
    _calls.current = lambda plain: works.append(method(*_replace(arguments, iter(plain))))
    try:
        with torch.no_grad():
            torch.ops.roundel.collective_.default(tensors_in(arguments))
    finally:
        del _calls.current
    return works
