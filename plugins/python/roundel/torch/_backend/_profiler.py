"""Shows operations in PyTorch's profiler, as its own backends do: "roundel:all_reduce"."""

from __future__ import annotations

import threading
from typing import Any

from . import _compat
from ._threads import ThreadPool

# By the start of a method's name, where PyTorch's word is another.
_TITLES = {
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "all_gather": "all_gather",
    "alltoall": "all_to_all",
    "all_to_all": "all_to_all",
    "reduce_scatter": "reduce_scatter",
    "recv_anysource": "recvAnySource",
}


class Range:
    def __init__(self, backend: str, method: str, inputs: list[Any], pool: ThreadPool) -> None:
        title = next((its for start, its in _TITLES.items() if method.startswith(start)), method)
        self._record = _compat.begin_record(f"{backend}:{title}", *inputs)
        self._pool = pool

    def end(self) -> None:
        """The profiler takes a range for asynchronous if another thread ends it. Otherwise it would
        count all that the program did meanwhile as a part of the operation."""
        has_ended = threading.Event()

        def run() -> None:
            try:
                _compat.end_record(self._record)
            finally:
                has_ended.set()

        self._pool.submit(run)
        has_ended.wait()
