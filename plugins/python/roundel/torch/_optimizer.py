"""Puts the reduction in front of a PyTorch optimizer.

The object stays the same, and gets a class that derives from its own. So it keeps its state, and a
scheduler that was made for it earlier keeps working.
"""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch

from .._ops.operations import Average, OpParams, reduction_code
from .._runtime.process_sets import ProcessSet, global_process_set, id_of
from .._sharding import state as sharding
from .._training.feedback import feedback_for
from .._training.groups import choose_groups
from .._training.settings import check_passes, check_reduction
from ._compat import copy_step_marks
from ._compression import Compression
from ._distribution import Distribution
from ._reducer import Policy
from ._sharded_optimizer import parameters_of, shard_state_of, shares_of
from ._timeline import after_optimizer_step

# The attribute of a plain optimizer that was made from a distributed one.
WAS_DISTRIBUTED = "_roundel_was_distributed"


def _names_of(optimizer: Any, named_parameters: Any) -> dict[Any, str]:
    if named_parameters is None:
        return {}
    pairs = list(named_parameters)
    if not all(isinstance(each, tuple) and len(each) == 2 for each in pairs):
        raise ValueError("roundel: named_parameters must be like model.named_parameters()")
    for name, count in collections.Counter(name for name, _ in pairs).items():
        if count > 1:
            raise ValueError(f"roundel: named_parameters has {name!r} more than once")
    names = {parameter: str(name) for name, parameter in pairs}
    for place, each in enumerate(parameters_of(optimizer)):
        if each not in names:
            raise ValueError(
                f"roundel: named_parameters lacks the optimizer's parameter {place}, of shape "
                f"{tuple(each.shape)}"
            )
    return names


def _check_groups(groups: Any) -> None:
    listed = [each for group in groups for each in group] if isinstance(groups, list) else []
    if not all(isinstance(each, torch.Tensor) for each in listed) or len(set(listed)) < len(listed):
        raise ValueError("roundel: groups must be lists of parameters, with none of them twice")


class Distributed:
    """The methods that a distributed optimizer gains."""

    _roundel: Distribution
    __getstate__: Any

    def __init__(self, *arguments: Any, **options: Any) -> None:
        """A program that makes another of `type(optimizer)` gets the plain kind."""
        plain: Any = type(self).__bases__[1]
        self.__class__ = plain
        plain.__init__(self, *arguments, **options)
        setattr(self, WAS_DISTRIBUTED, True)

    @property
    def backward_passes_per_step(self) -> int:
        """After how many backward passes the gradients are reduced."""
        return self._roundel.policy.passes

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A copy is the plain optimizer, so that a checkpoint opens anywhere."""
        if (shares := shares_of(self)) is not None:
            shares.refuse_saving()
        plain = type(self).__bases__[1]
        state = {key: each for key, each in self.__getstate__().items() if key != "_roundel"}
        return object.__new__, (plain,), state | {WAS_DISTRIBUTED: True}

    def set_backward_passes_per_step(self, passes: int) -> None:
        """Changes that number. Call it between two steps."""
        self._roundel.policy.passes = check_passes(passes)

    def synchronize(self) -> None:
        """Reduces what backward() has not: gradients that were set by hand, or are accumulating.

        Every member calls it.
        """
        self._roundel.synchronize(self)
        self._roundel.doubts_all = True

    @contextlib.contextmanager
    def skip_synchronize(self) -> Iterator[None]:
        """Within it, step() takes the gradients as they are. Use it after synchronize().

        With Adasum, it raises AssertionError.
        """
        if self._roundel.is_adasum:
            raise AssertionError("roundel: Adasum reduces in step(), so that cannot be skipped")
        self._roundel.is_skipping = True
        try:
            yield
        finally:
            self._roundel.is_skipping = False

    def add_param_group(self, *arguments: Any, **options: Any) -> Any:
        result = super().add_param_group(*arguments, **options)  # type: ignore[misc]
        self._roundel.watch(self)
        return result

    def zero_grad(self, *arguments: Any, **options: Any) -> None:
        """As the optimizer's own."""
        self._roundel.note_zeroed()
        super().zero_grad(*arguments, **options)  # type: ignore[misc]
        self._roundel.keep_in_arena()


def _class_for(optimizer: Any) -> type:
    own = type(optimizer)
    # A scheduler puts a wrapper on the object, by which it counts the steps.
    counted = vars(optimizer).pop("step", None)

    def step(self: Any, closure: Any = None, **options: Any) -> Any:
        """Takes the optimizer's own step with the reduced gradients. Every member calls it.

        It raises MismatchError if the members' weights or settings are not the same.
        """

        def own_step(closure: Any) -> Any:
            inner = counted or functools.partial(own.step, self)
            return inner(**options) if closure is None else inner(closure, **options)

        loss = self._roundel.step(self, own_step, closure)
        after_optimizer_step(self)
        return loss

    copy_step_marks(step, own.step, counted or own.step)
    return type(own.__name__, (Distributed, own), {"step": step})


def DistributedOptimizer(
    optimizer: Any,
    named_parameters: Any = None,
    compression: Any = Compression.none,
    backward_passes_per_step: int = 1,
    op: int = Average,
    gradient_predivide_factor: float = 1.0,
    num_groups: int = 0,
    groups: Any = None,
    sparse_as_dense: bool = False,
    process_set: ProcessSet = global_process_set,
    *,
    shard_state: bool = False,
) -> Any:
    """Makes the optimizer step by the members' average gradient. It changes and gives that object.

    Every member makes its optimizers in the same order. From then on backward() returns with the
    gradients reduced. The optimizer gains synchronize(), skip_synchronize() and
    set_backward_passes_per_step(), and is pickled as the plain one.

    With `shard_state`, each rank keeps the state of a share of each weight, and updates only that.
    """
    if not isinstance(optimizer, torch.optim.Optimizer) or isinstance(optimizer, Distributed):
        kind = "distributed already" if isinstance(optimizer, Distributed) else "no optimizer"
        raise ValueError(f"roundel: this {type(optimizer).__name__} is {kind}")
    check_reduction(op, gradient_predivide_factor)
    groups = choose_groups(num_groups, groups, 3)
    _check_groups(groups)

    factor = gradient_predivide_factor
    op_params = OpParams(reduction_code(op), 0, 1 / factor, factor, id_of(process_set))
    op_params = op_params._replace(error_feedback=feedback_for(optimizer, compression, op))
    passes, names = check_passes(backward_passes_per_step), _names_of(optimizer, named_parameters)
    if shard_state:
        sharding.check_reduction(op, process_set, "shard_state")
        sharding.check_compression(compression, Compression)
        shard_state_of(optimizer)
    policy = Policy(op_params, compression, passes, sparse_as_dense or shard_state, shard_state)
    distribution = Distribution(policy, names, process_set)
    distribution.watch(optimizer, groups)

    optimizer.__class__ = _class_for(optimizer)
    optimizer._roundel = distribution
    return optimizer
