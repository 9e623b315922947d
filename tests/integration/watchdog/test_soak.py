"""Many jobs that each lose a rank at a random moment, and jobs that live long."""

import os
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from ranks import Job, each_transport
from scenarios import assert_says, rank_named, run_scenario

pytestmark = [pytest.mark.full, pytest.mark.unsanitized]

SEEDS = range(500)
BATCH = 50
# A job with a stopped rank spends most of its time waiting for the timeout.
AT_ONCE = 8
TIMEOUT = 2
# Enough to run each collective once or twice on a busy machine.
LONGEST_DELAY = 0.25


def is_empty(process_group):
    try:
        os.killpg(process_group, 0)
    except ProcessLookupError:
        return True
    return False


def lose_a_rank(seed):
    generator = random.Random(seed)
    size = generator.choice([3, 4])
    victim = generator.randrange(size)
    number = generator.choice([signal.SIGKILL, signal.SIGSTOP])
    variables = {"ROUNDEL_TRANSPORT": generator.choice(["shm", "tcp"]), "ROUNDEL_TIMEOUT": TIMEOUT}

    with Job(size, "scenario", "all_collectives_forever", seed, **variables) as job:
        # Each leads a process group, which would hold anything that it had left behind.
        survivors = [job.start(rank, prefix=["setsid"]) for rank in range(size)]
        assert [rank.read_line() for rank in survivors] == ["running"] * size
        time.sleep(generator.uniform(0, LONGEST_DELAY))
        target = survivors.pop(victim).process
        target.send_signal(number)
        for rank in survivors:
            message = rank.finish()
            assert f"lost {rank_named(victim)}" in message, (victim, number, variables, message)
            assert_says(message)
        target.kill()
        assert target.wait() == -signal.SIGKILL
        assert all(is_empty(rank.process.pid) for rank in job.ranks)


def problem_with(seed):
    try:
        lose_a_rank(seed)
    except (AssertionError, subprocess.TimeoutExpired) as error:
        return f"seed {seed}: {error}"
    return None


@pytest.mark.parametrize("first", SEEDS[::BATCH])
def test_every_survivor_names_a_rank_that_is_killed_or_stopped_at_any_moment(first):
    files = set(os.listdir("/dev/shm"))
    with ThreadPoolExecutor(AT_ONCE) as pool:
        problems = list(filter(None, pool.map(problem_with, SEEDS[first : first + BATCH])))
    assert not problems, "\n".join(problems)
    assert set(os.listdir("/dev/shm")) <= files


@each_transport
@pytest.mark.parametrize("names", ["new", "repeated"])
def test_a_million_operations_leave_memory_flat(names, transport):
    for output in run_scenario(3, transport, "million_operations", names):
        heaps = [int(line) for line in output.splitlines()]
        assert len(heaps) == 10
        # How many operations meet in a batch varies, and buffers keep the size of the largest.
        assert max(heaps[2:]) < heaps[1] + 2**20
