"""Follows backward passes through hooks on the parameters, and tells the reducers what is due."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from torch.utils.hooks import unserializable_hook

from .._runtime.place import is_initialized
from .._runtime.process_sets import ProcessSet
from . import _compat
from ._gradient import Gradient
from ._reducer import Entry, Reducer


class Passes:
    """The backward passes of one process set's optimizers."""

    def __init__(self, members: ProcessSet) -> None:
        self.reducer = Reducer(members)
        # The callback for the end of each pass, since a checkpoint runs one inside another.
        # PyTorch lets go of it when an exception ends the pass.
        self._running: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._awaits_outer_pass = False
        self._is_active = False
        self._prepared: set[Entry] = set()
        self._added: set[Entry] = set()
        # Those that wait for a later pass, under backward_passes_per_step.
        self._accumulated: weakref.WeakSet[Entry] = weakref.WeakSet()

    def is_active(self) -> bool:
        members = self.reducer.members
        return bool(members.included()) and members.size() != 1

    def forget(self) -> None:
        self.reducer.forget()
        for each in self._running, self._prepared, self._added, self._accumulated:
            each.clear()
        self._awaits_outer_pass = False

    def before_adding(self, entry: Entry) -> None:
        if _compat.current_pass() not in self._running:
            self._begin()
        if self._is_active:
            self._prepared.add(entry)
            entry.gradient.prepare(entry.policy.is_average, entry.policy.passes > 1)

    def after_adding(self, entry: Entry, may_start: bool) -> None:
        gradient, policy = entry.gradient, entry.policy
        if not self._is_active or gradient.parameter.grad is None:
            return
        gradient.has_new = True
        self._added.add(entry)
        if not may_start or policy.passes_done + 1 < policy.passes:
            return
        if len(entry.group) == 1:
            if _can_start(entry):
                self.reducer.start([entry])
        # The backward pass mostly goes from the last to the first, so most calls end at once.
        elif all(
            each in self._added and _can_start(each) for each in self.reducer.each_in_group(entry)
        ):
            self.reducer.start(list(self.reducer.each_in_group(entry)))

    def _begin(self) -> None:
        if self.reducer.is_in_round:
            raise RuntimeError(
                "roundel: a backward pass has begun while another thread reduces gradients; the "
                "distributed optimizers of one process set are for one thread at a time"
            )
        self._is_active = is_initialized() and self.is_active()
        if not self._awaits_outer_pass:
            self.drop_failed_pass()
        self._awaits_outer_pass = False
        callback = self._running[_compat.current_pass()] = self._end
        _compat.at_end_of_pass(callback)
        self.check_accumulated()

    def _end(self) -> None:
        self._awaits_outer_pass = self._wait_for_outer_pass()
        if not self._awaits_outer_pass:
            self._running.clear()
            _finish_all()

    def _wait_for_outer_pass(self) -> bool:
        """The nodes that follow a re-entrant checkpoint run in the pass that is around it."""
        node = _compat.current_node()
        followers = [] if node is None else [each for each, _ in node.next_functions if each]

        def resume(_: object) -> None:
            for each in hooks:
                each.remove()
            if _compat.current_pass() not in self._running:
                self._begin()
            self._awaits_outer_pass = False

        hooks = [each.register_prehook(resume) for each in followers]
        return bool(hooks)

    def drop_failed_pass(self) -> None:
        """An exception leaves some gradients in flight, and the program may only zero those."""
        if self._running or not (self._added and self.reducer.has_in_flight):
            return
        gradients = [each.gradient for each in self._prepared]
        if any(each.parameter.grad is not None for each in gradients):
            raise RuntimeError(
                "roundel: the last backward pass failed while gradients were being reduced; call "
                "optimizer.zero_grad() before you go on"
            )
        self.finish()
        for each in gradients:
            each.note_zeroed()
            each.parameter.grad = None

    def close(self) -> list[Entry] | None:
        """Ends a pass on this rank. If a round is due, it gives what has yet to be started."""
        prepared, added, self._prepared, self._added = self._prepared, self._added, set(), set()
        for each in prepared - added:
            if not each.gradient.has_new and not each.gradient.is_in_flight:
                each.gradient.put_back()
        if not added:
            return None
        policies = {each.policy for each in added}
        for policy in policies:
            policy.passes_done = (policy.passes_done + 1) % policy.passes
        due = {each for each in policies if each.passes_done == 0}

        own = [each for each in added.union(self._accumulated) if each.gradient.has_new]
        self._accumulated = weakref.WeakSet(own)
        waiting = [each for each in own if each.policy in due or each.gradient.is_holding]
        if waiting or self.reducer.has_in_flight:
            return waiting
        self._note_accumulated()
        return None

    def reduce(self, waiting: list[Entry], later_sets: Sequence[int] = ()) -> list[int]:
        found = self.reducer.end_backward(waiting, later_sets)
        self._note_accumulated()
        return found

    def _note_accumulated(self) -> None:
        self._accumulated = weakref.WeakSet(e for e in self._accumulated if e.gradient.has_new)
        for each in self._accumulated:
            each.gradient.note_accumulated()

    def finish(self) -> None:
        """Ends a pass that has failed, or that calls the optimizer from a hook."""
        if (waiting := self.close()) is not None:
            self.reduce(waiting)

    def check_accumulated(self) -> None:
        """Clipping each rank's part is not clipping their sum."""
        changed = [each.name for each in self._accumulated if each.gradient.was_changed_unreduced()]
        if changed:
            raise RuntimeError(
                f"roundel: the gradient of {min(changed)!r} was changed before it was reduced, "
                "which backward_passes_per_step puts off; call optimizer.synchronize() before you "
                "clip or scale gradients"
            )


