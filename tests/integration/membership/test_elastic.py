"""Jobs that outlive their ranks, started by hand: see docs/guide/elastic.md."""

import signal
import time

import pytest
from devices import WITH_NCCL, needs_the_build
from elastic import ENDLESS, follow_all, kill
from harness import TIMEOUT
from namespaces import SpreadJob, network
from ranks import Job, each_transport, run_job

NOT_IN_THE_JOB = 75
SHORT_TIMEOUT = 2


def elastic_job(size, fewest=1, **variables):
    return Job(size, "elastic_trainer", *ENDLESS, ROUNDEL_MIN_RANKS=fewest, **variables)


def rank_of(job, process):
    return next(rank for rank in job.ranks if rank.process.pid == process)


def test_without_faults_it_computes_what_a_fixed_job_does():
    fixed = run_job(3, "elastic_trainer", 100)
    elastic = run_job(3, "elastic_trainer", 100, ROUNDEL_MIN_RANKS=3)
    assert len({output.splitlines()[-1] for output in fixed + elastic}) == 1


@each_transport
@pytest.mark.parametrize("victims", [(0, 0, 0), (3, 1, 1)], ids=["sequencers", "others"])
def test_ranks_are_killed_down_to_the_last(victims, transport):
    with elastic_job(4, ROUNDEL_TRANSPORT=transport) as job:
        watch = follow_all(job)
        epoch = watch.group(4)
        for victim in victims:
            watch.trains(len(epoch.processes))
            killed = kill(epoch.processes[victim])
            epoch = watch.group(len(epoch.processes) - 1, without=killed)
        watch.trains(1)
        watch.check()


@each_transport
@pytest.mark.parametrize("milliseconds", [0, 2, 10])
def test_a_second_rank_dies_during_the_recovery(milliseconds, transport):
    with elastic_job(5, ROUNDEL_TRANSPORT=transport) as job:
        watch = follow_all(job)
        first, second, *_ = watch.group(5).processes
        watch.trains(5)
        kill(first)
        time.sleep(milliseconds / 1000)
        kill(second)
        watch.group(3, without=[first, second])
        watch.trains(3)
        watch.check()


@pytest.mark.parametrize(("victim", "transport"), [(0, "shm"), (2, "tcp")])
def test_a_frozen_rank_is_left_out_and_refused_when_it_wakes(victim, transport):
    with elastic_job(3, ROUNDEL_TRANSPORT=transport, ROUNDEL_TIMEOUT=SHORT_TIMEOUT) as job:
        watch = follow_all(job)
        frozen = watch.group(3).processes[victim]
        watch.trains(3)
        kill(frozen, number=signal.SIGSTOP)
        later = watch.group(2, without=[frozen])
        kill(frozen, number=signal.SIGCONT)
        assert rank_of(job, frozen).process.wait(TIMEOUT) == NOT_IN_THE_JOB
        assert "without this process" in rank_of(job, frozen).errors()
        watch.trains(2)
        assert watch.epochs[-1] == later
        assert f"RANK {victim} on 127.0.0.1 is frozen" in rank_of(job, later.processes[0]).errors()
        watch.check()


@pytest.mark.parametrize(
    ("placement", "lost_host"),
    [pytest.param([0, 1, 1], 0, marks=pytest.mark.full), ([0, 0, 1, 1], 1)],
    ids=["minority", "tie"],
)
def test_only_one_side_of_a_partition_goes_on(placement, lost_host):
    settings = {"ROUNDEL_MIN_RANKS": 1, "ROUNDEL_TIMEOUT": SHORT_TIMEOUT}
    with (
        network(2) as hosts,
        SpreadJob(hosts, placement, "elastic_trainer", *ENDLESS, **settings) as job,
    ):
        watch = follow_all(job)
        whole = watch.group(len(placement))
        watch.trains(len(placement))
        hosts[lost_host].cut_off()
        minority = [job.ranks[i] for i, host in enumerate(placement) if host == lost_host]
        majority = watch.group(2, without=[rank.process.pid for rank in minority])
        deadline = time.monotonic() + TIMEOUT
        while not all("it takes more than half" in rank.errors() for rank in minority):
            assert time.monotonic() < deadline, minority[0].errors()
            time.sleep(0.1)
        watch.trains(2)
        assert watch.epochs[-2:] == [whole, majority]
        watch.check()


