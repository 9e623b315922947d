"""Forming a job, and the resources that it holds."""

import contextlib
import re
import signal
import socket
import time

import pytest
from daemons import wait_until
from harness import BIN, ROUNDEL, TIMEOUT, run, succeed
from listeners import listening_addresses, wait_for_listener
from namespaces import address, network, privilege_flags, write_remote_shell
from ranks import HOST, Job, each_transport, reserve_port, run_job

JOIN = (BIN / "scenario", "join")


def test_without_a_launcher_it_is_a_job_of_one():
    assert succeed(*JOIN) == "0/1 0/1\n"


@pytest.mark.parametrize("asked, used", [("", "shm"), ("auto", "shm"), (" TCP\r", "tcp")])
def test_one_host_uses_shared_memory_unless_told_otherwise(asked, used):
    outputs = run_job(3, "scenario", "join", ROUNDEL_TRANSPORT=asked)
    assert outputs == [f"{rank}/3 {rank}/3 {used}" for rank in range(3)]


@pytest.mark.unsanitized
def test_mpirun_on_one_host_needs_no_settings():
    flags = ["--allow-run-as-root", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo"]
    lines = succeed("mpirun", *flags, "-np", 3, *JOIN).splitlines()
    assert sorted(lines) == [f"{rank}/3 {rank}/3 shm" for rank in range(3)]


@pytest.mark.parametrize(
    "variables, words",
    [
        ({"RANK": 1, "WORLD_SIZE": 4}, "rank 1 of 4, but it has no way to meet the others"),
        ({"PMI_RANK": 0, "PMI_SIZE": 4}, "set MASTER_ADDR"),
        ({"SLURM_PROCID": 2, "SLURM_STEP_NUM_TASKS": 3}, "rank 2 of 3"),
        ({"WORLD_SIZE": 4}, "WORLD_SIZE is set, but RANK is not"),
        ({"RANK": 2}, "RANK is set, but WORLD_SIZE is not"),
        ({"RANK": 4, "WORLD_SIZE": 4}, 'RANK="4": expected a whole number from 0 to 3'),
        ({"RANK": 0, "WORLD_SIZE": "many"}, 'WORLD_SIZE="many"'),
        ({"RANK": 0, "WORLD_SIZE": 2, "MASTER_PORT": 99999}, 'MASTER_PORT="99999"'),
        ({"RANK": 0, "WORLD_SIZE": 2, "MASTER_ADDR": "n" * 2000}, "longer than any host name"),
        ({"ROUNDEL_KERNELS": "mmx"}, 'ROUNDEL_KERNELS="mmx": expected one of auto, portable'),
    ],
)
def test_a_bad_variable_is_named(variables, words):
    assert words in succeed(*JOIN, **variables)


def test_a_misspelt_option_gets_a_warning():
    errors = run(*JOIN, ROUNDEL_FUSION_TRESHOLD="1M", ROUNDEL_OF_MY_OWN="1").stderr
    assert errors == (
        "roundel: ROUNDEL_FUSION_TRESHOLD is not an option; "
        "did you mean ROUNDEL_FUSION_THRESHOLD?\n"
    )


def test_a_complete_pair_of_variables_wins_over_a_stray_one():
    assert succeed(*JOIN, WORLD_SIZE=3, PMI_RANK=0, PMI_SIZE=1) == "0/1 0/1\n"


def test_missing_ranks_are_listed():
    with Job(5, "scenario", "join", ROUNDEL_START_TIMEOUT=2) as job:
        job.start(2, ROUNDEL_START_TIMEOUT=60)
        job.start(0)
        wanted = "roundel: ranks 1, 3-4 of 5 did not join within 2 s (ROUNDEL_START_TIMEOUT)"
        assert job.finish() == [wanted] * 2


def wait_for_admission(port):
    """Until rank 0 has sent somebody a greeting, a credential and a response."""
    deadline = time.monotonic() + TIMEOUT
    while True:
        received = re.findall(r"bytes_received:(\d+)", succeed("ss", "-Htni", f"dport = :{port}"))
        if any(int(each) > 32 + 88 for each in received):
            return
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.parametrize("victim", [0, 1])
def test_a_death_while_the_job_forms_is_noticed_at_once(victim):
    with Job(3, "scenario", "join") as job:
        ranks = [job.start(0), job.start(1)]
        wait_for_admission(job.port)
        ranks.pop(victim).process.kill()
        assert f"lost rank {victim} while the job was forming" in ranks[0].finish()


@pytest.mark.parametrize("victim", [1, pytest.param(0, marks=pytest.mark.full)])
def test_a_rank_that_freezes_while_the_job_forms_is_named(victim):
    with Job(3, "scenario", "join", ROUNDEL_TIMEOUT=5.5) as job:
        ranks = [job.start(0), job.start(1)]
        wait_for_admission(job.port)
        ranks.pop(victim).process.send_signal(signal.SIGSTOP)
        last = job.start(2)
        for each in [*ranks, last] if victim == 1 else ranks:
            assert f"lost rank {victim} while the job was forming: it has been" in each.finish()
        assert f"rank {victim} has been silent for 5 s" in ranks[0].errors()
        if victim == 0:
            wait_until(lambda: "does not answer, and may be frozen" in last.errors(), [])


@pytest.mark.parametrize("absent, code", [(0, 0), (2, 0), (1, 3)])
def test_a_rank_that_the_launcher_has_seen_exit_is_not_waited_for(absent, code):
    script = f'[ "$RANK" = {absent} ] && exit {code}; exec "$@"'
    result = run(ROUNDEL, "run", "-np", 3, "sh", "-c", script, "sh", *JOIN)
    assert result.stdout.count(f"rank {absent} exited with status {code} before it had") == 2


def test_the_exit_of_a_rank_on_another_host_is_known_too(tmp_path):
    with network(2) as hosts:
        flags = "--remote-shell", write_remote_shell(hosts, tmp_path / "shell")
        flags += "-H", f"{address(0)}:1,{address(1)}:2"
        script = '[ "$RANK" = 0 ] || exec "$@"'
        result = run(*hosts[0].entry, ROUNDEL, "run", *flags, "sh", "-c", script, "sh", *JOIN)
    assert result.stdout.count("rank 0 exited with status 0 before it had") == 2


def test_an_elastic_job_does_not_wait_for_a_worker_that_it_needs_and_that_has_finished():
    script = '[ "$RANK" = 2 ] || exec "$@"'
    result = run(ROUNDEL, "run", "-np", 3, "--min-np", 3, "sh", "-c", script, "sh", *JOIN)
    assert "worker 2 exited before it had joined" in result.stdout


@pytest.mark.full
def test_an_elastic_job_ends_if_its_first_worker_exits_before_it_joins():
    script = '[ "$RANK" = 0 ] && exit 3; exec "$@"'
    flags = "-np", 3, "--min-np", 2
    result = run(ROUNDEL, "run", *flags, "sh", "-c", script, "sh", BIN / "elastic_trainer")
    assert result.returncode != 0 and "no worker is left" in result.stderr


def shell(commands):
    return ("sh", "-c", f'{commands}; exec "$@"', "sh")


def test_all_fall_back_to_tcp_when_one_rank_cannot_make_shared_memory():
    with Job(3, "scenario", "join") as job:
        job.start(0, shell("ulimit -f 64"))
        job.start(1)
        job.start(2)
        assert job.finish() == [f"{rank}/3 {rank}/3 tcp" for rank in range(3)]
        warnings = [rank.errors() for rank in job.ranks]
        assert "using TCP within hosts" in warnings[0] and "ulimit -f" in warnings[0]
        assert warnings[1:] == ["", ""]


@pytest.mark.parametrize("mount", ["-o size=4k tiny /dev/shm", "empty /dev"])
def test_shared_memory_needs_no_dev_shm(mount):
    private = ("unshare", *privilege_flags(), "--mount", *shell(f"mount -t tmpfs {mount}"))
    with Job(3, "scenario", "join") as job:
        for rank in range(3):
            job.start(rank, private if rank == 1 else ())
        assert job.finish() == [f"{rank}/3 {rank}/3 shm" for rank in range(3)]


@each_transport
def test_the_standard_streams_may_be_closed(transport):
    with Job(3, "scenario", "cycles", 1, ROUNDEL_TRANSPORT=transport) as job:
        for rank in range(3):
            job.start(rank, shell("exec <&- >&- 2>&-"))
        job.finish()


@pytest.mark.unsanitized
@each_transport
@pytest.mark.parametrize("limit", range(6, 13))
def test_a_shortage_of_descriptors_is_an_error_and_not_a_crash(limit, transport):
    with Job(3, "scenario", "join", ROUNDEL_TRANSPORT=transport) as job:
        job.start(0)
        job.start(1)
        output = job.start(2, shell(f"ulimit -n {limit}")).finish()
        assert "ulimit -n" in output or output.startswith("2/3")


def test_a_missing_rank_0_is_named_with_its_address():
    with Job(3, "scenario", "join", ROUNDEL_START_TIMEOUT=0.2) as job:
        output = job.start(1).finish()
        assert "did not reach rank 0" in output
        assert f"127.0.0.1 port {job.port}: Connection refused" in output


def test_a_port_that_is_taken_is_named():
    with Job(3, "scenario", "join") as job:
        job.holder.listen()
        assert f"cannot listen on 127.0.0.1 port {job.port}" in job.start(0).finish()


def test_a_process_of_another_job_is_turned_away_and_the_job_goes_on():
    with Job(3, "scenario", "join") as job:
        first = job.start(0)
        assert "the job has 8 ranks, but rank 0 was told 3" in job.start(1, WORLD_SIZE=8).finish()
        rest = [job.start(1), job.start(2)]
        assert [rank.finish()[:3] for rank in [first, *rest]] == ["0/3", "1/3", "2/3"]


def test_a_second_process_with_the_same_rank_is_turned_away_and_the_job_goes_on():
    with Job(3, "scenario", "join") as job:
        ranks = [job.start(0), job.start(1)]
        wait_for_admission(job.port)
        assert "two processes were told that they are rank 1" in job.start(1).finish()
        ranks.append(job.start(2))
        assert [rank.finish()[:3] for rank in ranks] == ["0/3", "1/3", "2/3"]


@pytest.mark.parametrize("variables", [{}, {"ROUNDEL_MIN_RANKS": 3}], ids=["fixed", "elastic"])
def test_ranks_that_an_earlier_job_left_waiting_give_way_to_the_new_ones(variables):
    with Job(3, "scenario", "join", **variables) as job:
        earlier = [job.start(rank, ROUNDEL_START_TIMEOUT=8) for rank in (1, 2)]
        # They are told apart by having waited since before rank 0 was started.
        time.sleep(1.5)
        first = job.start(0)
        time.sleep(1.5)
        ranks = [first, job.start(1), job.start(2)]
        assert [rank.finish()[:3] for rank in ranks] == ["0/3", "1/3", "2/3"]
        for rank in earlier if not variables else ():
            assert "left over from an earlier job" in rank.finish()


@pytest.mark.full
def test_a_long_wait_for_other_ranks_is_reported_and_goes_on():
    with Job(3, "scenario", "join") as lacks_two, Job(3, "scenario", "join") as lacks_0:
        first, last = lacks_two.start(0), lacks_0.start(2)
        wait_until(lambda: "still waiting for ranks 1-2 of 3" in first.errors(), [])
        wait_until(lambda: "rank 2 is still looking for rank 0" in last.errors(), [])
        for job, latecomers in (lacks_two, [1, 2]), (lacks_0, [0, 1]):
            for rank in latecomers:
                job.start(rank)
            assert sorted(output[:3] for output in job.finish()) == ["0/3", "1/3", "2/3"]


def test_ranks_must_agree_on_the_transport():
    with Job(3, "scenario", "join") as job:
        for rank, transport in enumerate(["auto", "auto", "tcp"]):
            job.start(rank, ROUNDEL_TRANSPORT=transport)
        for output in job.finish():
            assert f"is auto on rank 0 ({HOST}) but tcp on rank 2 ({HOST})" in output


@pytest.mark.no_asan
@pytest.mark.no_tsan
def test_ranks_may_differ_in_other_options():
    settings = [("auto", "1K"), ("latency", "0"), ("bandwidth", "1G")]
    with Job(3, "conformance") as job:
        for rank, (algorithm, threshold) in enumerate(settings):
            job.start(rank, ROUNDEL_ALGORITHM=algorithm, ROUNDEL_FUSION_THRESHOLD=threshold)
        assert all(output.endswith("conform") for output in job.finish())


def connect_stray_clients(stack, port):
    """A health check that closes, one that stays silent, and one that speaks another protocol."""
    socket.create_connection(("127.0.0.1", port)).close()
    stack.enter_context(socket.create_connection(("127.0.0.1", port)))
    client = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
    client.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")


def test_one_host_listens_on_loopback_alone_and_ignores_stray_connections():
    variables = {"ROUNDEL_TRANSPORT": "tcp", "LOCAL_WORLD_SIZE": 3, "MASTER_ADDR": HOST}
    with Job(3, "scenario", "join", "pause", **variables) as job, contextlib.ExitStack() as stack:
        assert wait_for_listener(job.start(0)) == [("0100007F", job.port)]
        connect_stray_clients(stack, job.port)
        job.start(1)
        job.start(2)
        for rank in job.ranks:
            assert rank.read_line() == "joined"
            [(address, port)] = listening_addresses(rank.process.pid)
            assert address == "0100007F"
            connect_stray_clients(stack, port)
        for rank in job.ranks:
            rank.resume()
        assert [output[:3] for output in job.finish()] == ["0/3", "1/3", "2/3"]


def test_a_process_can_hold_two_groups():
    with reserve_port() as second:
        assert run_job(3, "scenario", "two_groups", second.getsockname()[1]) == [""] * 3


@each_transport
def test_joining_and_leaving_200_times_leaks_no_descriptor(transport):
    assert run_job(3, "scenario", "cycles", 200, ROUNDEL_TRANSPORT=transport) == [""] * 3


@pytest.mark.unsanitized
@each_transport
def test_an_idle_job_wakes_only_for_heartbeats(transport):
    for output in run_job(3, "scenario", "idle", 2, ROUNDEL_TRANSPORT=transport):
        switches, cpu_seconds = output.split()
        assert int(switches) < 40
        assert float(cpu_seconds) < 0.02


@pytest.mark.unsanitized
def test_memory_stays_flat_when_every_name_is_new():
    for output in run_job(3, "scenario", "new_names"):
        heaps = [int(line) for line in output.splitlines()]
        assert heaps[-1] < heaps[1] * 1.1
