"""`roundel run`, with shell and Python programs as ranks."""

import os
import resource
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from harness import ROUNDEL, TIMEOUT, run, succeed
from launcher import RANKS, is_ready, launcher, python, starting_jobs, tagged

pytestmark = pytest.mark.no_tsan

# A rank that has started a child, and a daemon that has left its session and lost its parent.
FAMILY = """
    child = subprocess.Popen(["sleep", "600"])
    daemon = subprocess.check_output("setsid sleep 600 >/dev/null 2>&1 & echo $!", shell=True)
    print(os.getpid(), child.pid, int(daemon))
"""


@pytest.fixture
def start(tmp_path):
    with starting_jobs(tmp_path) as start_job:
        yield start_job


def status_field(pid, name):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(line.split()[1] for line in lines if line.startswith(name + ":"))


# What a rank is given


def test_each_rank_learns_its_place_whatever_the_launcher_inherited():
    script = "echo $RANK $WORLD_SIZE $LOCAL_RANK $LOCAL_WORLD_SIZE $MASTER_ADDR $OTHER"
    output = succeed(*launcher("sh", "-c", script), RANK=9, MASTER_ADDR="stale", OTHER="kept")
    assert sorted(output.splitlines()) == tagged("{rank} 3 {rank} 3 127.0.0.1 kept")


def test_the_port_is_reserved_and_rank_zero_can_listen_on_it(start):
    program = """
        print(os.environ["MASTER_PORT"])
        if rank == 0:
            sys.stdin.read()
            socket.create_server(("127.0.0.1", int(os.environ["MASTER_PORT"]))).close()
    """
    job = start(launcher(*python(program)))
    (port,) = {int(line.split()[1]) for line in job.read_lines()}
    with socket.socket() as other, pytest.raises(OSError, match="in use"):
        other.bind(("127.0.0.1", port))
    assert job.finish() == (0, "", "")


def test_arguments_arrive_intact():
    words = ["", "two words", "-np", "--help", "--", "$HOME;*", "'\"\\", "line\nbreak", "größe"]
    output = succeed(*launcher("--", *python("print(ascii(sys.argv[1:]))"), *words))
    assert sorted(output.splitlines()) == tagged(ascii(words))


def test_only_rank_zero_reads_standard_input(start):
    job = start(launcher("sh", "-c", 'echo "<$(cat)>"'))
    job.process.stdin.write(b"typed")
    assert sorted(job.finish()[1].splitlines()) == ["[0] <typed>", "[1] <>", "[2] <>"]


def test_ranks_start_with_no_signal_blocked_and_sigpipe_fatal():
    output = succeed(*launcher("grep", "-E", "SigBlk|SigIgn", "/proc/self/status"))
    for _, name, mask in map(str.split, output.splitlines()):
        assert int(mask, 16) & (-1 if name == "SigBlk:" else 1 << signal.SIGPIPE - 1) == 0


def test_a_low_file_limit_binds_the_ranks_and_not_the_launcher(start):
    def lower_limit():
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (32, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
        )

    job = start(launcher("sh", "-c", "ulimit -n", ranks=64), preexec_fn=lower_limit)
    status, output, errors = job.finish()
    assert (status, errors) == (0, "")
    assert sorted(output.splitlines()) == sorted(f"[{rank}] 32" for rank in range(64))


def test_running_out_of_descriptors_is_one_error(start):
    job = start(
        launcher("sleep", 600, ranks=64),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48)),
    )
    message = "roundel: cannot start another process: Too many open files (raise `ulimit -n`)\n"
    assert job.finish() == (1, "", message)


def test_a_program_in_this_folder_gets_a_hint(tmp_path):
    (tmp_path / "train").touch(0o755)
    result = run(*launcher("train"), cwd=tmp_path)
    assert (result.returncode, "put ./ before it" in result.stderr) == (127, True)


def test_it_works_with_its_standard_streams_closed():
    assert run("sh", "-c", '"$@" <&- >&- 2>&-', "sh", *launcher("echo", "lost")).returncode == 0


# Output


def test_output_and_errors_are_tagged_and_kept_apart():
    result = run(*launcher("sh", "-c", "echo out $RANK; echo; echo error $RANK >/dev/stderr"))
    assert sorted(result.stdout.splitlines()) == sorted(tagged("out {rank}") + tagged(""))
    assert sorted(result.stderr.splitlines()) == tagged("error {rank}")


