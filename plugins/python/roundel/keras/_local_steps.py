"""Local steps, as a callback."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._ops.operations import DTYPES
from .._training.outer import OuterOptimizer
from .._training.settings import declared_local
from ._backend import Compression, identity_of, to_numpy
from ._compat import Callback, layers_of
from ._state import sharded_parts_of

_WIRES = {
    Compression.none: 0,
    Compression.fp16: DTYPES["float16"],
    Compression.bf16: DTYPES["bfloat16"],
    Compression.int8: DTYPES["int8"],
}


def _dtype_of(variable: Any) -> str:
    return str(getattr(variable.dtype, "name", variable.dtype))


def _shared(variables: list[Any]) -> list[Any]:
    floats = [each for each in variables if "float" in _dtype_of(each)]
    return [each for each in floats if identity_of(each) not in declared_local]


class _Weights:
    def __init__(self, model: Any) -> None:
        self.trained = _shared(model.trainable_weights)
        frozen = {id(each) for its in layers_of(model) if not its.trainable for each in its.weights}
        others = _shared(model.non_trainable_weights)
        self.statistics = [each for each in others if id(each) not in frozen]
        self.frozen = [each for each in others if id(each) in frozen]

    @staticmethod
    def read(variable: Any) -> Any:
        dtype = np.float64 if _dtype_of(variable) == "float64" else np.float32
        return np.array(to_numpy(variable), dtype, order="C")

    @staticmethod
    def write(variable: Any, value: Any) -> None:
        # JAX may keep the very array, which goes on changing.
        variable.assign(value.copy())


class LocalStepsCallback(Callback):
    """Lets each rank train by itself, and brings the ranks together every so many batches.

    Compile the model with a plain optimizer, and give every rank as many batches. fit() starts from
    rank 0's weights. After `every` batches, the ranks' average change of the weights is the
    gradient for a step of SGD with Nesterov momentum, and other statistics are averaged. An epoch's
    last batches end with a plain average, so that all ranks validate and save the same weights.
    """

    def __init__(
        self,
        every: int,
        *,
        learning_rate: float = 0.7,
        momentum: float = 0.9,
        compression: Any = Compression.none,
    ) -> None:
        super().__init__()
        wire = _WIRES.get(compression)
        self._outer = OuterOptimizer(every, learning_rate, momentum, compression, wire)
        self._first_batch = 0

    def on_train_begin(self, logs: Any = None) -> None:
        if not self.model.built:
            raise ValueError("roundel: local steps need the model's weights; build it before fit()")
        if sharded_parts_of(self.model):
            raise ValueError("roundel: local steps do not go with sharding")
        self._outer.forget_start()

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        # Only now have all other callbacks restored what they restore.
        if not self._outer.has_started:
            self._outer.start(_Weights(self.model))
        self._first_batch = batch

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        is_due = self._outer.count(batch - self._first_batch + 1)
        if is_due or batch + 1 == self.params.get("steps"):
            self._outer.step(_Weights(self.model))

    # An epoch of unknown length, or one that is cut short, shows its end only here.

    def on_test_begin(self, logs: Any = None) -> None:
        self._outer.step(_Weights(self.model))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._outer.step(_Weights(self.model))
