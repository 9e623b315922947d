"""Reduction servers, as real processes on hosts of their own: see docs/guide/slow-networks.md."""

import contextlib
import os
import re
import signal

import pytest
from daemons import wait_until
from devices import WITH_NCCL, needs_the_build
from harness import BIN, ROUNDEL, TIMEOUT, run
from helps import examples_of
from namespaces import SpreadJob, address, network, run_spread, tool, write_remote_shell
from ranks import Rank

WORKERS = 3
COUNT = 400_000
DIGEST = ("scenario", "digest_of_sums", COUNT)
# A single server must be worth using, even if a busy machine has spoilt the measures of the links.
SUMS = ("scenario", "checked_sums", 4 * COUNT)


@pytest.fixture(scope="module")
def hosts():
    """Their links are limited, since a probe would otherwise measure who gets the processor."""
    with network(WORKERS + 2) as made:
        for each in made:
            each.limit("400mbit")
        yield made


class ServedJob(SpreadJob):
    def __init__(self, hosts, placement, *command, servers=2, **variables):
        super().__init__(hosts, placement, *command, ROUNDEL_SERVERS=servers, **variables)
        self.hosts, self.servers = hosts, []

    def start_server(self, host, *flags, **variables):
        """It knows only where the job meets, and its secret."""
        known = {"MASTER_ADDR", "MASTER_PORT", "ROUNDEL_SECRET", "ROUNDEL_STORE"}
        given = {name: each for name, each in self.variables.items() if name in known}
        entry = [*self.hosts[host].entry, tool("setpriv"), "--pdeathsig=KILL"]
        self.servers.append(Rank([*entry, ROUNDEL, "server", *flags], given | variables))
        return self.servers[-1]

    def start_all(self, servers=(WORKERS, WORKERS + 1)):
        for host in servers:
            self.start_server(host)
        return super().start_all()

    def __exit__(self, *_):
        self.ranks += self.servers
        super().__exit__()


def run_until_steady(job):
    assert {rank.read_line() for rank in job.start_all()} == {"running"}


def finish(job):
    job.ranks[0].resume()
    assert set(job.finish()) == {"all sums were right"}


def await_more_traffic(host):
    before = host.sent_bytes()
    wait_until(lambda: host.sent_bytes() > before + 8 * COUNT, [])


@pytest.mark.parametrize("placement", [[0, 1, 2], [0, 0, 1, 2, 2]], ids=["one_each", "uneven"])
def test_the_size_and_the_bits_are_those_without_servers(hosts, placement):
    expected = run_spread(hosts, placement, *DIGEST)
    with ServedJob(hosts, placement, *DIGEST) as job:
        servers = [job.start_server(WORKERS + each, ROUNDEL_LOG="info") for each in range(2)]
        job.start_all(servers=())
        assert job.finish() == expected
        assert job.ranks[0].errors() == ""
        for each in servers:
            each.finish()
            assert int(re.search(r"has served (\d+) passes", each.errors())[1]) >= 4


@pytest.mark.full
def test_every_operation_conforms_with_servers_that_meet_in_a_folder(hosts, tmp_path):
    with ServedJob(hosts, [0, 1, 1, 2], "conformance", ROUNDEL_STORE=tmp_path) as job:
        job.start_all()
        assert all(each.endswith("conform") for each in job.finish())


@needs_the_build
@pytest.mark.no_tsan
def test_device_tensors_are_staged_to_the_servers(hosts):
    command = "double_scenario", "as_on_the_host", "served"
    with ServedJob(hosts, [0, 1, 2], *command, servers=1, ROUNDEL_MODULES=WITH_NCCL) as job:
        server = job.start_server(WORKERS, ROUNDEL_LOG="info")
        job.start_all(servers=())
        job.finish()
        server.finish()
        assert "has served 6 passes" in server.errors()


def test_killed_servers_cost_a_line_each_and_no_sum(hosts):
    with ServedJob(hosts, [0, 1, 1, 2], *SUMS) as job:
        run_until_steady(job)
        for left, server in zip((1, 0), job.servers):
            server.process.kill()
            line = f"goes on with {left} of its 2 servers"
            wait_until(lambda line=line: line in job.ranks[0].errors(), [])
            await_more_traffic(hosts[0])
        finish(job)
        lost = re.findall(r"lost server \d \((\w+)\)", job.ranks[0].errors())
        assert lost == ["node3", "node4"]
        assert [each.errors() for each in job.ranks[1:]] == [""] * 3


@contextlib.contextmanager
def frozen(job):
    job.servers[0].process.send_signal(signal.SIGSTOP)
    yield


def cut_from_one_rank(job):
    rules = (f"ip {each} {address(2)} drop" for each in ("saddr", "daddr"))
    return job.hosts[WORKERS].firewall(*rules)


@pytest.mark.parametrize("trouble", [frozen, cut_from_one_rank])
def test_a_silent_server_is_given_up_at_the_timeout(hosts, trouble):
    with ServedJob(hosts, [0, 1, 2], *SUMS, ROUNDEL_TIMEOUT=4) as job:
        run_until_steady(job)
        with trouble(job):
            wait_until(lambda: "goes on with 1 of its 2" in job.ranks[0].errors(), [])
            await_more_traffic(hosts[WORKERS + 1])
            finish(job)
        assert "(node3)" in job.ranks[0].errors()


def test_a_killed_rank_is_blamed_and_not_the_servers_that_end_with_it(hosts):
    with ServedJob(hosts, [0, 1, 2], *SUMS) as job:
        run_until_steady(job)
        job.ranks[2].process.kill()
        assert all("lost rank 2 (node2)" in each.finish() for each in job.ranks[:2])
        assert "server" not in job.ranks[0].errors()
        for each in job.servers:
            each.process.wait(TIMEOUT)


