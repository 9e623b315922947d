"""Jobs on several hosts, which are network namespaces here, and jobs of many ranks."""

import json
import os
import select
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BUILD, SUPPORT, TIMEOUT, environment
from namespaces import SpreadJob, count_connections, network, run_spread
from ranks import Job, each_transport, run_job

# Each rank's host.
PLACEMENTS = {
    "2+2": [0, 0, 1, 1],
    "3+1+2": [0, 0, 0, 1, 2, 2],
    "1+1+1": [0, 1, 2],
    "interleaved": [0, 1, 0, 1, 0],
    "ten hosts": [0, 1, 2, 3, 3, 4, 5, 6, 7, 8, 9],
}
WAYS = {
    **{name: {"ROUNDEL_ALGORITHM": name} for name in ("auto", "latency", "bandwidth", "ring")},
    "tcp": {"ROUNDEL_TRANSPORT": "tcp"},
}
QUICK_WAYS = {
    "2+2": "ring",
    "3+1+2": "auto",
    "1+1+1": "bandwidth",
    "interleaved": "tcp",
    "ten hosts": "latency",
}


@pytest.fixture(scope="module")
def hosts():
    with network(10) as made:
        yield made


def conformance_cases():
    for seed, (placement, way) in enumerate((each, way) for each in PLACEMENTS for way in WAYS):
        marks = [] if QUICK_WAYS[placement] == way else [pytest.mark.full]
        yield pytest.param(placement, way, seed, marks=marks)


@pytest.mark.parametrize("placement, way, seed", list(conformance_cases()))
def test_the_bits_are_those_of_the_reference_across_hosts(hosts, placement, way, seed):
    for output in run_spread(hosts, PLACEMENTS[placement], "conformance", seed, **WAYS[way]):
        assert output.endswith("operations conform")


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_every_collective_works_across_hosts(hosts, placement):
    places = PLACEMENTS[placement]
    assert run_spread(hosts, places, "scenario", "each_collective") == ["done"] * len(places)


@pytest.mark.parametrize("placement", ["3+1+2", "interleaved"])
def test_a_probe_finds_sends_that_wait_at_any_rank_on_its_way(hosts, placement):
    run_spread(hosts, PLACEMENTS[placement], "scenario", "probe_server")


@pytest.mark.parametrize(
    "placement, local",
    [
        ("3+1+2", ["0/3", "1/3", "2/3", "0/1", "0/2", "1/2"]),
        ("interleaved", ["0/3", "0/2", "1/3", "1/2", "2/3"]),
    ],
)
def test_local_rank_and_size_count_the_ranks_of_one_host(hosts, placement, local):
    assert run_spread(hosts, PLACEMENTS[placement], "scenario", "local_place") == local


@pytest.mark.parametrize(
    "placement, option, used",
    [("2+2", "auto", "shm tcp"), ("2+2", "tcp", "tcp"), ("1+1+1", "auto", "tcp")],
)
def test_shared_memory_serves_within_hosts_and_tcp_between(hosts, placement, option, used):
    places = PLACEMENTS[placement]
    outputs = run_spread(hosts, places, "scenario", "transports_in_use", ROUNDEL_TRANSPORT=option)
    assert [output.split() for output in outputs] == [used.split()] * len(places)


