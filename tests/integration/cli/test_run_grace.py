"""The time that `roundel run` gives ranks to save, after a failure or a signal."""

import os
import re
import shlex
import signal
from pathlib import Path

import pytest
from elastic import kill, launched, status_of
from harness import BUILD
from launcher import RANKS, is_ready, launcher, python, starting_jobs, tagged
from pythons import plain_python, python_with

pytestmark = pytest.mark.no_tsan

# A test that had to sit this out would time out.
LONG_GRACE = ("--grace", "1h")
# The remote shell stays on this host, where it starts a real agent for ranks 1 and 2.
AGENT = ("-H", "localhost,me@localhost:2", "-x", "*SAN_OPTIONS", "--remote-shell")
SHELL = """sh -c 'exec sh -c "$2"' sh"""
ON_TWO_HOSTS = (*AGENT, SHELL)

# It saves for several of the launcher's polls, and then says which further signals have come and
# whether its worker has lived.
TRAINER = """
    import time
    stops = [signal.SIGINT, signal.SIGTERM]
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    worker = subprocess.Popen(["sleep", "600"])
    signal.pthread_sigmask(signal.SIG_BLOCK, [*stops, signal.SIGCONT])
    print(os.getpid(), worker.pid)
    signal.sigwait(stops)
    time.sleep(0.5)
    print("saved", list(signal.sigpending()), worker.poll())
"""


@pytest.fixture
def start(tmp_path):
    with starting_jobs(tmp_path) as start_job:
        yield start_job


def read_error(job):
    return job.read_until(stream=job.process.stderr)


def children_of(pid):
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


@pytest.mark.unsanitized
def test_survivors_get_no_signal_while_they_save_and_are_named(start, tmp_path):
    program = f"""
        import os, signal, sys
        sys.path.insert(0, {str(BUILD / "python")!r})
        import numpy, roundel
        roundel.init()
        rank = roundel.rank()
        total = roundel.allreduce(numpy.arange(3) + rank, op=roundel.Sum)
        if rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        try:
            roundel.barrier()
        except roundel.RoundelError:
            open("first" if rank == 0 else "second").read()
            print("saved", total)
            sys.exit(1)
    """
    job = start(launcher(*ON_TWO_HOSTS, *plain_python(), "-c", python(program)[-1]))
    lines = iter(lambda: read_error(job), None)
    ours = (line for line in lines if line.startswith("roundel: ") and "note:" not in line)
    assert next(ours) == "roundel: rank 1 (me@localhost) was killed by signal 9 (Killed)\n"
    assert re.fullmatch(
        r"roundel: waiting up to 2\d s \(--grace\) for ranks 0 \(localhost\), 2 \(me@localhost\); "
        r"press Ctrl-C twice to kill the job now\n",
        next(ours),
    )
    for name in ("first", "second"):
        (tmp_path / name).write_text("")
    status, output, _ = job.finish()
    assert (status, sorted(output.splitlines())) == (
        137,
        ["[0] saved [3 6 9]", "[2] saved [3 6 9]"],
    )


def test_a_rank_that_is_slower_to_exit_than_the_first_report_gets_the_blame(start):
    program = """
        if rank == 0:
            sys.stdin.read()
            sys.exit(7)
        sys.exit("rank 0 has shut down")
    """
    job = start(launcher(*LONG_GRACE, *python(program)))
    job.read_until(b"exited with status 1\n", stream=job.process.stderr)
    status, _, errors = job.finish()
    assert status == 7
    assert errors.endswith("the first to fail was slower to exit: rank 0 exited with status 7\n")


def test_ctrl_c_ends_the_wait_for_survivors_that_notice_nothing(start):
    script = "[ $RANK = 1 ] && exit 7; exec sleep 600"
    job = start(launcher(*LONG_GRACE, "sh", "-c", script))
    assert read_error(job) == "roundel: rank 1 exited with status 7\n"
    job.process.send_signal(signal.SIGINT)
    assert job.finish()[0] == 7


