"""Tells which collective a future's callback follows.

A callback runs whenever its future happens to complete, and at once if that has. So ranks issue
the collectives of callbacks at different places among their others, as PowerSGD's hook does with
several buckets. Those are matched within a branch, which is named after the collective they follow.
"""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ._compat import FutureBase

if TYPE_CHECKING:
    from ._sequence import Sequence
    from ._work import Work


class Branch:
    def __init__(self, group: object, name: str, source: Work) -> None:
        self.group, self.name = group, name
        # It holds the future, which must not be kept alive from here.
        self.source = weakref.ref(source)
        # The group makes it when a callback first issues a collective.
        self.sequence: Sequence | None = None


_branches: weakref.WeakKeyDictionary[Any, Branch] = weakref.WeakKeyDictionary()


class _Running(threading.local):
    branch: Branch | None = None


running = _Running()


def _run_in(branch: Branch, callback: Callable[[Any], Any], future: Any) -> Any:
    earlier, running.branch = running.branch, branch
    try:
        return callback(future)
    finally:
        running.branch = earlier


def _passing_on_the_branch(attach: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(attach)
    def wrapper(future: Any, callback: Callable[[Any], Any]) -> Any:
        if (branch := _branches.get(future)) is None:
            return attach(future, callback)
        later = attach(future, functools.partial(_run_in, branch, callback))
        if later is not None:
            _branches[later] = branch
        return later

    return wrapper


def _telling_the_source(wait: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @functools.wraps(wait)
    def wrapper(future: Any) -> Any:
        branch = _branches.get(future)
        if branch is not None and (source := branch.source()) is not None:
            source.before_futures_wait()
        return wait(future)

    return wrapper


@functools.cache
def _wrap_once() -> None:
    """A subclass would not do, since then() gives a future of the base class."""
    FutureBase.wait = _telling_the_source(FutureBase.wait)
    FutureBase.then = _passing_on_the_branch(FutureBase.then)
    FutureBase.add_done_callback = _passing_on_the_branch(FutureBase.add_done_callback)


def track(future: Any, branch: Branch | None) -> None:
    if branch is not None:
        _wrap_once()
        _branches[future] = branch
