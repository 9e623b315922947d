"""A stream-ordered operation can fail after it has completed, and leave anything in its output."""

from __future__ import annotations

import time

from .. import _core

_PAUSE_SECONDS = 1e-4


def confirm_results(group: _core.Group | None) -> None:
    """Waits until the device has finished all that the group has given it, or raises why not."""
    given = _core.counters(group)["device_batches"]
    while _core.counters(group)["finished_device_batches"] < given:
        _core.check(group)
        time.sleep(_PAUSE_SECONDS)
