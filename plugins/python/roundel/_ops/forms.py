"""Makes the blocking, asynchronous and grouped forms of a function that plans a collective."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from .operations import names_for
from .plans import Handle, Plan, together

if TYPE_CHECKING:
    from typing import ParamSpec

    P = ParamSpec("P")

T = TypeVar("T")


def _present(function: Any, name: str, doc: str | None, parameters: Any) -> None:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    function.__signature__ = inspect.Signature(parameters)


def grouped(plan: Callable[..., Plan[Any]]) -> Callable[..., Plan[list[Any]]]:
    def plan_group(
        tensors: Sequence[Any],
        *arguments: Any,
        name: str | None = None,
        out: Sequence[Any] | None = None,
        **options: Any,
    ) -> Plan[list[Any]]:
        outs = [None] * len(tensors) if out is None else out
        if len(outs) != len(tensors):
            raise ValueError(f"roundel: there are {len(tensors)} tensors, but out has {len(outs)}")
        members = zip(tensors, names_for(name, len(tensors)), outs)
        return together([plan(t, *arguments, name=n, out=o, **options) for t, n, o in members])

    first, *rest = inspect.signature(plan).parameters.values()
    doc = (
        f"As {plan.__name__[1:]}(), for a list of tensors that go as one unit. `out` is a list too."
    )
    _present(plan_group, f"_grouped{plan.__name__}", doc, [first.replace(name="tensors"), *rest])
    return plan_group


def forms(plan: Callable[P, Plan[T]]) -> tuple[Callable[P, T], Callable[P, Handle[T]]]:
    def run(*arguments: P.args, **options: P.kwargs) -> T:
        return plan(*arguments, **options).run()

    def start(*arguments: P.args, **options: P.kwargs) -> Handle[T]:
        return plan(*arguments, **options).start()

    name, parameters = plan.__name__[1:], list(inspect.signature(plan).parameters.values())
    starts = f"Starts {name}(), and gives a Handle. Leave its arrays alone until synchronize()."
    _present(run, name, plan.__doc__, parameters)
    _present(start, f"{name}_async", starts, parameters)
    return run, start