# The shares come from a measurement, so no other test may run beside this one.
@pytest.mark.full
@pytest.mark.unsanitized
def test_a_slow_server_gets_a_share_by_its_link(hosts):
    slow, fast = hosts[WORKERS:]
    slow.limit("100mbit")
    try:
        with ServedJob(hosts, [0, 1, 2], *SUMS) as job:
            run_until_steady(job)
            before = slow.sent_bytes(), fast.sent_bytes()
            for _ in range(15):
                await_more_traffic(fast)
            assert 0.1 < (slow.sent_bytes() - before[0]) / (fast.sent_bytes() - before[1]) < 0.7
            finish(job)
    finally:
        slow.limit("400mbit")


def test_a_server_beside_ranks_gets_no_work(hosts):
    with ServedJob(hosts, [0, 1, 2], *DIGEST, servers=1) as job:
        job.start_all(servers=[1])
        job.finish()
        assert "server 0 (node1) gets no work" in job.ranks[0].errors()


def test_a_job_on_two_hosts_sends_its_servers_away(hosts):
    with ServedJob(hosts, [0, 1, 1], "scenario", "join", servers=1) as job:
        job.start_all(servers=[WORKERS])
        job.finish()
        job.servers[0].finish(1)
        assert "3 or more hosts" in job.ranks[0].errors()
        assert "3 or more hosts" in job.servers[0].errors()


def test_missing_servers_are_counted_and_one_without_the_secret_is_not(hosts):
    with ServedJob(hosts, [0, 1, 2], "hello", ROUNDEL_START_TIMEOUT=3) as job:
        stranger = job.start_server(WORKERS, ROUNDEL_SECRET="another secret than the job's")
        job.start_all(servers=())
        job.finish(1)
        assert "2 of 2 servers (ROUNDEL_SERVERS) did not join" in job.ranks[0].errors()
        stranger.finish(1)
        assert "this server has its secret from" in stranger.errors()


@pytest.mark.parametrize(
    "command, variables, words",
    [
        ([ROUNDEL, "server"], {}, "give it the job's MASTER_ADDR and MASTER_PORT"),
        ([BIN / "hello"], {"ROUNDEL_SERVERS": 1, "ROUNDEL_MIN_RANKS": 1}, "an elastic job cannot"),
        ([ROUNDEL, "run", "-np", 4, "--servers", "a", "true"], {}, "3 or more hosts"),
        ([ROUNDEL, "run", "-np", 4, "--min-np", 2, "--servers", "a", "true"], {}, "elastic"),
    ],
)
def test_what_cannot_work_is_refused(command, variables, words):
    result = run(*command, **variables)
    assert result.returncode != 0 and words in result.stderr


def launch(hosts, tmp_path, *command):
    """From the last host, which so has a server that needs no remote shell."""
    shell = write_remote_shell(hosts, tmp_path / "shell")
    workers, servers = (",".join(map(address, each)) for each in (range(3), (3, 4)))
    flags = ["-H", workers, "--servers", servers, "--remote-shell", shell, "-x", "*SAN_OPTIONS"]
    return [*hosts[-1].entry, ROUNDEL, "run", *flags, *command]


def servers_on(hosts):
    spaces = {os.readlink(f"/proc/{each.holder.pid}/ns/net") for each in hosts}
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/cmdline") as words:
            if "\0server\0" in words.read() and os.readlink(f"/proc/{pid}/ns/net") in spaces:
                found.append(int(pid))
    return found


@pytest.mark.no_tsan
def test_the_launcher_serves_two_groups_in_turn_and_leaves_nothing_behind(hosts, tmp_path):
    script = '"$0" digest_of_sums 100000 && "$0" digest_of_sums 100000'
    result = run(*launch(hosts, tmp_path, "sh", "-c", script, BIN / "scenario"))
    assert (result.returncode, result.stderr) == (0, "")
    assert len(re.findall(r"(?m)^\[[012]\] size 3 digest", result.stdout)) == 6
    wait_until(lambda: servers_on(hosts) == [], [])


@pytest.mark.no_tsan
def test_the_launcher_goes_on_without_a_server_and_ends_them_with_the_job(hosts, tmp_path):
    launcher = Rank(launch(hosts, tmp_path, BIN / "scenario", "until_timeout", COUNT), {})
    with launcher.process, launcher.log:
        try:
            assert all(launcher.read_line().endswith("running") for _ in range(3))
            os.kill(*servers_on(hosts[3:4]), signal.SIGKILL)
            wait_until(lambda: "goes on with 1 of its 2" in launcher.errors(), [])
            wait_until(lambda: "a server on 10.0.0.4 was killed" in launcher.errors(), [])
            await_more_traffic(hosts[4])
        finally:
            launcher.process.terminate()
        launcher.finish(128 + signal.SIGTERM)
    wait_until(lambda: servers_on(hosts) == [], [])


@pytest.mark.no_tsan
def test_a_host_for_servers_that_cannot_be_reached_fails_the_start(hosts, tmp_path):
    result = run(*launch(hosts, tmp_path, "--servers", "10.0.0.99", BIN / "hello"))
    assert result.returncode == 1 and "cannot reach 10.0.0.99" in result.stderr


@pytest.mark.no_tsan
def test_the_example_in_the_help_works(hosts):
    [line] = examples_of("server")
    with ServedJob(hosts, [0, 1, 2], "scenario", "join", servers=1, MASTER_PORT=29500) as job:
        job.start_all(servers=())
        variables = {"PATH": f"{BIN}:{os.environ['PATH']}"}
        variables["ROUNDEL_SECRET"] = job.variables["ROUNDEL_SECRET"]
        assert run(*hosts[3].entry, "sh", "-c", line, **variables).returncode == 0
        job.finish()
