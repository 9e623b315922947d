"""The ranks of `benchmarks/slow-networks local-steps` and `accuracy`, on Fashion-MNIST."""

import itertools
import statistics
import sys
import time
from collections.abc import Iterator
from typing import Any

import fashion_mnist
import roundel.torch as hvd
import torch

BATCH = 128
LOCAL_STEPS = 50
WANTED_LOSS = 0.45
EPOCHS = 2

hvd.init()
TRAINING, TEST = ([*map(torch.from_numpy, fashion_mnist.load(each))] for each in ("train", "t10k"))


def batches(seed: int) -> Iterator[tuple[Any, Any]]:
    generator = torch.Generator().manual_seed(seed)
    while True:
        for batch in torch.randperm(len(TRAINING[0]), generator=generator).split(
            BATCH * hvd.size()
        ):
            yield TRAINING[0][own := batch[hvd.rank() :: hvd.size()]], TRAINING[1][own].long()


def training(seed: int, is_local: bool, compression: Any) -> Iterator[Any]:
    """Gives the model after each step. It is that of examples/python/keras_fit.py."""
    torch.manual_seed(seed)
    model = torch.nn.Sequential(
        torch.nn.Linear(784, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10)
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.002)
    if is_local:
        hvd.LocalSteps(model, optimizer, LOCAL_STEPS, compression=compression)
    else:
        hvd.DistributedOptimizer(optimizer, compression=compression, groups=1)
    for images, labels in batches(seed):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        yield model


def test(model: Any) -> tuple[float, float]:
    logits, labels = model(TEST[0]).detach(), TEST[1].long()
    accuracy = (logits.argmax(1) == labels).float().mean()
    return float(torch.nn.functional.cross_entropy(logits, labels)), float(accuracy)


def time_to_loss(seed: int, is_local: bool, compression: Any) -> tuple[float, int]:
    """The tests are not timed. Local steps have one model only after an outer step."""
    steps, seconds = training(seed, is_local, compression), 0.0
    interval = LOCAL_STEPS if is_local else 10
    for done in itertools.count(interval, interval):
        hvd.barrier()
        start = time.perf_counter()
        *_, model = itertools.islice(steps, interval)
        seconds += time.perf_counter() - start
        if hvd.broadcast_object(test(model)[0]) <= WANTED_LOSS:
            return seconds, done
    raise AssertionError


def show(line: str) -> None:
    if hvd.rank() == 0:
        print(line, flush=True)


def compare_times(seeds: int) -> None:
    ways = [(is_local, name) for is_local in (False, True) for name in ("none", "int8")]
    rounds = [
        [time_to_loss(seed, is_local, getattr(hvd.Compression, name)) for is_local, name in ways]
        for seed in range(seeds)
    ]
    for place, (is_local, name) in enumerate(ways):
        seconds, steps = map(statistics.median, zip(*(each[place] for each in rounds)))
        gain = statistics.median(each[0][0] / each[place][0] for each in rounds)
        kind = f"{LOCAL_STEPS} local steps" if is_local else "data parallel"
        show(f"{kind:15} {name:5} {steps:5.0f} steps {seconds:6.1f} s {gain:6.1f} times as fast")


def compare_accuracies(seeds: int) -> None:
    steps = EPOCHS * len(TRAINING[0]) // (BATCH * hvd.size())
    for name in "none", "int8":
        runs = (training(seed, False, getattr(hvd.Compression, name)) for seed in range(seeds))
        found = [100 * test(next(itertools.islice(each, steps, None)))[1] for each in runs]
        show(f"{name:5} {statistics.mean(found):.2f}%, from {min(found):.2f} to {max(found):.2f}")


{"time": compare_times, "accuracy": compare_accuracies}[sys.argv[1]](int(sys.argv[2]))
