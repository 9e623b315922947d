"""An elastic job that cannot start or cannot go on says why, and ends."""

import signal

import pytest
from daemons import wait_until
from elastic import ENDLESS, follow_all, kill
from harness import TIMEOUT
from ranks import Job
from scenarios import assert_says

NOT_IN_THE_JOB = 75


def joining(size, **variables):
    return Job(size, "scenario", "join", **{"ROUNDEL_MIN_RANKS": size} | variables)


@pytest.mark.parametrize(
    "variables, words",
    [
        ({"WORLD_SIZE": 1025}, "at most 1024 ranks"),
        ({"MASTER_ADDR": ""}, "needs MASTER_ADDR and MASTER_PORT"),
        ({"MASTER_PORT": ""}, "needs MASTER_ADDR and MASTER_PORT"),
        ({"MASTER_PORT": "many"}, 'MASTER_PORT="many"'),
        ({"RANK": 3}, 'RANK="3"'),
        ({"ROUNDEL_JOIN_HOSTS": ","}, "ROUNDEL_JOIN_HOSTS names no host"),
    ],
)
def test_a_bad_setting_is_named(variables, words):
    with joining(3) as job:
        assert_says(job.start(1, **variables).finish(), words)


def test_a_port_that_is_taken_is_named():
    with joining(3) as job:
        job.holder.listen()
        assert_says(job.start(0).finish(), f"cannot listen on port {job.port} (MASTER_PORT)")


def test_rank_0_gives_up_on_initial_ranks_that_never_come():
    with joining(4, ROUNDEL_MIN_RANKS=3, ROUNDEL_START_TIMEOUT=0.2) as job:
        assert_says(
            job.start(0).finish(), "only 1 of 4 ranks joined", "without ranks 1-3", "needs 3"
        )


def test_an_initial_rank_gives_up_on_a_rank_0_that_never_comes():
    with joining(3, ROUNDEL_START_TIMEOUT=0.2) as job:
        assert_says(job.start(1).finish(), "no job has answered", f"port {job.port}")


def test_a_latecomer_to_a_job_that_is_over_exits():
    with Job(4, "elastic_trainer", ROUNDEL_MIN_RANKS=2, ROUNDEL_JOIN_HOSTS="127.0.0.1") as job:
        latecomer = job.start(3)
        latecomer.finish(NOT_IN_THE_JOB)
        assert f"no job to join at 127.0.0.1 port {job.port}" in latecomer.errors()


def test_a_minority_gives_up_and_names_the_silent():
    limits = {"ROUNDEL_START_TIMEOUT": 3, "ROUNDEL_TIMEOUT": 2}
    with Job(3, "elastic_trainer", *ENDLESS, ROUNDEL_MIN_RANKS=1, **limits) as job:
        watch = follow_all(job)
        survivor, *others = watch.group(3).processes
        kill(*others, number=signal.SIGSTOP)
        (rank,) = (rank for rank in job.ranks if rank.process.pid == survivor)
        assert rank.process.wait(TIMEOUT) == 1
        error = rank.errors().splitlines()[-1]
        assert_says(error, "cannot recover", "no answer from ranks 1-2", "more than half")
        assert watch.epochs[-1].processes == [survivor, *others]


def job_with_a_late_rank(**variables):
    return Job(3, "scenario", "two_epochs", "pause", ROUNDEL_MIN_RANKS=2, **variables)


def test_a_rank_that_is_too_late_in_asking_for_recovery_is_left_out():
    with job_with_a_late_rank(ROUNDEL_START_TIMEOUT=3) as job:
        *others, late = job.start_all()
        assert [rank.finish() for rank in others] == ["2 ranks"] * 2
        assert late.read_line() == "paused"
        late.resume()
        assert_says(late.finish(), "gone on to epoch 2 without this process")


@pytest.mark.full
def test_a_rank_that_holds_up_a_recovery_is_named_and_still_let_in():
    with job_with_a_late_rank() as job:
        first, _, late = job.start_all()
        wait_until(lambda: "waits for rank 2 to ask for recovery" in first.errors(), [])
        assert late.read_line() == "paused"
        late.resume()
        assert job.finish() == ["3 ranks"] * 3


def test_further_groups_and_refused_commits_leave_the_job_as_it_is():
    with Job(3, "scenario", "undisturbed", ROUNDEL_MIN_RANKS=3) as job:
        job.start_all()
        for output in job.finish():
            assert "this process is in the elastic job already" in output
