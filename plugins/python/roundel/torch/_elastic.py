"""An elastic state for PyTorch's modules and optimizers."""

from __future__ import annotations

import copy
import pickle
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .._elastic.checkpointing import ShardedParts
from .._elastic.files import Codec
from .._elastic.state import Attributes, InCheckpoints, ObjectState, Part
from .._ops.objects import broadcast_object
from ._checkpoint import is_sharded, load_checkpoint, save_checkpoint
from ._optimizer_state import broadcast_optimizer_state, load_in_place
from ._parameters import broadcast_module
from ._sampler import ElasticSampler


@dataclass
class _Stateful:
    """An object that stays the same one, since others refer to it."""

    value: Any

    def copy(self) -> Any:
        return copy.deepcopy(self.value.state_dict())

    def assign(self, copied: Any) -> None:
        # A module copies what it is given, but an optimizer goes on to work in those very tensors.
        if isinstance(self.value, torch.nn.Module):
            self.value.load_state_dict(copied)
        elif isinstance(self.value, torch.optim.Optimizer):
            load_in_place(self.value, copy.deepcopy(copied))
        else:
            self.value.load_state_dict(copy.deepcopy(copied))

    def share(self) -> None:
        if isinstance(self.value, torch.nn.Module):
            broadcast_module(self.value, 0)
        elif isinstance(self.value, torch.optim.Optimizer):
            broadcast_optimizer_state(self.value, 0)
        else:
            self.value.load_state_dict(broadcast_object(self.value.state_dict()))


class _TensorCodec(Codec):
    """A tensor from a GPU comes back on the current one, since a rank may then have another."""

    def __init__(self) -> None:
        self._synchronized: set[Any] = set()

    def encode(self, value: Any) -> tuple[Any, ...] | None:
        is_plain = type(value) is torch.Tensor and value.layout is torch.strided
        if not is_plain or value.is_quantized or value.requires_grad or value.is_meta:
            return super().encode(value)
        # The copy may still be under way, on a stream of the training thread.
        if value.is_cuda and value.device not in self._synchronized:
            torch.cuda.synchronize(value.device)
            self._synchronized.add(value.device)
        flat = value.cpu().resolve_conj().resolve_neg().reshape(-1)
        flat = flat if flat.stride() == (1,) else flat.clone(memory_format=torch.contiguous_format)
        dtype = str(value.dtype).removeprefix("torch.")
        data = pickle.PickleBuffer(flat.view(torch.uint8).numpy())
        return "torch", dtype, tuple(value.shape), value.device.type, data

    def decode(self, record: tuple[Any, ...]) -> Any:
        if record[0] != "torch":
            return super().decode(record)
        _, dtype, shape, device, data = record
        tensor = torch.empty(shape, dtype=getattr(torch, dtype))
        tensor.view(-1).view(torch.uint8).numpy()[:] = np.frombuffer(data, np.uint8)
        return tensor if device == "cuda" and not torch.cuda.is_available() else tensor.to(device)


class TorchState(ObjectState):
    """Each keyword becomes an attribute. One with load_state_dict() is changed in place."""

    _codec = _TensorCodec

    def __init__(self, model: Any = None, optimizer: Any = None, **kwargs: Any) -> None:
        super().__init__(model=model, optimizer=optimizer, **kwargs)

    def _stateful(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in self._names}
        return {name: each for name, each in values.items() if hasattr(each, "load_state_dict")}

    def _parts(self) -> dict[str, Part]:
        stateful = self._stateful()
        plain = Attributes(self, [name for name in self._names if name not in stateful])
        large = self._in_checkpoints()
        parts: dict[str, Part] = {
            f"{name}.state_dict": InCheckpoints(_Stateful(each))
            if name in large
            else _Stateful(each)
            for name, each in stateful.items()
        }
        return parts | {"values": plain}

    def _in_checkpoints(self) -> dict[str, Any]:
        kinds = torch.nn.Module, torch.optim.Optimizer
        found = {name: each for name, each in self._stateful().items() if isinstance(each, kinds)}
        return found if any(map(is_sharded, found.values())) else {}

    def _sharded_parts(self) -> ShardedParts | None:
        objects = self._in_checkpoints()
        return ShardedParts(objects, save_checkpoint, load_checkpoint) if objects else None

    def reset(self) -> None:
        for each in self._stateful().values():
            if isinstance(each, ElasticSampler):
                each.reset()
