"""Elastic jobs on NumPy, and what those on the frameworks share. The argument names the job.

Workers harm themselves at chosen steps, so that no job depends on timing.
"""

import hashlib
import os
import signal
import sys
import time

import numpy as np
import roundel
from roundel._runtime.place import place

FIRST_EPOCH = 1


def signal_self(number, rank, epoch=FIRST_EPOCH):
    if (roundel.rank(), place().epoch) == (rank, epoch):
        os.kill(os.getpid(), number)


def await_ranks(state, count):
    """A newcomer is admitted by the exception, which starts the training function again."""
    while roundel.size() < count:
        state.check_host_updates()
        time.sleep(0.01)


def report(arrays, **facts):
    digest = hashlib.sha256(b"".join(np.asarray(each).tobytes() for each in arrays)).hexdigest()
    assert roundel.allgather_object(digest) == [digest] * roundel.size()
    print("done:", *(f"{name}={value}" for name, value in facts.items()), flush=True)


def gradient(step, example):
    """Whole numbers, whose sum is exact however many ranks share the examples."""
    return np.random.default_rng([step, example]).integers(-99, 99, 50).astype(np.float64)


def take_step(state):
    own = range(roundel.rank(), 6, roundel.size())
    # The state is left half changed if the reduction fails.
    state.steps.append(len(state.steps))
    total = sum(gradient(state.steps[-1], each) for each in own)
    state.weights += roundel.allreduce(total, op=roundel.Sum)


def finish(state, count):
    expected = sum(gradient(step, each) for step in range(count) for each in range(6))
    assert state.steps == list(range(count))
    assert np.array_equal(state.weights, expected)
    report([state.weights], size=roundel.size())


def new_state(kind=roundel.elastic.ObjectState):
    return kind(weights=np.full(50, float(roundel.rank())), steps=[])


def losses():
    """Rank 0 is killed, and then another rank. Each is replaced."""
    roundel.remove_process_set(roundel.add_process_set([0, 2]))
    last, pair = roundel.add_process_set([2]), roundel.add_process_set([0, 1])
    state, sizes = new_state(), []
    state.register_reset_callbacks([lambda: sizes.append(roundel.size())])

    @roundel.elastic.run
    def train(state):
        print(f"from step {len(state.steps)}", flush=True)
        assert not sizes or sizes[-1] == roundel.size()
        assert roundel.global_process_set.ranks == list(range(roundel.size()))
        assert (pair.size(), last.size()) == (2, 1 if roundel.size() == 3 else None)
        own = roundel.add_process_set([1])
        assert (own.size(), pair.process_set_id, own.process_set_id) == (1, 3, 4)
        if pair.included():
            assert roundel.allreduce(roundel.rank() + 1, op=roundel.Sum, process_set=pair) == 3

        while len(state.steps) < 12:
            if len(state.steps) == 5:
                signal_self(signal.SIGKILL, 0)
            if len(state.steps) == 7:
                await_ranks(state, 3)
            if len(state.steps) == 9 and roundel.rank() == 1 and is_first_to("kill"):
                os.kill(os.getpid(), signal.SIGKILL)
            take_step(state)
            if len(state.steps) % 2 == 0:
                state.commit()
        await_ranks(state, 3)

    train(state)
    finish(state, 12)


def is_first_to(marker):
    try:
        os.mkdir(marker)
    except FileExistsError:
        return False
    return True


def notice():
    """Rank 0 is asked to leave. The steps since the last save are kept."""

    @roundel.elastic.run
    def train(state):
        print(f"from step {len(state.steps)}", flush=True)
        while len(state.steps) < 6:
            if len(state.steps) == 2:
                signal_self(signal.SIGTERM, 0)
            take_step(state)
            state.check_host_updates()

    state = new_state()
    signal.signal(signal.SIGTERM, print)
    train(state)
    assert signal.getsignal(signal.SIGTERM) is print
    finish(state, 6)


def broken_sync():
    """Rank 0 dies half way through a sync, so the others must not keep the half that came."""

    class Halves(roundel.elastic.ObjectState):
        def sync(self):
            super().sync()
            signal_self(signal.SIGKILL, 0)
            roundel.barrier()

    state = Halves(founder=roundel.rank())
    own = state.founder
    roundel.elastic.run(lambda state: None)(state)
    assert state.founder == roundel.broadcast_object(own) != 0
    report([])


def mismatch():
    @roundel.elastic.run
    def train(state):
        roundel.allreduce(np.zeros(1 + roundel.rank()))

    try:
        train(new_state())
    except roundel.MismatchError:
        report([], epoch=place().epoch)


def disguised_loss():
    """Only the group can tell whether a plain RoundelError is a loss, and asking sends nothing."""

    @roundel.elastic.run
    def train(state):
        signal_self(signal.SIGKILL, 2)
        try:
            roundel.barrier()
        except roundel.PeerLostError as error:
            raise roundel.RoundelError("a loss") from error
        state.operations = roundel.counters()["operations"]
        raise roundel.RoundelError("no loss")

    state = new_state()
    try:
        train(state)
    except roundel.RoundelError as error:
        assert str(error) == "no loss"
        assert roundel.counters()["operations"] == state.operations
        report([], epoch=place().epoch)


def plain():
    @roundel.elastic.run
    def train(state, count):
        assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
        while len(state.steps) < count:
            take_step(state)
            state.commit()
        return "result"

    state = new_state()
    assert train(state, count=3) == "result"
    for _ in range(2):
        take_step(state)
        state.restore()
    finish(state, 3)


if __name__ == "__main__":
    roundel.init()
    globals()[sys.argv[1]]()
