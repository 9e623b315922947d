"""Runs a training function again in each new group of an elastic job."""

from __future__ import annotations

import contextlib
import enum
import functools
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from .. import _core
from .._runtime import rewind
from .._runtime.lifecycle import recover
from .._runtime.place import place
from . import failures

if TYPE_CHECKING:
    from .state import State

T = TypeVar("T")


class HostsUpdatedInterrupt(RuntimeError):
    """Ranks are joining or leaving. It has to reach `elastic.run`, which syncs in any case."""

    def __init__(self, skip_sync: bool = False) -> None:
        super().__init__("roundel: ranks are joining or leaving the job")
        self.skip_sync = skip_sync


class _Phase(enum.Enum):
    OUTSIDE = enum.auto()
    SYNCING = enum.auto()
    TRAINING = enum.auto()


_phase = _Phase.OUTSIDE
_has_notice = False


def is_syncing() -> bool:
    return _phase is _Phase.SYNCING


def is_running() -> bool:
    return _phase is not _Phase.OUTSIDE


def confirm_saved_state() -> None:
    """It may make this rank the next root, so it counts only once the ranks have one state."""
    if _phase is _Phase.TRAINING and _core.commit(_has_notice):
        raise HostsUpdatedInterrupt


@contextlib.contextmanager
def _in_phase(phase: _Phase) -> Iterator[None]:
    global _phase

    earlier, _phase = _phase, phase
    try:
        yield
    finally:
        _phase = earlier


def _take_notice(*_: object) -> None:
    global _has_notice

    _has_notice = True


@contextlib.contextmanager
def _taking_notice() -> Iterator[None]:
    # No other thread may set a handler.
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = signal.signal(signal.SIGTERM, _take_notice)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL if earlier is None else earlier)


def _outlive_groups(state: State, train: Callable[[], T]) -> T:
    rewind_layers = rewind.mark()
    is_first = True
    # A failure in the first sync must not undo a checkpoint that was loaded after State().
    state.save()
    while True:
        try:
            with _in_phase(_Phase.SYNCING):
                if not is_first:
                    rewind_layers()
                    state.on_reset()
                state.sync()
            with _in_phase(_Phase.TRAINING):
                state.commit()
                return train()
        except HostsUpdatedInterrupt:
            is_whole = True
        except Exception as error:
            if not failures.is_recoverable(error):
                raise
            print(f"{failures.describe(error)}; going back to the last commit", file=sys.stderr)
            is_whole = False

        # Until the group has ended, operations in flight may still write into the state.
        recover()
        if not is_whole:
            state.restore()
        is_first = False


def run(func: Callable[..., T]) -> Callable[..., T]:
    """Decorates a function whose first argument is a State, so that it outlives lost ranks.

    Every rank calls it, and gets rank 0's state before each call. After a loss it is called again
    from the last commit, and after ranks have joined or left, from where it was. Any other
    exception is passed on, and a process that is out of the job gets SystemExit. On the main thread
    of an elastic job, it takes SIGTERM as a notice to leave.
    """

    @functools.wraps(func)
    def wrapper(state: State, *args: Any, **kwargs: Any) -> T:
        if place().epoch == 0:
            state.sync()
            return func(state, *args, **kwargs)
        with _taking_notice():
            return _outlive_groups(state, lambda: func(state, *args, **kwargs))

    return wrapper
