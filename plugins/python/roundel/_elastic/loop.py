"""Runs a training function again in each new group of an elastic job."""

from __future__ import annotations

import contextlib
import enum
import functools
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from .. import _core
from .._runtime import rewind
from .._runtime.lifecycle import leave, recover
from .._runtime.place import place
from .._runtime.process_sets import global_process_set
from .._runtime.sharded import find_sharded
from .._training.agreement import bounds
from . import failures, notice, persistence
from .checkpointing import Checkpointing

if TYPE_CHECKING:
    from .state import State

T = TypeVar("T")

# Enough for an ordinary one, after which this rank can still hand its state on.
RECOVERY_SECONDS_WITH_NOTICE = 5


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


def is_syncing() -> bool:
    return _phase is _Phase.SYNCING


def is_running() -> bool:
    return _phase is not _Phase.OUTSIDE


def is_training() -> bool:
    return _phase is _Phase.TRAINING


def _is_changing() -> bool:
    if place().epoch > 0:
        return _core.commit(notice.is_given())
    return bounds([notice.is_given()], "notice", global_process_set)[0].highest > 0


def confirm_saved_state() -> None:
    """It may make this rank the next root, so it counts only once the ranks have one state."""
    if is_training() and _is_changing():
        raise HostsUpdatedInterrupt


@contextlib.contextmanager
def _in_phase(phase: _Phase) -> Iterator[None]:
    global _phase

    earlier, _phase = _phase, phase
    try:
        yield
    finally:
        _phase = earlier


def _recover() -> None:
    """A recovery may wait long for newcomers, which a rank with notice has no time for."""
    began = time.monotonic()

    def leave_if_overdue() -> None:
        if notice.is_older_than(RECOVERY_SECONDS_WITH_NOTICE, began):
            leave("roundel: this process has left the job, which was still recovering")

    recover(leave_if_overdue)


def _store_final_values(state: State) -> None:
    if state._persistence is not None:
        state.save()
        state._persistence.note_commit(is_urgent=True)


def _run_in_fixed_job(state: State, train: Callable[[], T]) -> T:
    if state._persistence is not None:
        _require_checkpoints(state)
    persistence.resume(state._persistence)
    state.sync()
    if state._persistence is None:
        return train()
    try:
        with _in_phase(_Phase.TRAINING):
            return train()
    except HostsUpdatedInterrupt:
        _store_final_values(state)
        state._persistence.finish_together()
        leave("roundel: a rank has had SIGTERM, so the job stops at this commit")
    except Exception as error:
        if failures.is_recoverable(error):
            state._persistence.note_end_of_group()
        raise


def _prepare_for_change(state: State) -> None:
    """If any rank stays, it has the state in memory, and none has to wait for the disk."""
    if state._persistence is None:
        return
    with contextlib.suppress(_core.PeerLostError):
        _store_final_values(state)
        if bounds([notice.is_given()], "notice", global_process_set)[0].lowest:
            state._persistence.finish_together()


def _require_checkpoints(state: State) -> None:
    if not isinstance(state._persistence, Checkpointing) and (held := find_sharded()):
        raise ValueError(
            f"roundel: a rank that is lost would take its share of {held.name} with it. Keep the "
            "model and the optimizer in a KerasState or a TorchState, call its persist(folder), "
            "and train under elastic.run"
        )


def _outlive_groups(state: State, train: Callable[[], T]) -> T:
    _require_checkpoints(state)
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
                persistence.resume(state._persistence)
                if stale := find_sharded(lambda each: not each.is_current):
                    stale.require_current()
                state.sync()
            with _in_phase(_Phase.TRAINING):
                state.commit()
                return train()
        except HostsUpdatedInterrupt:
            _prepare_for_change(state)
            is_whole = True
        except Exception as error:
            if not failures.is_recoverable(error):
                raise
            print(f"{failures.describe(error)}; going back to the last commit", file=sys.stderr)
            if state._persistence is not None:
                state._persistence.note_end_of_group()
            is_whole = False

        # Until the group has ended, operations in flight may still write into the state.
        _recover()
        if not is_whole:
            state.restore()
        is_first = False


def run(func: Callable[..., T]) -> Callable[..., T]:
    """Decorates a function whose first argument is a State, so that it outlives lost ranks.

    Every rank calls it, and gets rank 0's state before each call. After a loss it is called again
    from the last commit, and after ranks have joined or left, from where it was. Any other
    exception is passed on, and a process that is out of the job gets SystemExit. On the main thread
    it takes SIGTERM as a notice to leave, if the job is elastic or the state persists.
    """

    @functools.wraps(func)
    def wrapper(state: State, *args: Any, **kwargs: Any) -> T:
        is_elastic = place().epoch > 0
        with contextlib.ExitStack() as stack:
            if is_elastic or state._persistence is not None:
                stack.enter_context(notice.listening())
            if state._persistence is not None:
                stack.enter_context(state._persistence.writing())
            run_to_end = _outlive_groups if is_elastic else _run_in_fixed_job
            result = run_to_end(state, lambda: func(state, *args, **kwargs))
            _store_final_values(state)
            return result

    return wrapper
