"""Operations that are ready to go, and those in flight."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from .. import _core
from .operations import FROM_THE_HEAP

if TYPE_CHECKING:
    from .._core import Results

T = TypeVar("T")
U = TypeVar("U")


class Submission(Protocol):
    def test(self) -> bool: ...
    def wait_briefly(self, is_background: bool = ..., seconds: float = ..., /) -> bool: ...
    def wait(self) -> Results: ...


class Submitter(Protocol):
    """Submits in the order of a framework's streams on one device."""

    device: int

    def submit(self, group: _core.Group | None, plan: Plan[Any], will_wait: bool) -> Submission: ...


class Plan(Generic[T]):
    """Operations that go together, what holds their memory, and what makes their result."""

    __slots__ = ("finish", "operations", "owner", "submitter")

    def __init__(
        self,
        operations: tuple[Any, ...],
        owner: object,
        finish: Callable[[Any], T],
        submitter: Submitter | None = None,
    ) -> None:
        self.operations = operations
        self.owner = owner
        self.finish = finish
        self.submitter = submitter

    @property
    def device(self) -> int | None:
        """The one by whose streams it is ordered, if any."""
        return None if self.submitter is None else self.submitter.device

    def submit(self, group: _core.Group | None, will_wait: bool) -> Submission:
        """None is the shared group."""
        if self.submitter is not None:
            return self.submitter.submit(group, self, will_wait)
        if group is None:
            return _core.submit(self.operations, self.owner, will_wait)
        return group.submit(self.operations, self.owner, will_wait)

    def run(self) -> T:
        if not self.operations:
            return self.finish([])
        return self.finish(self.submit(None, True).wait())

    def start(self) -> Started[T]:
        return Started(self.submit(None, False) if self.operations else None, self.finish)

    def then(self, step: Callable[[T], U]) -> Plan[U]:
        """Passes its result through one more step."""
        finish = self.finish
        return Plan(
            self.operations, self.owner, lambda results: step(finish(results)), self.submitter
        )

    def named(self, name: str) -> Plan[T]:
        first, *rest = self.operations
        return Plan(((first[0], name, *first[2:]), *rest), self.owner, self.finish, self.submitter)


def together(parts: Sequence[Plan[Any]]) -> Plan[list[Any]]:
    """Makes one unit of plans that have one operation each."""

    def finish(results: Any) -> list[Any]:
        if not results:
            return [part.finish(results) for part in parts]
        rest = iter(results)
        return [part.finish([next(rest)] if _uses_heap(part) else []) for part in parts]

    submitter = next((part.submitter for part in parts if part.submitter is not None), None)
    return Plan(tuple([part.operations[0] for part in parts]), parts, finish, submitter)


def _uses_heap(plan: Plan[Any]) -> bool:
    return getattr(plan.operations[0], "capacity", None) == FROM_THE_HEAP


class Handle(Generic[T], metaclass=abc.ABCMeta):
    """What a function whose name has `_async` gives. It is only for poll() and synchronize().

    It keeps the operation's tensors alive, even if it is dropped.
    """

    __slots__ = ()


# It stands in where a wait leaves nothing to do.
Handle.register(_core.Submission)


class Started(Handle[T]):
    """A submission, and the function that makes its result."""

    __slots__ = ("_finish", "_result", "_submission")
    _result: T

    def __init__(self, submission: Submission | None, finish: Callable[[Any], T] | None) -> None:
        self._submission = submission
        self._finish = finish

    def test(self) -> bool:
        return self._submission is None or self._submission.test()

    def wait(self) -> T:
        if (finish := self._finish) is not None:
            self._result = finish(self._submission.wait() if self._submission is not None else [])
            self._finish = None
        return self._result


def poll(handle: Handle[Any]) -> bool:
    """Whether synchronize() would return or raise at once."""
    return handle.test()  # type: ignore[attr-defined,no-any-return]


def synchronize(handle: Handle[T]) -> T:
    """Waits for the operation, and gives its result or raises its failure.

    It can be called again, also after Ctrl-C, but not by two threads at once.
    """
    return handle.wait()  # type: ignore[attr-defined,no-any-return]


def synchronize_all(handles: Iterable[Handle[T]]) -> list[T]:
    """It raises the first failure only when none of them is in flight any more."""
    results, failures = [], []
    for handle in handles:
        try:
            results.append(synchronize(handle))
        except (RuntimeError, ValueError) as error:
            failures.append(error)
    if failures:
        raise failures[0]
    return results
