"""Elastic states for TensorFlow's variables and models."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from .._elastic.state import ModelState, ObjectState, Part, require_same_shapes
from .._ops.objects import broadcast_object
from .._training.layers import deriving_layers
from ._accumulator import clear_all
from ._names import identity_of
from ._variables import broadcast_variables


@dataclass
class _Variables:
    variables: list[Any]
    session: Any

    def copy(self) -> list[Any]:
        if self.session is None:
            return [np.array(each.numpy()) for each in self.variables]
        return [np.array(each) for each in self.session.run(self.variables)]

    def assign(self, copied: list[Any]) -> None:
        require_same_shapes(copied, self.variables)
        for each, value in zip(self.variables, copied):
            if self.session is None:
                each.assign(value)
            else:
                # This adds no op, so the graph may be finalized.
                self.session.run(each.initializer, {each.initializer.inputs[1]: value})
        if self.session is None:
            for layer in deriving_layers(self.variables, identity_of):
                layer.finalize_state()

    def share(self) -> None:
        count = broadcast_object(len(self.variables))
        if count != len(self.variables):
            raise ValueError(
                f"roundel: the state has {count} variables on rank 0, and {len(self.variables)} "
                "here; build the model and the optimizer before TensorFlowState()"
            )
        if self.session is None:
            broadcast_variables(self.variables, 0)
        else:
            self.assign(broadcast_object(self.copy()))


class TensorFlowState(ObjectState):
    """Some variables, by default the global ones of a version 1 graph, and other values.

    The variables are restored in place. sync() raises ValueError if rank 0 has more or fewer.
    """

    def __init__(
        self, variables: Iterable[Any] | None = None, session: Any = None, **kwargs: Any
    ) -> None:
        self.variables = list(tf.compat.v1.global_variables() if variables is None else variables)
        self.session = session or tf.compat.v1.get_default_session()
        if self.session is None and not tf.executing_eagerly():
            raise ValueError("roundel: in a version 1 graph, TensorFlowState needs a session")
        super().__init__(**kwargs)

    def _parts(self) -> dict[str, Part]:
        return {"variables": _Variables(list(self.variables), self.session), **super()._parts()}

    def reset(self) -> None:
        if self.session is not None:
            clear_all(self.session)


class TensorFlowKerasState(ModelState):
    """A built Keras model, its optimizer and other values. `backend` has no effect."""

    def __init__(
        self, model: Any, optimizer: Any = None, backend: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(model, optimizer, kwargs)
