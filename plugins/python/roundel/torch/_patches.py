"""The changes to PyTorch itself. An optimizer that was never distributed works as before."""

from __future__ import annotations

import functools
from typing import Any

from torch.nn.parallel import DistributedDataParallel
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from .._runtime.place import is_initialized, size
from .._runtime.profiling import count_step
from .._runtime.sharded import sharded_of
from ._compat import GradScaler, is_compiling, is_in_backward, leave_out_of_ddp
from ._ddp import before_wrapping
from ._optimizer import WAS_DISTRIBUTED, Distributed
from ._parameters import agree_on_shares
from ._sharded_optimizer import adopt_tables
from ._timeline import after_optimizer_step


def _refuse_plain_copy(optimizer: Any, *_: object) -> None:
    if not hasattr(optimizer, WAS_DISTRIBUTED) or isinstance(optimizer, Distributed):
        return
    if is_initialized() and size() > 1:
        raise ValueError(
            "roundel: this optimizer is a plain copy of a distributed one, so each rank would "
            "train its own model. Give it to DistributedOptimizer() again, or make a new optimizer "
            "and load its state_dict() to train on this rank alone"
        )


def _mark_step(optimizer: Any, *_: object) -> None:
    """A distributed optimizer says so itself, because with Adasum its step goes on after this."""
    if isinstance(optimizer, Distributed):
        return
    after_optimizer_step(optimizer)
    # An optimizer that steps from a gradient's hook does so for each parameter.
    if not is_compiling() and not is_in_backward():
        count_step()


def _reducing_first(method: Any) -> Any:
    """GradScaler looks for overflows without calling the optimizer. Gradients that are accumulating
    would not be reduced by then, and ranks would skip different steps."""

    @functools.wraps(method)
    def wrapper(self: Any, optimizer: Any, *arguments: Any, **options: Any) -> Any:
        if not (isinstance(optimizer, Distributed) and self.is_enabled()):
            return method(self, optimizer, *arguments, **options)
        distribution = optimizer._roundel
        if not distribution.is_active() or distribution.is_skipping:
            return method(self, optimizer, *arguments, **options)

        if distribution.is_adasum:
            distribution.share_overflow()
        distribution.synchronize(optimizer)
        result = method(self, optimizer, *arguments, **options)
        distribution.note_unscaled()
        return result

    return wrapper


def _adopting_tables(add_param_group: Any) -> Any:
    @functools.wraps(add_param_group)
    def wrapper(self: Any, *arguments: Any, **options: Any) -> None:
        add_param_group(self, *arguments, **options)
        adopt_tables(self, self.param_groups[-1]["params"])

    return wrapper


def _leaving_out_tables(construct: Any) -> Any:
    """DDP would overwrite each rank's rows with rank 0's."""

    @functools.wraps(construct)
    def wrapper(self: Any, module: Any, *arguments: Any, **options: Any) -> None:
        named = module.named_parameters(remove_duplicate=False)
        if tables := {name: each for name, each in named if sharded_of(each)}:
            leave_out_of_ddp(module, list(tables))
            agree_on_shares(tables.values(), 0)
        before_wrapping(module)
        construct(self, module, *arguments, **options)

    return wrapper


def install() -> None:
    Optimizer.add_param_group = _adopting_tables(Optimizer.add_param_group)
    DistributedDataParallel.__init__ = _leaving_out_tables(DistributedDataParallel.__init__)
    register_optimizer_step_pre_hook(_refuse_plain_copy)
    register_optimizer_step_post_hook(_mark_step)
    GradScaler.unscale_ = _reducing_first(GradScaler.unscale_)
    GradScaler.step = _reducing_first(GradScaler.step)
