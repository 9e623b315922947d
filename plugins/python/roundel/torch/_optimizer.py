"""Puts the reduction in front of a PyTorch optimizer.

The object stays the same, and gets a class that derives from its own. So it keeps its state, and a
scheduler that was made for it earlier keeps working.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import warnings
import weakref
from collections.abc import Iterator
from typing import Any

import torch

from .._ops.operations import Adasum, Average, Terms, reduction_code
from .._ops.plans import synchronize
from .._runtime import rewind
from .._runtime.process_sets import ProcessSet, global_process_set, id_of
from .._training.settings import check_passes, check_reduction, choose_groups
from ._compression import Compression
from ._reducer import OWN, REDUCED, Reducer, plan_reduction
from ._reductions import allreduce
from ._scaler import hook_into_scaler

# How many each process set has had. Two models' parameters may well have the same names.
_made: collections.Counter[int] = collections.Counter()
_optimizers: weakref.WeakSet[Any] = weakref.WeakSet()


def _parameters_of(optimizer: Any) -> list[Any]:
    return [each for group in optimizer.param_groups for each in group["params"]]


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
    for place, each in enumerate(_parameters_of(optimizer)):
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


class _Distribution:
    """What a distributed optimizer has beside its own state."""

    def __init__(
        self, reducer: Reducer, names: dict[Any, str], members: ProcessSet, groups: Any
    ) -> None:
        self.reducer, self.names, self.members, self.groups = reducer, names, members, groups
        self.is_active = False
        self.is_adasum = reducer.terms.reduction == reduction_code(Adasum)
        self.is_skipping = False
        _made[id_of(members)] += 1
        number = _made[id_of(members)]
        self.prefix = f"optimizer {number}/" if number > 1 else ""

    def begin(self, optimizer: Any) -> None:
        """Once in each group, since the members differ from one to the next."""
        self.is_active = bool(self.members.included()) and self.members.size() != 1
        if self.is_active:
            self.reducer.terms = self.reducer.terms._replace(process_set=id_of(self.members))
        self.watch(optimizer, self.groups)

    def named(self, optimizer: Any) -> dict[Any, str]:
        return {
            each: self.prefix + (self.names.get(each) or f"parameter {place}")
            for place, each in enumerate(_parameters_of(optimizer))
            if each.requires_grad
        }

    def watch(self, optimizer: Any, groups: Any = None) -> None:
        """Parameters can be added, or thawed, at any time."""
        knows = self.reducer.knows
        if not self.is_active or self.is_adasum:
            return
        if any(each.requires_grad and not knows(each) for each in _parameters_of(optimizer)):
            named = self.named(optimizer).items()
            self.reducer.watch({each: name for each, name in named if not knows(each)}, groups)

    def reduce_for_step(self, optimizer: Any) -> None:
        """Gradients may have been set by hand since synchronize(), and on some ranks only. No rank
        can tell that alone, so all reduce again."""
        if self.reducer.stage == REDUCED:
            warnings.warn(
                "roundel: step() reduces the gradients again after synchronize(); unless they have "
                "been set by hand, call it within optimizer.skip_synchronize()",
                stacklevel=4,
            )
        optimizer.synchronize()


def _mark() -> rewind.Rewind:
    made = _made.copy()

    def begin_again() -> None:
        _made.clear()
        _made.update(made)
        for each in _optimizers:
            each._roundel.reducer.forget()
            each.zero_grad()
            each._roundel.begin(each)

    return begin_again


rewind.register(_mark)


class _Distributed:
    """The methods that a distributed optimizer gains."""

    _roundel: _Distribution
    __getstate__: Any

    @property
    def backward_passes_per_step(self) -> int:
        """After how many backward passes a gradient starts on its way."""
        return self._roundel.reducer.passes

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A copy is the plain optimizer, so that a checkpoint opens anywhere."""
        plain = type(self).__bases__[1]
        state = {key: each for key, each in self.__getstate__().items() if key != "_roundel"}
        return object.__new__, (plain,), state

    def set_backward_passes_per_step(self, passes: int) -> None:
        """Changes that number. Call it between two steps."""
        self._roundel.reducer.passes = check_passes(passes)

    def synchronize(self) -> None:
        """Reduces the gradients in place and waits for that, so that they can be read or clipped.

        Every member calls it. It raises RuntimeError if one was changed while it was on its way.
        """
        if self._roundel.is_active and not self._roundel.is_adasum:
            self._roundel.watch(self)
            self._roundel.reducer.synchronize()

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

    def zero_grad(self, *arguments: Any, **options: Any) -> None:
        """As the optimizer's own, but raises AssertionError between backward() and step()."""
        if self._roundel.reducer.is_busy():
            raise AssertionError(
                "roundel: zero_grad() came after backward(), but before step() or synchronize()"
            )
        self._roundel.reducer.stage = OWN
        super().zero_grad(*arguments, **options)  # type: ignore[misc]