def test_below_the_minimum_it_waits_for_a_newcomer_who_gets_the_state():
    with elastic_job(3, fewest=3) as job:
        watch = follow_all(job)
        first = watch.group(3)
        watch.trains(3)
        killed = kill(first.processes[0])
        watch.follow(job.start(3, WORLD_SIZE=4, ROUNDEL_JOIN_HOSTS="127.0.0.1").process.stdout)
        assert watch.group(after=first) == watch.group(3, without=killed)
        watch.trains(3)
        watch.check()


@pytest.mark.full
def test_the_wait_for_newcomers_outlasts_the_time_in_which_none_is_admitted():
    with elastic_job(3, fewest=3, ROUNDEL_TIMEOUT=2, ROUNDEL_START_TIMEOUT=5) as job:
        watch = follow_all(job)
        frozen = kill(watch.group(3).processes[2], number=signal.SIGSTOP)
        time.sleep(3)
        watch.follow(job.start(3, WORLD_SIZE=4, ROUNDEL_JOIN_HOSTS="127.0.0.1").process.stdout)
        watch.group(3, without=frozen)


def test_below_the_minimum_it_gives_up_in_the_end():
    with elastic_job(3, fewest=3, ROUNDEL_START_TIMEOUT=3) as job:
        watch = follow_all(job)
        lost, *others = watch.group(3).processes
        kill(lost)
        assert {rank_of(job, each).process.wait(TIMEOUT) for each in others} == {1}
        assert any("fewer than 3 ranks" in rank_of(job, each).errors() for each in others)


@pytest.mark.parametrize("leaver", [0, 2])
def test_a_rank_with_notice_leaves_at_a_commit(leaver):
    with elastic_job(3) as job:
        watch = follow_all(job)
        process = watch.group(3).processes[leaver]
        watch.trains(3)
        kill(process, number=signal.SIGTERM)
        watch.group(2, without=[process])
        assert rank_of(job, process).process.wait(TIMEOUT) == NOT_IN_THE_JOB
        assert not any("lost rank" in rank.errors() for rank in job.ranks)
        watch.trains(2)
        watch.check()


@needs_the_build
@pytest.mark.parametrize("victim", [0, 1])
def test_nccl_communicators_are_made_again(victim):
    settings = {"ROUNDEL_MIN_RANKS": 2, "ROUNDEL_MODULES": WITH_NCCL}
    with Job(4, "double_scenario", "device_recovers", victim, **settings) as job:
        ranks = job.start_all()
        codes = [rank.process.wait(TIMEOUT) for rank in ranks]
        assert sorted(codes) == [-9, -9, 0, 0], [rank.errors() for rank in ranks]
        assert ranks[codes.index(0)].finish() == "4:nccl 3:nccl 2:nccl "


def test_a_newcomer_with_another_secret_stays_outside():
    with elastic_job(3) as job:
        watch = follow_all(job)
        first = watch.group(3)
        outsider = job.start(
            3, WORLD_SIZE=4, ROUNDEL_JOIN_HOSTS="127.0.0.1", ROUNDEL_SECRET="x" * 32
        )
        outsider.finish(1)
        assert "has another" in outsider.errors()
        assert watch.epochs[-1] == first


def test_a_fixed_job_says_how_to_make_it_elastic():
    with Job(3, "elastic_trainer", *ENDLESS) as job:
        watch = follow_all(job)
        kill(watch.group(3).processes[1])
        assert job.ranks[0].process.wait(TIMEOUT) == 1
        assert "roundel run --min-np" in job.ranks[0].errors()


def test_under_mpi_it_is_refused():
    with elastic_job(1, ROUNDEL_TRANSPORT="mpi") as job:
        job.start(0).finish(1)
        assert "under MPI cannot be elastic" in job.ranks[0].errors()
