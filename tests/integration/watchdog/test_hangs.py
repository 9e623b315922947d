"""Frozen, late and diverged ranks are told apart, and none of them hangs a job in silence.

The limits here are short, so a sleep stands for the long time that they measure.
"""

import contextlib
import os
import re
import signal
import time

import pytest
from daemons import wait_until
from namespaces import SpreadJob, network
from ranks import Job, each_transport
from scenarios import assert_says, rank_named, run_scenario

pytestmark = pytest.mark.no_asan

TIMEOUT = 2


def scenario_job(size, transport, *words, **variables):
    return Job(size, "scenario", *words, ROUNDEL_TRANSPORT=transport, **variables)


def start(job, *lines):
    """Starts the ranks, and reads the first line of each."""
    ranks = job.start_all()
    assert {rank.read_line() for rank in ranks} <= set(lines)
    return list(ranks)


def freeze(*ranks):
    for rank in ranks:
        rank.process.send_signal(signal.SIGSTOP)
    for rank in ranks:
        os.waitpid(rank.process.pid, os.WUNTRACED)


def wait_for_log(rank, words):
    deadline = time.monotonic() + 120
    while words not in rank.errors():
        assert time.monotonic() < deadline and rank.process.poll() is None, rank.errors()
        time.sleep(0.02)


@each_transport
@pytest.mark.parametrize("victim, count", [(0, 2), (2, 2_000_000)])
def test_a_frozen_rank_is_warned_of_then_lost_and_told_so_if_it_wakes(victim, count, transport):
    with scenario_job(3, transport, "until_timeout", count, ROUNDEL_TIMEOUT=TIMEOUT) as job:
        ranks = start(job, "running")
        frozen = ranks.pop(victim)
        freeze(frozen)
        for rank in ranks:
            assert_says(
                rank.finish(), '"big"', f"lost {rank_named(victim)}", "frozen", "ROUNDEL_TIMEOUT"
            )
        assert f"{rank_named(victim)} has been silent for" in ranks[0].errors()

        frozen.process.send_signal(signal.SIGCONT)
        assert f"lost {rank_named(victim)}" in frozen.read_line()


def test_a_host_whose_link_drops_packets_is_lost():
    placement = [0, 0, 1, 1, 2]
    with (
        network(3) as hosts,
        SpreadJob(
            hosts, placement, "scenario", "until_timeout", 100_000, ROUNDEL_TIMEOUT=TIMEOUT
        ) as job,
    ):
        ranks = start(job, "running")
        hosts[1].cut_off()
        # A connection for data and the heartbeats have one timeout, so either may be first.
        for rank in (0, 1, 4):
            assert re.search(r"rank [23] \(node1\): it is .*cut off", ranks[rank].finish())
        for rank in (2, 3):
            assert re.search(r"rank [014] \(node[02]\): it is .*cut off", ranks[rank].finish())


@each_transport
def test_a_rank_that_wakes_in_time_carries_on(transport):
    with scenario_job(3, transport, "slow_step", ROUNDEL_TIMEOUT=2 * TIMEOUT) as job:
        first, frozen, last = start(job, "waiting", "computing")
        freeze(frozen)
        wait_for_log(first, "has been silent")
        frozen.process.send_signal(signal.SIGCONT)
        wait_for_log(first, f"{rank_named(1)} answers again")
        last.resume()
        job.finish()


@each_transport
@pytest.mark.parametrize("is_suspended", [False, True], ids=["slow", "whole job suspended"])
def test_a_long_wait_is_not_a_death(is_suspended, transport):
    with scenario_job(3, transport, "slow_step", ROUNDEL_TIMEOUT=1) as job:
        ranks = start(job, "waiting", "computing")
        if is_suspended:
            freeze(*ranks)
        time.sleep(3)
        for rank in ranks:
            rank.process.send_signal(signal.SIGCONT)
        ranks[-1].resume()
        job.finish()


@each_transport
@pytest.mark.parametrize(
    "way, subject",
    [("many", 'barrier "loss"'), ("ordered", 'ordered barrier "loss"'), ("join", "join")],
)
def test_a_rank_that_never_submits_is_named_and_then_fails_the_job(way, subject, transport):
    with scenario_job(4, transport, "never_submits", way, ROUNDEL_STALL_TIMEOUT=1.5) as job:
        ranks = job.start_all()
        idle = ranks[2]
        messages = [rank.read_line() for rank in ranks if rank is not idle]
        assert idle.read_line() == "idle"
        idle.resume()
        messages.append(idle.read_line())
        job.finish()
        log = ranks[0].errors()

    reason = f'for {rank_named(2)}, which is alive and has submitted nothing since barrier "start"'
    for message in (*messages, log.splitlines()[0]):
        assert_says(message, "has waited", reason, "1.5 s (ROUNDEL_STALL_TIMEOUT)")
        assert subject in message or way == "join"
        assert len(message) < 400
    assert way != "many" or 'barrier "gradient 1" and 997 more' in log


