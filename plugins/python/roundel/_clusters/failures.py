"""Carries a rank's exception to the driver, and tells a cause from what merely follows from it."""

from __future__ import annotations

import contextlib
import pickle
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

from .._core import PeerLostError, RoundelError
from .._runtime.kernel_errors import may_be_peer_lost

# How long the other ranks have after a failure, to write a checkpoint, as under `roundel run`.
GRACE_SECONDS = 30.0


class RemoteTraceback(Exception):
    """The __cause__ of a rank's exception. Its text names the rank and shows the traceback."""


class Failure(NamedTuple):
    """Holds only built-in types, so it arrives even if the exception cannot."""

    who: str
    summary: str
    trace: str = ""
    pickled_error: bytes = b""
    pickled_class: bytes = b""
    message: str = ""
    is_secondary: bool = False

    def __str__(self) -> str:
        return f"roundel: {self.who} {self.summary}"

    def to_exception(self) -> Exception:
        error = self._rebuild()
        if self.trace:
            error.__cause__ = RemoteTraceback(f"roundel: {self.who} failed:\n{self.trace}")
        return error

    def _rebuild(self) -> Exception:
        with contextlib.suppress(Exception):
            return cast(Exception, pickle.loads(self.pickled_error))
        # It held a lock or the like, or its constructor does not take its `args`.
        with contextlib.suppress(Exception):
            kind: type[Exception] = pickle.loads(self.pickled_class)
            error = kind.__new__(kind)
            error.args = (self.message,)
            if self.message in str(error):
                return error
        return RoundelError(str(self))


def capture(who: object, error: BaseException, dumps: Callable[[Any], bytes]) -> Failure:
    """`dumps` is the driver's cloudpickle, which knows a class of __main__ when it comes back."""
    message = _text_of(error)
    trace = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    failure = Failure(
        str(who),
        f"raised {type(error).__name__}: {message}",
        trace.rstrip(),
        message=message,
        is_secondary=any(map(_is_peer_lost, _chain_of(error))),
    )
    # A rank's SystemExit would end the driver without a word.
    if isinstance(error, Exception):
        with contextlib.suppress(Exception):
            failure = failure._replace(pickled_class=dumps(type(error)))
            failure = failure._replace(pickled_error=dumps(error))
    return failure


def _text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "(its __str__ fails)"


def _chain_of(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _is_peer_lost(error: BaseException) -> bool:
    return isinstance(error, PeerLostError) or may_be_peer_lost(error)
