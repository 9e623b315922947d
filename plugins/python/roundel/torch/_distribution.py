"""What a distributed optimizer has beside its own state, and how it takes a step."""

from __future__ import annotations

import collections
import weakref
from collections.abc import Callable
from typing import Any

import torch

from .._ops.operations import ALLREDUCE, REDUCTIONS, Adasum, Max
from .._ops.plans import synchronize_all
from .._runtime import rewind
from .._runtime.process_sets import ProcessSet, id_of
from .._runtime.profiling import count_step
from .._runtime.sharded import sharded_of
from .._sharding.state import check_reduction
from .._sharding.table import Table
from .._training.drift import DriftCheck
from .._training.groups import plan_groups
from . import _replicas
from ._arena import GradientArena
from ._backward import Hooks, hooks_on, passes_of
from ._compat import uncompiled
from ._compression import Compression
from ._plans import planner
from ._reducer import Entry, Phase, Policy, Summary, plan_reduction
from ._reductions import allreduce
from ._sharded_optimizer import parameters_of

FIRST_ADVICE = (
    "Start all ranks alike, with hvd.broadcast_parameters(model.state_dict(), 0) and "
    "hvd.broadcast_optimizer_state(optimizer, 0). Weights that each rank keeps for itself belong "
    "in a plain optimizer"
)

Step = Callable[[Any], Any]

# How often each name has been given in each process set. Two models may well have the same names.
_uses: collections.Counter[tuple[tuple[int, ...], str]] = collections.Counter()
_distributions: weakref.WeakSet[Distribution] = weakref.WeakSet()


