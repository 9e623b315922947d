"""An elastic job that meets faults according to a plan, and the cases that every engine must pass.

A suite inherits Cases, and has a fixture `run(function, least, most, **limits)` on five slots.
"""

import functools
import os
import signal
import socket
import time
import uuid

import numpy as np
import pytest
import roundel as hvd
from functions import FOREVER, die, full_text_of, raise_key_error

SLOTS = 5
ROWS = np.arange(7 * 4).reshape(7, 4) ** 2 % 31
MODULUS = 1_000_003
STEPS_BETWEEN_FAULTS = 3


def gradient(weights, rows, step):
    return (rows * (rows @ weights + step)[:, None]).sum(axis=0)


def train_alone(steps):
    weights = np.arange(4)
    for step in range(steps):
        weights = (weights + gradient(weights, ROWS, step)) % MODULUS
    return weights.tolist()


def choose(victim, members):
    """`victim` is a rank, or the name of a host."""
    if isinstance(victim, int):
        return members[victim][0]
    return next(name for name, host in members if host == victim)


def train(size, *plan, before_end=int):
    """Each (victim, action), and the end, waits for `size` ranks without the last victim."""
    name = uuid.uuid4().hex
    sizes, first_steps = [], []
    hvd.init()

    @hvd.elastic.run
    def loop(state):
        members = hvd.allgather_object((name, socket.gethostname()))
        sizes.append(hvd.size())
        first_steps.append(state.step)
        is_whole = hvd.size() == size and not set(state.victims) & set(dict(members))
        steps = 0
        while True:
            own = gradient(state.weights, ROWS[hvd.rank() :: hvd.size()], state.step)
            state.weights = (state.weights + hvd.allreduce(own, op=hvd.Sum)) % MODULUS
            state.step += 1
            steps += 1
            action = None
            if is_whole and steps == STEPS_BETWEEN_FAULTS:
                if len(state.victims) == len(plan):
                    return
                victim, action = plan[len(state.victims)]
                state.victims = [*state.victims, choose(victim, members)]
            state.commit()
            if action:
                hvd.barrier()
                if state.victims[-1] == name:
                    action()
            time.sleep(0.05)

    state = hvd.elastic.ObjectState(weights=np.arange(4), step=0, victims=[])
    loop(state)
    result = {
        "name": name,
        "place": [hvd.rank(), hvd.size()],
        "local": [socket.gethostname(), hvd.local_rank()],
        "weights": state.weights.tolist(),
        "steps": state.step,
        "victims": state.victims,
        "sizes": sizes,
        "first_step": first_steps[0],
        "before_end": before_end(),
        "variables": dict(os.environ),
    }
    hvd.barrier()
    hvd.shutdown()
    return result


def planned(size, *plan):
    return functools.partial(train, size, *plan)


def check_training(results, size, faults):
    assert [each["place"] for each in results] == [[rank, size] for rank in range(size)]
    assert len({tuple(each["local"]) for each in results}) == size
    assert len({each["variables"]["ROUNDEL_SECRET"] for each in results}) == 1
    for each in results:
        assert each["steps"] >= STEPS_BETWEEN_FAULTS * (faults + 1)
        assert each["weights"] == train_alone(results[0]["steps"])
        assert len(each["victims"]) == faults and each["name"] not in each["victims"]
        if each["first_step"] > 0:
            assert each["variables"]["ROUNDEL_JOIN_HOSTS"] and int(each["variables"]["RANK"]) > 0
    assert faults == 0 or any(each["first_step"] > 0 for each in results)


def give_notice():
    os.kill(os.getpid(), signal.SIGTERM)


def fail_in_every_group(rank, fault):
    hvd.init()

    @hvd.elastic.run
    def loop(_):
        hvd.barrier()
        if rank in (None, hvd.rank()):
            fault()
        hvd.barrier()

    loop(hvd.elastic.ObjectState())


def lose_one_of_three():
    hvd.init()

    @hvd.elastic.run
    def loop(_):
        hvd.barrier()
        if (hvd.rank(), hvd.size()) == (0, 3):
            die()
        hvd.barrier()

    loop(hvd.elastic.ObjectState())
    return [hvd.rank(), hvd.size()]


def hold_back_newcomers(marks, function):
    if os.environ["ROUNDEL_JOIN_HOSTS"]:
        (marks / "newcomer").touch()
        time.sleep(FOREVER)
    return function()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Cases:
    def test_killed_workers_are_replaced_rank_0_included(self, run):
        check_training(run(planned(3, (0, die), (1, die)), 2, 3), 3, faults=2)

    def test_a_worker_that_leaves_on_sigterm_is_no_failure(self, run):
        check_training(run(planned(3, (0, give_notice)), 2, 3, reset_limit=0), 3, faults=1)

    def test_ranks_can_save_when_a_failure_passes_the_reset_limit(self, run, marks):
        def function():
            hvd.init()

            @hvd.elastic.run
            def loop(state):
                hvd.barrier()
                if (hvd.rank(), hvd.size()) == (1, 3):
                    die()
                while True:
                    state.commit()
                    time.sleep(0.05)

            try:
                loop(hvd.elastic.ObjectState())
            finally:
                time.sleep(0.5)
                (marks / os.environ["RANK"]).touch()

        with pytest.raises(hvd.RoundelError, match=r"(?s)rank 1 .* than reset_limit=0 allows"):
            run(function, 2, 3, reset_limit=0)
        assert sorted(each.name for each in marks.iterdir()) == ["0", "2"]

    def test_an_exception_on_one_worker_is_outlived(self, run):
        check_training(run(planned(3, (1, raise_key_error)), 3, 3), 3, faults=1)

    def test_an_exception_that_recurs_reaches_the_caller(self, run):
        with pytest.raises(KeyError, match="no such shard") as caught:
            run(functools.partial(fail_in_every_group, 2, raise_key_error), 3, 3)
        assert "roundel: rank 2 (" in full_text_of(caught.value)
        assert "in raise_key_error" in full_text_of(caught.value)

    def test_an_exception_on_all_workers_reaches_the_caller(self, run):
        with pytest.raises(KeyError, match="no such shard"):
            run(functools.partial(fail_in_every_group, None, raise_key_error), 2, 3)

    def test_too_few_workers_at_the_start_is_a_timeout(self, run):
        with pytest.raises(TimeoutError, match="needs 6 workers, but has had too few for 1 s"):
            run(planned(6), SLOTS + 1, SLOTS + 1, timeout=1)

    def test_the_job_starts_over_when_rank_0_dies_before_the_first_group(self, run, marks):
        def function():
            if os.environ["RANK"] == "0" and not (marks / "secret").exists():
                (marks / "secret").write_text(os.environ["ROUNDEL_SECRET"])
                die()
            return train(3)

        results = run(function, 3, 3)
        check_training(results, 3, faults=0)
        assert results[0]["variables"]["ROUNDEL_SECRET"] != (marks / "secret").read_text()

    def test_a_replacement_that_comes_too_late_is_ended_and_has_no_result(self, run, marks):
        def function():
            result = lose_one_of_three()
            wait_until((marks / "newcomer").exists)
            return result

        results = run(functools.partial(hold_back_newcomers, marks, function), 2, 3)
        assert results == [[0, 2], [1, 2]]
