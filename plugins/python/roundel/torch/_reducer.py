"""Reduces the gradients of one process set's optimizers, in rounds.

A gradient starts on its way when the backward pass has finished it, and the pass ends with a round
that waits for them all. So the program only ever sees reduced gradients, as one process would.

A round begins with a summary from every member, which tells where that member is and which
gradients it has. A member that lacks one gives zeros, and one that nobody has stays None. Members
may run different numbers of passes: one that is ahead serves rounds until the others have come as
far.
"""

from __future__ import annotations

import collections
import contextlib
import enum
import math
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from .._core import MismatchError
from .._ops.collectives import allgather
from .._ops.operations import ALLREDUCE, REDUCTIONS, Average, OpParams
from .._ops.plans import Handle, Plan, synchronize_all, together
from .._runtime.process_sets import ProcessSet, id_of
from .._sharding.state import is_worth_sharding
from .._training.agreement import (
    DIGEST_MASK,
    bounds,
    digest_of,
    disagreements,
    gather,
    spell_ranks,
)
from ._compression import Compression, wire_code
from ._gradient import Gradient
from ._plans import each_in_place, planner, sparse
from ._replicas import checksum
from ._sharded_gradient import ShardedGradient, plan_share

# Unlike processors may find norms that differ by less.
SMALLEST_SCALING = 1e-4
CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


class Phase(enum.IntEnum):
    """Where a member is."""

    # It has added to a gradient while that was in flight, and needs one more round.
    REPEAT = 0
    BACKWARD = 1
    SYNCHRONIZE = 2
    STEP = 3


@dataclass(eq=False)
class Policy:
    """How one optimizer wants its gradients reduced."""

    op_params: OpParams
    compression: Any
    passes: int
    sparse_as_dense: bool
    shards_state: bool = False
    passes_done: int = 0

    @property
    def is_average(self) -> bool:
        return self.op_params.reduction == REDUCTIONS[Average]


@dataclass(eq=False)
class Entry:
    """A gradient, as one optimizer knows it."""

    gradient: Gradient
    policy: Policy
    name: str
    # The codes of the entries that go with it, and its own.
    group: list[int] = field(default_factory=list)
    code: int = field(init=False)

    def __post_init__(self) -> None:
        self.code = digest_of(self.name)

    @property
    def is_sharded(self) -> bool:
        return self.policy.shards_state and is_worth_sharding(self.gradient.parameter.shape)

    def in_memory_order(self, tensor: Any) -> Any:
        """A channels_last gradient then needs no copy. The further dimension makes ranks whose
        parameters differ in layout a mismatch, whatever the extents are."""
        parameter = self.gradient.parameter
        if parameter.dim() not in CHANNELS_LAST or tensor.is_sparse or parameter.is_contiguous():
            return tensor
        if not parameter.is_contiguous(memory_format=CHANNELS_LAST[parameter.dim()]):
            return tensor
        return tensor.detach().movedim(1, -1)[None]

    def sparse_dim(self) -> int:
        tensor = self.gradient.parameter.grad
        is_sparse = tensor is not None and tensor.is_sparse and not self.policy.sparse_as_dense
        return tensor.sparse_dim() if is_sparse else 0


class Summary(NamedTuple):
    """What a member says in a round, beside the gradients that it has. All are digests."""

    optimizer: int = 0
    changes: int = 0
    replica: int = 0


NOTHING = Summary()


class Outcome(NamedTuple):
    # That of the member which is furthest behind.
    phase: int
    optimizers_differ: bool
    changes_differ: bool
    replicas_differ: bool
    # The ids of the process sets whose rounds some member will wait in next.
    later_sets: list[int]


def plan_reduction(tensor: Any, name: str, op_params: OpParams, compression: Any) -> Plan[Any]:
    """Gives the reduced tensor, which is the same one unless it is sparse."""
    if tensor.is_sparse:
        return sparse(tensor, name, op_params)
    wire = wire_code(compression, [tensor], op_params.reduction)
    if wire is not None:
        op_params = op_params._replace(wire_dtype=wire) if wire else op_params
        return planner.in_place(ALLREDUCE, tensor, name, op_params)
    packed, ctx = compression.compress(tensor.detach())
    wire = wire_code(compression, [packed], op_params.reduction) or 0
    plan = planner.in_place(ALLREDUCE, packed, name, op_params._replace(wire_dtype=wire))
    return plan.then(lambda result: _copied(compression.decompress(result, ctx), tensor))


