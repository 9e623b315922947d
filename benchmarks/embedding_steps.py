"""Prints what a Keras step on embeddings sends and takes, beside one that sends whole tables.

roundel run -np 2 python benchmarks/embedding_steps.py [--xla] [--passes N] [--all-rows]
"""

from __future__ import annotations

import argparse
import statistics
import time
from typing import Any

import keras
import numpy as np
import roundel
import roundel.keras as hvd

TABLES, WIDTH = 2, 16
WARM_UP_STEPS, STEPS = 2, 12


def new_model(rows: int, options: argparse.Namespace, sparse_as_dense: bool) -> Any:
    inputs = [keras.Input((), dtype="int32") for _ in range(TABLES)]
    found = [keras.layers.Embedding(rows, WIDTH)(each) for each in inputs]
    model = keras.Model(inputs, keras.layers.Dense(1)(keras.layers.Concatenate()(found)))
    optimizer = hvd.DistributedOptimizer(
        keras.optimizers.SGD(0.01),
        sparse_as_dense=sparse_as_dense,
        backward_passes_per_step=options.passes,
    )
    model.compile(optimizer, "mse", jit_compile=options.xla)
    return model


def measure_step(model: Any, batches: list[Any]) -> tuple[int, float]:
    """Returns this rank's bytes and seconds for all the passes of one step."""
    roundel.barrier()
    sent, start = roundel.counters()["sent_bytes"], time.perf_counter()
    for ids, targets in batches:
        model.train_on_batch(ids, targets)
    seconds = time.perf_counter() - start
    return roundel.counters()["sent_bytes"] - sent, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--xla", action="store_true")
    parser.add_argument("--passes", type=int, default=1)
    parser.add_argument("--all-rows", action="store_true", help="look up every row in each batch")
    options = parser.parse_args()

    hvd.init()
    rows, lookups = (250_000, 250_000) if options.all_rows else (1_000_000, 512)
    random = np.random.default_rng(hvd.rank())
    models = {"whole": new_model(rows, options, True), "default": new_model(rows, options, False)}
    steps: dict[str, list[tuple[int, float]]] = {name: [] for name in models}

    def draw_batch() -> Any:
        ids = [random.choice(rows, lookups, replace=False).astype(np.int32) for _ in range(TABLES)]
        return ids, random.normal(size=(lookups, 1)).astype(np.float32)

    # The models take turns, so that both meet the same load on the machine.
    for _ in range(WARM_UP_STEPS + STEPS):
        batches = [draw_batch() for _ in range(options.passes)]
        for name, model in models.items():
            steps[name].append(measure_step(model, batches))
    for name, measured in steps.items():
        sent, seconds = map(statistics.median, zip(*measured[WARM_UP_STEPS:]))
        if hvd.rank() == 0:
            print(f"{name}: {sent / 1e6:.2f} MB, {seconds * 1e3:.0f} ms")


if __name__ == "__main__":
    main()
