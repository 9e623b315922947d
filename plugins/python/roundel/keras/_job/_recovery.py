"""Runs a call to its end in an elastic job, whichever ranks come and go.

A rank that joins runs the program from its start. The calls that the job has finished return their
results to it at once, and so it reaches the call in which the others wait.
"""

from __future__ import annotations

import itertools
import pickle
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from ..._elastic import loop
from ..._elastic.state import Restore, State
from ..._ops.objects import broadcast_object
from ..._runtime.place import place, rank
from ..._runtime.process_sets import global_process_set
from ..._training.agreement import bounds, gather
from .._state import share_state

# Predictions can be large, and a job can make any number of them.
MOST_RESULT_BYTES = 256 << 20


class Call(Protocol):
    model: Any
    trains: bool

    def connect(self) -> None:
        """Brings this rank to where rank 0 is. It is a collective."""

    def capture(self) -> Restore: ...

    def run(self, commit: Callable[[], None] | None) -> Any:
        """Goes on to the end, and gives a result that can be pickled."""


@dataclass
class _Journal:
    # Of the calls that the job has finished, pickled, or None if there was no room.
    results: list[bytes | None] = field(default_factory=list)
    numbers: Any = field(default_factory=itertools.count)
    # The group in which the ranks last compared their results.
    group: int = 0
    # The models of those calls that trained, by their numbers, and those that this rank skipped.
    trained: weakref.WeakValueDictionary[int, Any] = field(
        default_factory=weakref.WeakValueDictionary
    )
    skipped: set[int] = field(default_factory=set)
    # For a rank that is catching up: what those calls left, where no later one has changed it.
    weights: dict[int, list[Any]] = field(default_factory=dict)

    def add(self, result: Any) -> None:
        data = pickle.dumps(result)
        fits = len(data) + sum(len(each or b"") for each in self.results) <= MOST_RESULT_BYTES
        self.results.append(data if fits else None)

    def _final_weights(self, first: int) -> dict[int, list[Any]]:
        latest = {id(model): (number, model) for number, model in self.trained.items()}
        finished = range(first, len(self.results))
        return {
            number: model.get_weights() for number, model in latest.values() if number in finished
        }

    def skip(self, number: int, model: Any) -> None:
        self.skipped.add(number)
        weights = self.weights.pop(number, None)
        if weights is not None and len(weights) == len(model.weights):
            model.set_weights(weights)

    def catch_up(self) -> None:
        if self.group != place().epoch:
            found = gather(len(self.results), "calls", global_process_set)
            if len(set(found.values())) > 1:
                furthest = max(found, key=found.__getitem__)
                own = self._final_weights(min(found.values())) if rank() == furthest else None
                is_behind = len(self.results) < found[furthest]
                self.results, weights = broadcast_object((self.results, own), furthest, "results")
                self.weights = weights if is_behind else {}
            self.group = place().epoch

    def share_trained(self, current: Any) -> None:
        """The current call may use a model that an earlier one has trained, as a teacher does."""
        if not bounds([bool(self.skipped)], "skipped", global_process_set)[0].highest:
            return
        models = dict(self.trained)
        found = gather((set(models), self.skipped), "trained", global_process_set)
        for number in sorted(set.intersection(*(alive for alive, _ in found.values()))):
            have = [rank for rank, (_, skipped) in found.items() if number not in skipped]
            if len(have) < len(found) and models[number] is not current:
                share_state(models[number], have[0], global_process_set)
        self.skipped.clear()


_journal = _Journal()


def is_catching_up() -> bool:
    """Whether this rank has skipped training that the job has done, and has not yet met the job."""
    return bool(_journal.skipped)


class _FinishedError(Exception):
    """The job has finished this call already."""


class _CallState(State):
    def __init__(self, call: Call, number: int) -> None:
        super().__init__()
        self._call, self._number = call, number
        self._restore: Restore

    def save(self) -> None:
        self._restore = self._call.capture()

    def restore(self) -> None:
        self._restore()

    def sync(self) -> None:
        _journal.catch_up()
        if self._number < len(_journal.results):
            raise _FinishedError
        _journal.share_trained(self._call.model)
        self._call.connect()


def _recorded(number: int) -> Any:
    data = _journal.results[number]
    if data is None:
        raise RuntimeError(
            "roundel: this rank cannot join the job, whose earlier calls of predict() have given "
            f"more than the {MOST_RESULT_BYTES >> 20} MiB that are kept for it"
        )
    result = pickle.loads(data)
    if isinstance(result, Exception):
        raise result
    return result


def _portable(error: Exception) -> Exception:
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(str(error))
    return copy


def run(call: Call) -> Any:
    """Within the program's own elastic.run, that is what recovers."""
    if place().epoch == 0 or loop.is_running():
        call.connect()
        return call.run(None)

    number = next(_journal.numbers)
    if call.trains:
        _journal.trained[number] = call.model
    try:
        if number < len(_journal.results):
            raise _FinishedError
        result = loop.run(lambda state: call.run(state.commit))(_CallState(call, number))
    except _FinishedError:
        if call.trains:
            _journal.skip(number, call.model)
        return _recorded(number)
    except Exception as error:
        # The program may go on after an error, and a rank that joins has to meet the same.
        _journal.add(_portable(error))
        raise
    _journal.add(result)
    return result
