"""Reduces DistributedDataParallel's buckets in the job's own group.

DDP compares a hook's annotations with its own types, so here they are not left as strings.
"""

import itertools
from typing import Any

import torch
import torch.distributed as dist

from .._ops.operations import REDUCTIONS, Average, OpParams
from .._ops.plans import Handle, synchronize_all
from .._runtime.place import is_initialized, size
from .._runtime.process_sets import ProcessSet, global_process_set, id_of
from .._training.agreement import bounds
from .._training.feedback import feedback_for
from ._compression import Compression
from ._reducer import plan_reduction

_numbers = itertools.count()


class _Buckets:
    def __init__(self, compression: Any, members: ProcessSet) -> None:
        global _numbers

        # A newcomer to an elastic job has counted fewer models than the others.
        number = bounds([next(_numbers)], "ddp", members)[0].highest
        _numbers = itertools.count(number + 1)
        self._name, self._compression, self._members = f"ddp[{number}]", compression, members
        self._feedback = feedback_for(self, compression, Average)
        self._in_flight: list[tuple[Handle[Any], Any]] = []

    def start(self, bucket: Any) -> Any:
        tensor, name = bucket.buffer(), f"{self._name}/bucket[{bucket.index()}]"
        op_params = OpParams(
            REDUCTIONS[Average], process_set=id_of(self._members), error_feedback=self._feedback
        )
        future: Any = torch.futures.Future(devices=[tensor.device] if tensor.is_cuda else None)
        handle = plan_reduction(tensor, name, op_params, self._compression).start()
        self._in_flight.append((handle, future))
        return future

    def finish(self) -> None:
        started, self._in_flight = self._in_flight, []
        for (_, future), result in zip(started, synchronize_all(each for each, _ in started)):
            future.set_result(result)


def _hook(state: _Buckets, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
    """DDP needs no result before its last bucket is ready, so no thread has to wait for them."""
    future = state.start(bucket)
    if bucket.is_last():
        state.finish()
    return future


def register_comm_hook(
    model: Any, compression: Any = Compression.none, process_set: ProcessSet = global_process_set
) -> None:
    """Makes a DistributedDataParallel average its gradients through Roundel, on any backend.

    They can then be compressed, and use the job's reduction servers. Every member calls it, after
    init(). The process set has the ranks of the model's process group.
    """
    if not isinstance(model, torch.nn.parallel.DistributedDataParallel):
        raise TypeError(f"roundel: this {type(model).__name__} is no DistributedDataParallel")
    if not is_initialized():
        raise ValueError("roundel: call init() before register_comm_hook()")
    if getattr(model, "skip_all_reduce_unused_params", False):
        raise ValueError(
            "roundel: the hook waits at the last bucket, which skip_all_reduce_unused_params can "
            "leave out; turn that off"
        )
    ranks = sorted(dist.get_process_group_ranks(model.process_group))
    if ranks != (list(range(size())) if process_set is global_process_set else process_set.ranks):
        raise ValueError(
            f"roundel: the model's process group has the ranks {ranks}; give a process_set of those"
        )
    model.register_comm_hook(_Buckets(compression, process_set), _hook)
