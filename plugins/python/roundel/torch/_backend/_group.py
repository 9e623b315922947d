"""A process group of torch.distributed.

Each is a job of its own in the library. PyTorch tells only its members that it exists, and numbers
their ranks itself.
"""

from __future__ import annotations

import contextlib
import datetime
import math
import threading
import types
from collections import abc
from typing import Any

import torch
import torch.distributed as dist

from ... import _core
from ..._ops.operations import BARRIER, Operation, OpParams
from ..._ops.plans import Plan, together
from ..._runtime.devices import confirm_results
from ..._runtime.profiling import own_groups
from ..._torch_backend import NAME
from .. import _cuda, _launch_order
from . import _builtin_hook, _callbacks, _compat, _functional, _leaving, _rendezvous, _threads
from ._collectives import Collectives
from ._device_backends import DeviceBackends, OwnBackend
from ._hazards import Hazards
from ._messages import Messages
from ._monitored_barrier import monitored_barrier
from ._routing import range_for, routed
from ._sequence import Call, Resources, Sequence
from ._work import Work, all_of, closing_own_group

Tensors = abc.Sequence[Any]
Lists = abc.Sequence[Tensors]

# PyTorch's word for it is a negative time, which its versions give to Python differently.
_NO_TIMEOUT = dist.BarrierOptions().timeout

# Groups may work on the same memory.
_hazards = Hazards()


def _only(tensors: Tensors) -> Any:
    if len(tensors) != 1:
        raise ValueError(f"roundel: a rank takes one tensor in a collective, not {len(tensors)}")
    return tensors[0]


def _op(options: Any) -> Any:
    """A copy, since C++ frees the options before a deferred operation starts."""
    op = dist.ReduceOp.SUM if options is None else getattr(options, "reduceOp", options)
    return op.__copy__() if isinstance(op, dist.ReduceOp) and hasattr(op, "__copy__") else op


def _root(options: Any) -> int:
    return int(0 if options is None else getattr(options, "rootRank", options))


def _listed(result: Any) -> list[Any]:
    return result if isinstance(result, list) else [result]


def _barrier(priority: int) -> Call:
    operation = Operation(BARRIER, op_params=OpParams(priority=priority))
    return Call(lambda: Plan((operation,), None, lambda _: []), (), ())