def test_a_line_stays_whole_while_another_rank_prints(start):
    program = """
        if rank == 0:
            os.write(1, b"one ")
            release("first")
            sys.stdin.read()
            os.write(1, b"line\\n")
        if rank == 1:
            wait_for("first")
            print("between")
    """
    job = start(launcher(*python(program)))
    assert job.read_until() == "[1] between\n"
    assert job.finish() == (0, "[0] one line\n", "")


def test_long_lines_on_both_streams_stay_whole_and_in_order_in_one_pipe(start):
    program = """
        for number in range(20):
            for stream in sys.stdout, sys.stderr:
                print(stream.fileno(), number, str(rank) * 7001 * number, file=stream)
    """
    status, output, _ = start(launcher(*python(program)), stderr=subprocess.STDOUT).finish()
    assert status == 0
    assert output.count("\n") == RANKS * 2 * 20
    for rank in range(RANKS):
        for prefix in (f"[{rank}] 1 ", f"[{rank}] 2 "):
            lines = [line for line in output.splitlines() if line.startswith(prefix)]
            assert lines == [f"{prefix}{n} {str(rank) * 7001 * n}" for n in range(20)]


def test_a_line_too_long_to_hold_is_split_but_never_mixed_or_lost():
    output = succeed(*launcher(*python("print('abc'[rank] * 5_000_000)")))
    totals = [0] * RANKS
    for line in output.splitlines():
        rank, text = int(line[1]), line[4:]
        assert text.strip("abc"[rank]) == ""
        totals[rank] += len(text)
    assert totals == [5_000_000] * RANKS


def test_a_missing_final_newline_is_added():
    output = succeed(*launcher("printf", "unfinished"))
    assert sorted(output.splitlines(keepends=True)) == tagged("unfinished\n")


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        (b"a\r\nb\r\n", b"[0] a\r\n[0] b\r\n"),
        (b"\r1%\r2%\rdone\n", b"\r[0] 1%\r[0] 2%\r[0] done\n"),
        (b"1%\r2%\r", b"[0] 1%\r[0] 2%\r\n"),
        (b"\0\xff%s\n", b"[0] \0\xff%s\n"),
    ],
)
def test_bytes_pass_through_with_a_tag_wherever_a_line_starts(start, written, shown):
    job = start(launcher(*python(f"if rank == 0: os.write(1, {written!r})")))
    assert job.process.communicate(timeout=TIMEOUT) == (shown, b"")


def test_progress_shows_at_once_and_yields_its_line_to_another_rank(start, tmp_path):
    program = """
        if rank == 0:
            os.write(1, b"\\r50%")
            sys.stdin.read()
            os.write(1, b"\\rdone\\n")
        if rank == 1:
            wait_for("first")
            print("news")
    """
    job = start(launcher(*python(program)))
    assert job.read_until(b"%") == "\r[0] 50%"
    (tmp_path / "first").write_text("")
    assert job.read_until(b"news\n") == "\n[1] news\n"
    assert job.finish() == (0, "\r[0] done\n", "")


def test_a_closed_pipe_ends_the_job_quietly(start):
    job = start(launcher("yes"))
    job.read_until()
    job.process.stdout.close()
    assert job.process.wait(TIMEOUT) == 128 + signal.SIGPIPE
    assert job.process.stderr.read() == b""


def test_a_full_disk_is_reported_once_and_the_job_runs_to_its_end(start):
    with open("/dev/full", "wb") as full:
        job = start(launcher("sh", "-c", "seq 100000; echo finished >&2"), stdout=full)
    status, _, errors = job.finish()
    assert status == 1
    assert sorted(errors.splitlines()) == [
        *tagged("finished"),
        "roundel: cannot write the job's output: No space left on device",
    ]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_reader_that_has_stalled_does_not_keep_the_job_alive(start, tmp_path, number):
    program = """
        print(os.getpid(), os.getppid())
        if rank == 0:
            sys.stdin.readline()
            os.write(1, b"more than a pipe holds\\n" * 20_000)
            release("first")
        signal.pause()
    """
    job = start(launcher(*python(program)))
    job.watch_announced_processes()
    job.process.stdin.write(b"\n")
    (tmp_path / "first").read_text()
    job.process.send_signal(number)
    assert job.process.wait(TIMEOUT) != 0
    assert job.survivors(TIMEOUT) == []


@pytest.mark.unsanitized
def test_a_flood_of_output_takes_bounded_memory(start):
    script = """
        echo $PPID
        read line || exit 0
        yes | head -c 10000000
        head -c 40000000 /dev/zero
        sleep 600
    """
    job = start(launcher("sh", "-c", script))
    supervisor = job.read_lines()[0].split()[1]
    job.process.stdin.write(b"\n")
    total = 0
    while total < 70_000_000:
        assert is_ready(job.process.stdout)
        total += len(job.process.stdout.read(4096))
    assert int(status_field(supervisor, "VmHWM")) < 16 * 1024


