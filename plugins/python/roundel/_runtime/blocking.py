"""Lets Ctrl-C through while the library is in a call that has no time limit."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

T = TypeVar("T")

CHECK_SECONDS = 0.1


def interruptibly(
    function: Callable[..., T], *arguments: Any, check: Callable[[], None] | None = None
) -> T:
    """After an interruption the call goes on, but does not keep the program from exiting.

    `check` runs now and then, and may interrupt too.
    """
    outcome: Future[T] = Future()

    def call() -> None:
        try:
            outcome.set_result(function(*arguments))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=call, name="roundel-call", daemon=True).start()
    while check is not None and wait([outcome], CHECK_SECONDS).not_done:
        check()
    return outcome.result()
