"""The outer optimizer of local steps, as in DiLoCo (Douillard and others, 2023).

The ranks train apart. Every so many steps, their average change of the weights is the gradient for
one step of SGD with Nesterov momentum. Its state is NumPy's, so it takes no memory on a device.
"""

from __future__ import annotations

import weakref
import zlib
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from .._core import MismatchError
from .._ops import arrays
from .._ops.operations import ALLREDUCE, BROADCAST, MAX_GROUPED, REDUCTIONS, Average, OpParams
from .._ops.planner import Planner
from .._ops.plans import together
from .._runtime import rewind
from .._runtime.process_sets import global_process_set
from .agreement import DIGEST_MASK, bounds
from .feedback import feedback_for

_planner = Planner(arrays)
_AVERAGE = OpParams(REDUCTIONS[Average])
_all: weakref.WeakSet[OuterOptimizer] = weakref.WeakSet()


class Weights(Protocol):
    """A model's floating-point variables, in the same order on all ranks."""

    @property
    def trained(self) -> Sequence[Any]: ...

    @property
    def statistics(self) -> Sequence[Any]:
        """Those that change without a gradient, such as batch normalisation's."""

    @property
    def frozen(self) -> Sequence[Any]: ...

    def read(self, variable: Any) -> Any:
        """A new NumPy array, of float32 or wider."""

    def write(self, variable: Any, value: Any) -> None: ...


def _in_place(collective: int, kind: str, values: list[Any], op_params: OpParams) -> None:
    plain = op_params._replace(wire_dtype=0)
    plans = [
        _planner.in_place(
            collective, each, f"{kind}[{i}]", op_params if each.dtype == np.float32 else plain
        )
        for i, each in enumerate(values)
    ]
    for start in range(0, len(plans), MAX_GROUPED):
        together(plans[start : start + MAX_GROUPED]).run()


def _align_frozen(weights: Weights) -> None:
    """They may be most of the model, and the link is slow, so only those that differ travel."""
    frozen = weights.frozen
    if not frozen:
        return
    digests = [zlib.crc32(weights.read(each)) & DIGEST_MASK for each in frozen]
    for variable, found in zip(frozen, bounds(digests, "local steps/digests", global_process_set)):
        if found.differ:
            value = weights.read(variable)
            _in_place(BROADCAST, "local steps/frozen", [value], OpParams())
            weights.write(variable, value)


def _average_statistics(weights: Weights) -> None:
    """In float64, so that a constant stays what it is, even a mask of float32's minimum."""
    variables = weights.statistics
    values = list(map(weights.read, variables))
    wide = [each.astype(np.float64) for each in values]
    _in_place(ALLREDUCE, "local steps/statistics", wide, _AVERAGE)
    for variable, value, mean in zip(variables, values, wide):
        weights.write(variable, mean.astype(value.dtype))


class OuterOptimizer:
    def __init__(
        self, every: int, learning_rate: float, momentum: float, compression: Any, wire: int | None
    ) -> None:
        """`wire` is the code that float32 travels as, or None for a compression of the caller's."""
        if not isinstance(every, int) or every < 1:
            raise ValueError(f"roundel: every is {every!r}, not a number of steps from 1 up")
        if not learning_rate > 0:
            raise ValueError(f"roundel: learning_rate is {learning_rate!r}; it must be above 0")
        if not 0 <= momentum < 1:
            raise ValueError(f"roundel: momentum is {momentum!r}; it must be from 0 to below 1")
        if wire is None:
            raise ValueError("roundel: local steps take Compression.none, fp16, bf16 or int8")
        self._every, self._rate, self._momentum = every, float(learning_rate), float(momentum)
        feedback = feedback_for(self, compression, Average)
        self._compressed = _AVERAGE._replace(wire_dtype=wire, error_feedback=feedback)
        self.velocities: list[Any] = []
        # The weights that all ranks had last, or None if they may never have had the same.
        self._anchors: list[Any] | None = None
        self._steps = 0
        _all.add(self)

    @property
    def has_started(self) -> bool:
        return self._anchors is not None

    def forget_start(self) -> None:
        self._anchors = None

    def start(self, weights: Weights) -> None:
        """Gives all ranks rank 0's weights and momentum, and counts the steps from here."""
        variables = [*weights.trained, *weights.statistics]
        values = list(map(weights.read, variables))
        trained = values[: len(weights.trained)]
        counts = len(trained), len(values), len(weights.frozen)
        digest = hash((self._every, self._rate, self._momentum, counts)) & DIGEST_MASK
        [settings] = bounds([digest], "local steps/settings", global_process_set)
        if settings.differ:
            raise MismatchError(
                "roundel: the ranks differ in the settings of their local steps, or in how many "
                f"weights they train. This rank has every={self._every}, learning_rate="
                f"{self._rate}, momentum={self._momentum} and {len(trained)} weights"
            )
        if [each.shape for each in self.velocities] != [each.shape for each in trained]:
            self.velocities = list(map(np.zeros_like, trained))
        _in_place(BROADCAST, "local steps/start", values, OpParams())
        _in_place(BROADCAST, "local steps/momentum", self.velocities, OpParams())
        for variable, value in zip(variables, values):
            weights.write(variable, value)
        _align_frozen(weights)
        self._anchors, self._steps = trained, 0

    def count(self, steps: int) -> bool:
        """Whether an outer step is due."""
        self._steps += steps
        return self._steps >= self._every

    def step(self, weights: Weights) -> None:
        """After fewer than `every` local steps it is a plain average, and after none, nothing.

        The momentum is that of whole periods, and would carry a short one far past its end.
        """
        if self._anchors is None or self._steps == 0:
            return
        changes = list(map(weights.read, weights.trained))
        if [each.shape for each in changes] != [each.shape for each in self._anchors]:
            raise ValueError("roundel: which weights are trained has changed between outer steps")
        for anchor, change in zip(self._anchors, changes):
            np.subtract(anchor, change, out=change)
        _in_place(ALLREDUCE, "local steps/change", changes, self._compressed)
        _average_statistics(weights)

        for place, (variable, change) in enumerate(zip(weights.trained, changes)):
            velocity, anchor = self.velocities[place], self._anchors[place]
            if self._steps >= self._every:
                velocity *= self._momentum
                velocity += change
                anchor -= self._rate * (change + self._momentum * velocity)
            else:
                anchor -= change
            weights.write(variable, anchor)
            # A 16-bit weight has been rounded, which is no change that training has made.
            self._anchors[place] = weights.read(variable)
        self._steps = 0


def _begin_again() -> None:
    """The weights have gone back to a commit, and a newcomer has no momentum."""
    for each in _all:
        each.forget_start()


rewind.register(lambda: _begin_again)
