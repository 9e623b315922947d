"""An elastic state for PyTorch's modules and optimizers."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

import torch

from .._elastic.state import Attributes, ObjectState, Part, Restore
from .._ops.objects import broadcast_object
from ._optimizer_state import broadcast_optimizer_state, load_in_place
from ._parameters import broadcast_module
from ._sampler import ElasticSampler


@dataclass
class _Stateful:
    """An object that stays the same one, since others refer to it."""

    value: Any

    def capture(self) -> Restore:
        saved = copy.deepcopy(self.value.state_dict())
        # A module copies what it is given, but an optimizer goes on to work in those very tensors.
        if isinstance(self.value, torch.nn.Module):
            return lambda: self.value.load_state_dict(saved)
        if isinstance(self.value, torch.optim.Optimizer):
            return lambda: load_in_place(self.value, copy.deepcopy(saved))
        return lambda: self.value.load_state_dict(copy.deepcopy(saved))

    def share(self) -> None:
        if isinstance(self.value, torch.nn.Module):
            broadcast_module(self.value, 0)
        elif isinstance(self.value, torch.optim.Optimizer):
            broadcast_optimizer_state(self.value, 0)
        else:
            self.value.load_state_dict(broadcast_object(self.value.state_dict()))


class TorchState(ObjectState):
    """Each keyword becomes an attribute. One with load_state_dict() is changed in place."""

    def __init__(self, model: Any = None, optimizer: Any = None, **kwargs: Any) -> None:
        super().__init__(model=model, optimizer=optimizer, **kwargs)

    def _stateful(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in self._names}
        return {name: each for name, each in values.items() if hasattr(each, "load_state_dict")}

    def _parts(self) -> list[Part]:
        stateful = self._stateful()
        plain = Attributes(self, [name for name in self._names if name not in stateful])
        return [*map(_Stateful, stateful.values()), plain]

    def reset(self) -> None:
        for each in self._stateful().values():
            if isinstance(each, ElasticSampler):
                each.reset()
