"""A supervisor starts a dead rank again with its old variables: see docs/guide/elastic.md."""

import contextlib
import signal

import pytest
from daemons import wait_until
from elastic import ENDLESS, JOINED, follow_all, kill
from harness import TIMEOUT
from namespaces import SpreadJob, address, network, tool
from ranks import Job
from scenarios import assert_says

NOT_IN_THE_JOB = 75
SETTINGS = {"ROUNDEL_MIN_RANKS": 1, "ROUNDEL_TIMEOUT": 2}


@contextlib.contextmanager
def job_on(placement, **variables):
    """Without a placement, the job stays on loopback."""
    if placement is None:
        with Job(4, "elastic_trainer", *ENDLESS, **SETTINGS | variables) as job:
            yield job
        return
    with (
        network(max(placement) + 1) as hosts,
        SpreadJob(hosts, placement, "elastic_trainer", *ENDLESS, **SETTINGS | variables) as job,
    ):
        yield job


def start(job, watch, rank, **keywords):
    process = job.start(rank, **keywords).process
    watch.follow(process.stdout)
    return process.pid


def lose(job, watch, *ranks):
    """Kills first processes, and waits until the job goes on without them."""
    size = len(watch.epochs[-1].processes) - len(ranks)
    killed = kill(*(job.ranks[rank].process.pid for rank in ranks))
    watch.group(size, after=watch.epochs[-1], without=killed)
    watch.trains(size)


def assert_one_job(watch, size):
    watch.wait(lambda: len(watch.epochs[-1].processes) == size)
    watch.trains(size)
    watch.check()
    # A second job would count its epochs from 1 again.
    places = [(epoch, rank) for epoch, rank, *_ in JOINED.findall(watch.text)]
    assert len(set(places)) == len(places), watch.text


@pytest.mark.parametrize(
    "placement", [None, [0, 1, 2, 3], pytest.param([0, 0, 1, 1], marks=pytest.mark.full)], ids=str
)
def test_ranks_0_and_1_are_restarted_in_turn(placement):
    with job_on(placement) as job:
        watch = follow_all(job)
        watch.trains(4)
        for rank in 0, 1:
            lose(job, watch, rank)
            start(job, watch, rank)
            assert_one_job(watch, 4)


@pytest.mark.parametrize("placement", [None, [0, 0, 0, 1]], ids=str)
def test_a_majority_of_restarts_still_joins_the_one_survivor(placement):
    with job_on(placement) as job:
        watch = follow_all(job)
        watch.trains(4)
        kill(*(rank.process.pid for rank in job.ranks[:3]))
        restarted = [start(job, watch, rank) for rank in range(3)]
        watch.wait(lambda: set(restarted) <= set(watch.epochs[-1].processes))
        assert_one_job(watch, 4)


@pytest.mark.full
@pytest.mark.parametrize("placement", [[0, 0, 1], [0, 1, 2]], ids=str)
def test_a_rank_rejoins_while_rank_0_stays_away(placement):
    with job_on(placement) as job:
        watch = follow_all(job)
        watch.trains(3)
        lose(job, watch, 0, 1)
        start(job, watch, 1)
        assert_one_job(watch, 2)


@pytest.mark.full
def test_rank_0_comes_back_at_another_address_under_its_name(tmp_path):
    names = tmp_path / "hosts"
    names.write_text(f"{address(0)} first.test\n")
    script = f'{tool("mount")} --bind {names} /etc/hosts && exec "$@"'
    with_names = tool("unshare"), "--mount", "sh", "-c", script, "sh"
    variables = SETTINGS | {"MASTER_ADDR": "first.test"}
    with (
        network(4) as hosts,
        SpreadJob(hosts, [0, 1, 2], "elastic_trainer", *ENDLESS, **variables) as job,
    ):
        job.start_all = lambda: [job.start(rank, with_names) for rank in range(3)]
        watch = follow_all(job)
        watch.trains(3)
        names.write_text("")
        lose(job, watch, 0)
        job.places[0] = hosts[3]
        start(job, watch, 0, prefix=with_names)
        wait_until(lambda: "still waiting for a name" in job.ranks[-1].errors(), [])
        names.write_text(f"{address(3)} first.test\n")
        assert_one_job(watch, 3)


@pytest.mark.full
def test_a_job_that_was_created_in_a_partition_gives_way_to_the_older_one():
    with job_on([0, 1, 2]) as job:
        watch = follow_all(job)
        watch.trains(3)
        lose(job, watch, 0)
        job.places[0].cut_off()
        alone = job.start(0)
        assert "rank 0 of 1" in alone.read_line()
        job.places[0].reconnect()
        alone.finish(NOT_IN_THE_JOB)
        assert "start the process again" in alone.errors()
        start(job, watch, 0)
        assert_one_job(watch, 3)


@pytest.mark.full
def test_a_restart_waits_for_survivors_that_are_in_a_long_step():
    with Job(3, "elastic_trainer", 10**9, 8000, ROUNDEL_MIN_RANKS=1) as job:
        watch = follow_all(job)
        watch.says("step 0 total")
        killed = kill(job.ranks[1].process.pid)
        start(job, watch, 1, ROUNDEL_START_TIMEOUT=4)
        watch.group(3, without=killed)


def test_a_rank_of_an_earlier_job_wakes_beside_a_new_one():
    with job_on(None, ROUNDEL_START_TIMEOUT=20) as earlier, job_on(None) as later:
        watch = follow_all(earlier)
        watch.trains(4)
        *others, leftover = (rank.process.pid for rank in earlier.ranks)
        kill(leftover, number=signal.SIGSTOP)
        kill(*others)
        later.variables = earlier.variables
        new = follow_all(later)
        first = new.group(4)
        kill(leftover, number=signal.SIGCONT)
        new.trains(4)
        lose(later, new, 3)
        start(later, new, 3)
        assert_one_job(new, 4)
        assert all(leftover not in epoch.processes for epoch in [first, *new.epochs])


def test_a_new_job_with_another_command_starts_beside_what_is_left_of_an_earlier_one():
    with job_on(None) as earlier, Job(4, "elastic_trainer", 100) as later:
        watch = follow_all(earlier)
        watch.trains(4)
        lose(earlier, watch, 0, 1, 2)
        later.variables = earlier.variables
        later.start_all()
        assert all("of 4, " in each and "from step 0" in each for each in later.finish())
        watch.trains(1)
        assert len(watch.epochs[-1].processes) == 1


@pytest.mark.parametrize(
    "rank, variables, words",
    [
        (0, {}, "its rank 0 was started with another command"),
        (0, {"WORLD_SIZE": 5}, "another WORLD_SIZE"),
        (2, {}, "has a process with RANK 2 already"),
    ],
)
def test_a_process_that_does_not_fit_is_told_why(rank, variables, words):
    with job_on(None) as job:
        watch = follow_all(job)
        watch.trains(4)
        lose(job, watch, 0)
        job.command += ("more",) if "command" in words else ()
        outsider = job.start(rank, ROUNDEL_START_TIMEOUT=1, **variables)
        assert outsider.process.wait(TIMEOUT) == 1
        assert_says(outsider.errors().strip(), words)
        assert len(watch.epochs[-1].processes) == 3