@_compat.never_compiled
class RoundelGroup(dist.ProcessGroup):  # type: ignore[misc]
    def __init__(
        self,
        store: Any,
        rank: int,
        size: int,
        timeout: datetime.timedelta,
        members: abc.Sequence[int] = (),
        name: str = "",
    ) -> None:
        """`members` are its ranks in the default group, unless it is that."""
        super().__init__(rank, size)
        # The store may outlive a group, and serve the next one of the same name.
        store.add("roundel-groups", int(rank == 0))
        self._group = _rendezvous.open_group(store, rank, members or range(size), name, timeout)
        fresh = dist.PrefixStore(str(store.add("roundel-groups", 0)), store)
        self._store = store
        self.pool = _threads.ThreadPool()
        self._resources = Resources(self._group, self.pool, _hazards)
        self._main = Sequence(self._resources)
        self._checkpoints = Sequence(self._resources, "async_save")
        self._plans = Collectives(rank, size)
        self.messages = Messages(self._resources, fresh, rank, size)
        self.backends = DeviceBackends(fresh, rank, size, timeout)
        self._options = types.SimpleNamespace(backend=NAME, _timeout=timeout)
        self._device: int | None = None
        self._batch: list[Work] | None = None
        self._names = {"name": name, "description": ""}
        _threads.set_foreground(True)
        _functional.install()
        _builtin_hook.install(RoundelGroup)
        own_groups.append(self._group)
        _leaving.add(self)

    def _sequence(self) -> Sequence:
        """Threads that issue collectives beside the program's own each have an order."""
        branch = _callbacks.running.branch
        if branch is not None and branch.group is self._group:
            branch.sequence = sequence = branch.sequence or Sequence(self._resources, branch.name)
            return sequence
        is_saving = threading.current_thread().name.startswith(_compat.CHECKPOINT_THREAD)
        return self._checkpoints if is_saving else self._main

    def _issue(
        self, make_plan: abc.Callable[[], Plan[Any]], reads: Tensors, writes: Tensors, options: Any
    ) -> Work:
        call = Call(lambda: make_plan().then(_listed), reads, writes)
        return self._sequence().issue(call, not getattr(options, "asyncOp", True))

    def note(self, work: Work) -> None:
        if work.device is not None:
            self._device = work.device
        if self._batch is not None:
            self._batch.append(work)

    # Collectives

    @routed
    def allreduce(self, tensors: Tensors, opts: Any = None) -> Work:
        tensor, op = _only(tensors), _op(opts)
        return self._issue(lambda: self._plans.allreduce(tensor, op), (), [tensor], opts)

    @routed
    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Work:
        tensors, op = list(tensors), _op(opts)
        return self._issue(
            lambda: together([self._plans.allreduce(each, op) for each in tensors]),
            (),
            tensors,
            opts,
        )

    @routed
    def reduce(self, tensors: Tensors, opts: Any = None) -> Work:
        tensor, op, root = _only(tensors), _op(opts), _root(opts)
        writes = [tensor] if root == self._plans.rank else []
        return self._issue(lambda: self._plans.reduce(tensor, op, root), [tensor], writes, opts)

    @routed
    def broadcast(self, tensors: Tensors, opts: Any = None) -> Work:
        tensor, root = _only(tensors), _root(opts)
        writes = [] if root == self._plans.rank else [tensor]
        return self._issue(lambda: self._plans.broadcast(tensor, root), [tensor], writes, opts)

    @routed
    def allgather(self, outputs: Lists, inputs: Tensors, opts: Any = None) -> Work:
        outs, tensor = list(_only(outputs)), _only(inputs)
        return self._issue(lambda: self._plans.allgather(outs, tensor), [tensor], outs, opts)

    @routed
    def allgather_coalesced(self, outputs: Lists, inputs: Tensors, opts: Any = None) -> Work:
        pairs = [([each[i] for each in outputs], tensor) for i, tensor in enumerate(inputs)]
        outs = [tensor for each in outputs for tensor in each]

        def make_plan() -> Plan[Any]:
            return together([self._plans.allgather(*each) for each in pairs]).then(lambda _: outs)

        return self._issue(make_plan, inputs, outs, opts)

    @routed
    def all_gather_single(self, output: Any, input: Any, opts: Any = None) -> Work:
        return self._issue(
            lambda: self._plans.allgather_into(output, input), [input], [output], opts
        )

    @routed
    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        pairs = list(zip(outputs, inputs))
        return self._issue(
            lambda: together([self._plans.allgather_into(*each) for each in pairs]),
            inputs,
            outputs,
            opts,
        )

    @routed
    def gather(self, outputs: Lists, inputs: Tensors, opts: Any = None) -> Work:
        outs, tensor, root = list(outputs[0] if outputs else []), _only(inputs), _root(opts)
        return self._issue(lambda: self._plans.gather(outs, tensor, root), [tensor], outs, opts)

    @routed
    def scatter(self, outputs: Tensors, inputs: Lists, opts: Any = None) -> Work:
        out, parts, root = _only(outputs), list(inputs[0] if inputs else []), _root(opts)
        return self._issue(lambda: self._plans.scatter(out, parts, root), parts, [out], opts)

    @routed
    def reduce_scatter(self, outputs: Tensors, inputs: Lists, opts: Any = None) -> Work:
        out, parts, op = _only(outputs), list(_only(inputs)), _op(opts)
        return self._issue(lambda: self._plans.reduce_scatter(out, parts, op), parts, [out], opts)

    @routed
    def reduce_scatter_single(self, output: Any, input: Any, opts: Any = None) -> Work:
        op = _op(opts)
        return self._issue(
            lambda: self._plans.reduce_scatter_from(output, input, op), [input], [output], opts
        )

    @routed
    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        pairs, op = list(zip(outputs, inputs)), _op(opts)

        def make_plan() -> Plan[Any]:
            return together([self._plans.reduce_scatter_from(*each, op) for each in pairs])

        return self._issue(make_plan, inputs, outputs, opts)

    @routed
    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        outs, parts = list(outputs), list(inputs)
        return self._issue(lambda: self._plans.alltoall(outs, parts), parts, outs, opts)

    @routed
    def all_to_all_single(
        self, output: Any, input: Any, output_splits: Any, input_splits: Any, opts: Any = None
    ) -> Work:
        splits = list(output_splits), list(input_splits)
        return self._issue(
            lambda: self._plans.alltoall_single(output, input, *splits), [input], [output], opts
        )

    # What these were called before PyTorch 2.13.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def barrier(self, opts: Any = None, timeout: datetime.timedelta | None = None) -> Work:
        """As with NCCL, no rank passes it before every rank's current stream has come to it."""
        sequence = self._sequence()
        chosen = getattr(opts, "device_ids", None)
        device = chosen[0] if chosen and self._device is None else self._device
        if device is not None and torch.cuda.is_initialized() and sequence is not self._checkpoints:
            _launch_order.wait_for_turn(None)
            sequence.follow_events()
            torch.cuda.current_stream(device).synchronize()
            confirm_results(self._group)
        timeout = (
            opts if isinstance(opts, datetime.timedelta) else getattr(opts, "timeout", timeout)
        )
        has_timeout = timeout is not None and timeout != _NO_TIMEOUT
        profiled = range_for(self, "barrier", ()) if _compat.is_profiling() else None
        work = sequence.issue(_barrier(0), not has_timeout and not getattr(opts, "asyncOp", True))
        if profiled is not None:
            work.end_with_it(profiled)
        work.timeout = timeout if has_timeout else None
        return work

    def monitored_barrier(
        self, timeout: datetime.timedelta | None = None, wait_all_ranks: bool = False
    ) -> None:
        timeout = self.options._timeout if timeout is None else timeout
        monitored_barrier(self.messages, self.rank(), self.size(), timeout, wait_all_ranks)
        self._sequence().settle_all()

    # Messages

    @routed
    def send(self, tensors: Tensors, peer: int, tag: int) -> Work:
        return self.messages.send(_only(tensors), peer, tag)

    @routed
    def recv(self, tensors: Tensors, peer: int, tag: int) -> Work:
        return self.messages.receive(_only(tensors), peer, tag)

    @routed
    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        return self.messages.receive(_only(tensors), None, tag)

    def _start_coalescing(self, device: Any) -> None:
        if other := self.backends.other_for(device.type):
            other._start_coalescing(device)
        else:
            self._batch = []

    def _end_coalescing(self, device: Any) -> Any:
        if other := self.backends.other_for(device.type):
            return other._end_coalescing(device)
        works, self._batch = self._batch or [], None
        return all_of(works, [], self.pool)

    # PyTorch keeps these in a backend object, which a group in Python does not have.

    @property
    def options(self) -> Any:
        return self._options

    @property
    def _device_types(self) -> list[Any]:
        return [torch.device(each) for each in self.backends.names]

    def _get_backend(self, device: Any) -> Any:
        """With `device_id`, PyTorch asks whether it can split communicators, which it must not,
        since the new group would lack this backend. A group in Python hears of that device in no
        other way."""
        if device.type not in self.backends.names:
            raise RuntimeError(f"roundel: this group has no backend for {device.type}")
        if device.type == "cuda" and self._device is None:
            self._device = device.index
        return OwnBackend(self)

    def getBackendName(self) -> str:
        return NAME

    def _get_backend_name(self) -> str:
        return NAME

    def _get_sequence_number_for_group(self) -> int:
        return self._main.count

    def get_group_store(self) -> Any:
        return self._store

    def setGroupName(self, name: str) -> None:
        self._names["name"] = name

    def getGroupName(self) -> str:
        return self._names["name"]

    def setGroupDesc(self, description: str) -> None:
        self._names["description"] = description

    def getGroupDesc(self) -> str:
        return self._names["description"]

    def set_timeout(self, timeout: datetime.timedelta) -> None:
        """It holds for all ranks, and for the operations that are in flight."""
        self._group.set_stall_timeout(timeout.total_seconds() or math.inf)
        self.backends.set_timeout(timeout)
        self.options._timeout = timeout

    # The end

    def shutdown(self) -> None:
        _leaving.leave([self])

    def abort(self) -> None:
        """Ends the group for all ranks, at once."""
        self.close("abort")

    def has_lost_peer(self) -> bool:
        try:
            _core.check(self._group)
        except _core.RoundelError as error:
            return isinstance(error, _core.PeerLostError)
        return False

    def start_exit_barrier(self) -> Work:
        """It is unlike any other, so a rank that waits in a collective gets a mismatch."""
        return self._main.issue(_barrier(-1), False)

    def close(self, how: str) -> None:
        if _leaving.remove(self):
            own_groups.remove(self._group)
            with closing_own_group():
                with contextlib.suppress(_core.RoundelError):
                    _cuda.close(self._group)
                # The library frees a group only after its last request.
                for each in self._main, self._checkpoints, self.messages:
                    each.settle_all()
                self.pool.shutdown()
            self.backends.close(how)