def test_a_stall_names_a_rank_that_does_not_answer_the_status_query():
    with scenario_job(3, "shm", "slow_step", ROUNDEL_STALL_TIMEOUT=3, ROUNDEL_TIMEOUT="1h") as job:
        first, _, last = start(job, "waiting", "computing")
        freeze(last)
        wait_for_log(first, f"there is no answer from {rank_named(2)}")


@each_transport
def test_a_rank_that_freezes_in_a_transfer_does_not_hold_up_a_shutdown(transport):
    with scenario_job(3, transport, "shutdown_past_the_frozen", ROUNDEL_TIMEOUT=TIMEOUT) as job:
        *others, frozen = job.start_all()
        os.waitpid(frozen.process.pid, os.WUNTRACED)
        others[1].resume()
        for rank in others:
            assert_says(rank.finish().removeprefix("submitted\n"), f"{TIMEOUT} s (ROUNDEL_TIMEOUT)")


@each_transport
@pytest.mark.parametrize("way", ["plain", "ordered", "callback"])
def test_ranks_that_block_on_different_names_are_found_to_have_diverged(way, transport):
    with scenario_job(4, transport, "diverged", way, ROUNDEL_STALL_TIMEOUT=2) as job:
        ranks = start(job, "blocking")
        messages = [*job.finish(), ranks[0].errors().splitlines()[0]]
    odd = f'{rank_named(1)} waits for {"ordered " * (way == "ordered")}barrier "only on 1"'
    for message in messages:
        assert_says(message, "diverged", 'ranks 0, 2-3 wait for barrier "loss"', odd)


def test_a_report_stays_short_when_every_rank_of_several_hosts_differs():
    placement = [0, 0, 0, 1, 1, 1, 2, 2, 2]
    with (
        network(3) as hosts,
        SpreadJob(hosts, placement, "scenario", "diverged", "all", ROUNDEL_STALL_TIMEOUT=2) as job,
    ):
        start(job, "blocking")
        for message in job.finish():
            assert_says(message, 'rank 3 (node1) waits for barrier "only on 3"', "5 more ranks")


def test_ranks_that_are_not_blocked_have_not_diverged():
    with scenario_job(3, "shm", "submitted_in_other_orders") as job:
        ranks = start(job, "computing")
        time.sleep(5)
        for rank in ranks:
            rank.resume()
        job.finish()
        assert ranks[0].errors() == ""


def test_a_join_and_a_receive_may_outlast_the_stall_timeout_while_the_others_work():
    run_scenario(3, "shm", "long_join", 250, ROUNDEL_STALL_TIMEOUT=1)


def test_a_wait_that_may_last_for_ever_is_still_reported():
    variables = {"HOROVOD_STALL_CHECK_TIME_SECONDS": 0.2, "HOROVOD_STALL_SHUTDOWN_TIME_SECONDS": 0}
    with scenario_job(4, "shm", "never_submits", "many", **variables) as job:
        first = job.start_all()[0]
        wait_until(lambda: first.errors().endswith("\n"), [])
        warning = first.errors().splitlines()[0]
        assert_says(warning, "has waited", rank_named(2))
        assert "becomes an error" not in warning


def test_the_host_can_take_over_the_log():
    with scenario_job(3, "shm", "own_logger", ROUNDEL_STALL_TIMEOUT=1, ROUNDEL_LOG="info") as job:
        first, *others = job.start_all()
        joined, late = first.finish().split("\n")[:2]
        assert joined.startswith("mine 2 roundel: rank 0") and "has joined" in joined
        assert late.startswith('mine 1 roundel: barrier "alone" has waited')
        assert "for ranks 1-2, which are alive" in late
        assert first.errors() == ""
        for rank in others:
            rank.resume()
            rank.finish()


@contextlib.contextmanager
def lasting(start, least, most):
    yield
    assert least <= time.monotonic() - start <= most


@pytest.mark.full
@pytest.mark.unsanitized
@each_transport
def test_the_default_deadlines(transport):
    """These are promises about time, so here the clock is the thing under test."""
    with (
        scenario_job(3, transport, "endless", 8_000_000) as dead,
        scenario_job(3, transport, "slow_step") as frozen,
        scenario_job(3, transport, "diverged") as diverged,
        scenario_job(3, transport, "slow_step") as late,
    ):
        victim, *survivors = start(dead, "running")
        with lasting(time.monotonic(), 0, 1):
            victim.process.kill()
            assert all("lost rank 0" in rank.read_line() for rank in survivors)

        start(frozen, "waiting", "computing")
        start(late, "waiting", "computing")
        start(diverged, "blocking")
        freeze(frozen.ranks[2])
        began = time.monotonic()
        with lasting(began, 2, 5):
            wait_for_log(diverged.ranks[0], "diverged")
        with lasting(began, 4, 6):
            wait_for_log(frozen.ranks[0], "silent for 5 s")
        with lasting(began, 29, 31):
            assert "silent for 30 s" in frozen.ranks[1].finish(1) + frozen.ranks[1].errors()
        with lasting(began, 59, 63):
            wait_for_log(late.ranks[0], "has waited 6")
            assert all("the limit is 60 s" in message for message in diverged.finish())
        assert "this becomes an error at 1800 s" in late.ranks[0].errors()
        late.ranks[2].resume()
        late.finish()