def _step_by_average(optimizer: Any, step: Any, closure: Any) -> Any:
    state = optimizer._roundel

    def evaluate() -> Any:
        state.reducer.stage = OWN
        loss = closure()
        if state.reducer.stage == OWN:
            optimizer.synchronize()
        # Its line search has to take the same turns on all ranks.
        if isinstance(optimizer, torch.optim.LBFGS):
            own = torch.as_tensor(loss).detach()
            return allreduce(own, name=f"{state.prefix}loss", process_set=state.members)
        return loss

    if state.is_skipping or not state.is_active:
        return step(closure)
    if closure is None or state.reducer.is_busy():
        state.reduce_for_step(optimizer)
    return step(closure and evaluate)


def _step_by_adasum(optimizer: Any, step: Any, closure: Any) -> Any:
    """Each rank takes its own step, and the steps are what is combined."""
    state, named = optimizer._roundel, optimizer._roundel.named(optimizer)
    starts = [each.detach().clone() for each in named]
    loss = step(closure)
    with torch.no_grad():
        handles = [
            plan_reduction(
                each - start, name, state.reducer.terms, state.reducer.compression
            ).start()
            for (each, name), start in zip(named.items(), starts)
        ]
        for each, start, handle in zip(named, starts, handles):
            torch.add(start, synchronize(handle), out=each)
    return loss


def _class_for(optimizer: Any) -> type:
    own = type(optimizer)
    # A scheduler puts a wrapper on the object, by which it counts the steps.
    counted = vars(optimizer).pop("step", None)

    def step(self: Any, closure: Any = None, **options: Any) -> Any:
        """Waits for the reduced gradients, and takes the optimizer's own step with them."""

        def own_step(closure: Any) -> Any:
            inner = counted or functools.partial(own.step, self)
            return inner(**options) if closure is None else inner(closure, **options)

        state = self._roundel
        way = _step_by_adasum if state.is_adasum and state.is_active else _step_by_average
        try:
            return way(self, own_step, closure)
        finally:
            state.reducer.stage = OWN

    # PyTorch marks the methods that it has wrapped, and would otherwise wrap this one again.
    vars(step).update(vars(own.step) | vars(counted or own.step))
    vars(step).pop("__wrapped__", None)
    return type(own.__name__, (_Distributed, own), {"step": step})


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
) -> Any:
    """Makes the optimizer step by the members' average gradient. It changes and gives that object.

    Every member makes its optimizers in the same order. From backward() until step() or
    synchronize(), the gradients are being reduced in place and must be left alone. The optimizer
    gains synchronize(), skip_synchronize() and set_backward_passes_per_step(), and is pickled as
    the plain one.
    """
    if not isinstance(optimizer, torch.optim.Optimizer) or isinstance(optimizer, _Distributed):
        kind = "distributed already" if isinstance(optimizer, _Distributed) else "no optimizer"
        raise ValueError(f"roundel: this {type(optimizer).__name__} is {kind}")
    check_reduction(op, gradient_predivide_factor)
    groups = choose_groups(num_groups, groups, 3)
    _check_groups(groups)

    factor = gradient_predivide_factor
    terms = Terms(reduction_code(op), 0, 1 / factor, factor, id_of(process_set))
    reducer = Reducer(terms, compression, check_passes(backward_passes_per_step), sparse_as_dense)
    state = _Distribution(reducer, _names_of(optimizer, named_parameters), process_set, groups)
    state.begin(optimizer)

    hook_into_scaler()
    optimizer.__class__ = _class_for(optimizer)
    optimizer._roundel = state
    _optimizers.add(optimizer)
    return optimizer