def _plan_for_sharded_state(entry: Entry, tensor: Any) -> Plan[Any]:
    op_params, compression = entry.policy.op_params, entry.policy.compression
    if not entry.is_sharded:
        return plan_reduction(tensor, entry.name, op_params, compression)
    wire = wire_code(compression, [tensor], op_params.reduction) or 0
    return plan_share(tensor, entry.name, op_params._replace(wire_dtype=wire))


def _copied(source: Any, target: Any) -> Any:
    target.data.copy_(source)
    return target


class Reducer:
    def __init__(self, members: ProcessSet) -> None:
        self.members = members
        self.is_in_round = False
        # An optimizer that is dropped takes its entries with it.
        self._entries: weakref.WeakValueDictionary[int, Entry] = weakref.WeakValueDictionary()
        self._in_flight: list[tuple[Sequence[Entry], Handle[list[Any]]]] = []

    def add(self, entry: Entry) -> None:
        self._entries[entry.code] = entry

    @property
    def has_in_flight(self) -> bool:
        return bool(self._in_flight)

    def each_in_group(self, entry: Entry) -> Iterator[Entry]:
        return (self._entries[code] for code in entry.group)

    def start(self, entries: Sequence[Entry], sparse_dim: int = 0) -> None:
        """Sends one unit, which every member will send too by the end of the next round."""
        policy = entries[0].policy
        if policy.op_params.process_set != self.members.process_set_id:
            policy.op_params = policy.op_params._replace(process_set=id_of(self.members))
        gradients = [each.gradient.send(sparse_dim) for each in entries]
        if policy.shards_state:
            plans = list(map(_plan_for_sharded_state, entries, gradients))
            self._in_flight.append((entries, together(plans).start()))
            return
        tensors = [each.in_memory_order(it) for each, it in zip(entries, gradients)]
        names = [each.name for each in entries]
        if policy.compression is Compression.none and not sparse_dim:
            plan = each_in_place(ALLREDUCE, tensors, names, policy.op_params)
        else:
            ways = policy.op_params, policy.compression
            plan = together([plan_reduction(*each, *ways) for each in zip(tensors, names)])
        if not sparse_dim:
            plan = plan.then(lambda _: gradients)
        self._in_flight.append((entries, plan.start()))

    def forget(self) -> None:
        """Drops the round that a group has ended in."""
        started, self._in_flight = self._in_flight, []
        with contextlib.suppress(RuntimeError, ValueError):
            synchronize_all(handle for _, handle in started)
        for entries, _ in started:
            for each in entries:
                each.gradient.forget()

    def end_backward(self, waiting: Sequence[Entry], later_sets: Sequence[int]) -> list[int]:
        """`waiting` are due, but have not been started. It gives all members' `later_sets`."""
        while True:
            sent = [each for entries, _ in self._in_flight for each in entries]
            outcome = self.run_round(Phase.BACKWARD, waiting, later_sets=later_sets)
            if outcome.phase != Phase.REPEAT:
                return outcome.later_sets
            waiting = [each for each in sent if each.gradient.has_new]

    def run_round(
        self,
        phase: Phase,
        waiting: Sequence[Entry],
        own: Summary = NOTHING,
        later_sets: Sequence[int] = (),
    ) -> Outcome:
        sent = [each for entries, _ in self._in_flight for each in entries]
        if any(each.gradient.has_new for each in sent):
            phase = Phase.REPEAT
        offers = dict.fromkeys(sent, 0)
        offers |= {each: each.sparse_dim() for each in waiting if each not in offers}
        digest = sum(hash((e.code, dim, e.gradient.usage())) for e, dim in offers.items())

        self.is_in_round = True
        try:
            phases, digests, later, *rest = bounds(
                [phase, digest & DIGEST_MASK, len(later_sets), *own],
                "gradients/summary",
                self.members,
            )
            complaint = None
            if digests.differ:
                offers = self._unite(offers)
                if phases.lowest <= Phase.BACKWARD:
                    complaint = self._compare_usages(offers)
            self._start_the_rest(offers)
            self._finish()
            ids = np.array(later_sets, np.int64)
            if later.highest:
                ids = allgather(ids, name="gradients/later sets", process_set=self.members)
        finally:
            self.is_in_round = False
        if complaint is not None:
            raise MismatchError(complaint)
        optimizers, changes, replicas = (each.differ for each in rest)
        return Outcome(phases.lowest, optimizers, changes, replicas, ids.tolist())

    def _unite(self, offers: dict[Entry, int]) -> dict[Entry, int]:
        """All members' gradients. One that is dense anywhere is dense."""
        rows = np.array([[each.code, dim] for each, dim in offers.items()], np.int64).reshape(-1, 2)
        rows = allgather(rows, name="gradients/offers", process_set=self.members)
        united: dict[Entry, int] = {}
        for code, dim in np.unique(rows, axis=0).tolist():
            if code not in self._entries:
                raise MismatchError(
                    "roundel: another rank has a gradient for a parameter that this rank's "
                    "optimizers lack. Every member has to make the same distributed optimizers, "
                    f"in the same order. This rank has gradients for {_spell_names(offers)}"
                )
            united.setdefault(self._entries[code], dim)
        return united

    def _compare_usages(self, entries: Iterable[Entry]) -> str | None:
        """One member's pass must not be added to what only the others have kept."""
        usages = {each.name: each.gradient.usage() for each in entries}
        digest = hash(tuple(usages.values())) & DIGEST_MASK
        if not bounds([digest], "gradients/fates", self.members)[0].differ:
            return None
        tables = gather(usages, "gradients/all fates", self.members)
        name, ranks = next(iter(disagreements(tables).items()))
        return (
            f"roundel: rank {next(iter(tables))} and {spell_ranks(ranks)} are in different "
            f"backward passes: only some have zeroed or changed the gradient of {name!r}. Use "
            "torch.autograd.grad() for a pass that only some ranks run. If ranks run different "
            "numbers of passes, call optimizer.synchronize() before you clip or scale gradients"
        )

    def _start_the_rest(self, offers: dict[Entry, int]) -> None:
        """A member that started a group early had all of it, so all come to the same units."""
        rest = {each: dim for each, dim in offers.items() if not each.gradient.is_in_flight}
        addresses = collections.Counter(
            tensor.data_ptr()
            for each in rest
            if _has_memory(tensor := each.gradient.parameter.grad)
        )
        for each in rest:
            each.gradient.prepare(each.policy.is_average)
            _give_own_memory(each.gradient.parameter, addresses)
        for each, dim in rest.items():
            if dim:
                self.start([each], dim)
            elif not each.gradient.is_in_flight:
                self.start([other for other in self.each_in_group(each) if rest.get(other) == 0])

    def _finish(self) -> None:
        try:
            results = synchronize_all(handle for _, handle in self._in_flight)
        except (RuntimeError, ValueError):
            self.forget()
            raise
        started, self._in_flight = self._in_flight, []
        gradients = [each.gradient for entries, _ in started for each in entries]
        for gradient, result in zip(gradients, (each for unit in results for each in unit)):
            gradient.receive(result)
        # Views of one buffer share a version, so none is marked until all are written.
        for each in gradients:
            each.mark()

    def settle(
        self,
        phase: Phase,
        entries: Sequence[Entry],
        optimizer_id: int,
        own: Summary,
        doubts_all: bool,
    ) -> Outcome:
        """Reduces what is left of these gradients, once all members have come as far.

        A reduced gradient that the program has changed alike on all ranks, by clipping for one,
        stays as it is.
        """
        was_served = False
        while True:
            waiting = [each for each in entries if each.gradient.is_own(optimizer_id)]
            changed = {
                each.name: checksum(each.gradient.parameter.grad)
                for each in entries
                if each.gradient.is_in_doubt(doubts_all or each.gradient.is_left_over(optimizer_id))
            }
            changes = hash(tuple(changed.values())) & DIGEST_MASK
            outcome = self.run_round(phase, waiting, own._replace(changes=changes))
            if outcome.phase <= Phase.BACKWARD:
                was_served = True
                continue
            if outcome.optimizers_differ:
                raise MismatchError(
                    "roundel: the ranks have called step() or synchronize() on different "
                    f"optimizers. On this rank it is the one with {_spell_names(entries)}"
                )
            if outcome.changes_differ:
                self._reduce_again(entries, optimizer_id, was_served)
            if changed or outcome.changes_differ:
                for each in entries:
                    each.gradient.mark()
            if outcome.phase >= phase:
                return outcome

    def _reduce_again(self, entries: Sequence[Entry], optimizer_id: int, was_served: bool) -> None:
        tensors = {each.name: each.gradient.parameter.grad for each in entries}
        own = {name: checksum(each) for name, each in tensors.items() if each is not None}
        found = gather((own, was_served), "gradients/changes", self.members)
        differing = disagreements({each: table for each, (table, _) in found.items()})
        again = [each for each in entries if each.name in differing]
        changed = [each for each in again if not each.gradient.is_left_over(optimizer_id)]
        for entry in changed:
            what = (
                f"roundel: the gradient of {entry.name!r} was changed after it was reduced, and on "
                f"{spell_ranks(differing[entry.name])} it now differs from rank {min(found)}'s"
            )
            if late := [each for each, (_, was_served) in found.items() if was_served]:
                raise MismatchError(
                    f"{what}. There were fewer backward passes on {spell_ranks(late)}, so call "
                    "optimizer.synchronize() before you clip or scale gradients"
                )
            if isinstance(tensors[entry.name], ShardedGradient):
                raise MismatchError(f"{what}. With shard_state, all have to scale it alike")
            if not entry.policy.is_average:
                raise MismatchError(
                    f"{what}. Only op=Average can reduce it again; add such a term to the loss, or "
                    "call optimizer.zero_grad() before you set gradients by hand"
                )
        edited = [each.gradient for each in changed if each.gradient.is_changed_in_place()]
        before = [each.parameter.grad.detach().clone() for each in edited]
        for entry in again:
            entry.gradient.make_own()
        self.run_round(Phase.SYNCHRONIZE, again)

        is_scaled = _is_multiple(before, [each.parameter.grad for each in edited])
        if bounds([is_scaled], "gradients/scaled", self.members)[0].highest:
            raise MismatchError(
                f"roundel: each rank has scaled the reduced gradients of {_spell_names(again)} by "
                "a factor of its own. If that was clipping, its norm has gradients in it that no "
                "distributed optimizer reduces; clip only the optimizers' parameters, or give the "
                "others to one too"
            )