@pytest.mark.no_asan
@pytest.mark.no_tsan
@pytest.mark.parametrize("placement", ["1+1+1", "2+2", "3+1+2", "interleaved"])
def test_a_host_sends_no_more_of_a_large_allreduce_than_one_rank_would(hosts, placement):
    places = PLACEMENTS[placement]
    used = hosts[: max(places) + 1]
    size = 12 << 20
    least = size * 2 * (len(used) - 1) / len(used)

    before = [host.sent_bytes() for host in used]
    outputs = run_spread(hosts, places, "scenario", "traffic", size // 4)
    counters = [[int(word) for word in output.split()] for output in outputs]

    for index, host in enumerate(used):
        own = [counted for counted, place in zip(counters, places) if place == index]
        sent, to_network = map(sum, zip(*own))
        assert to_network == pytest.approx(least, rel=0.01)
        assert (sent > to_network) == (len(own) > 1)
        # The link also carries headers, acknowledgements and the odd segment that is sent again.
        assert to_network <= host.sent_bytes() - before[index] < 1.2 * least


def test_each_input_of_a_tiny_allreduce_is_counted_once_for_each_rank_that_gets_it(hosts):
    outputs = run_spread(hosts, PLACEMENTS["3+1+2"], "scenario", "traffic", 2)
    inputs = [[int(word) / 8 for word in output.split()] for output in outputs]
    # Ranks 1 to 4 hang from rank 0, and rank 5 from rank 4.
    assert inputs == [[5 + 5 + 5 + 4, 5 + 4], [1, 0], [1, 0], [1, 1], [2 + 5, 2], [1, 0]]


def test_after_only_a_barrier_leaders_alone_have_connections(hosts):
    with SpreadJob(hosts, [0, 0, 1, 1, 1, 2, 2], "scenario", "rest_after_barrier") as job:
        ranks = job.start_all()
        assert [rank.read_line() for rank in ranks] == ["resting"] * 7
        connected = [index for index, rank in enumerate(ranks) if count_connections(rank.process)]
        assert connected == [0, 2, 5]
        for rank in ranks:
            rank.resume()
        job.finish()


def test_a_mismatch_behind_another_hosts_leader_gives_one_message_everywhere(hosts):
    message = (
        'roundel: allreduce "dense_1/kernel": rank 2 (node1) gave shape [512, 10]; '
        "ranks 0-1, 3-4 gave [256, 10]"
    )
    assert run_spread(hosts, [0, 1, 1, 2, 0], "scenario", "mismatch", "shape") == [message] * 5


@pytest.mark.parametrize("victim", [2, 3], ids=["leader", "follower"])
@pytest.mark.parametrize("count", [2, 2_000_000])
def test_every_survivor_names_a_rank_that_was_killed_on_another_host(hosts, count, victim):
    with SpreadJob(hosts, [0, 0, 1, 1, 1, 2, 2], "scenario", "endless", count) as job:
        ranks = job.start_all()
        assert [rank.read_line() for rank in ranks] == ["running"] * 7
        ranks.pop(victim).process.kill()
        for rank in ranks:
            assert rank.finish().startswith(
                f'roundel: allreduce "big": lost rank {victim} (node1): '
            )


def test_shared_memory_alone_is_refused_across_hosts(hosts):
    with SpreadJob(hosts, PLACEMENTS["2+2"], "roundel", "bench", "barrier") as job:
        ranks = [job.start(rank, ROUNDEL_TRANSPORT="shm") for rank in range(4)]
        job.finish(code=1)
        assert {rank.errors() for rank in ranks} == {
            "roundel: ROUNDEL_TRANSPORT=shm, but rank 0 (node0) and rank 2 (node1) are on "
            "different hosts or in different network namespaces; use auto\n"
        }


@pytest.mark.parametrize("placement", ["3+1+2", "interleaved"])
def test_the_benchmark_expects_adasum_to_go_up_the_tree_of_hosts(hosts, placement):
    words = ["bench", "allreduce", "-o", "adasum", "-e", "40K", "-n", 1, "-w", 0, "-J", "-"]
    report = json.loads(run_spread(hosts, PLACEMENTS[placement], "roundel", *words)[0])
    assert (report["wrong"], report["transport"]) == (0, ["shm", "tcp"])


TEST_TO_KILL = """
import sys
from namespaces import SpreadJob, network
with network(2) as hosts, SpreadJob(hosts, [0, 1], "scenario", "endless", 2) as job:
    assert [rank.read_line() for rank in job.start_all()] == ["running"] * 2
    print("running", flush=True)
    sys.stdin.read()
"""


@pytest.mark.unsanitized
@pytest.mark.usefixtures("hosts")
def test_no_process_keeps_a_namespace_after_its_test_is_killed():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", TEST_TO_KILL]
    variables = environment(TEST_BUILD_DIR=BUILD)
    with subprocess.Popen(command, cwd=SUPPORT, env=variables, **pipes) as killed:
        assert killed.stdout.readline() == b"running\n"
        children = Path(f"/proc/{killed.pid}/task/{killed.pid}/children").read_text().split()
        watches = [os.pidfd_open(int(child)) for child in children]
        killed.kill()
    ended = [bool(select.select([watch], [], [], TIMEOUT)[0]) for watch in watches]
    for watch in watches:
        os.close(watch)
    # The holders of a switch and two hosts, and two ranks.
    assert ended == [True] * 5


@pytest.mark.no_asan
@pytest.mark.no_tsan
@each_transport
def test_sixty_four_ranks_run_every_collective(transport):
    assert run_job(64, "scenario", "each_collective", ROUNDEL_TRANSPORT=transport) == ["done"] * 64


@pytest.mark.full
@pytest.mark.unsanitized
@each_transport
def test_sixty_four_ranks_conform(transport):
    """On two cores, TCP takes about as long as other tests are allowed."""
    with Job(64, "conformance", ROUNDEL_TRANSPORT=transport) as job:
        job.start_all()
        assert all(output.endswith("operations conform") for output in job.finish(0, 5 * TIMEOUT))