WRAPPERS = {
    "none": 'exec "$@"',
    "sh": '"$@"; exit',
    "nested": """bash -c '"$@"; exit' bash "$@"; exit""",
    "ignoring": """trap '' INT TERM; "$@"; exit""",
    "trapping": """trap : INT TERM; "$@"; exit""",
    "forwarding": """trap 'kill $!' INT TERM; "$@" & wait; wait""",
    "background": '"$@" & wait',
    "pipeline": '"$@" | cat',
    "filter": '"$@" | ' + shlex.join(python("for line in sys.stdin: print(line, end='')")),
    "fed": 'sleep 600 | "$@" | cat',
    "xargs": """bash -c 'echo | xargs "$@"; exit' bash "$@"; exit""",
    "sequence": """exec bash -c 'trap "exit 130" INT; "$@"; echo next' bash "$@" """,
    "program": "exec " + shlex.join(python("subprocess.run(sys.argv[1:])")) + ' "$@"',
    "system": "exec "
    + shlex.join(python("import shlex; os.system(shlex.join(sys.argv[1:]))"))
    + ' "$@"',
}
QUICK_CASES = [
    *((name, signal.SIGTERM) for name in ("none", "ignoring", "forwarding", "fed", "program")),
    *((name, signal.SIGINT) for name in ("nested", "background", "system", "filter", "xargs")),
]


@pytest.mark.parametrize(
    ("wrapper", "number"),
    [
        pytest.param(name, number, marks=[] if (name, number) in QUICK_CASES else pytest.mark.full)
        for name in WRAPPERS
        for number in (signal.SIGTERM, signal.SIGINT)
        # On Ctrl-C, subprocess.run() kills its child itself.
        if (name, number) != ("program", signal.SIGINT)
    ],
)
def test_a_trainer_gets_one_signal_and_keeps_its_workers_while_it_saves(start, wrapper, number):
    command = ["sh", "-c", WRAPPERS[wrapper], "sh", *python(TRAINER)]
    job = start(launcher(*LONG_GRACE, *ON_TWO_HOSTS, *command))
    job.watch_announced_processes()
    os.killpg(job.process.pid, number)
    status, output, _ = job.finish()
    assert (status, sorted(output.splitlines())) == (128 + number, tagged("saved [] None"))
    assert job.survivors() == []


def test_a_daemon_lives_while_its_rank_saves_and_is_then_asked_to_stop(start):
    program = """
        import time
        daemon = "trap 'echo stopped; exit' TERM; sleep 600 & echo up; wait"
        signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.6), print("saved"), sys.exit()))
        subprocess.run(["setsid", "--fork", "sh", "-c", daemon])
        os.write(1, b"up\\n")  # In one piece, since the daemon writes to the same pipe.
        time.sleep(600)
    """
    job = start(launcher(*LONG_GRACE, *python(program)))
    assert sorted(job.read_lines() + job.read_lines()) == sorted(2 * tagged("up"))
    job.process.terminate()
    assert job.read_lines() == tagged("saved")
    assert job.read_lines() == tagged("stopped")


def test_a_trainer_whose_wrapper_keeps_the_signal_is_warned_before_it_is_killed(start):
    wrapper = python("signal.signal(signal.SIGTERM, lambda *_: None); subprocess.run(sys.argv[1:])")
    script = "trap 'echo warned; exit' TERM; sleep 600 & echo up; wait"
    job = start(launcher("--grace", 0.5, *wrapper, "sh", "-c", script))
    job.read_lines()
    job.process.terminate()
    assert job.read_lines() == tagged("warned")


def test_a_signal_to_both_of_the_launchers_processes_is_not_a_second_one(start):
    program = """
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        print(os.getpid())
        signal.sigwait([signal.SIGINT])
        print("saving")
        signal.pause()
    """
    job = start(launcher(*LONG_GRACE, *python(program)))
    job.watch_announced_processes()
    job.process.send_signal(signal.SIGINT)
    assert "stopping the job" in read_error(job)
    assert not is_ready(job.process.stderr, timeout=0.2), "a scheduler takes this long"
    kill(*children_of(job.process.pid), number=signal.SIGINT)
    assert read_error(job).endswith(" for ranks 0-2; press Ctrl-C to kill the job now\n")
    assert len(job.survivors()) == RANKS
    job.process.send_signal(signal.SIGINT)
    assert job.finish()[0] == 128 + signal.SIGINT
    assert job.survivors() == []


