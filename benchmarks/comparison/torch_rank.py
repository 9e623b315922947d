"""A rank on PyTorch. The argument is roundel, horovod or gloo."""

from __future__ import annotations

import functools
import importlib
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from .serving import Routine, serve, sum_of, values_of
from .works import CHECK_ALONE, CHECKED_STEP, IN_ARENA, TRAIN, Work


def summing(
    work: Work,
    rank: int,
    size: int,
    reduce: Callable[[list[Any]], Any],
    allocate: Any = torch.empty,
) -> Routine:
    tensors = [allocate(n).copy_(torch.from_numpy(values_of(rank, n))) for n in work.counts]

    def is_right() -> bool:
        reduce(tensors)
        is_correct = all((each.numpy() == sum_of(size, len(each))).all() for each in tensors)
        for each in tensors:
            each.zero_()
        return is_correct

    return Routine(functools.partial(reduce, tensors), is_right)


def autoencoder(rank: int, work: Work) -> tuple[Any, Any]:
    torch.manual_seed(0)
    layers = [each for _ in range(21) for each in (torch.nn.Linear(500, 500), torch.nn.SELU())]
    torch.manual_seed(rank)
    return torch.nn.Sequential(*layers), torch.rand(work.counts[0], 500)


def fingerprint(tensors: Any) -> float:
    return sum(float(each.detach().double().sum()) for each in tensors)


def overlapping(hvd: Any, work: Work, variant: int) -> Routine:
    """Variant 0 is a backward pass with its reductions, 1 only the pass, and 2 only those.

    The second count is a sleep in each layer, in milliseconds. It stands for arithmetic that leaves
    this core free.
    """
    model, batch = autoencoder(hvd.rank(), work)
    for layer in model[::2] if work.counts[1] else []:
        layer.weight.register_hook(lambda _: time.sleep(work.counts[1] / 1000))
    optimizer = torch.optim.SGD(model.parameters(), 0)
    optimizer = hvd.DistributedOptimizer(optimizer) if variant == 0 else optimizer
    loss = (model(batch) - batch).square().mean()

    def backward() -> None:
        optimizer.zero_grad()
        loss.backward(retain_graph=True)
        if variant == 0:
            optimizer.synchronize()
        else:
            # The slower rank sets the pace here too.
            hvd.barrier()

    def communicate() -> None:
        hvd.grouped_allreduce_([each.grad for each in model.parameters()])

    def is_right() -> bool:
        backward()
        if variant == 2:
            communicate()
        own = fingerprint(each.grad for each in model.parameters())
        return len(set(hvd.allgather_object(own))) == (hvd.size() if variant == 1 else 1)

    return Routine(communicate if variant == 2 else backward, is_right)


def checked_step(hvd: Any, work: Work, variant: int) -> Routine:
    """Without gradients, step() does nothing but the check and its exchange."""
    model, batch = autoencoder(hvd.rank(), work)
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), 0.01))

    def step() -> None:
        optimizer.zero_grad()
        (model(batch) - batch).square().mean().backward()
        optimizer.step()

    perform = optimizer.step if variant == CHECK_ALONE else step

    def is_right() -> bool:
        perform()
        return len(set(hvd.allgather_object(fingerprint(model.parameters())))) == 1

    return Routine(perform, is_right)


def with_horovods_api(hvd: Any, work: Work, variant: int) -> Routine:
    if work.collective == CHECKED_STEP:
        return checked_step(hvd, work, variant)
    if work.collective == TRAIN:
        return overlapping(hvd, work, variant)
    names = [f"{len(work.counts)} of {count}, {i}" for i, count in enumerate(work.counts)]

    def blocking(tensors: list[Any]) -> None:
        hvd.allreduce_(tensors[0], name=names[0], op=hvd.Sum)

    def one_by_one(tensors: list[Any]) -> None:
        handles = [hvd.allreduce_async_(t, name=n, op=hvd.Sum) for t, n in zip(tensors, names)]
        for handle in handles:
            hvd.synchronize(handle)

    def grouped(tensors: list[Any]) -> None:
        hvd.grouped_allreduce_(tensors, name=f"group of {len(names)}", op=hvd.Sum)

    way = blocking if len(names) == 1 else grouped if variant == 1 else one_by_one
    allocate = hvd.arena_zeros if variant == IN_ARENA else torch.empty
    return summing(work, hvd.rank(), hvd.size(), way, allocate)


def with_distributed(work: Work, variant: int) -> Routine:
    return summing(work, dist.get_rank(), dist.get_world_size(), lambda t: dist.all_reduce(t[0]))


def main(library: str) -> None:
    warnings.filterwarnings("ignore", "Framework pytorch installed with version")
    torch.set_num_threads(1)
    if library in ("roundel", "horovod"):
        hvd = importlib.import_module(f"{library}.torch")
        hvd.init()
        serve(functools.partial(with_horovods_api, hvd))
        return
    dist.init_process_group(library)
    serve(with_distributed)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
