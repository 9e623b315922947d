"""Finds out when the ranks' replicas of a model are no longer the same.

Every step carries a digest of the optimizer's settings and of a rotating sample of the weights.
Only when the digests differ are the replicas compared in full, to name the variable and the ranks.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from .._core import MismatchError
from .._ops.collectives import broadcast
from .._runtime.process_sets import ProcessSet
from .agreement import DIGEST_MASK, disagreements, gather, spell_ranks

VARIABLES_PER_STEP = 4
# The sums that a compiled step takes of each, as in plugins/xla/drift.h.
SAMPLE_WIDTH = 64
# The sample covers every weight in about this many steps, unless there are too many variables.
STEPS_PER_ROTATION = 256
# A smaller window would cost as much, since the calls outweigh the reading.
FEWEST_ELEMENTS = 1024
# Unlike processors round an update differently. This much of a variable's largest value is 128
# units in the last place of a float32, and is repaired instead of refused.
ROUNDING = 2.0**-16
# Such rounding comes back at once, and repairing it reads the whole model.
STEPS_BETWEEN_REPAIRS = 32

LATER_ADVICE = (
    "Every rank has to make the same changes to its weights, gradients and optimizer, and to "
    "broadcast them after join()"
)

Named = Sequence[tuple[str, Any]]


class Variables(Protocol):
    """A framework's adapter."""

    def checksum(self, variable: Any, rows: slice | None = None) -> int: ...

    def read(self, variable: Any) -> tuple[Any, float]:
        """Its values in a NumPy dtype that holds them, and the epsilon of its own."""

    def write(self, variable: Any, values: Any) -> None: ...


class Sampler(Protocol):
    def checksums(self, step: int, windows: Sequence[tuple[Any, slice | None]]) -> list[int]:
        """Of those rows of those variables. They may also be the previous step's."""


class Rotation:
    """Which rows of which variables each step samples."""

    def __init__(self, variables: int) -> None:
        self._variables = variables
        self.turns = max(-(-variables // VARIABLES_PER_STEP), 1)

    def places(self, step: int) -> range:
        return range(step % self.turns, self._variables, self.turns)

    def window(self, shape: Sequence[int]) -> tuple[int, int]:
        """How many rows a window of this variable has, and how many windows there are."""
        rows, width = shape[0] if shape else 1, math.prod(shape[1:])
        visits = max(STEPS_PER_ROTATION // self.turns, 1)
        length = max(-(-rows // visits), -(-FEWEST_ELEMENTS // max(width, 1)))
        return min(length, rows), max(-(-rows // length), 1)

    def rows(self, shape: Sequence[int], step: int) -> slice | None:
        """None stands for all of them."""
        length, windows = self.window(shape)
        start = step // self.turns % windows * length
        return slice(start, start + length) if windows > 1 else None


def compare_settings(
    settings: Mapping[str, Any], members: ProcessSet, when: str, advice: str
) -> None:
    tables = gather({key: repr(value) for key, value in settings.items()}, "settings", members)
    for key, ranks in disagreements(tables).items():
        first = next(iter(tables))
        others = " or ".join(dict.fromkeys(str(tables[each].get(key)) for each in ranks[:4]))
        raise MismatchError(
            f"roundel: {when}, {key} is {tables[first].get(key)} on rank {first}, but {others} on "
            f"{spell_ranks(ranks)}. {advice}"
        )


def _is_rounding(own: Any, first: Any, epsilon: float) -> bool:
    if own.dtype.kind not in "fc":
        return bool(np.array_equal(own, first))
    scale = np.abs(first[np.isfinite(first)]).max(initial=0)
    return bool(np.allclose(own, first, 0, max(ROUNDING, epsilon) * scale, equal_nan=True))


def compare_variables(
    named: Named, adapter: Variables, members: ProcessSet, when: str, advice: str
) -> None:
    """Raises MismatchError on all members, unless they differ by no more than rounding.

    In that case they all take the first member's values.
    """
    own = {place: (tuple(v.shape), adapter.checksum(v)) for place, (_, v) in enumerate(named)}
    tables = gather((own, [name for name, _ in named]), "checksums", members)
    first = next(iter(tables))
    for place, ranks in disagreements({each: table for each, (table, _) in tables.items()}).items():
        name = next(names[place] for _, names in tables.values() if place < len(names))
        if len({table.get(place, (None,))[0] for table, _ in tables.values()}) == 1:
            variable = named[place][1]
            values, epsilon = adapter.read(variable)
            firsts = broadcast(values, first, name=f"{name}/replica", process_set=members)
            answers = gather(_is_rounding(values, firsts, epsilon), "rounding", members)
            ranks = [each for each, is_rounding in answers.items() if not is_rounding]
            if not ranks:
                adapter.write(variable, firsts)
                continue
        raise MismatchError(
            f"roundel: {when}, {name!r} on {spell_ranks(ranks)} differs from rank {first}'s. "
            f"{advice}"
        )


class DriftCheck:
    """One optimizer's check. Each step calls digest(), compares it with the members', and then
    calls advance() or investigate()."""

    def __init__(self, adapter: Variables, sampler: Sampler, first_advice: str) -> None:
        self._sampler = sampler
        self._adapter = adapter
        self._first_advice = first_advice
        self.restart()

    def restart(self) -> None:
        self._step = 0
        self._resumes_at = 0

    @property
    def is_first_step(self) -> bool:
        return self._step == 0

    def digest(self, numbers: tuple[Any, ...], variables: Sequence[Any]) -> int:
        """The first step reads every variable. Python hashes numbers alike in every process."""
        step = self._step
        if step == 0:
            sums = [self._adapter.checksum(each) for each in variables]
        elif step < self._resumes_at:
            sums = []
        else:
            rotation = Rotation(len(variables))
            sampled = (variables[place] for place in rotation.places(step))
            windows = [(each, rotation.rows(each.shape, step)) for each in sampled]
            sums = self._sampler.checksums(step, windows)
        return hash((step, numbers, *sums)) & DIGEST_MASK

    def advance(self) -> None:
        """The digests were the same."""
        self._step += 1

    def investigate(self, settings: Mapping[str, Any], named: Named, members: ProcessSet) -> None:
        """They were not. A rank that has joined for a while has counted fewer steps."""
        steps = gather(self._step, "steps", members).values()
        step = max(steps)
        when = f"before step {step + 1}" if step else "before the first step"
        advice = LATER_ADVICE if step else self._first_advice
        compare_settings(settings, members, when, advice)
        compare_variables(named, self._adapter, members, when, advice)
        self._step = step + 1
        self._resumes_at = step + STEPS_BETWEEN_REPAIRS if min(steps) == step > 0 else 0
