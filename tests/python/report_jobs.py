"""Jobs with one planted cause each, for tests/integration/cli/test_report.py.

Compute is a sleep, so that a loaded machine changes little. The arguments are a function's name and
its own.
"""

import collections
import json
import os
import sys
import time

import numpy as np
import roundel
from roundel import rank, size

LAYERS = {"conv/kernel": 20_000, "dense/kernel": 50_000, "dense/bias": 100}


def end_together():
    """The first rank to leave ends the recording, and with it any step that another is still in."""
    roundel.barrier()


def train(
    steps=4, read=lambda step: 0, compute=lambda step: 0.005, save=lambda step: 0, layers=LAYERS
):
    def batches():
        for step in range(steps):
            time.sleep(read(step))
            yield step

    gradients = {name: np.zeros(shape, np.float32) for name, shape in layers.items()}
    for each in gradients.values():
        each[: len(each) // 50] = 1 + rank()
    roundel.barrier()
    for step in roundel.timed_input(batches()):
        with roundel.step():
            time.sleep(compute(step))
            handles = [roundel.allreduce_async(each, name=name) for name, each in gradients.items()]
            for each in handles:
                roundel.synchronize(each)
        time.sleep(save(step))
    end_together()


def healthy():
    train(steps=3, read=lambda step: 0.005, compute=lambda step: 0.25)


def slow_input():
    train(read=lambda step: 0.1)


def slow_input_on_rank_2():
    train(read=lambda step: 0.1 * (rank() == 2))


def slow_rank_1():
    train(compute=lambda step: 0.005 + 0.1 * (rank() == 1))


def checkpoints_on_rank_0():
    train(save=lambda step: 0.2 * (rank() == 0 and step % 2 == 0))


def turns():
    train(steps=size(), compute=lambda step: 0.005 + 0.15 * (step % size() == rank()))


def large_model():
    train(steps=3, layers={"dense/kernel": 250_000})


def dense_embedding():
    train(compute=lambda step: 0, layers={"embedding": (100_000, 64), "dense/bias": 100})


def small_calls():
    roundel.barrier()
    for _ in range(3):
        with roundel.step():
            for metric in range(100):
                roundel.allreduce(1.0, name=f"metric {metric}")
    end_together()


def seeded_steps(seed):
    """Prints what this rank has counted and slept in the steps after the first two."""
    shared, own = np.random.default_rng(int(seed)), np.random.default_rng([int(seed), rank()])
    sizes = shared.integers(1, 50_000, shared.integers(2, 9))
    layers = {f"layer {i}": own.random(each, np.float32) for i, each in enumerate(sizes)}
    steps = int(shared.integers(10, 15))
    counted = collections.Counter()

    def sleep(part):
        seconds = own.uniform(0, 0.01)
        counted[part] += seconds
        time.sleep(seconds)

    def batches():
        for step in range(steps):
            sleep("input")
            yield step

    roundel.broadcast(np.ones(1 << 20), 0, name="initial weights")
    for step in roundel.timed_input(batches()):
        with roundel.step():
            before = roundel.counters()
            sleep("compute")
            handles = [roundel.allreduce_async(each, name=name) for name, each in layers.items()]
            for each in handles:
                roundel.synchronize(each)
            counted.update({name: each - before[name] for name, each in roundel.counters().items()})
            if step == 1:
                counted.clear()
                start = time.monotonic()
        if step % 3 == 2 and step < steps - 1:
            sleep("outside")
            roundel.allreduce(np.ones(1000), name="validation loss")
    end_together()
    whole = {
        "steps": steps - 2,
        "largest": 4 * int(max(sizes)),
        "seconds": time.monotonic() - start,
    }
    print(json.dumps({**counted, **whole}))


def late_without_marks(seed):
    values = np.random.default_rng([int(seed), rank()]).random(1000)
    time.sleep(0.5 * (rank() == 1))
    for _ in range(9):
        roundel.allreduce(values)
    # A wait for the last one could outlast the recording.
    last = roundel.allreduce_async(values)
    while not roundel.poll(last):
        os.sched_yield()
    print(json.dumps(roundel.counters()))


if __name__ == "__main__":
    roundel.init()
    globals()[sys.argv[1]](*sys.argv[2:])
