"""Jobs for test_timeline.py. The arguments are a function's name and its own."""

import os
import resource
import signal
import sys
import time

import numpy as np
import roundel
from roundel import rank
from roundel._runtime.profiling import is_recording

ODD_NAMES = ['"\\/\n\x1b[31m', "</script><b>", "\u00e9\u4e16\U0001f600", "x" * 4096]
# In seconds. It has to exceed the time for which a busy machine may hold up another rank.
LATENESS = 0.25


def slow_input(steps):
    for number in range(steps):
        time.sleep(0.01)
        yield number


def late_rank_1(steps=5):
    roundel.barrier()
    for _ in roundel.timed_input(slow_input(int(steps))):
        with roundel.step():
            with roundel.span("work"):
                time.sleep(LATENESS * (rank() == 1))
            roundel.grouped_allreduce(
                [np.ones(1 << 20, np.float32), np.ones(3, np.float32)], name="g"
            )
    counters = roundel.counters()
    roundel.barrier()
    print(counters["came_last"], counters["blocked_seconds"], counters["fusion_ratio"])


def in_parts(folder):
    for part in "first", "second":
        roundel.allreduce(1, name=f"before {part}")
        if rank() == 0 or part == "second":
            roundel.start_timeline(f"{folder}/{part}.json")
        roundel.barrier()
        roundel.allreduce(1, name=part)
        roundel.barrier()
        roundel.stop_timeline()
        roundel.barrier()


def who_records(path):
    print(is_recording())
    for switch, wanted in (
        (roundel.stop_timeline, False),
        (lambda: roundel.start_timeline(path), True),
    ):
        roundel.barrier()
        switch()
        while is_recording() != wanted:
            os.sched_yield()
        print(is_recording())
    roundel.barrier()
    roundel.shutdown()
    print(is_recording())


def nested_input(folder):
    roundel.start_timeline(f"{folder}/first.json")
    for _ in roundel.timed_input(roundel.timed_input(slow_input(3))):
        with roundel.step():
            pass
    list(roundel.timed_input(slow_input(1)))
    roundel.stop_timeline()
    roundel.start_timeline(f"{folder}/second.json")
    with roundel.step():
        pass
    roundel.stop_timeline()
    roundel.barrier()


def bad_batch():
    class Loader:
        def __iter__(self):
            return map(int, ["1", "bad", "3"])

    for source in Loader(), iter(Loader()):
        batches = iter(roundel.timed_input(source))
        first = next(batches)
        try:
            next(batches)
        except ValueError:
            print(first, *batches)
    print(type(roundel.timed_input(slow_input(1))).__name__)


def odd_names():
    table = np.zeros((5000, 64), np.float32)
    table[:500] = 1
    roundel.allreduce(table, name="table")
    for name in ODD_NAMES:
        with roundel.span(name):
            roundel.allreduce(1, name=name)
    try:
        roundel.allreduce(np.ones(1 + rank()), name="uneven")
    except roundel.MismatchError:
        roundel.barrier()


def burst():
    for _ in range(3):
        handles = [roundel.allreduce_async(np.ones(1 + i), name=str(i)) for i in range(500)]
        for each in handles:
            roundel.synchronize(each)
    roundel.barrier()


def small_tensors(folder):
    """Each step has 60 small tensors and a large one, and at last one of them changes its size."""
    for part in "first", "second":
        roundel.start_timeline(f"{folder}/{part}.json")
        roundel.barrier()
        for step in range(4):
            sizes = [200 + i for i in range(60)] + [20_000]
            sizes[30] += step == 3
            with roundel.step():
                roundel.grouped_allreduce([np.ones(size) for size in sizes], name=part)
                roundel.grouped_allreduce([np.ones(size) for size in sizes[:7]], name="few")
        roundel.barrier()
        roundel.stop_timeline()


def killed(path):
    # The other ranks may get here before rank 0 has created the file.
    while roundel.broadcast(os.path.getsize(path) if rank() == 0 else 0, 0) < 200_000:
        pass
    os.kill(os.getpid(), signal.SIGKILL)


def full_disk(path):
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
    roundel.start_timeline(path)
    burst()
    roundel.stop_timeline()
    print("trained on")


def misuse(folder):
    for path in f"{folder}/missing/t.json", "", f"{folder}/t.json", f"{folder}/u.json":
        try:
            roundel.start_timeline(path)
        except (ValueError, roundel.RoundelError) as error:
            print(error)
    roundel.barrier()


def flood():
    """Far more than the buffers hold, between two ticks."""
    for _ in range(3000):
        with roundel.span("x" * 4000):
            pass
    roundel.barrier()


if __name__ == "__main__":
    roundel.init()
    globals()[sys.argv[1]](*sys.argv[2:])
