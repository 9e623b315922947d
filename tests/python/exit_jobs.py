"""Usage: exit_jobs.py FRAMEWORK

Every rank exits with 7 while daemon threads are in collectives that can never end."""

import atexit
import contextlib
import os
import sys
import threading
import time

import numpy as np

FRAMEWORK = sys.argv[1]
RANK = int(os.environ["RANK"])


def name_of(purpose):
    return f"{purpose} on rank {RANK}"


def through_numpy():
    import roundel

    roundel.init()
    return roundel.barrier, lambda name: roundel.allreduce(np.ones(5), name=name)


def through_torch():
    import roundel.torch as hvd
    import torch

    hvd.init()
    return hvd.barrier, lambda name: hvd.allreduce(torch.ones(5), name=name)


def through_the_backend():
    import torch
    import torch.distributed as dist

    dist.init_process_group("roundel")
    return dist.barrier, lambda _: dist.recv(torch.ones(5))


def through_tensorflow():
    import roundel
    import roundel.tensorflow as hvd
    import tensorflow as tf

    def reduce(name):
        return hvd.allreduce(tf.ones(5), name=name)

    hvd.init()
    graph = tf.function(reduce).get_concrete_function(name_of("reporting"))
    return roundel.barrier, lambda name: graph() if name.startswith("reporting") else reduce(name)


def waiting(collective):
    collective(name_of("waiting"))


def reporting(collective):
    """It stands for a thread that has some way to go after the error, and writes on the way."""
    try:
        collective(name_of("reporting"))
    finally:
        end = time.thread_time() + 0.03
        while time.thread_time() < end:
            print(end="\r", file=sys.stderr, flush=True)
        ended.append("reporting")


def retrying(collective):
    try:
        while True:
            with contextlib.suppress(Exception):
                collective(name_of("retrying"))
    finally:
        ended.append("retrying")


ended = []
# It runs after Roundel's handlers.
atexit.register(lambda: print(*sorted(ended)))
barrier, collective = globals()[f"through_{FRAMEWORK}"]()
# TensorFlow raises its own errors, so nothing can stop a thread that retries there.
for target in [waiting, reporting] + [retrying] * (FRAMEWORK != "tensorflow"):
    threading.Thread(target=target, args=[collective], daemon=True).start()
for _ in range(20):
    barrier()
sys.exit(7)
