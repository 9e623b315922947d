"""What the ranks run, on Spark and on Ray alike, and what the driver should then see."""

import os
import signal
import socket
import sys
import threading
import time

import numpy as np
import roundel as hvd

# Longer than any test may take, so a rank that sleeps this long has to be killed.
FOREVER = 3600
FAILING_RANK = 1


def reduce_and_describe(scale):
    hvd.init()
    rank = hvd.rank()
    return {
        "sum": hvd.allreduce(scale * (rank + 1) + np.arange(5) * rank, op=hvd.Sum).tolist(),
        "place": [rank, hvd.size(), hvd.local_rank(), hvd.local_size()],
        "cross": [hvd.cross_rank(), hvd.cross_size()],
        "host": socket.gethostname(),
        "pid": os.getpid(),
        "variables": dict(os.environ),
    }


def check_job(results, size, scale):
    hosts = [result["host"] for result in results]
    assert len(results) == size
    assert hosts == sorted(hosts, key=hosts.index)
    for rank, result in enumerate(results):
        host, variables = result["host"], result["variables"]
        assert result["sum"] == [
            sum(scale * (r + 1) + i * r for r in range(size)) for i in range(5)
        ]
        assert result["place"] == [rank, size, rank - hosts.index(host), hosts.count(host)]

        names = ["RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"]
        assert [int(variables[name]) for name in names] == result["place"]
        names = ["RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE", "CROSS_RANK", "CROSS_SIZE"]
        horovod = [int(variables[f"HOROVOD_{name}"]) for name in names]
        assert horovod == result["place"] + result["cross"]
        assert variables["HOROVOD_HOSTNAME"] == host
        assert not {"TORCHELASTIC_USE_AGENT_STORE", "ROUNDEL_STORE"} & set(variables)


class LockedError(Exception):
    def __init__(self, what, where):
        super().__init__(f"{what} at {where}")
        self.lock = threading.Lock()


def raise_key_error():
    raise KeyError("no such shard")


def raise_unpicklable():
    raise LockedError("bad row", 7)


def raise_long_after_shutdown():
    try:
        raise_key_error()
    finally:
        hvd.shutdown()
        time.sleep(2)


def exit_python():
    sys.exit(3)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def fail_beside_a_collective(fault):
    hvd.init()
    hvd.barrier()
    if hvd.rank() == FAILING_RANK:
        return fault()
    return hvd.allreduce(np.ones(3))


def fail_before_init(fault):
    if int(os.environ["RANK"]) == FAILING_RANK:
        fault()
    hvd.init()


def fail_beside_sleepers(fault):
    hvd.init()
    hvd.barrier()
    if hvd.rank() == FAILING_RANK:
        fault()
    time.sleep(FOREVER)


def return_unpicklable(_):
    hvd.init()
    hvd.barrier()
    return threading.Lock() if hvd.rank() == FAILING_RANK else hvd.rank()


# A function, its argument, the class that the driver must see, and words of its text.
FAILURES = [
    (fail_beside_a_collective, raise_key_error, KeyError, "in raise_key_error"),
    (fail_beside_a_collective, raise_long_after_shutdown, KeyError, "no such shard"),
    (fail_beside_a_collective, raise_unpicklable, LockedError, "bad row at 7"),
    (fail_beside_a_collective, exit_python, hvd.RoundelError, "raised SystemExit: 3"),
    (fail_beside_a_collective, die, hvd.RoundelError, ") died"),
    (fail_before_init, raise_key_error, KeyError, "in fail_before_init"),
    (fail_beside_sleepers, raise_key_error, KeyError, "in fail_beside_sleepers"),
]


def full_text_of(error):
    return f"{error}\n{error.__cause__}"


def check_failure(error, kind, words):
    assert type(error) is kind
    assert f"roundel: rank {FAILING_RANK} (node" in full_text_of(error)
    assert words in full_text_of(error)


def save_after_a_lost_peer(folder, fault):
    try:
        fail_beside_a_collective(fault)
    except hvd.PeerLostError:
        # Longer than Spark lets a killed task live.
        time.sleep(4)
        (folder / f"checkpoint-{os.environ['RANK']}").touch()
        raise
