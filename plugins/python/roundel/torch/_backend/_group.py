"""A process group of torch.distributed.

Each is a job of its own in the library. PyTorch tells only its members that it exists, and numbers
their ranks itself.
"""

from __future__ import annotations

import atexit
import contextlib
import datetime
import os
import sys
import time
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist

from ... import _core
from ..._ops.operations import BARRIER, Operation, OpParams
from ..._ops.plans import Plan, together
from ..._runtime.blocking import interruptibly
from ..._runtime.devices import confirm_results
from ..._runtime.profiling import own_groups
from .. import _cuda, _launch_order
from .._store import RendezvousStore
from ._collectives import Collectives
from ._executor import SerialExecutor
from ._messages import Messages
from ._work import Work, peer_failed

NAME = "roundel"
Tensors = Sequence[Any]

_LINGER_SECONDS = 1

_open: list[RoundelGroup] = []


def _options_for(timeout: datetime.timedelta) -> tuple[bytes, ...]:
    names = "ROUNDEL_START_TIMEOUT", "ROUNDEL_STALL_TIMEOUT"
    unset = [each for each in names if not os.environ.get(each, "").strip()]
    return tuple(f"{each}={timeout.total_seconds():f}".encode() for each in unset if timeout)


def _only(tensors: Tensors) -> Any:
    if len(tensors) != 1:
        raise ValueError(f"roundel: a rank takes one tensor in a collective, not {len(tensors)}")
    return tensors[0]


def _op(options: Any) -> Any:
    return dist.ReduceOp.SUM if options is None else getattr(options, "reduceOp", options)


def _root(options: Any) -> int:
    return int(0 if options is None else getattr(options, "rootRank", options))


def _is_failing() -> bool:
    raised = sys.exc_info()[1] or getattr(sys, "last_value", None)
    return raised is not None and not (isinstance(raised, SystemExit) and not raised.code)


class _Capabilities:
    supports_splitting = supports_coalescing = supports_time_estimate = False