class Distribution:
    def __init__(self, policy: Policy, names: dict[Any, str], members: ProcessSet) -> None:
        self.policy = policy
        self.members = members
        self.is_adasum = policy.op_params.reduction == REDUCTIONS[Adasum]
        self.is_skipping = False
        # After the program's own synchronize(), it may have written gradients through `.data`.
        self.doubts_all = False

        self._names = {id(each): (each, name) for each, name in names.items()}
        self._passes = passes_of(members)
        self._drift = DriftCheck(_replicas, _replicas.Sampler(), FIRST_ADVICE)
        self._arena = GradientArena()
        self._watched: dict[int, tuple[Hooks, Entry]] = {}
        # Those that the optimizer has now, in its order.
        self._current: list[tuple[Hooks, Entry]] = []
        self._order: list[int] = []
        _distributions.add(self)

    def is_active(self) -> bool:
        return self._passes.is_active()

    def _name_for(self, parameter: Any, place: int) -> str:
        _, name = self._names.get(id(parameter), (None, f"parameter {place}"))
        key = () if self.members.process_set_id == 0 else tuple(self.members.ranks or ()), name
        _uses[key] += 1
        return name if _uses[key] == 1 else f"{name}#{_uses[key]}"

    def _watch_table(self, table: Table) -> None:
        """Its lookups reduce its gradient."""
        reduction = self.policy.op_params.reduction
        op = next(op for op, code in REDUCTIONS.items() if code == reduction)
        check_reduction(op, self.members, "a ShardedEmbedding")
        table.averages = self.policy.is_average

    def watch(self, optimizer: Any, groups: Any = None) -> None:
        """Parameters can be added to an optimizer at any time."""
        parameters = parameters_of(optimizer)
        order = list(map(id, parameters))
        if order == self._order:
            return
        if any(map(torch.nn.parameter.is_lazy, parameters)):
            raise ValueError(
                "roundel: the optimizer has parameters of a lazy module that have no shape yet; "
                "run the model once before DistributedOptimizer()"
            )
        added = []
        for place, each in enumerate(parameters):
            if (table := sharded_of(each)) is not None:
                self._watch_table(table)
            elif id(each) not in self._watched and (each.is_floating_point() or each.is_complex()):
                hooks = hooks_on(each)
                entry = Entry(hooks.gradient, self.policy, self._name_for(each, place))
                hooks.attach(entry, None if self.is_adasum else self._passes)
                self._passes.reducer.add(entry)
                self._watched[id(each)] = hooks, entry
                entry.group = [entry.code]
                added += [entry] if each.requires_grad else []
        for places in plan_groups([each.gradient.parameter for each in added], groups):
            codes = [added[place].code for place in places]
            for place in places:
                added[place].group = codes
        self._order = order
        self._current = [
            self._watched[each] for each in dict.fromkeys(order) if each in self._watched
        ]

    def _entries(self) -> list[Entry]:
        """A weight in several optimizers is reduced once, as the newest of them wants it."""
        entries = []
        for hooks, own in self._current:
            entry, passes = hooks.newest()
            if entry is not own and (
                passes is not self._passes
                or entry.policy.op_params.reduction != self.policy.op_params.reduction
            ):
                raise ValueError(
                    f"roundel: {own.name!r} is also in a later distributed optimizer, which has "
                    "another op or process set; one gradient cannot serve both"
                )
            entries.append(entry)
        return entries

    def _settle(self, phase: Phase, replica: int = 0) -> bool:
        """Gives whether the members' digests of their replicas differ."""
        self._passes.drop_failed_pass()
        self._passes.finish()
        entries = []
        if not (self.is_adasum or self.is_skipping):
            self._passes.check_accumulated()
            entries = self._entries()
        for policy in {self.policy, *(each.policy for each in entries)}:
            policy.passes_done = 0
        doubts_all = self.doubts_all and phase is Phase.STEP
        summary = Summary(self._current[0][1].code if self._current else 0, 0, replica)
        outcome = self._passes.reducer.settle(phase, entries, id(self), summary, doubts_all)
        return outcome.replicas_differ

    @uncompiled
    def synchronize(self, optimizer: Any) -> None:
        if self.is_active() and not self.is_adasum:
            self.watch(optimizer)
            self._settle(Phase.SYNCHRONIZE)

    @uncompiled
    def note_zeroed(self) -> None:
        self._passes.finish()
        self.policy.passes_done, self.doubts_all = 0, False
        for hooks, _ in self._current:
            hooks.gradient.note_zeroed()

    @uncompiled
    def keep_in_arena(self) -> None:
        """For the gradients that zero_grad() has left in place, if they are reduced as they are."""
        is_plain = self.policy.compression is Compression.none and not self.policy.shards_state
        if (
            is_plain
            and not self.is_adasum
            and self.members.process_set_id == 0
            and self.is_active()
        ):
            self._arena.take(hooks.gradient.parameter for hooks, _ in self._current)

    def note_unscaled(self) -> None:
        """A GradScaler has divided the reduced gradients, by the same factor on all ranks."""
        for hooks, _ in self._current:
            hooks.gradient.mark()

    @uncompiled
    def _note_step(self) -> None:
        self.doubts_all = False
        for hooks, _ in self._current:
            hooks.gradient.note_step(id(self))

    def share_overflow(self) -> None:
        """Under Adasum no gradient travels, yet all ranks have to skip the same steps."""
        found = (hooks.gradient.parameter.grad for hooks, _ in self._current)
        gradients = [each for each in found if each is not None]
        own = torch.tensor(any(not each.sum().isfinite() for each in gradients), device="cpu")
        if allreduce(own, op=Max, name="overflow", process_set=self.members) and gradients:
            gradients[0].mul_(float("nan"))

    def _named_variables(self, optimizer: Any) -> list[tuple[str, Any]]:
        """The weights, and before the first step the optimizer's state too."""
        named = [(entry.name, entry.gradient.parameter) for _, entry in self._current]
        if self._drift.is_first_step and not self.is_adasum:
            named += [
                (f"{entry.name}/{key}", value)
                for _, entry in self._current
                for key, value in _state_of(optimizer, entry)
                if isinstance(value, torch.Tensor) and not (entry.is_sharded and value.dim())
            ]
        return named

    @uncompiled
    def _prepare_step(self, optimizer: Any) -> bool:
        """False if this rank trains alone."""
        if not self.is_active():
            return False
        self.watch(optimizer)
        self._reduce_and_compare(optimizer)
        count_step()
        return True

    def _reduce_and_compare(self, optimizer: Any) -> None:
        settings, named = list(_replicas.settings_of(optimizer)), self._named_variables(optimizer)
        numbers = tuple([value for _, _, value in settings])
        digest = self._drift.digest(numbers, [variable for _, variable in named])
        if not self._settle(Phase.STEP, digest):
            self._drift.advance()
            return
        labelled = {f"param_groups[{place}][{key!r}]": value for place, key, value in settings}
        self._drift.investigate(labelled, named, self.members)

    def step(self, optimizer: Any, own_step: Step, closure: Any) -> Any:
        if not self._prepare_step(optimizer):
            return own_step(closure)
        if self.is_adasum:
            return self._step_by_adasum(own_step, closure)

        def evaluate() -> Any:
            self._note_step()
            loss = closure()
            self.synchronize(optimizer)
            if not isinstance(optimizer, torch.optim.LBFGS):
                return loss
            # Its line search has to take the same turns on all ranks.
            op_params = self.policy.op_params._replace(process_set=id_of(self.members))
            return planner.keeping_shape(ALLREDUCE, torch.as_tensor(loss), "loss", op_params).run()

        loss = own_step(closure and evaluate)
        self._note_step()
        return loss

    def _step_by_adasum(self, own_step: Step, closure: Any) -> Any:
        """Each rank takes its own step, and the steps are what is combined."""
        pairs = [(entry.gradient.parameter, entry.name) for _, entry in self._current]
        moving = [(each, name, each.detach().clone()) for each, name in pairs if each.requires_grad]
        loss = own_step(closure)
        op_params = self.policy.op_params._replace(process_set=id_of(self.members))
        with torch.no_grad():
            handles = [
                plan_reduction(each - start, name, op_params, self.policy.compression).start()
                for each, name, start in moving
            ]
            for (each, _, start), update in zip(moving, synchronize_all(handles)):
                torch.add(start, update, out=each)
        return loss

    def begin_again(self) -> None:
        """In an elastic job's new group, nothing is left of the step that the last ended in."""
        self._passes.forget()
        self._drift.restart()
        self.policy.passes_done, self.doubts_all = 0, False
        for hooks, _ in self._current:
            hooks.gradient.forget()
            hooks.gradient.parameter.grad = None


def _state_of(optimizer: Any, entry: Entry) -> list[tuple[Any, Any]]:
    items = optimizer.state.get(entry.gradient.parameter, {}).items()
    return sorted(items, key=lambda each: str(each[0]))


def _mark() -> rewind.Rewind:
    uses = _uses.copy()

    def begin_again() -> None:
        _uses.clear()
        _uses.update(uses)
        for each in _distributions:
            each.begin_again()

    return begin_again


rewind.register(_mark)
