"""Usage: roundel run -np 4 python benchmarks/sharding.py keras|torch CASE

The cases table, sharded-table, dense and sharded-state print by how much the peak of a rank's
resident memory grows, from after a small model's step until three steps of Adam have been taken.
The sharded ones also save and load a checkpoint. The case rows times two tables' steps in turns.
"""

from __future__ import annotations

import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import roundel

TABLE = 2_000_000, 64
NARROW_TABLES = (2_000_000, 8), (20_000_000, 8)
LAYERS, UNITS = 16, 2048
IDS_PER_RANK, ROUNDS, STEPS_PER_ROUND = 4096, 15, 10


class Trainer(NamedTuple):
    step: Callable[[Any], Any]
    save_and_load: Callable[[str], Any]


def on_keras(table: tuple[int, int] | None, units: int, is_sharded: bool) -> Trainer:
    import keras
    import roundel.keras as hvd

    if table is None:
        layers = [keras.Input([units]), *(keras.layers.Dense(units) for _ in range(LAYERS))]
    else:
        kind = hvd.ShardedEmbedding if is_sharded else keras.layers.Embedding
        layers = [keras.Input([], dtype="int32"), kind(*table), keras.layers.Dense(1)]
    model = keras.Sequential(layers)
    adam = keras.optimizers.Adam()
    model.compile(hvd.DistributedOptimizer(adam, shard_state=is_sharded and not table), "mse")

    def save_and_load(folder: str) -> None:
        hvd.save_checkpoint(folder, model=model)
        hvd.load_checkpoint(folder, model=model)

    return Trainer(lambda x: model.train_on_batch(x, np.ones((len(x), 1))), save_and_load)


def on_torch(table: tuple[int, int] | None, units: int, is_sharded: bool) -> Trainer:
    import roundel.torch as hvd
    import torch

    nn = torch.nn
    if table is None:
        model = nn.Sequential(*(nn.Linear(units, units) for _ in range(LAYERS)))
    else:
        # A plain table does best with sparse gradients.
        first = hvd.ShardedEmbedding(*table) if is_sharded else nn.Embedding(*table, sparse=True)
        model = nn.Sequential(first)
    hvd.broadcast_parameters(model.state_dict(), 0)
    adam = (torch.optim.SparseAdam if table and not is_sharded else torch.optim.Adam)(
        list(model.parameters())
    )
    optimizer = hvd.DistributedOptimizer(adam, shard_state=is_sharded and not table)

    def step(x: Any) -> None:
        optimizer.zero_grad()
        model(torch.from_numpy(x)).square().mean().backward()
        optimizer.step()

    def save_and_load(folder: str) -> None:
        hvd.save_checkpoint(folder, model=model, optimizer=optimizer)
        hvd.load_checkpoint(folder, model=model, optimizer=optimizer)

    return Trainer(step, save_and_load)


def batch_for(table: tuple[int, int] | None, units: int) -> Any:
    if table is None:
        return np.random.normal(size=(8, units)).astype(np.float32)
    return np.random.randint(table[0], size=IDS_PER_RANK)


def megabytes(field: str) -> float:
    return (
        int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1.024e-3
    )


def report(line: str) -> None:
    if roundel.rank() == 0:
        print(line)


def measure_memory(make: Callable[..., Trainer], case: str) -> None:
    table, is_sharded = TABLE if "table" in case else None, case.startswith("sharded")
    small = table and (100, 4)
    make(small, 32, is_sharded).step(batch_for(small, 32))
    Path("/proc/self/clear_refs").write_text("5")
    before = megabytes("VmRSS")
    weights = 4e-6 * (table[0] * table[1] if table else LAYERS * UNITS * (UNITS + 1))

    def report_peak(when: str) -> None:
        grown = float(roundel.allreduce(megabytes("VmHWM") - before, op=roundel.Max))
        report(f"{case}, {when}: {grown:.0f} MB, {grown / weights:.2f} times the weights")

    trainer = make(table, UNITS, is_sharded)
    for _ in range(3):
        trainer.step(batch_for(table, UNITS))
    report_peak("training")
    if is_sharded:
        folder = roundel.broadcast_object(tempfile.mkdtemp() if roundel.rank() == 0 else None)
        trainer.save_and_load(folder)
        report_peak("with a checkpoint")
        shutil.rmtree(folder, ignore_errors=True)


def measure_rows(make: Callable[..., Trainer]) -> None:
    trainers = {table: make(table, 0, True) for table in NARROW_TABLES}

    def time_steps(table: tuple[int, int], ids_of: tuple[int, int]) -> float:
        batches = [batch_for(ids_of, 0) for _ in range(STEPS_PER_ROUND)]
        roundel.barrier()
        start = time.perf_counter()
        for each in batches:
            trainers[table].step(each)
        return (time.perf_counter() - start) / STEPS_PER_ROUND

    small, large = NARROW_TABLES
    turns = (small, small), (large, small), (large, large)
    # The first round traces, and makes the optimizer's state.
    base, *others = np.array([[time_steps(*it) for it in turns] for _ in range(1 + ROUNDS)])[1:].T
    report(f"rows: {np.median(base) * 1e3:.1f} ms a step")
    for ids, times in zip(("the same ids", "ids from all of them"), others):
        low, median, high = np.percentile(times / base, [25, 50, 75])
        report(f"ten times the rows, {ids}: {median:.2f} ({low:.2f}-{high:.2f}) times that")


def main() -> None:
    cases = "table", "sharded-table", "dense", "sharded-state", "rows"
    if len(sys.argv) != 3 or sys.argv[1] not in ("keras", "torch") or sys.argv[2] not in cases:
        sys.exit(__doc__)
    roundel.init()
    make = on_keras if sys.argv[1] == "keras" else on_torch
    if sys.argv[2] == "rows":
        measure_rows(make)
    else:
        measure_memory(make, sys.argv[2])


if __name__ == "__main__":
    main()