class RoundelGroup(dist.ProcessGroup):  # type: ignore[misc]
    def __init__(self, store: Any, rank: int, size: int, timeout: datetime.timedelta) -> None:
        super().__init__(rank, size)
        options = _options_for(timeout)
        # The store may outlive a group, and serve the next one of the same name.
        store.add("roundel-groups", int(rank == 0))
        self._group = interruptibly(_core.open_group, rank, size, RendezvousStore(store), options)
        self._plans = Collectives(rank, size)
        fresh = dist.PrefixStore(str(store.add("roundel-groups", 0)), store)
        self._messages = Messages(self._group, fresh, rank, size, timeout.total_seconds())
        self._executor = SerialExecutor()
        self._process = os.getpid()
        self._device: int | None = None
        self._batch: list[Work] | None = None
        self._names = {"name": "", "description": ""}
        _open.append(self)
        own_groups.append(self._group)
        # Handlers run in reverse, so this one goes before those of all that was imported by now.
        atexit.unregister(_leave_all)
        atexit.register(_leave_all)

    def _start(self, plan: Plan[Any], options: Any, is_list: bool = False) -> Work:
        will_wait = not getattr(options, "asyncOp", True)
        if not is_list:
            plan = plan.then(lambda result: [result])
        if plan.device is not None:
            _launch_order.wait_for_turn(self)
        work = Work(plan.submit(self._group, will_wait), plan.finish, self._executor, plan.device)
        if plan.device is not None:
            _launch_order.add(self, work)
        return self._noted(work)

    def _noted(self, work: Work) -> Work:
        if work.device is not None:
            self._device = work.device
        if self._batch is not None:
            self._batch.append(work)
        return work

    def allreduce(self, tensors: Tensors, opts: Any = None) -> Work:
        return self._start(self._plans.allreduce(_only(tensors), _op(opts)), opts)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Work:
        parts = [self._plans.allreduce(each, _op(opts)) for each in tensors]
        return self._start(together(parts), opts, True)

    def reduce(self, tensors: Tensors, opts: Any = None) -> Work:
        return self._start(self._plans.reduce(_only(tensors), _op(opts), _root(opts)), opts)

    def broadcast(self, tensors: Tensors, opts: Any = None) -> Work:
        return self._start(self._plans.broadcast(_only(tensors), _root(opts)), opts)

    def allgather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        return self._start(self._plans.allgather(_only(outputs), _only(inputs)), opts, True)

    def allgather_coalesced(
        self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None
    ) -> Work:
        parts = [
            self._plans.allgather([each[i] for each in outputs], tensor)
            for i, tensor in enumerate(inputs)
        ]
        return self._start(
            together(parts).then(lambda _: [t for o in outputs for t in o]), opts, True
        )

    def all_gather_single(self, output: Any, input: Any, opts: Any = None) -> Work:
        return self._start(self._plans.allgather_into(output, input), opts)

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        parts = [self._plans.allgather_into(*each) for each in zip(outputs, inputs)]
        return self._start(together(parts), opts, True)

    def gather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        outs = outputs[0] if outputs else []
        return self._start(self._plans.gather(outs, _only(inputs), _root(opts)), opts, True)

    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = None) -> Work:
        parts = inputs[0] if inputs else []
        return self._start(self._plans.scatter(_only(outputs), parts, _root(opts)), opts)

    def reduce_scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = None) -> Work:
        plan = self._plans.reduce_scatter(_only(outputs), _only(inputs), _op(opts))
        return self._start(plan, opts)

    def reduce_scatter_single(self, output: Any, input: Any, opts: Any = None) -> Work:
        return self._start(self._plans.reduce_scatter_from(output, input, _op(opts)), opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        parts = [self._plans.reduce_scatter_from(*each, _op(opts)) for each in zip(outputs, inputs)]
        return self._start(together(parts), opts, True)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        return self._start(self._plans.alltoall(outputs, inputs), opts, True)

    def all_to_all_single(
        self, output: Any, input: Any, output_splits: Any, input_splits: Any, opts: Any = None
    ) -> Work:
        plan = self._plans.alltoall_single(output, input, output_splits, input_splits)
        return self._start(plan, opts)

    # What these were called before PyTorch 2.13.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def barrier(self, opts: Any = None) -> Work:
        """As with NCCL, no rank passes it before every rank's current stream has come to it."""
        chosen = getattr(opts, "device_ids", None)
        device = chosen[0] if chosen and self._device is None else self._device
        if device is not None and torch.cuda.is_initialized():
            _launch_order.wait_for_turn(None)
            torch.cuda.current_stream(device).synchronize()
            confirm_results(self._group)
        return self._start(Plan((Operation(BARRIER),), None, lambda _: []), opts, True)

    def send(self, tensors: Tensors, peer: int, tag: int) -> Work:
        return self._noted(self._messages.send(_only(tensors), peer, tag))

    def recv(self, tensors: Tensors, peer: int, tag: int) -> Work:
        return self._noted(self._messages.receive(_only(tensors), peer, tag))

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        return self._noted(self._messages.receive_from_any(_only(tensors), tag))

    def _start_coalescing(self, device: Any) -> None:
        self._batch = []

    def _end_coalescing(self, device: Any) -> Work:
        batch, self._batch = _Batch(self._batch or []), None
        device = next((each.device for each in batch.works if each.device is not None), None)
        return Work(batch, lambda _: [], self._executor, device)

    def getBackendName(self) -> str:
        return NAME

    # PyTorch keeps these in a backend object, which a group in Python does not have.

    def _get_backend(self, device: Any) -> Any:
        """With `device_id`, PyTorch asks whether it can split communicators. A group in Python
        hears of that device in no other way."""
        if device.type == "cuda":
            if self._device is None:
                self._device = device.index
            return _Capabilities
        return super()._get_backend(device)

    def setGroupName(self, name: str) -> None:
        self._names["name"] = name

    def getGroupName(self) -> str:
        return self._names["name"]

    def setGroupDesc(self, description: str) -> None:
        self._names["description"] = description

    def getGroupDesc(self) -> str:
        return self._names["description"]

    def shutdown(self) -> None:
        _leave([self])

    def abort(self) -> None:
        """Ends the group for all ranks, at once."""
        if self in _open and self._process == os.getpid():
            _open.remove(self)
            own_groups.remove(self._group)
            with contextlib.suppress(_core.RoundelError):
                _cuda.close(self._group)
            self._messages.close()
            self._executor.shutdown()


class _Batch:
    def __init__(self, works: list[Work]) -> None:
        self.works = works

    def test(self) -> bool:
        return all(each.is_launched() for each in self.works)

    def wait(self) -> None:
        for each in self.works:
            each.wait()


def _leave(groups: list[RoundelGroup]) -> None:
    """The first rank to go ends the group, and others may still have messages for each other. So
    each waits for the rest, unless it is failing or they wait for it. Its barrier is unlike any
    other: a rank that expects it in a collective gets a mismatch at once."""
    groups = [each for each in groups if each in _open and each._process == os.getpid()]
    exit_barrier = (Operation(BARRIER, op_params=OpParams(priority=-1)),)
    try:
        submissions = (
            [] if _is_failing() else [g._group.submit(exit_barrier, None, False) for g in groups]
        )
        for submission in submissions:
            while not submission.wait_briefly():
                if any(each._messages.has_blocked_peer() for each in groups):
                    return
            with contextlib.suppress(_core.RoundelError):
                submission.wait()
    finally:
        for each in groups:
            each.abort()


def _leave_all() -> None:
    _leave(_open)
    # mp.spawn and torchrun report the first rank to end, which should be the one with the cause.
    if peer_failed.is_set():
        time.sleep(_LINGER_SECONDS)
