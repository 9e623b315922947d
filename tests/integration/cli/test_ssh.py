"""`roundel run` across hosts, over a real sshd on each."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest
from daemons import wait_until
from harness import BIN, ROUNDEL, TIMEOUT, environment, run
from namespaces import address, address6, network, tool
from sshd import ssh_servers

pytestmark = [pytest.mark.no_asan, pytest.mark.no_tsan]

HOSTS = "node0:1,node1:2,node2:1"
JOIN = (BIN / "scenario", "join")
PLACES = [
    "[0] 0/4 0/1 shm tcp",
    "[1] 1/4 0/2 shm tcp",
    "[2] 2/4 1/2 shm tcp",
    "[3] 3/4 0/1 shm tcp",
]
# Each rank leaves a child, and a daemon that has lost its parent.
FAMILY = "(setsid sleep 600 &); sleep 600 & echo up; wait"


class Cluster:
    def __init__(self, hosts, servers):
        self.hosts, self.servers = hosts, servers

    def command(self, *words, **setting):
        # The sanitizers' settings have to reach the ranks.
        start = [
            *self.servers.entry(self.hosts[0], **setting),
            ROUNDEL,
            "run",
            "-x",
            "*SAN_OPTIONS",
        ]
        return [str(word) for word in (*start, *words)]

    def run(self, *words, **variables):
        return run(*self.command(*words), **variables)

    def lines(self, *words, **variables):
        result = self.run(*words, **variables)
        assert (result.returncode, result.stderr) == (0, "")
        return sorted(result.stdout.splitlines())


@contextlib.contextmanager
def make_cluster(folder):
    with network(3, lambda host: [4, 6]) as hosts, ssh_servers(hosts, folder) as servers:
        for host in hosts:
            host.add_bridge("docker0", "172.17.0.1/16")
        yield Cluster(hosts, servers)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with make_cluster(tmp_path_factory.mktemp("cluster")) as made:
        yield made


def read_each_process(name):
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            yield int(entry.name), (entry / name).read_bytes()


class Running:
    """A job whose four ranks have each said "up". Its processes are known by a variable."""

    def __init__(self, cluster, script, *flags, **variables):
        self.mark = uuid.uuid4().hex
        self.process = subprocess.Popen(
            cluster.command("-H", HOSTS, "-x", f"MARK={self.mark}", *flags, "sh", "-c", script),
            env=environment(**variables),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def expect(self, word):
        assert sorted(self.process.stdout.readline() for _ in range(4)) == [
            f"[{rank}] {word}\n" for rank in range(4)
        ]

    def environments(self, having=""):
        """By process id. A process that is in the middle of exec() shows none."""
        wanted = [f"MARK={self.mark}".encode(), having.encode()]
        return {pid: text for pid, text in read_each_process("environ") if each_in(wanted, text)}

    def processes(self, having=""):
        return list(self.environments(having))

    def parent_of_rank(self, rank):
        stats = dict(read_each_process("stat"))
        parents = {int(stats[pid].split()[3]) for pid in self.processes(f"\0RANK={rank}\0")}
        [agent] = (pid for pid in parents if b"(rank-agent)" in stats[pid])
        return agent

    def finish(self):
        errors = self.process.communicate(timeout=TIMEOUT)[1]
        return self.process.returncode, errors

    def wait_until_gone(self):
        wait_until(lambda: not self.processes(), [])

    def __enter__(self):
        self.expect("up")
        return self

    def __exit__(self, *_):
        with self.process:
            self.process.kill()


def each_in(parts, whole):
    return all(part in whole for part in parts)


@pytest.mark.parametrize(
    "hosts",
    [
        HOSTS,
        "localhost,node1:2,node2",
        "tester@node0,tester@node1:2,tester@node2",
        f"{address(1)},{address(0)}:2,tester@node2",
        f"[{address6(2)}],[{address6(1)}]:2,node0",
    ],
)
def test_a_job_forms_wherever_rank_0_is(cluster, hosts):
    assert cluster.lines("-H", hosts, *JOIN) == PLACES


def test_a_job_on_one_other_host_stays_on_its_loopback(cluster):
    script = f'echo $MASTER_ADDR $(hostname) $("{JOIN[0]}" join)'
    wanted = [f"[{rank}] 127.0.0.1 node2 {rank}/3 {rank}/3 shm" for rank in range(3)]
    assert cluster.lines("-H", "node2:3", "sh", "-c", script) == wanted


def test_ranks_get_their_places_under_both_sets_of_names(cluster):
    ours = "$RANK $WORLD_SIZE $LOCAL_RANK $LOCAL_WORLD_SIZE"
    kinds = "RANK SIZE LOCAL_RANK LOCAL_SIZE CROSS_RANK CROSS_SIZE HOSTNAME"
    theirs = " ".join(f"$HOROVOD_{kind}" for kind in kinds.split())
    hosts = HOSTS.replace("node2", "tester@node2")
    assert cluster.lines("-H", hosts, "sh", "-c", f"echo $(hostname) {ours} / {theirs}") == [
        "[0] node0 0 4 0 1 / 0 4 0 1 0 3 node0",
        "[1] node1 1 4 0 2 / 1 4 0 2 1 3 node1",
        "[2] node1 2 4 1 2 / 2 4 1 2 0 1 node1",
        "[3] node2 3 4 0 1 / 3 4 0 1 2 3 node2",
    ]


def test_arguments_variables_and_the_folder_arrive_intact(cluster, tmp_path):
    awkward = [
        "",
        "a b",
        "'",
        '"',
        "$(id)`id`;*~!\\",
        "\n\t\r",
        "-x",
        "größe",
        "\udcff",
        "y" * 99999,
    ]
    folder = tmp_path / "it's $a folder"
    folder.mkdir()
    names = ["NCCL_DEBUG", "ASKED", "GIVEN", "WANDB_MODE", "PRIVATE"]
    script = f"print(json.dumps([sys.argv[1:], os.getcwd(), [os.getenv(x) for x in {names}]]))"
    command = [sys.executable, "-Sc", "import json, os, sys; " + script, *awkward]
    flags = ["-x", "ASKED", "-x", "GIVEN=a=b c", "-x", "WANDB_*", "-H", "node1:2,node2"]
    variables = {"NCCL_DEBUG": "1", "ASKED": awkward[4] + "\n", "WANDB_MODE": "", "PRIVATE": "1"}
    lines = cluster.lines(*flags, *command, cwd=folder, **variables)
    wanted = [awkward, str(folder), ["1", awkward[4] + "\n", "a=b c", "", None]]
    assert [json.loads(line[4:]) for line in lines] == [wanted] * 3


def test_the_program_may_be_in_a_folder_with_any_name(cluster, tmp_path):
    copy = tmp_path / "it's a $b\\! folder" / "roundel"
    copy.parent.mkdir()
    copy.write_bytes(ROUNDEL.read_bytes())
    copy.chmod(0o700)
    result = run(*cluster.servers.entry(cluster.hosts[0]), copy, "run", "-H", "node1", "hostname")
    assert (result.stdout, result.stderr) == ("[0] node1\n", "")


def test_the_secret_is_on_no_command_line(cluster):
    with Running(cluster, FAMILY) as job:
        ranks = job.environments("\0LOCAL_RANK=").values()
        [secret] = {re.search(rb"ROUNDEL_SECRET=(\w+)", each)[1] for each in ranks}
        assert not any(secret in line for _, line in read_each_process("cmdline"))


def test_the_port_and_the_identity_go_to_ssh(cluster):
    def attempt(*flags):
        return run(*cluster.command("-H", "node1,node2", *flags, "true", has_identity=False))

    assert attempt("-p", 2222, "-i", cluster.servers.identity).returncode == 0
    assert "node1 port 2223: Connection refused" in attempt("-p", 2223).stderr
    refusals = attempt().stderr.splitlines()
    assert len(refusals) == 2
    assert all("Permission denied" in line and "given with -i" in line for line in refusals)


def test_an_unknown_host_key_is_never_accepted_in_silence(cluster):
    result = run(*cluster.command("-H", "node1", "true", knows_host_key=False))
    assert result.returncode == 1 and "Host key verification failed" in result.stderr


@pytest.mark.parametrize(
    "host, words",
    [("10.0.0.99", "port 22: Connection timed out"), ("nowhere", "Could not resolve")],
)
def test_an_unreachable_host_is_named_with_sshs_message_and_no_rank_starts(cluster, host, words):
    result = cluster.run("--start-timeout", 3, "-H", f"node0,node1,{host}", "echo", "ran")
    assert (result.returncode, result.stdout) == (1, "")
    assert re.fullmatch(f"roundel: cannot reach {host} .*{words}.*\n", result.stderr)


def test_a_login_that_never_gets_to_the_agent_is_named_at_the_start_timeout(cluster):
    shell = "sh -c 'echo Enter your token: >&2; sleep 600' sh"
    result = cluster.run("--start-timeout", 0.5, "--remote-shell", shell, "-H", "node1", "true")
    assert (result.returncode, result.stderr) == (
        1,
        "roundel: cannot reach node1 (no answer within the start timeout of 0.5 s): "
        "Enter your token:\n",
    )


def wrapped(before):
    """A remote shell whose logins first do that."""
    return ["--remote-shell", f"""sh -c 'exec ssh "$1" "{before}; $2"' sh"""]


def test_what_a_login_prints_does_no_harm(cluster):
    noise = wrapped("printf Welcome; echo no such module >&2")
    assert cluster.lines(*noise, "-H", HOSTS, *JOIN) == PLACES


@pytest.mark.parametrize(
    "before, words",
    [
        ("echo roundel agent, version 0.0.1", 'it has Roundel "0.0.1", and this host has'),
        ("exec no-roundel-here", "not found; install Roundel there"),
    ],
)
def test_a_host_without_this_roundel_is_named(cluster, before, words):
    result = cluster.run(*wrapped(before), "-H", "node0,node1", "true")
    assert result.returncode == 1 and "node1" in result.stderr and words in result.stderr


@pytest.mark.parametrize(
    "flags, ending",
    [
        (wrapped("echo This account is locked.; exit 1"), ": This account is locked."),
        (["--remote-shell", "ssh -n"], "the remote shell has to pass its input on"),
        (["--remote-shell", "ssh -qtt"], "without a terminal"),
        (["--remote-shell", "no-such-shell"], "not found"),
        (wrapped("(while sleep 0.1; do echo news || exit; done &)"), "must not print"),
    ],
)
def test_a_login_that_gets_in_the_agents_way_is_explained(cluster, flags, ending):
    result = cluster.run(*flags, "-H", "node1", "sleep", 30)
    assert result.returncode == 1
    assert re.fullmatch(f"roundel: (cannot reach|lost) node1 .*{ending}\n", result.stderr)


def test_what_one_host_lacks_is_named_with_that_host(cluster, tmp_path):
    result = cluster.run("-H", "node1:2", "no-such-program")
    assert result.returncode == 127
    assert result.stderr.startswith('roundel: node1: cannot run "no-such-program": No such file')

    result = cluster.run("-H", "node0,node1", "--network-interface", "ib0", "true")
    assert re.match('roundel: node1: ROUNDEL_IFACE="ib0": .* eth0 .10.0.0.2.', result.stderr)

    (tmp_path / "work").mkdir()
    flags = [*wrapped(f"rmdir {tmp_path}/work"), "-H", "node1"]
    assert "working directory" in cluster.run(*flags, "true", cwd=tmp_path / "work").stderr


@pytest.mark.parametrize("name, shared", [("docker0", "172.17.0.1"), ("lo", "127.0.0.1")])
@pytest.mark.parametrize("hosts", ["node0,node1", "node1,node0", "node1,node2"])
def test_an_interface_that_leads_back_to_each_host_starts_no_rank(cluster, hosts, name, shared):
    result = cluster.run("-H", hosts, "--network-interface", name, "echo", "ran")
    assert (result.returncode, result.stdout) == (1, "")
    assert f"{hosts.replace(',', ' and ')} both give the address {shared}," in result.stderr


@pytest.mark.parametrize("first, second", [("node1", address(1)), ("tester@node0", "node0")])
def test_a_host_under_two_names_gets_a_note(cluster, first, second):
    result = cluster.run("-H", f"{first},node2,{second}", *JOIN)
    assert (result.returncode, len(result.stdout.splitlines())) == (0, 3)
    assert re.fullmatch(f"roundel: note: {first} and {second} are one host.*\n", result.stderr)


def test_a_range_of_ports_holds_the_meeting_port_too(cluster):
    script = f'echo $MASTER_PORT; "{JOIN[0]}" join >/dev/null'
    lines = cluster.lines("--ports", "22000-22002", "-H", "node1:2,node2", "sh", "-c", script)
    assert lines == [f"[{rank}] 22000" for rank in range(3)]


def test_much_output_arrives_whole_and_in_order(cluster, tmp_path):
    result = cluster.run("-H", HOSTS, "--output-filename", tmp_path, "seq", 200_000)
    wanted = [str(number + 1) for number in range(200_000)]
    lines = result.stdout.splitlines()
    for rank in range(4):
        assert [line[4:] for line in lines if line[1] == str(rank)] == wanted
        assert (tmp_path / f"rank.{rank}/stdout").read_text().split() == wanted


def test_the_first_failure_is_reported_with_its_host_and_the_rest_are_stopped(cluster):
    script = f'if [ $RANK = 2 ]; then echo up; exit 7; fi; trap "" TERM; {FAMILY}'
    with Running(cluster, script, "--grace", 0.2) as job:
        status, errors = job.finish()
        assert status == 7 and "roundel: rank 2 (node1) exited with status 7\n" in errors
        assert job.processes() == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda each: each.name)
def test_no_process_outlives_the_launcher_on_any_host(cluster, number):
    with Running(cluster, FAMILY, "--grace", 0.2) as job:
        wait_until(lambda: len(job.processes("\0LOCAL_RANK=")) >= 8, [])
        job.process.send_signal(number)
        assert job.finish()[0] in (128 + number, -number)
        job.wait_until_gone()


def test_signals_for_the_ranks_reach_all_hosts(cluster):
    script = 'trap "echo told" USR1; echo up; while :; do sleep 0.05; done'
    with Running(cluster, script) as job:
        job.process.send_signal(signal.SIGUSR1)
        job.expect("told")


def test_a_killed_agent_takes_its_ranks_along_and_its_host_is_named(cluster):
    with Running(cluster, FAMILY, "--grace", 0.2) as job:
        os.kill(job.parent_of_rank(3), signal.SIGKILL)
        status, errors = job.finish()
        assert status == 1 and errors.startswith("roundel: lost node2 (ssh exited with status 137)")
        job.wait_until_gone()


def ssh_to(job, host):
    lines = dict(read_each_process("cmdline"))
    [ssh] = (pid for pid in job.processes() if re.match(f"ssh\0.*\0{host}\0".encode(), lines[pid]))
    return ssh


def test_output_goes_on_when_a_scheduler_signals_every_process(cluster):
    save = "trap '' TERM; sleep 0.3; echo saved; exit"
    script = f'trap "{save}" TERM; sleep 600 & echo up; wait; sleep 600 & wait'
    with Running(cluster, script) as job:
        agents = [job.parent_of_rank(rank) for rank in (1, 3)]
        for pid in {job.process.pid, ssh_to(job, "node1"), *agents, *job.processes()}:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
        job.expect("saved")
        status, errors = job.finish()
        assert status == 128 + signal.SIGTERM and "lost" not in errors


def test_ranks_get_time_to_save_when_their_ssh_is_cut(cluster, tmp_path):
    save = f"sleep 0.2; echo more than anyone reads; touch {tmp_path}/$RANK; exit"
    script = f"trap '{save}' TERM; sleep 600 & echo up; wait"
    with Running(cluster, script, "--grace", 1) as job:
        os.kill(ssh_to(job, "node1"), signal.SIGKILL)
        status, errors = job.finish()
        assert status == 1 and errors.startswith("roundel: lost node1")
        job.wait_until_gone()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0", "1", "2", "3"]


def test_a_reader_that_has_stalled_does_not_keep_the_job_alive(cluster):
    with Running(cluster, "echo up; sleep 0.5; exec yes", "--grace", 0.2) as job:
        wait_until(lambda: len(job.processes("\0LOCAL_RANK=")) == 4, [])
        job.process.terminate()
        assert job.process.wait(TIMEOUT) == 128 + signal.SIGTERM
        job.wait_until_gone()


def test_what_a_rank_leaves_running_waits_for_a_stalled_reader_too(cluster, tmp_path):
    done = tmp_path / "done"
    flood = f'(sleep 0.2; head -c 30000000 /dev/zero; touch "{done}") &'
    script = f"echo up; if [ $RANK = 3 ]; then {flood} else sleep 600; fi"
    with Running(cluster, script) as job:
        time.sleep(1.5)
        assert not done.exists()
    job.wait_until_gone()


def test_a_host_that_is_cut_off_is_named_and_ends_its_own_ranks(tmp_path):
    with (
        make_cluster(tmp_path) as cluster,
        Running(cluster, FAMILY, "--grace", 0.2, ROUNDEL_TIMEOUT=1) as job,
    ):
        cluster.hosts[1].cut_off()
        status, errors = job.finish()
        assert status == 1 and errors.startswith("roundel: lost node1 (silent for 2 s")
        job.wait_until_gone()


@pytest.mark.unsanitized
@pytest.mark.parametrize("transport, used", [("", "shm mpi"), ("tcp", "tcp")])
def test_mpirun_needs_no_settings_either(cluster, transport, used):
    mpirun = ["mpirun", "--allow-run-as-root", "--bind-to", "none", "-H", HOSTS, "--oversubscribe"]
    mpirun += ["--mca", "oob_tcp_if_include", "eth0", "--mca", "btl_tcp_if_include", "eth0"]
    words = [*mpirun, "-np", 4, "-x", f"ROUNDEL_TRANSPORT={transport}", *JOIN]
    result = run(*cluster.servers.entry(cluster.hosts[0]), *words)
    assert sorted(result.stdout.splitlines()) == [line[4:12] + used for line in PLACES]


@pytest.mark.full
def test_mpichs_ranks_need_no_module_if_they_are_told_where_to_meet(cluster, tmp_path):
    rendezvous = {"MASTER_ADDR": "node0", "MASTER_PORT": 29500, "XDG_CONFIG_HOME": tmp_path}
    # MPICH mixes its ranks' output within lines.
    mpiexec = [tool("mpiexec.mpich"), "-outfile-pattern", tmp_path / "out%r", "-iface", "eth0"]
    words = [*mpiexec, "-np", 4, "-hosts", HOSTS, *JOIN]
    assert run(*cluster.servers.entry(cluster.hosts[0]), *words, **rendezvous).returncode == 0
    assert [f"[{r}] " + (tmp_path / f"out{r}").read_text().strip() for r in range(4)] == PLACES
