"""Local steps, around a PyTorch optimizer."""

from __future__ import annotations

import weakref
from typing import Any

import torch

from .._ops.operations import REDUCTIONS, Average
from .._training.outer import OuterOptimizer
from ._checkpoint import is_sharded
from ._compression import Compression, wire_code

# A module's hooks are copied and pickled with it, so they cannot hold these themselves.
_outer_optimizers: weakref.WeakKeyDictionary[Any, list[OuterOptimizer]] = (
    weakref.WeakKeyDictionary()
)


def _after_loading(model: Any, _: Any) -> None:
    """What a load changes is no result of training, and the outer step would extrapolate it."""
    for each in _outer_optimizers.get(model, ()):
        each.forget_start()


class _Weights:
    def __init__(self, model: Any, optimizer: Any) -> None:
        self._model, self._optimizer = model, optimizer

    @property
    def trained(self) -> list[Any]:
        return [each for group in self._optimizer.param_groups for each in group["params"]]

    @property
    def statistics(self) -> list[Any]:
        """A buffer that is not saved, such as a mask, is no result of training."""
        saved = self._model.state_dict().keys()
        buffers = self._model.named_buffers()
        return [each for name, each in buffers if name in saved and each.is_floating_point()]

    @property
    def frozen(self) -> list[Any]:
        trained = set(self.trained)
        others = [each for each in self._model.parameters() if each not in trained]
        return [each for each in others if each.is_floating_point()]

    @staticmethod
    def read(variable: Any) -> Any:
        dtype = torch.promote_types(variable.dtype, torch.float32)
        plain = torch.contiguous_format
        return variable.detach().to("cpu", dtype, copy=True, memory_format=plain).numpy()

    @staticmethod
    def write(variable: Any, value: Any) -> None:
        variable.detach().copy_(torch.from_numpy(value))


class LocalSteps:
    """Lets each rank train by itself, and brings the ranks together every so many steps.

    It hooks into `optimizer.step()`, whose first call gives all ranks rank 0's weights. After
    `every` calls, the ranks' average change of the optimizer's weights is the gradient for a step
    of SGD with Nesterov momentum, and the model's buffers are averaged. Every rank takes as many
    steps. A GradScaler skips steps on one rank alone, so give it as `scaler` to have them counted.
    """

    def __init__(
        self,
        model: Any,
        optimizer: Any,
        every: int,
        *,
        learning_rate: float = 0.7,
        momentum: float = 0.9,
        compression: Any = Compression.none,
        scaler: Any = None,
    ) -> None:
        if not isinstance(model, torch.nn.Module) or not isinstance(
            optimizer, torch.optim.Optimizer
        ):
            raise TypeError("roundel: LocalSteps takes a Module and then an Optimizer")
        if is_sharded(model) or is_sharded(optimizer):
            raise ValueError("roundel: local steps do not go with sharding")
        wire = wire_code(compression, [], REDUCTIONS[Average])
        self._outer = OuterOptimizer(every, learning_rate, momentum, compression, wire)
        self._weights = _Weights(model, optimizer)
        self._is_in_step = False
        optimizer.register_step_pre_hook(self._before_step)
        optimizer.register_step_post_hook(self._after_step)
        _outer_optimizers.setdefault(model, []).append(self._outer)
        model.register_load_state_dict_post_hook(_after_loading)
        if scaler is not None:
            self._count_skipped_steps(scaler, optimizer)

    def _count_skipped_steps(self, scaler: Any, ours: Any) -> None:
        scaled_step = scaler.step

        def step(optimizer: Any, *arguments: Any, **options: Any) -> Any:
            if optimizer is not ours:
                return scaled_step(optimizer, *arguments, **options)
            self._before_step()
            result = scaled_step(optimizer, *arguments, **options)
            self._after_step()
            return result

        scaler.step = step

    def _before_step(self, *_: Any) -> None:
        self._is_in_step = True
        if not self._outer.has_started:
            self._outer.start(self._weights)

    def _after_step(self, *_: Any) -> None:
        """The hooks run once more for each step() that calls another, as a subclass's does."""
        is_first, self._is_in_step = self._is_in_step, False
        if is_first and self._outer.count(1):
            self.synchronize()

    def synchronize(self) -> None:
        """Averages the steps since the last outer step, so that the ranks have the same weights.

        Every rank calls it. It does nothing if there have been none.
        """
        self._outer.step(self._weights)

    def state_dict(self) -> dict[str, Any]:
        """The outer momentum, for a checkpoint."""
        return {"velocities": [torch.from_numpy(each) for each in self._outer.velocities]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Every rank calls it. The next step starts from rank 0's weights and momentum."""
        shapes = [each.shape for each in state["velocities"]]
        if shapes and shapes != [each.shape for each in self._weights.trained]:
            raise ValueError("roundel: this state of local steps is for weights of other shapes")
        self._outer.velocities = list(map(_Weights.read, state["velocities"]))
        self._outer.forget_start()
