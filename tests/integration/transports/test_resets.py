"""A firewall's resets kill no rank, and split no job: see docs/guide/networks.md."""

import os
import signal
import threading
import time

import pytest
from daemons import wait_until
from elastic import ENDLESS, follow_all, kill
from harness import TIMEOUT
from namespaces import SpreadJob, address, network, unread_bytes
from scenarios import assert_says

RESET = "meta l4proto tcp tcp flags & rst == 0 reject with tcp reset"
LARGE = 2_000_000


@pytest.fixture(scope="module")
def hosts():
    with network(3) as made:
        yield made


def summing(hosts, count=LARGE, placement=(0, 1, 2), **variables):
    return SpreadJob(hosts, placement, "scenario", "checked_sums", count, **variables)


def run_until_steady(job):
    assert {rank.read_line() for rank in job.start_all()} == {"running"}


def count_opened(host):
    """The kernel's count of connections that a host has dialled or accepted."""
    with open(f"/proc/{host.holder.pid}/net/snmp") as lines:
        names, values = (line.split() for line in lines if line.startswith("Tcp:"))
    return sum(int(values[names.index(each)]) for each in ("ActiveOpens", "PassiveOpens"))


def finish(job):
    job.ranks[0].resume()
    assert set(job.finish()) == {"all sums were right"}


@pytest.mark.parametrize(
    "victim, count, variables",
    [
        (2, LARGE, {}),
        (0, LARGE, {"ROUNDEL_ENCRYPT": 0}),
        (1, 2, {}),
        pytest.param(0, LARGE, {"ROUNDEL_CONNECTIONS": 1}, marks=pytest.mark.full),
    ],
    ids=["large", "clear", "small", "one_connection"],
)
def test_a_job_outlasts_resets_of_every_connection_of_a_host(hosts, victim, count, variables):
    with summing(hosts, count, **variables) as job:
        run_until_steady(job)
        before = count_opened(hosts[victim])
        hosts[victim].apply_for(0.5, RESET)
        finish(job)
    assert count_opened(hosts[victim]) > before


@pytest.mark.parametrize("hook", ["input", "output"])
@pytest.mark.parametrize("one_in", [300, pytest.param(30, marks=pytest.mark.full)])
def test_resets_at_random_packets_leave_every_sum_right(hosts, hook, one_in):
    """Only one end hears of each, and some hit a handshake or bytes that are being sent again."""
    with summing(hosts, 200_000, ROUNDEL_TIMEOUT=8) as job:
        run_until_steady(job)
        before = count_opened(hosts[1])
        with hosts[1].firewall(f"numgen random mod {one_in} == 0 {RESET}", hooks=[hook]):
            wait_until(
                lambda: (
                    count_opened(hosts[1]) > before + 40
                    or any(rank.process.poll() is not None for rank in job.ranks)
                ),
                [],
            )
        finish(job)


@pytest.mark.full
def test_a_rank_that_waits_for_a_first_connection_outlasts_two_brief_resets(hosts):
    """Its call is idle, so only a keepalive meets the second, 1 s after the first has ended."""
    with SpreadJob(hosts, [0, 1, 2], "scenario", "ordered_sum_on_demand", ROUNDEL_TIMEOUT=4) as job:
        assert {rank.read_line() for rank in job.start_all()} == {"joined"}
        between = f"ip daddr {address(2)} {RESET}"
        begin = threading.Timer(0.15, job.ranks[1].resume)
        begin.start()
        hosts[1].apply_for(0.4, between)
        time.sleep(0.7)
        hosts[1].apply_for(0.6, between)
        begin.join()
        job.ranks[0].resume()
        job.ranks[2].resume()
        job.finish()


def test_resets_that_go_on_are_a_loss_that_names_both_causes(hosts):
    with summing(hosts) as job:
        run_until_steady(job)
        with hosts[2].firewall(RESET):
            messages = job.finish()
    for each in messages[:2]:
        assert_says(each, "lost rank 2 (node2)", "or else a firewall has reset every connection")


def test_a_killed_leader_is_blamed_and_not_the_rank_below_it_that_ends_first(hosts):
    """It leaves a heartbeat unread, so rank 0 sees a reset, and takes 0.75 s over that."""
    with SpreadJob(hosts, [0, 1, 1], "scenario", "wait_for_data_from_rank_2") as job:
        run_until_steady(job)
        leader, *others = (job.ranks[rank] for rank in (1, 0, 2))
        leader.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, leader.process.pid, os.WSTOPPED)
        wait_until(lambda: any(unread_bytes(leader.process)), [])
        leader.process.kill()
        messages = [rank.finish() for rank in others]
    assert [each for each in messages if "lost rank 1 (node1)" not in each] == []


def test_a_cut_between_two_ranks_that_both_reach_rank_0_is_named(hosts):
    with summing(hosts, 200_000, ROUNDEL_TIMEOUT=4) as job:
        run_until_steady(job)
        with hosts[1].firewall(f"ip saddr {address(2)} drop", f"ip daddr {address(2)} drop"):
            messages = job.finish()
    for each in messages:
        assert_says(each, "rank 1 (node1)", "rank 2 (node2)", "has answered nothing for 4 s")


@pytest.mark.full
def test_a_cut_before_the_first_connection_is_named_too(hosts):
    with (
        hosts[1].firewall(f"ip saddr {address(2)} drop", f"ip daddr {address(2)} drop"),
        summing(hosts, ROUNDEL_TIMEOUT=2) as job,
    ):
        job.start_all()
        assert all("timed out" in each for each in job.finish())


def elastic_job(hosts, placement):
    return SpreadJob(hosts, placement, "elastic_trainer", *ENDLESS, ROUNDEL_MIN_RANKS=1)


def test_an_elastic_job_keeps_its_group_through_brief_resets(hosts):
    with elastic_job(hosts, [0, 1, 2]) as job:
        watch = follow_all(job)
        watch.trains(3)
        hosts[0].apply_for(0.5, RESET)
        for _ in range(2):
            watch.trains(3)
        assert len(watch.epochs) == 1
        watch.check()


@pytest.mark.parametrize(
    "placement, cut", [([0, 1, 2], 0), pytest.param([0, 0, 1, 1], 1, marks=pytest.mark.full)]
)
def test_only_one_side_of_a_firewall_that_resets_goes_on(hosts, placement, cut):
    with elastic_job(hosts, placement) as job:
        watch = follow_all(job)
        watch.trains(len(placement))
        minority = [rank.process for rank, at in zip(job.ranks, placement) if at == cut]
        with hosts[cut].firewall(f"iifname != lo oifname != lo {RESET}"):
            watch.group(2, without=[each.pid for each in minority])
            # The other side has had as long to go on.
            time.sleep(1)
            watch.trains(2)
            assert len(watch.epochs) == 2
        assert {each.wait(TIMEOUT) for each in minority} == {75}
        watch.check()


def test_one_survivor_goes_on_after_the_others_have_exited_on_their_hosts(hosts):
    with elastic_job(hosts, [0, 1, 2]) as job:
        watch = follow_all(job)
        watch.trains(3)
        killed = kill(*watch.epochs[0].processes[:2])
        watch.group(1, without=killed)
        watch.trains(1)
        assert "left out" not in job.ranks[2].errors()
        watch.check()
