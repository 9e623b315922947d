"""A rank on torch.distributed. The argument is the backend, or fake for one that sends nothing."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook

from .serving import Routine, serve
from .works import BACKEND_CALLS, DDP_STEP, FSDP_STEP, TRAIN, Work


def _call(name: str, count: int) -> tuple[Callable[[], object], Any, Any]:
    """For two ranks: the call, the tensor that it writes, and what that holds after one call."""
    rank, other = dist.get_rank(), 1 - dist.get_rank()
    both = torch.stack([torch.arange(2 * count) % 7 + 1.0 + each for each in range(2)])
    own, out = both[rank].clone(), torch.zeros(2 * count)
    half, halves, outs = own[:count], list(own.chunk(2)), list(out.chunk(2))
    firsts, mine, is_root = both[:, :count].flatten(), both.chunk(2, 1)[rank], rank == 0

    def exchange(source: int | None) -> None:
        for turn in range(2):
            dist.send(own, other) if turn == rank else dist.recv(out, source)

    def many() -> None:
        for each in [
            dist.all_reduce(part, dist.ReduceOp.MAX, async_op=True) for part in own.chunk(100)
        ]:
            each.wait()

    calls: dict[str, tuple[Callable[[], object], Any, Any]] = {
        "all_reduce": (lambda: dist.all_reduce(own, dist.ReduceOp.MAX), own, both[1]),
        "all_reduce, in 100 parts": (many, own, both[1]),
        "broadcast": (lambda: dist.broadcast(own, 1), own, both[1]),
        "reduce": (lambda: dist.reduce(own, 0, dist.ReduceOp.MAX), own, both[1]),
        "all_gather": (lambda: dist.all_gather(outs, half), out, firsts),
        "all_gather_into_tensor": (lambda: dist.all_gather_into_tensor(out, half), out, firsts),
        "gather": (lambda: dist.gather(half, outs if is_root else None), out, firsts * is_root),
        "scatter": (lambda: dist.scatter(outs[0], halves if is_root else None), outs[0], mine[0]),
        "reduce_scatter": (lambda: dist.reduce_scatter(outs[0], halves), outs[0], mine.sum(0)),
        "reduce_scatter_tensor": (
            lambda: dist.reduce_scatter_tensor(outs[0], own),
            outs[0],
            mine.sum(0),
        ),
        "all_to_all": (lambda: dist.all_to_all(outs, halves), out, mine.flatten()),
        "all_to_all_single": (lambda: dist.all_to_all_single(out, own), out, mine.flatten()),
        "send and recv": (lambda: exchange(other), out, both[other]),
        "send and recv from any": (lambda: exchange(None), out, both[other]),
        # These have no result to check.
        "barrier": (dist.barrier, out, out),
        "monitored_barrier": (dist.monitored_barrier, out, out),
    }
    return calls[name]


def calling(work: Work, variant: int) -> Routine:
    perform, found, expected = _call(BACKEND_CALLS[variant], work.counts[0] // 2)

    def is_right() -> bool:
        perform()
        return bool(torch.equal(found, expected))

    return Routine(perform, is_right)


class _Weights(torch.nn.Module):  # type: ignore[misc]
    """It has a model's gradients, and next to no arithmetic."""

    def __init__(self, counts: tuple[int, ...]) -> None:
        super().__init__()
        self.weights = torch.nn.ParameterList(torch.ones(each) for each in reversed(counts))

    def forward(self, batch: Any) -> Any:
        return sum(each.sum() for each in self.weights) * batch.mean() * 1e-6


def _model(work: Work, variant: int) -> tuple[Any, tuple[int, ...]]:
    """With the shape of its batch."""
    torch.manual_seed(0)
    if work.collective == FSDP_STEP:
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        layers = [torch.nn.TransformerEncoderLayer(256, 4, 1024, 0) for _ in range(4)]
        model, mesh = (
            torch.nn.Sequential(*layers),
            init_device_mesh("cpu", (dist.get_world_size(),)),
        )
        for each in *layers, model:
            fully_shard(each, mesh=mesh)
        return model, (16, 1, 256)
    if work.collective == DDP_STEP:
        plain, shape = _Weights(work.counts), (1, 1)
    else:
        dense = [each for _ in range(21) for each in (torch.nn.Linear(500, 500), torch.nn.SELU())]
        plain, shape = torch.nn.Sequential(*dense), (work.counts[0], 500)
    model = torch.nn.parallel.DistributedDataParallel(plain, gradient_as_bucket_view=bool(variant))
    if dist.get_backend() == "fake":
        model.register_comm_hook(None, noop_hook)
    return model, shape


def training(work: Work, variant: int) -> Routine:
    model, shape = _model(work, variant)
    batch = torch.rand(shape, generator=torch.Generator().manual_seed(dist.get_rank()))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def step() -> None:
        optimizer.zero_grad()
        (model(batch) - batch).square().mean().backward()
        optimizer.step()

    def fingerprint() -> float:
        whole = [getattr(each, "full_tensor", each.detach)() for each in model.parameters()]
        return sum(float(each.double().sum()) for each in whole)

    def is_right() -> bool:
        start = fingerprint()
        step()
        ends = [fingerprint()] * dist.get_world_size()
        if dist.get_backend() != "fake":
            dist.all_gather_object(ends, ends[0])
        return len(set(ends)) == 1 and start not in ends

    return Routine(step, is_right)


def prepare(work: Work, variant: int) -> Routine:
    return (training if work.collective in (TRAIN, DDP_STEP, FSDP_STEP) else calling)(work, variant)


def main(backend: str) -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    if backend == "fake":
        from torch.testing._internal.distributed.fake_pg import FakeStore

        place = {"rank": int(os.environ["RANK"]), "world_size": int(os.environ["WORLD_SIZE"])}
        dist.init_process_group(backend, store=FakeStore(), **place)
    else:
        dist.init_process_group(backend)
    serve(prepare)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
