"""Jobs with one planted cause each, for tests/integration/cli/test_report.py.

Compute is a sleep, so that a loaded machine changes little. The argument is a function's name.
"""

import sys
import time

import numpy as np
import roundel
from roundel import rank, size

LAYERS = {"conv/kernel": 20_000, "dense/kernel": 50_000, "dense/bias": 100}


def train(steps=4, read=lambda step: 0, compute=lambda step: 0.005, layers=LAYERS):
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


def healthy():
    train(steps=3, read=lambda step: 0.005, compute=lambda step: 0.25)


def slow_input():
    train(read=lambda step: 0.1)


def slow_input_on_rank_2():
    train(read=lambda step: 0.1 * (rank() == 2))


def slow_rank_1():
    train(compute=lambda step: 0.005 + 0.1 * (rank() == 1))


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


if __name__ == "__main__":
    roundel.init()
    globals()[sys.argv[1]]()
    roundel.barrier()
