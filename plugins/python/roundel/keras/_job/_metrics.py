"""The state of a model's metrics. Each rank counts its own rows, and the whole is their merger."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from keras import StatelessScope, ops

from ..._core import MismatchError
from ..._ops.collectives import allreduce
from ..._ops.objects import allgather_object
from ..._ops.operations import Sum
from ..._runtime.place import rank
from .._backend import to_numpy
from .._metrics import is_added_up, load_merged, merges_itself, variables_of
from . import _compat as compat
from ._backend import compile_function

__all__ = ["variables_of"]

# A metric, and the key within its result if that is a dict.
Origin = tuple[Any, Any]


def read(variables: list[Any]) -> list[Any]:
    return [to_numpy(each).copy() for each in variables]


def write(variables: list[Any], values: list[Any]) -> None:
    for variable, value in zip(variables, values):
        variable.assign(value)


def entries(result: Any) -> list[tuple[Any, Any]]:
    return list(result.items()) if isinstance(result, dict) else [(None, result)]


class _State:
    """The variables of all the metrics, as one array of float64."""

    def __init__(self, model: Any) -> None:
        self._model, self.variables = model, variables_of(model)
        self._are_sums = all(map(is_added_up, self.variables)) and not merges_itself(model)
        self.ends = np.cumsum([0, *(math.prod(each.shape) for each in self.variables)]).tolist()

    def _pack(self) -> Any:
        values = [to_numpy(each).ravel() for each in self.variables]
        return np.concatenate([np.empty(0), *values], dtype=np.float64)

    def unpack(self, state: Any) -> list[Any]:
        return [
            ops.reshape(ops.cast(state[start:end], each.dtype), each.shape)
            for each, start, end in zip(self.variables, self.ends, self.ends[1:])
        ]

    def merged(self) -> Any:
        """It is a collective, and leaves this rank's state as it is."""
        if self._are_sums:
            return allreduce(self._pack(), op=Sum, name="metrics")
        own = read(self.variables)
        load_merged(self._model, allgather_object(own, "metrics"))
        merged = self._pack()
        write(self.variables, own)
        return merged


class Results:
    """Gives some metrics' results for all ranks' rows, quickly enough to do so after each step."""

    def __init__(self, model: Any, origins: list[Origin]) -> None:
        self.origins, self._state = origins, _State(model)
        self._compute = compile_function(self._results_from)

    def _results_from(self, state: Any) -> list[Any]:
        with StatelessScope(list(zip(self._state.variables, self._state.unpack(state)))):
            found = {id(each): dict(entries(each.result())) for each in dict(self.origins)}
        return [found[id(metric)][key] for metric, key in self.origins]

    def read(self) -> list[Any]:
        """It is a collective."""
        return list(map(to_numpy, self._compute(self._state.merged()))) if self.origins else []


def merged_state(model: Any) -> list[Any]:
    """It is a collective, and leaves this rank's state as it is."""
    state = _State(model)
    merged = state.merged()
    return [
        merged[start:end].reshape(each.shape).astype(each.dtype)
        for each, start, end in zip(state.variables, state.ends, state.ends[1:])
    ]


def go_on_from(model: Any, merged: list[Any] | None) -> None:
    """Rank 0 takes over what all have counted so far."""
    model.reset_metrics()
    for variable, value in zip(variables_of(model), merged or ()):
        if rank() == 0 or (not is_added_up(variable) and not merges_itself(model)):
            variable.assign(value)


def final_logs(model: Any, last_logs: Any) -> dict[str, Any]:
    """Gives every rank the merged state, and the same logs from it. It is a collective."""
    write(variables_of(model), merged_state(model))
    first, *others = allgather_object(
        {
            name: value if isinstance(value, float) else to_numpy(value)
            for name, value in compat.plain_logs(compat.final_logs(model, last_logs)).items()
        },
        "final logs",
    )
    own = [first, *others][rank()]
    for logs in others:
        for (name, value), its in zip(first.items(), logs.values()):
            # Unlike processors may round a result differently.
            if np.asarray(value).dtype.kind == "f" and not np.allclose(value, its, 1e-4, 0, True):
                raise MismatchError(
                    f"roundel: the metric {name!r} differs between the ranks after its variables "
                    "were merged; keep all its state in variables from add_variable()"
                )
    return dict(zip(own, first.values()))