def _is_multiple(owns: Sequence[Any], means: Sequence[Any]) -> bool:
    """Whether this rank's gradients are the members' mean times one factor, other than 1.

    A term that each rank has added points another way, and its mean is what one process adds.
    """
    pairs = [
        (own.to_dense().reshape(-1), mean.detach().to_dense().reshape(-1))
        for own, mean in zip(owns, means)
    ]
    length = math.hypot(*(float(mean.norm()) for _, mean in pairs))
    if not 0 < length < math.inf:
        return False
    factor = sum(float(torch.vdot(mean, own).real) for own, mean in pairs) / length**2
    rest = math.hypot(*(float((own - factor * mean).norm()) for own, mean in pairs)) / length
    return abs(factor - 1) > max(SMALLEST_SCALING, 100 * rest)


def _has_memory(gradient: Any) -> bool:
    return not (gradient is None or gradient.is_sparse or isinstance(gradient, ShardedGradient))


def _give_own_memory(parameter: Any, addresses: collections.Counter[int]) -> None:
    """autograd.grad() may give two parameters one tensor, or one whose elements share memory."""
    tensor = parameter.grad
    if not _has_memory(tensor):
        return
    if addresses[tensor.data_ptr()] > 1 or 0 in tensor.stride():
        parameter.grad = tensor.clone(memory_format=torch.contiguous_format)


def _spell_names(entries: Iterable[Entry]) -> str:
    names = [repr(each.name) for each in entries]
    return ", ".join(names[:3]) + " and others" * (len(names) > 3) or "nothing"
