"""Usage: run_callers.py SCENARIO

Programs that call roundel.run, and check what it gives. All of this is in __main__, which the ranks
cannot import. tests/integration/python/test_horovod.py starts them.
"""

import contextlib
import json
import os
import pickle
import signal
import socket
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import roundel

FOR_EVER = 600


class BadBatch(Exception):
    pass


def results():
    offset = 100

    def total(values, *, scale):
        roundel.init()
        rank = roundel.rank()
        summed = roundel.allreduce(values * (rank + 1) * scale + offset, op=roundel.Sum)
        roundel.shutdown()
        # The results then arrive in the reverse of their order.
        time.sleep(0.05 * (2 - rank))
        return BadBatch(rank), summed

    # Far more than a socket's buffers hold.
    values = np.arange(1 << 20)
    answers = roundel.run(total, (values,), {"scale": 2}, np=3)
    assert [(type(each), each.args) for each, _ in answers] == [(BadBatch, (r,)) for r in range(3)]
    for _, summed in answers:
        assert np.array_equal(summed, values * 12 + 300)
    assert threading.active_count() == 1


def flags():
    Path("modules").mkdir()
    Path("modules/nearby.py").write_text("def square(x): return int(x) ** 2")
    sys.path.append("modules")
    from nearby import square

    names = ["ROUNDEL_START_TIMEOUT", "ROUNDEL_IFACE"]
    answers = roundel.run(
        lambda: (square(os.environ["HOROVOD_RANK"]), print(*map(os.environ.get, names))),
        num_proc=3,
        hosts="localhost:3",
        start_timeout=77,
        network_interfaces={"lo"},
        output_filename=Path("logs"),
        use_mpi=True,
        mpi_args="--oversubscribe",
        disable_cache=True,
    )
    assert answers == [(0, None), (1, None), (4, None)]
    assert Path("logs/rank.2/stdout").read_text() == "77 lo\n"


def refusals():
    with pytest.raises(ValueError, match="num_proc is 0"):
        roundel.run(print, np=0)
    with pytest.raises(ValueError, match="status 2"):
        roundel.run(print, np=3, hosts="localhost:2")
    with pytest.raises(roundel.RoundelError, match="status 127"):
        roundel.run(print, executable="./no-python")
    with pytest.raises(pickle.PicklingError, match="the function or its arguments"):
        roundel.run(print, [threading.Lock()])
    with pytest.raises(pickle.PicklingError, match="the result cannot be pickled"):
        roundel.run(lambda: threading.Lock())


def exception():
    def train():
        roundel.init()
        try:
            if roundel.rank() == 1:
                raise BadBatch("batch 7")
            roundel.barrier()
        finally:
            # The others fail first, and the launcher reports one of them.
            if roundel.rank() == 1:
                roundel.shutdown()
                time.sleep(1.3)

    with pytest.raises(BadBatch, match="batch 7") as caught:
        roundel.run(train, np=3)
    remote = str(caught.value.__cause__)
    assert f"rank 1 ({socket.gethostname()}) failed" in remote
    assert 'in train\n    raise BadBatch("batch 7")' in remote


def death():
    def train():
        roundel.init()
        if roundel.rank() == 0:
            time.sleep(FOR_EVER)
        if roundel.rank() == 2:
            if os.fork() == 0:
                time.sleep(FOR_EVER)
            os.kill(os.getpid(), signal.SIGKILL)
        roundel.barrier()

    with pytest.raises(roundel.RoundelError, match=r"rank 2 \(.*\) died .* status 137"):
        roundel.run(train, np=3, grace=2)


def elastic():
    @roundel.elastic.run
    def count(state):
        while state.step < 4:
            if (os.environ["RANK"], state.step) == ("0", 2):
                raise BadBatch("only this worker's")
            roundel.barrier()
            state.step += 1
            state.commit()
        # The launcher fails a job that ends within 10 s of a worker's failure.
        time.sleep(11)
        return roundel.rank(), roundel.size(), state.step

    def train():
        roundel.init()
        return count(roundel.elastic.ObjectState(step=0))

    answers = roundel.run(train, np=3, min_np=2, cooldown_range=[FOR_EVER, FOR_EVER])
    assert answers == [(0, 2, 4), (1, 2, 4)]


def wrong_key():
    class Marker:
        def __reduce__(self):
            return os.mkdir, ("unpickled",)

    def call_without_the_key():
        environment = Path("/proc/self/environ").read_text().split("\0")
        (ticket,) = (each for each in environment if each.startswith("ROUNDEL_CALL_TICKET="))
        _, port, _ = json.loads(ticket.partition("=")[2])
        with socket.create_connection(("127.0.0.1", port)) as connection:
            connection.sendall(pickle.dumps(Marker()))
            heard = b""
            with contextlib.suppress(ConnectionResetError):
                while part := connection.recv(4096):
                    heard += part
        return heard

    (greeting,) = roundel.run(call_without_the_key)
    assert greeting.startswith(b"roundel\0") and len(greeting) == 32
    assert os.listdir() == []


def wait():
    def sleep():
        roundel.init()
        print(os.getpid(), os.getppid())
        time.sleep(FOR_EVER)

    roundel.run(sleep, np=3)


def stubborn():
    def sleep():
        signal.signal(signal.SIGTERM, lambda *_: os.write(1, b"%d\n" % os.getpid()))
        roundel.init()
        print("ready")
        time.sleep(FOR_EVER)

    roundel.run(sleep, np=3, grace=FOR_EVER)


def hosts():
    def place():
        roundel.init()
        return socket.gethostname(), roundel.allgather_object(roundel.local_rank())

    def fail():
        if os.environ["RANK"] == "1":
            raise BadBatch("far away")

    where = {"np": 3, "hosts": "node1:2,node0:1", "ssh_port": 2222}
    assert roundel.run(place, **where) == [(f"node{i}", [0, 1, 0]) for i in (1, 1, 0)]
    with pytest.raises(BadBatch) as caught:
        roundel.run(fail, **where)
    assert "rank 1 (node1) failed" in str(caught.value.__cause__)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
