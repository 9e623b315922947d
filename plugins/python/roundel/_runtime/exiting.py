"""Lets a process exit with its own status while daemon threads are in collectives.

Ending the job wakes such a thread with an error. Python ends daemon threads wherever they are, and
the process aborts if one is then inside a framework's C++, or holds the lock of standard error to
print that error. So the last exit handler lets them come to rest before Python goes on.
"""

from __future__ import annotations

import atexit
import os
import threading
import time
from collections.abc import Callable
from typing import Any

from .. import _core

# A thread that has nothing to do with Roundel may never rest.
_LONGEST_WAIT_SECONDS = 2
_LOOK_SECONDS = 0.005
# One look can miss a thread that another wakes meanwhile, or that waits for the GIL.
_QUIET_LOOKS = 3

# Those that have yet to run, by the function that each calls.
_handlers: dict[Callable[[], None], Callable[[], None]] = {}


def leave_at_exit(leave: Callable[[], None]) -> None:
    """Handlers run in reverse, so it goes before those of all that was imported by now."""

    def handler() -> None:
        _silence_daemon_threads()
        try:
            leave()
        finally:
            del _handlers[leave]
            if not _handlers:
                _core.refuse_other_threads()
                _wait_for_threads_to_rest()

    if leave in _handlers:
        atexit.unregister(_handlers[leave])
    _handlers[leave] = atexit.register(handler)


def _silence_daemon_threads() -> None:
    """The error that the exit gives them is no news. TensorFlow wraps it in a class of its own."""
    report = threading.excepthook

    def report_unless_ours(failure: Any) -> None:
        if "roundel: " not in str(failure.exc_value):
            report(failure)

    threading.excepthook = report_unless_ours


def _is_running(thread: str) -> bool:
    try:
        with open(f"/proc/self/task/{thread}/stat", "rb") as file:
            state = file.read().rpartition(b") ")[2][:1]
    except OSError:
        return False
    return state in (b"R", b"D")


def _wait_for_threads_to_rest() -> None:
    """Which threads wait for Roundel inside a framework is not known, nor which of the framework's
    own pass the error on. So it asks the kernel about them all."""
    if not any(each.daemon for each in threading.enumerate()) or not os.path.isdir("/proc/self"):
        return
    own = os.path.basename(os.readlink("/proc/thread-self"))
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    quiet_looks = 0
    while quiet_looks < _QUIET_LOOKS and time.monotonic() < deadline:
        time.sleep(_LOOK_SECONDS)
        others = (each for each in os.listdir("/proc/self/task") if each != own)
        quiet_looks = 0 if any(map(_is_running, others)) else quiet_looks + 1
