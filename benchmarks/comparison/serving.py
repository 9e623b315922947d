"""A rank's side of the comparison.

It connects to $COMPARISON_SOCKET, says its process's id, and answers each line with a number.

    prepare COLLECTIVE DTYPE TENSORS COUNT...   makes the tensors, and drops the last ones
    check VARIANT                               does the work once, and exits if a result is wrong
    time VARIANT CALLS                          gives the seconds that a call takes
"""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .works import Work

PERIOD = 1021


class Routine(NamedTuple):
    perform: Callable[[], Any]
    # It also performs.
    is_right: Callable[[], bool]


def values_of(rank: int, count: int) -> Any:
    return np.tile(np.arange(rank, rank + PERIOD, dtype=np.float32), count // PERIOD + 1)[:count]


def sum_of(ranks: int, count: int) -> Any:
    return sum(values_of(rank, count) for rank in range(ranks))


def _time(perform: Callable[[], Any], calls: int) -> float:
    # The first call brings the ranks together.
    perform()
    start = time.perf_counter()
    for _ in range(calls):
        perform()
    return (time.perf_counter() - start) / calls


def serve(make: Callable[[Work, int], Routine]) -> None:
    """Returns when the comparison is over."""
    work, routines = Work(), dict[int, Routine]()
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.environ["COMPARISON_SOCKET"])
        connection.sendall(b"%d\n" % os.getpid())
        for line in connection.makefile():
            order, *words = line.split()
            first, *rest = map(int, words)
            answer = 0.0
            if order == "prepare":
                work, routines = Work(first, rest[0], tuple(rest[2:])), {}
            elif order == "check":
                routines[first] = make(work, first)
                if not routines[first].is_right():
                    raise SystemExit("a result is wrong")
            else:
                answer = _time(routines[first].perform, rest[0])
            connection.sendall(b"%e\n" % answer)
