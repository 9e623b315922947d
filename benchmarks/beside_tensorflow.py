"""Averages the autoencoder's gradients inside tf.function. benchmarks/tensorflow runs this."""

from __future__ import annotations

import argparse
import importlib
import json
import os
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import contest

SHAPES = [(500, 500), (500,)] * 21
RANKS = 2
HOROVOD_SETTINGS = [
    {},
    {"HOROVOD_CYCLE_TIME": "0.1"},
    {"HOROVOD_CYCLE_TIME": "0.1", "HOROVOD_FUSION_THRESHOLD": "0"},
]


def gradients_of(rank: int) -> list[Any]:
    import numpy as np

    random = np.random.default_rng(rank)
    return [random.integers(99, size=shape).astype(np.float32) for shape in SHAPES]


def checked(step: Callable[[], Any]) -> Callable[[], Any]:
    for result, *given in zip(step(), *map(gradients_of, range(RANKS))):
        if not (result.numpy() == sum(given) / RANKS).all():
            sys.exit("a result is wrong")
    return step


def forms_with_horovods_api(tf: Any, library: str) -> dict[str, Callable[[], Any]]:
    hvd = importlib.import_module(f"{library}.tensorflow")
    hvd.init()
    own = [tf.Variable(each) for each in gradients_of(hvd.rank())]
    return {
        "one op a tensor": tf.function(lambda: [hvd.allreduce(each) for each in own]),
        "one group": tf.function(lambda: hvd.grouped_allreduce(own)),
    }


def forms_with_strategy(tf: Any) -> dict[str, Callable[[], Any]]:
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    own = [tf.constant(each) for each in gradients_of(strategy.cluster_resolver.task_id)]

    def form(bytes_per_pack: int) -> Callable[[], Any]:
        options = tf.distribute.experimental.CommunicationOptions(bytes_per_pack=bytes_per_pack)

        def reduce(tensors: list[Any]) -> Any:
            # This only gives each a device.
            placed = [tf.identity(each) for each in tensors]
            return tf.distribute.get_replica_context().all_reduce("mean", placed, options)

        step = tf.function(lambda tensors: strategy.run(reduce, [tensors]))
        return lambda: step(own)

    return {"one pack": form(0), "packs of 1 MB": form(10**6), "packs of 4 MB": form(4 * 10**6)}


def be_a_rank(library: str) -> None:
    import tensorflow as tf

    is_strategy = library == "strategy"
    forms = forms_with_strategy(tf) if is_strategy else forms_with_horovods_api(tf, library)
    contest.serve({name: checked(step) for name, step in forms.items()})


def free_addresses() -> list[str]:
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        return [f"127.0.0.1:{each.getsockname()[1]}" for each in (one, two)]


def entries(build: Path, python: Path, with_horovod: bool) -> list[contest.Entry]:
    def rank_of(library: str) -> list[str]:
        return [str(python), __file__, "--rank-of", library]

    launcher = [str(build / "bin" / "roundel"), "run", "-np", str(RANKS)]
    ours = [*launcher, *rank_of("roundel")], {"PYTHONPATH": str(build / "python")}
    cluster = {"worker": free_addresses()}
    tasks = [{"cluster": cluster, "task": {"type": "worker", "index": i}} for i in range(RANKS)]
    workers = [(rank_of("strategy"), {"TF_CONFIG": json.dumps(task)}) for task in tasks]
    found = [
        contest.Entry("Roundel", "defaults", [ours]),
        contest.Entry("MWMS", "defaults", workers, stops=False),
    ]

    mpirun = [str(python.with_name("mpirun")), "-np", str(RANKS)]
    for variables in HOROVOD_SETTINGS if with_horovod else []:
        setting = " ".join(f"{name[8:].lower()}={value}" for name, value in variables.items())
        command = [*mpirun, *rank_of("horovod")], variables
        found.append(contest.Entry("Horovod", setting or "defaults", [command]))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path)
    parser.add_argument("--python", type=Path, default=sys.executable)
    parser.add_argument("--horovod", action="store_true")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--rank-of", help=argparse.SUPPRESS)
    options = parser.parse_args()

    if options.rank_of:
        be_a_rank(options.rank_of)
        return
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", CUDA_VISIBLE_DEVICES="")
    contenders = entries(options.build.resolve(), options.python.absolute(), options.horovod)
    contest.hold(contenders, options.rounds)
    contest.report(contenders)


if __name__ == "__main__":
    main()
