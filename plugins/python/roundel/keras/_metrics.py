"""Gives every rank the logs that one process would have had, from the metrics' own state."""

from __future__ import annotations

import dis
import inspect
from typing import Any, NamedTuple

import numpy as np

from .._ops.objects import broadcast_object
from .._runtime.process_sets import ProcessSet
from .._training.agreement import gather
from ._backend import to_numpy

Logs = dict[str, Any]


class Snapshot(NamedTuple):
    """A model's metrics at one moment."""

    state: list[Any]
    results: Logs


def variables_of(model: Any) -> list[Any]:
    return [each for metric in model.metrics for each in metric.variables]


def _numbers_in(logs: Logs) -> Logs:
    arrays = {name: to_numpy(value).copy() for name, value in logs.items()}
    return {name: value for name, value in arrays.items() if value.dtype.kind in "biuf"}


def take_snapshot(model: Any) -> Snapshot:
    """Keras builds the compiled metrics at their first batch, and refuses a result before it."""
    try:
        results = _numbers_in(model.get_metrics_result())
    except ValueError:
        return Snapshot([], {})
    return Snapshot([to_numpy(each).copy() for each in variables_of(model)], results)


def is_added_up(variable: Any) -> bool:
    return not str(variable.aggregation).lower().endswith(("only_first_replica", "mean"))


def _merge(variable: Any, values: list[Any]) -> Any:
    """As under tf.distribute, a metric's variable is added up unless it asks for something else."""
    way = str(variable.aggregation).lower()
    if way.endswith("only_first_replica"):
        return values[0]
    wide = np.float64 if values[0].dtype.kind == "f" else None
    merged = (np.mean if way.endswith("mean") else np.sum)(values, axis=0, dtype=wide)
    return merged.astype(values[0].dtype)


def _defined_by_program(metric: Any, method: str) -> Any:
    function = inspect.unwrap(getattr(type(metric), method)) if hasattr(metric, method) else None
    is_keras = function is None or function.__module__.partition(".")[0] in ("keras", "tf_keras")
    return None if is_keras else function


def _own_metrics(model: Any) -> list[Any]:
    """Keras 3 keeps the compiled ones within one of its own."""
    found = [each for outer in model.metrics for each in getattr(outer, "metrics", None) or [outer]]
    return [each for each in found if _defined_by_program(each, "update_state")]


def _has_merge_state(metric: Any) -> bool:
    return _defined_by_program(metric, "merge_state") is not None


def _keeps_extreme(metric: Any) -> bool:
    names = set(_defined_by_program(metric, "update_state").__code__.co_names)
    return "assign" in names and "assign_add" not in names and bool(names & {"maximum", "minimum"})


def _overwrites(metric: Any) -> bool:
    """Whether update_state() assigns the metric's only variable, and never reads it."""
    if len(metric.variables) != 1 or not is_added_up(metric.variables[0]):
        return False
    attributes = [name for name, each in vars(metric).items() if each is metric.variables[0]]
    code = dis.get_instructions(_defined_by_program(metric, "update_state"))
    names = [each.argval for each in code if each.opcode in dis.hasname]
    uses = {after for name, after in zip(names, [*names[1:], None]) if name in attributes}
    return uses == {"assign"} and "result" not in names


def _merge_own(metric: Any, shares: list[list[Any]]) -> None:
    """Only its merge_state() can say how a metric merges that keeps something other than sums."""
    if _has_merge_state(metric):
        others = [type(metric).from_config(metric.get_config()) for _ in shares[1:]]
        for each, values in zip([metric, *others], shares):
            for variable, value in zip(each.variables, values):
                variable.assign(value)
        metric.merge_state(others)
    elif _keeps_extreme(metric):
        raise ValueError(
            f"roundel: the metric {metric.name!r} seems to keep a maximum or a minimum, which "
            "cannot be added up over the ranks; give it a method merge_state(self, metrics)"
        )
    elif _overwrites(metric):
        [first], *others = shares
        if not all(np.array_equal(first, each, equal_nan=True) for [each] in others):
            raise ValueError(
                f"roundel: the metric {metric.name!r} keeps only its latest value, and each rank "
                "has another. Have it add up a total and a count, as keras.metrics.Mean does, or "
                "give it a method merge_state(self, metrics)"
            )
        metric.variables[0].assign(first)


def merges_itself(model: Any) -> bool:
    own = _own_metrics(model)
    return any(_has_merge_state(each) or _keeps_extreme(each) or _overwrites(each) for each in own)


def _distinct(states: list[list[Any]]) -> list[list[Any]]:
    """Ranks whose losses and counts agree to the bit have all seen the same rows."""
    return states[:1] if all(all(map(np.array_equal, s, states[0])) for s in states) else states


def load_merged(model: Any, states: list[list[Any]]) -> None:
    for variable, *values in zip(variables_of(model), *states):
        variable.assign(_merge(variable, values))

    places = {id(each): place for place, each in enumerate(variables_of(model))}
    for metric in _own_metrics(model) if len(states) > 1 else ():
        shares = [[state[places[id(each)]] for each in metric.variables] for state in states]
        _merge_own(metric, shares)


def _shapes(snapshot: Snapshot) -> list[Any]:
    return [each.shape for each in snapshot.state]


def _is_result(name: str, snapshot: Snapshot, logs: Logs) -> bool:
    """A step of the program's own may log something else under a metric's name. Keras logs the
    metrics instead if all the names are theirs."""
    if name not in logs:
        return False
    return logs.keys() == snapshot.results.keys() or np.array_equal(
        logs[name], snapshot.results[name]
    )


def merge_logs(model: Any, snapshot: Snapshot | None, logs: Logs, members: ProcessSet) -> Logs:
    """A rank may have had no batch, or may not validate. A number in the logs that is no metric's
    result is averaged over the ranks that have it."""
    own = snapshot or Snapshot([], {})
    found = gather((own, _numbers_in(logs)), "metrics", members)
    if not any(numbers for _, numbers in found.values()):
        return {}
    leader = max(found, key=lambda each: (bool(found[each][1]), len(found[each][0].state)))
    leading, leading_logs = found[leader]

    def has_all_metrics(each: Snapshot) -> bool:
        return bool(each.state) and _shapes(each) == _shapes(leading)

    results: Logs = {}
    if has_all_metrics(own):
        states = [each.state for each, _ in found.values() if has_all_metrics(each)]
        load_merged(model, _distinct(states))
        results = _numbers_in(model.get_metrics_result())
    results = broadcast_object(results, leader, "merged metrics", members)
    merged = {
        name: value for name, value in results.items() if _is_result(name, leading, leading_logs)
    }

    # Keras numbers a metric's name by what else the rank has built, so they match by position.
    others: dict[str, list[Any]] = {}
    for each, numbers in found.values():
        to_leaders = dict(zip(each.results, leading.results)) if has_all_metrics(each) else {}
        for name, value in numbers.items():
            others.setdefault(to_leaders.get(name, name), []).append(value)
    for name, values in others.items():
        if name not in merged:
            is_same = all(np.array_equal(each, values[0]) for each in values)
            merged[name] = values[0] if is_same else np.mean(values, axis=0, dtype=np.float64)
    to_own = dict(zip(leading.results, own.results)) if has_all_metrics(own) else {}
    return {to_own.get(k, k): float(v) if v.ndim == 0 else v for k, v in merged.items()}