# Failures


@pytest.mark.parametrize(
    ("action", "status", "report"),
    [
        ("exit 7", 7, "rank 1 exited with status 7"),
        ("kill -KILL $$", 137, "rank 1 was killed by signal 9 (Killed)"),
    ],
)
def test_a_failure_stops_the_others_and_gives_the_exit_status(action, status, report):
    script = f"if [ $RANK = 1 ]; then printf why >&2; {action}; fi; exec sleep 600"
    result = run(*launcher("--grace", 0.2, "sh", "-c", script))
    assert result.returncode == status
    assert result.stderr == f"[1] why\nroundel: {report}\n"


def test_a_rank_that_succeeds_early_stops_nobody(start):
    job = start(launcher("sh", "-c", "echo started; if read line; then echo $line; fi"))
    job.read_lines()
    assert not is_ready(job.process.stderr, timeout=1.5), "past the time that a failure is given"
    job.process.stdin.write(b"last\n")
    assert job.finish() == (0, "[0] last\n", "")


CONNECT_TO_RANK_TWO = """
    if rank == 2:
        server = socket.create_server(("127.0.0.1", int(os.environ["MASTER_PORT"])))
        release("first")
        release("second")
        peers = [server.accept()[0] for _ in range(2)]
        pids = [int(peer.recv(32)) for peer in peers]
    else:
        wait_for(["first", "second"][rank])
        link = socket.create_connection(("127.0.0.1", int(os.environ["MASTER_PORT"])))
        link.send(b"%d" % os.getpid())
        link.recv(1)
"""

OUTLIVE_PEERS = """
    if rank == 2:
        import select
        handles = [os.pidfd_open(pid) for pid in pids]
        for peer in peers:
            peer.close()
        for handle in handles:
            select.select([handle], [], [])
"""


@pytest.mark.parametrize("attempt", range(5))
def test_the_rank_that_died_is_blamed_and_not_the_peers_that_noticed(start, attempt):
    job = start(launcher(*python(CONNECT_TO_RANK_TWO, "os._exit(7 if rank == 2 else 1)")))
    assert job.finish() == (7, "", "roundel: rank 2 exited with status 7\n")


def test_a_rank_that_is_slow_to_exit_is_blamed_when_its_peers_name_it(start):
    ending = "sys.exit(7 if rank == 2 else f'rank {rank}: rank 2 (node7) has shut down')"
    status, _, errors = start(
        launcher(*python(CONNECT_TO_RANK_TWO, OUTLIVE_PEERS, ending))
    ).finish()
    assert status == 7
    assert errors.endswith("roundel: rank 2 exited with status 7\n")


def test_a_crash_is_blamed_even_if_its_peers_exit_first(start):
    ending = "os.kill(os.getpid(), signal.SIGKILL) if rank == 2 else os._exit(1)"
    job = start(launcher(*python(CONNECT_TO_RANK_TWO, OUTLIVE_PEERS, ending)))
    assert job.finish() == (137, "", "roundel: rank 2 was killed by signal 9 (Killed)\n")


@pytest.mark.parametrize("victim", [0, 2])
def test_a_rank_killed_in_a_real_allreduce_is_the_one_reported(start, victim):
    script = 'echo $$ >&2; exec "$0" bench allreduce -e 1M -n 1000000'
    job = start(launcher("sh", "-c", script, ROUNDEL))
    pids = sorted(job.read_until(stream=job.process.stderr).split() for _ in range(RANKS))
    job.read_until(b"(GB/s)\n")
    os.kill(int(pids[victim][1]), signal.SIGKILL)
    status, _, errors = job.finish()
    assert status == 137
    assert errors.endswith(f"roundel: rank {victim} was killed by signal 9 (Killed)\n")


def test_a_rank_that_ignores_sigterm_is_killed_after_the_grace_period(start):
    program = """
        signal.signal(signal.SIGTERM, lambda *_: print("ignored"))
        print(os.getpid())
        if rank == 0:
            sys.stdin.read()
            sys.exit(5)
        while True:
            signal.pause()
    """
    job = start(launcher("--grace", "0.5s", *python(program)))
    job.watch_announced_processes()
    status, output, errors = job.finish()
    assert (status, sorted(output.splitlines())) == (5, ["[1] ignored", "[2] ignored"])
    assert errors.splitlines() == [
        "roundel: rank 0 exited with status 5",
        "roundel: killing what has not stopped after 0.5 s",
    ]
    assert job.survivors() == []


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        ("./missing", 127, "No such file or directory"),
        ("./plain", 126, "Permission denied"),
        ("a.py", 127, "No such file or directory; to run a Python program, put python before it"),
    ],
)
def test_a_command_that_cannot_run_gets_one_error(tmp_path, command, status, cause):
    (tmp_path / "plain").touch()
    (tmp_path / "a.py").touch()
    result = run(*launcher(command), cwd=tmp_path)
    assert result.returncode == status
    assert result.stderr == f'roundel: cannot run "{command}": {cause}\n'


