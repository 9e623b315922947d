"""A rank that dies in any collective is named by every survivor."""

import signal

import pytest
from ranks import each_transport
from scenarios import assert_says, rank_named, scenario_job

UNDER_WAY = [
    "allgather",
    "alltoall",
    "reduce_scatter",
    "reduce",
    "send",
    "sparse",
    "allreduce:adasum",
    "allreduce:ordered",
    "allreduce:urgent",
]


def kill_and_expect_blame(job, victim):
    survivors = job.start_all()
    assert [rank.read_line() for rank in survivors] == ["running"] * job.size
    survivors.pop(victim).process.kill()
    for rank in survivors:
        assert_says(rank.finish(), f"lost {rank_named(victim)}")


@each_transport
@pytest.mark.parametrize("victim", [pytest.param(0, marks=pytest.mark.full), 2])
@pytest.mark.parametrize("words", UNDER_WAY)
def test_a_rank_killed_during_transfers_is_named(words, victim, transport):
    with scenario_job(4, transport, "endless_collective", words) as job:
        kill_and_expect_blame(job, victim)


@each_transport
@pytest.mark.parametrize("wait", ["join", "receive", "set"])
def test_a_rank_killed_while_the_others_wait_for_it_is_named(wait, transport):
    with scenario_job(4, transport, "wait_for_the_dead", wait) as job:
        kill_and_expect_blame(job, 2)


@each_transport
@pytest.mark.parametrize("collective", ["allgather", "alltoall", "reduce_scatter", "sparse"])
def test_a_rank_that_dies_in_its_allocator_is_named(collective, transport):
    with scenario_job(4, transport, "death_in_allocator", collective) as job:
        survivors = job.start_all()
        survivors.pop(2).finish(-signal.SIGKILL)
        for rank in survivors:
            assert_says(rank.finish(), f"lost {rank_named(2)}")