@pytest.mark.parametrize("flags", [(), ("--min-np", RANKS)], ids=["static", "elastic"])
def test_user_signals_that_come_early_wait_for_a_wrapped_trainers_handlers(start, tmp_path, flags):
    program = """
        import time
        time.sleep(0.3)
        wanted = {signal.SIGUSR1, signal.SIGUSR2}
        signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
        print(sorted(int(signal.sigwait(wanted)) for _ in wanted))
    """
    slow_shell = """sh -c 'test -e open || cat first; exec sh -c "$2"' sh"""
    hosts = ("-H", "me@localhost:2,localhost", *AGENT[2:], slow_shell)
    job = start(launcher(*flags, *hosts, "sh", "-c", '"$@"; exit', "sh", *python(program)))
    with (tmp_path / "first").open("w"):
        (tmp_path / "open").touch()
        job.process.send_signal(signal.SIGUSR1)
        job.process.send_signal(signal.SIGUSR2)
    status, output, _ = job.finish()
    wanted = str([int(signal.SIGUSR1), int(signal.SIGUSR2)])
    assert (status, sorted(output.splitlines())) == (0, tagged(wanted))


@pytest.mark.parametrize("trap", ["", "trap 'echo kept' USR1;"], ids=["alone", "beside its own"])
def test_a_user_signal_passes_over_a_shell_with_an_exit_trap(start, trap):
    program = """
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        print("up")
        print(signal.sigwait([signal.SIGUSR1]).name)
    """
    script = f"""trap 'echo bye' EXIT; {trap} "$@"; true"""
    job = start(launcher("bash", "-c", script, "bash", *python(program)))
    assert job.read_lines() == tagged("up")
    job.process.send_signal(signal.SIGUSR1)
    status, output, _ = job.finish()
    assert (status, sorted(output.splitlines())) == (0, sorted(tagged("SIGUSR1") + tagged("bye")))


def test_an_elastic_jobs_workers_leave_on_sigterm_and_none_is_started():
    flags = ["--min-np", 2, "--blacklist-cooldown-range", 0.01, 0.01, *LONG_GRACE]
    with launched("-np", RANKS, *flags) as watch:
        watch.trains(RANKS)
        watch.process.terminate()
        assert status_of(watch) == 128 + signal.SIGTERM
        ours = re.findall(r"(?m)^roundel: (?!waiting).*", watch.text)
        assert ours == ["roundel: stopping the job on signal 15 (Terminated)"]
        watch.check()


def test_a_wrapped_worker_whose_slot_has_gone_is_asked_to_leave(tmp_path):
    listing = tmp_path / "hosts"
    listing.write_text("localhost:3\n")
    flags = ["--min-np", 1, "--host-discovery-script", f"cat {shlex.quote(str(listing))}"]
    with launched(*flags, command=("sh", "-c", '"$@"; exit', "sh", *python(TRAINER))) as watch:
        watch.says(r"\[2\] \d+ \d+")
        with listing.open("r+") as stream:
            stream.write("localhost:2")
        watch.says(r"\[2\] saved \[\] None")


@pytest.mark.full
@pytest.mark.unsanitized
@pytest.mark.parametrize("script", ['exec "$@"', '"$@"; exit'], ids=["plain", "wrapped"])
def test_a_data_loaders_workers_go_on_while_their_rank_saves(start, script):
    program = """
        import time, torch
        notices = []
        batches = iter(torch.utils.data.DataLoader(range(rank, 1000), 2, num_workers=2))
        next(batches)
        signal.signal(signal.SIGTERM, lambda number, _: notices.append(number))
        print(os.getpid(), *(worker.pid for worker in batches._workers))
        while not notices:
            time.sleep(0.01)
        time.sleep(1)
        print(sum(int(batch.sum()) for batch in batches), notices)
    """
    trainer = [python_with("torch-newest"), "-uc", python(program)[-1]]
    job = start(launcher("sh", "-c", script, "sh", *trainer))
    job.watch_announced_processes()
    job.process.terminate()
    status, output, errors = job.finish()
    wanted = [f"[{rank}] {sum(range(rank + 2, 1000))} [15]" for rank in range(RANKS)]
    assert (status, sorted(output.splitlines())) == (128 + signal.SIGTERM, wanted), errors
    assert job.survivors() == []
