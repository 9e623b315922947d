"""The Ray actors that are a job's ranks, and the wait for their answers."""

from __future__ import annotations

import os
import socket
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import ray

from .failures import Failure, capture
from .job import FOREIGN_VARIABLES, Host, SlotInfo, reserve_rendezvous_port, this_host


class Worker:
    """One rank. It lasts from call to call, and so does the job that a call has joined."""

    def __init__(self) -> None:
        self._executable: object = None
        self._holder: socket.socket | None = None

    def describe(self) -> tuple[Host, list[str]]:
        host = this_host(ray.util.get_node_ip_address())
        return host, [str(device) for device in ray.get_gpu_ids()]

    def reserve(self, slots: Sequence[SlotInfo], variables: Mapping[str, str]) -> Any:
        self._holder = reserve_rendezvous_port(slots, variables)
        return self._holder.getsockname()[:2]

    def configure(self, variables: Mapping[str, str]) -> None:
        for name in FOREIGN_VARIABLES:
            os.environ.pop(name, None)
        os.environ.update(variables)

    def construct(self, make: Callable[[], object]) -> None:
        self._executable = make()

    def execute(self, function: Callable[[Any], object]) -> object:
        return function(self._executable)

    def attempt(self, who: str, method: str, *arguments: object) -> object:
        """Returns a failure, where Ray would give the exception a class of its own."""
        try:
            return getattr(self, method)(*arguments)
        except BaseException as error:
            return capture(who, error, ray.cloudpickle.dumps)


class Call(NamedTuple):
    """A method that has been started on a worker."""

    who: str
    actor: Any
    answer: Any


def begin(who: object, actor: Any, method: str, *arguments: object) -> Call:
    return Call(str(who), actor, actor.attempt.remote(str(who), method, *arguments))


def finish(calls: Sequence[Call], grace: float = 0) -> list[Any]:
    """Returns all results, or raises the first cause once the rest have had `grace` seconds."""
    pending = {call.answer: call for call in calls}
    outcomes = {}
    failures: list[Failure] = []
    deadline = 0.0
    while pending:
        timeout = max(deadline - time.monotonic(), 0) if failures else None
        ready, _ = ray.wait(list(pending), timeout=timeout)
        if not ready:
            break
        call = pending.pop(ready[0])
        outcome = outcomes[call.answer] = outcome_of(call)
        if isinstance(outcome, Failure):
            # Its process is still in the job, and the others learn of the failure by its end.
            ray.kill(call.actor)
            if not failures:
                deadline = time.monotonic() + grace
                if pending and grace:
                    print(f"{outcome}; the other ranks have {grace:g} s to end", file=sys.stderr)
            failures.append(outcome)
    if failures:
        raise min(failures, key=lambda each: each.is_secondary).to_exception()
    return [outcomes[call.answer] for call in calls]


def finish_as_task(calls: Sequence[Call], grace: float) -> tuple[Any, ...]:
    """The leading None lets the driver learn of a failure without fetching any result."""
    try:
        return (None, *finish(calls, grace))
    except Exception:
        # The other ranks may be anywhere, and only a kill is sure to reach them.
        for call in calls:
            ray.kill(call.actor)
        raise


def outcome_of(call: Call) -> Any:
    try:
        return ray.get(call.answer)
    except ray.exceptions.RayTaskError as error:
        # attempt() lets nothing through, so this is from before or after it.
        summary = f"cannot unpickle its function or pickle its result: {error.cause}"
        return Failure(call.who, summary, str(error))
    except ray.exceptions.RayActorError as error:
        return Failure(call.who, f"died: {error}")
    except ray.exceptions.RayError as error:
        return Failure(call.who, f"gave a result that cannot be fetched: {error}")