# Signals


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT])
def test_a_signal_to_the_foreground_group_reaches_each_rank_once(start, number):
    program = f"""
        signal.pthread_sigmask(signal.SIG_BLOCK, [{int(number)}])
        print("ready")
        print("got", int(signal.sigwait([{int(number)}])), len(signal.sigpending()))
    """
    job = start(
        launcher(*python(program)), preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)
    )
    job.read_lines()
    os.killpg(job.process.pid, number)
    status, output, _ = job.finish()
    assert (status, sorted(output.splitlines())) == (128 + number, tagged(f"got {int(number)} 0"))


def test_a_user_signal_is_forwarded_and_the_job_goes_on(start):
    program = """
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGUSR2])
        for number in signal.SIGUSR1, signal.SIGUSR2:
            print("waiting")
            signal.sigwait([number])
    """
    job = start(launcher(*python(program)))
    for number in (signal.SIGUSR1, signal.SIGUSR2):
        assert job.read_lines() == tagged("waiting")
        job.process.send_signal(number)
    assert job.finish() == (0, "", "")


def test_under_nohup_a_hangup_is_ignored(start):
    job = start(["nohup", *launcher("sh", "-c", "kill -HUP $$; echo alive; cat")])
    assert job.read_lines() == tagged("alive")
    job.process.send_signal(signal.SIGHUP)
    assert job.finish() == (0, "", "")


def test_repeated_interrupts_cut_the_grace_period_short(start):
    program = """
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        print(os.getpid())
        signal.pause()
    """
    job = start(launcher("--grace", "1h", *python(program)))
    job.watch_announced_processes()
    for _ in range(TIMEOUT * 5):
        job.process.send_signal(signal.SIGINT)
        if not job.survivors(timeout=0.1):
            break
    assert job.finish()[0] == 128 + signal.SIGINT


def test_suspending_the_launcher_suspends_the_ranks_until_it_resumes(start):
    program = """
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCONT])
        print(os.getpid())
        signal.sigwait([signal.SIGCONT])
    """
    job = start(launcher(*python(program)))
    job.watch_announced_processes()
    job.process.send_signal(signal.SIGTSTP)
    assert os.WIFSTOPPED(os.waitpid(job.process.pid, os.WUNTRACED)[1])
    # Only a process's parent is told that it has stopped, so this has to be polled for.
    assert any(
        all(status_field(pid, "State") == "T" for pid in job.survivors(timeout=0.01))
        for _ in range(TIMEOUT * 30)
    )
    assert len(job.survivors()) == RANKS
    job.process.send_signal(signal.SIGCONT)
    assert job.finish() == (0, "", "")


# Orphans


@pytest.mark.parametrize("status", [0, 4])
def test_nothing_outlives_a_job_that_ends_by_itself(start, status):
    ending = f"""
        if rank == 0:
            sys.stdin.read()
            release("first")
            release("second")
            sys.exit({status})
        wait_for(["first", "second"][rank - 1])
    """
    job = start(launcher(*python(FAMILY, ending)))
    job.watch_announced_processes()
    assert job.finish()[0] == status
    assert job.survivors() == []


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_a_launcher_whose_whole_group_is_signalled(start, number):
    ignore_sigterm = "signal.signal(signal.SIGTERM, signal.SIG_IGN)"
    job = start(launcher("--grace", "0.1", *python(ignore_sigterm, FAMILY, "signal.pause()")))
    job.watch_announced_processes()
    os.killpg(job.process.pid, number)
    assert job.finish()[0] != 0
    assert job.survivors() == []


def test_nothing_outlives_a_supervisor_that_is_killed(start):
    job = start(launcher(*python(FAMILY, "signal.pause()")))
    job.watch_announced_processes()
    os.kill(int(status_field(next(iter(job.watched)), "PPid")), signal.SIGKILL)
    status, _, errors = job.finish()
    assert status == 137
    assert errors == "roundel: the job's supervisor was killed by signal 9 (Killed)\n"
    assert job.survivors() == []
