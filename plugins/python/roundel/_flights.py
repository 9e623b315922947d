"""Operations that are ready to go, and those in flight."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from . import _core
from ._operations import FROM_THE_HEAP

T = TypeVar("T")


class Plan(Generic[T]):
    """Operations that go together, what holds their memory, and what makes their result."""

    __slots__ = ("finish", "operations", "owner")

    def __init__(
        self, operations: tuple[Any, ...], owner: object, finish: Callable[[Any], T]
    ) -> None:
        self.operations = operations
        self.owner = owner
        self.finish = finish

    def run(self) -> T:
        if not self.operations:
            return self.finish([])
        return self.finish(_core.submit(self.operations, self.owner, True).wait())

    def start(self) -> Handle[T]:
        flight = _core.submit(self.operations, self.owner, False) if self.operations else None
        return Handle(flight, self.finish)


def together(parts: Sequence[Plan[Any]]) -> Plan[list[Any]]:
    """Makes one unit of plans that have one operation each."""

    def finish(results: Any) -> list[Any]:
        if not results:
            return [part.finish(results) for part in parts]
        rest = iter(results)
        return [part.finish([next(rest)] if _uses_heap(part) else []) for part in parts]

    return Plan(tuple([part.operations[0] for part in parts]), parts, finish)


def _uses_heap(plan: Plan[Any]) -> bool:
    return getattr(plan.operations[0], "capacity", None) == FROM_THE_HEAP


class Handle(Generic[T]):
    """An operation in flight. It keeps its tensors alive, even if it is dropped."""

    __slots__ = ("_finish", "_flight", "_result")
    _result: T

    def __init__(self, flight: _core.Flight | None, finish: Callable[[Any], T] | None) -> None:
        self._flight = flight
        self._finish = finish

    # The extension's Flight has these two as well, and can stand in where nothing is left to do.

    def test(self) -> bool:
        return self._flight is None or self._flight.test()

    def wait(self) -> T:
        if (finish := self._finish) is not None:
            self._result = finish(self._flight.wait() if self._flight is not None else [])
            self._finish = None
        return self._result


def poll(handle: Handle[Any]) -> bool:
    """Whether synchronize() would return at once."""
    return handle.test()


def synchronize(handle: Handle[T]) -> T:
    """Waits for the operation, and returns its result. After Ctrl-C it can be called again."""
    return handle.wait()