def _finish_all() -> None:
    """A pass may reach the optimizers of several process sets, and not the same ones on every rank.
    So all take the sets in one order, and each round tells its members which sets are to come."""
    numbered = ((each.reducer.members.process_set_id, each) for each in _passes.values())
    known = {number: each for number, each in numbered if number is not None}
    closed = {number: each.close() for number, each in known.items()}
    due = {number: waiting for number, waiting in closed.items() if waiting is not None}
    while due:
        number = min(due)
        waiting = due.pop(number)
        for later in known[number].reduce(waiting, list(due)):
            if later in known and known[later].is_active():
                due.setdefault(later, [])


def _can_start(entry: Entry) -> bool:
    """The members have to agree on the layout before a sparse gradient goes."""
    return not entry.gradient.is_in_flight and not entry.sparse_dim()


class Hooks:
    """One parameter's hooks. They serve the newest optimizer that has it, and go with the last."""

    def __init__(self, parameter: Any) -> None:
        self.gradient = Gradient(parameter)
        self._entries: list[tuple[weakref.ref[Entry], Passes | None]] = []
        # After a pass has added to it twice, it waits for the end of each pass.
        self._is_shared = False

        # A frozen parameter takes no hook, yet it may be thawed at any time.
        requires_grad = parameter.requires_grad
        parameter.requires_grad_(True)
        for register, method in (
            (parameter.register_hook, Hooks._before),
            (parameter.register_post_accumulate_grad_hook, Hooks._after),
        ):
            weakref.finalize(self, register(_weakly(method, self)).remove)
        parameter.requires_grad_(requires_grad)

    def attach(self, entry: Entry, passes: Passes | None) -> None:
        """With None, the optimizer wants the gradient left as this rank has found it."""
        self._entries.append((weakref.ref(entry), passes))

    def newest(self) -> tuple[Entry, Passes | None]:
        while (entry := self._entries[-1][0]()) is None:
            self._entries.pop()
        return entry, self._entries[-1][1]

    def _before(self) -> None:
        entry, passes = self.newest()
        if passes is not None:
            self._is_shared |= self.gradient.is_in_flight
            passes.before_adding(entry)

    def _after(self) -> None:
        entry, passes = self.newest()
        if passes is not None:
            # The program's own hooks may read or write the gradient after this one.
            is_alone = _compat.count_gradient_hooks(self.gradient.parameter) == 1
            passes.after_adding(entry, is_alone and not self._is_shared)


def _weakly(method: Callable[[Hooks], None], hooks: Hooks) -> Any:
    """A parameter outlives an optimizer that is replaced, and must not keep it at work."""
    reference = weakref.ref(hooks)

    def hook(_: object) -> None:
        if (found := reference()) is not None:
            method(found)

    return unserializable_hook(hook)


_hooks: weakref.WeakValueDictionary[int, Hooks] = weakref.WeakValueDictionary()
_passes: weakref.WeakValueDictionary[int, Passes] = weakref.WeakValueDictionary()


def hooks_on(parameter: Any) -> Hooks:
    return _hooks.get(id(parameter)) or _hooks.setdefault(id(parameter), Hooks(parameter))


def passes_of(members: ProcessSet) -> Passes:
    return _passes.setdefault(id(members), Passes(members))
