"""`roundel run --min-np`, which keeps a job supplied with workers."""

import contextlib
import random
import re
import shlex
import signal
import statistics
import sys
import time
from pathlib import Path

import pytest
from elastic import TRAINER, kill, launched, status_of
from harness import BIN, ROUNDEL, TIMEOUT, run
from namespaces import address, network, write_remote_shell
from ranks import each_transport

pytestmark = pytest.mark.no_tsan

NO_REST = ("--blacklist-cooldown-range", 0.01, 0.01)


def test_it_replaces_a_killed_rank_0_and_ends_well():
    with launched("-np", 3, "--min-np", 2, *NO_REST, command=(TRAINER, 2000, 1)) as watch:
        first = watch.group(3)
        watch.group(3, without=kill(first.processes[0]))
        assert status_of(watch) == 0, watch.text
        assert "was killed by signal 9" in watch.text and "step 2000 " in watch.text, watch.text
        assert watch.check() > 0.95


def test_it_follows_a_discovery_script(tmp_path):
    listing = tmp_path / "the hosts"

    def offer(text):
        (tmp_path / "new").write_text(text)
        (tmp_path / "new").rename(listing)

    offer("\ufeff# today\r\nlocalhost:2\r\n")
    script = f"cat {shlex.quote(str(listing))}"
    with launched("--min-np", 2, "--host-discovery-script", script) as watch:
        watch.group(2)
        offer("localhost slots=4\n")
        grown = watch.group(4)
        listing.unlink()
        watch.says("keeping the hosts that it gave before")
        offer("localhost:3\n")
        watch.group(3, after=grown)
        watch.trains(3)
        offer("")
        watch.says("has 1 of the 2 ranks")
        offer("localhost:2\n")
        watch.trains(2)
        watch.check()
        assert "lost rank" not in watch.text


@pytest.mark.parametrize(
    ("listing", "flags", "slots"),
    [
        ("localhost", [], 1),
        ("localhost", ["--slots-per-host", 3], 3),
        ("localhost:2", ["--slots-per-host", 3], 2),
    ],
)
def test_a_host_that_the_script_gives_no_slots_gets_the_usual_number(listing, flags, slots):
    script = ["--host-discovery-script", f"echo {listing}"]
    result = run(ROUNDEL, "run", "--min-np", 1, *script, *flags, "printenv", "LOCAL_WORLD_SIZE")
    assert sorted(result.stdout.splitlines()) == [f"[{rank}] {slots}" for rank in range(slots)]


def test_the_host_of_rank_0_is_lost_and_comes_back(tmp_path):
    with network(3) as hosts:
        shell = write_remote_shell(hosts, tmp_path / "shell")
        names = ",".join(f"{address(i)}:{slots}" for i, slots in [(1, 2), (2, 1), (0, 1)])
        flags = ["--min-np", 2, "-H", names, "-x", "*SAN_OPTIONS", "--remote-shell", shell]
        with launched(*flags, *NO_REST, entry=hosts[0].entry) as watch:
            first = watch.group(4)
            watch.trains(4)
            watch.group(4, without=kill(*first.processes[:2]))
            watch.trains(4)
            watch.check()


def test_it_backs_off_from_a_host_that_keeps_failing(tmp_path):
    with network(1) as hosts:
        shell = write_remote_shell(hosts, tmp_path / "shell")
        flags = ["--min-np", 3, "-H", f"{address(0)}:3,{address(7)}:1", "--remote-shell", shell]
        flags += ["--blacklist-cooldown-range", 0.5, 60]
        with launched(*flags, entry=hosts[0].entry) as watch:
            watch.says("failed 3 times in a row, and gets no new worker for 2 s")
            assert f"there is no host {address(7)}" in watch.text
            watch.trains(3)


def test_it_gives_up_after_the_reset_limit():
    with launched("-np", 3, "--min-np", 1, "--reset-limit", 1, "--grace", 0.2, *NO_REST) as watch:
        second = watch.group(3, without=kill(watch.group(3).processes[1]))
        kill(second.processes[1])
        assert status_of(watch) == 128 + signal.SIGKILL
        assert "more failures than --reset-limit allows" in watch.text


@pytest.mark.parametrize(("failing", "others"), [(0, 0.5), (0.5, 0)], ids=["first", "last"])
def test_a_failure_after_the_training_fails_the_job(failing, others):
    script = f'"$0" 10 && if [ $RANK = 0 ]; then sleep {failing}; exit 3; else sleep {others}; fi'
    result = run(ROUNDEL, "run", "-np", 3, "--min-np", 3, "sh", "-c", script, TRAINER)
    assert result.returncode == 3 and "failed as the job ended" in result.stderr


@pytest.mark.full
def test_slow_newcomers_do_not_keep_a_lost_job_going():
    command = ("sh", "-c", 'sleep 5; exec "$0" 1000000 5', TRAINER)
    with launched("-np", 3, "--min-np", 1, *NO_REST, command=command) as watch:
        first, *others = watch.group(3).processes
        kill(first)
        time.sleep(4.5)
        kill(*others)
        assert status_of(watch) != 0 and "no worker is left" in watch.text


def test_a_newcomer_gets_the_local_rank_that_has_come_free():
    command = (BIN / "scenario", "replacement")
    result = run(ROUNDEL, "run", "-np", 3, "--min-np", 3, *NO_REST, *command)
    assert sorted(line[-1] for line in result.stdout.splitlines()) == ["0", "1", "2"]


@pytest.mark.parametrize("way", ["early_finish", "early_finish:linger"])
def test_a_rank_that_the_others_finished_without_gets_new_peers(way):
    command = (BIN / "scenario", "replacement", way)
    result = run(ROUNDEL, "run", "-np", 3, "--min-np", 3, *NO_REST, *command)
    assert result.returncode == 0 and len(result.stdout.splitlines()) == 3, result.stderr


def test_it_ends_without_a_frozen_rank_that_the_job_went_on_without():
    flags = ["-np", 3, "--min-np", 2, "--grace", 0.2, "--timeout", 2]
    with launched(*flags, command=(TRAINER, 2000, 1)) as watch:
        frozen = kill(watch.group(3).processes[1], number=signal.SIGSTOP)
        watch.group(2, without=frozen)
        assert status_of(watch) == 0, watch.text
        assert "step 2000 " in watch.text and "which was frozen" in watch.text


@contextlib.contextmanager
def waiting_workers(folder, *flags, wrapper=()):
    """Gives a watch and three workers' process ids. Each exits with 0 when it gets SIGUSR1."""
    shell = folder / "shell"
    shell.write_text('#!/bin/sh\nshift; exec sh -c "$*"\n')
    shell.chmod(0o700)
    program = (
        "import os, signal; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1]);"
        "os.write(1, b'is %d\\n' % os.getpid()); signal.sigwait([signal.SIGUSR1])"
    )
    flags = ["-np", 3, "--min-np", 1, "--remote-shell", shell, "-x", "*SAN_OPTIONS", *flags]
    with launched(*flags, command=(*wrapper, sys.executable, "-Sc", program)) as watch:
        yield watch, [int(watch.says(rf"\[{rank}\] is (\d+)")[1]) for rank in range(3)]


def await_state(process, states):
    """One that is gone has the state X."""
    deadline = time.monotonic() + TIMEOUT
    while time.monotonic() < deadline:
        try:
            state = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0]
        except OSError:
            state = "X"
        if state in states:
            return
        time.sleep(0.005)
    pytest.fail(f"process {process} is in the state {state}")


def freeze(process):
    kill(process, number=signal.SIGSTOP)
    await_state(process, "T")


@pytest.mark.parametrize(
    ("hosts", "wrapper"),
    [
        ("localhost:3", ()),
        ("localhost:3", ("sh", "-c", '"$@"; exit', "sh")),
        ("me@localhost:3", ()),
    ],
    ids=["here", "wrapped", "remote"],
)
def test_at_the_end_it_kills_a_frozen_worker_and_waits_for_a_slow_one(hosts, wrapper, tmp_path):
    with waiting_workers(tmp_path, "-H", hosts, "--grace", 0.1, wrapper=wrapper) as (
        watch,
        workers,
    ):
        first, frozen, slow = workers
        freeze(frozen)
        kill(first, number=signal.SIGUSR1)
        watch.says(r"killed worker 1 \(.*\), which was frozen")
        await_state(frozen, "ZX")
        kill(slow, number=signal.SIGUSR1)
        assert status_of(watch) == 0 and "worker 2" not in watch.text, watch.text


def supervisor_bytes(watch):
    launcher = watch.process.pid
    (supervisor,) = Path(f"/proc/{launcher}/task/{launcher}/children").read_text().split()
    return 1024 * int(
        re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{supervisor}/status").read_text())[1]
    )


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("hosts", "workers"),
    [
        pytest.param("localhost:32", 1200, marks=pytest.mark.full),
        ("localhost,me@localhost:31", 400),
    ],
    ids=["here", "remote"],
)
def test_past_workers_cost_no_memory(hosts, workers):
    """All but worker 0 fail at once. Their records would come to about a MiB."""
    flags = ["--min-np", 1, "-H", hosts, "--remote-shell", "false", *NO_REST]
    with launched(*flags, command=("sh", "-c", "[ $RANK = 0 ] && exec sleep 1000")) as watch:

        def bytes_after(failures):
            watch.wait(lambda: watch.text.count("exited with status 1") >= failures)
            return supervisor_bytes(watch)

        early = bytes_after(200)
        assert bytes_after(200 + workers) - early < 384 << 10


def test_a_job_that_loses_every_worker_is_not_begun_again():
    with launched("-np", 3, "--min-np", 1) as watch:
        first = watch.group(3)
        watch.trains(3)
        kill(*first.processes)
        assert status_of(watch) != 0
        assert "no worker is left" in watch.text and watch.epochs[-1] == first


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--min-np 3 --max-np 2", "they must be in that order"),
        ("-np 1 --min-np 2", "with any -np between them"),
        ("--min-np 0", "from 1 to 1024"),
        ("--max-np 2", "must say how many ranks"),
        ("--min-np 3 -H localhost:2", "its hosts have 2"),
        ("--min-np 1 -H localhost --host-discovery-script true", "and not both"),
        ("--min-np 1 --blacklist-cooldown-range 9 1", "the shorter first"),
        ("--min-np 1 --host-discovery-script 'echo no cloud >&2; exit 3'", "status 3: no cloud"),
        ("--min-np 1 --host-discovery-script 'echo a:b:c d'", "line 1"),
        ("--min-np 1 --host-discovery-script true --start-timeout 0.2", "has not had hosts"),
    ],
)
def test_bad_flags_are_explained(flags, cause):
    result = run(ROUNDEL, "run", *shlex.split(flags), TRAINER)
    assert result.returncode != 0 and cause in result.stderr


@pytest.mark.full
@each_transport
def test_a_job_lives_through_100_kills(transport):
    """With -s, it prints the times in docs/internals/membership.md."""
    generator = random.Random(1)
    seconds = []
    with launched("-np", 4, "--min-np", 2, *NO_REST, ROUNDEL_TRANSPORT=transport) as watch:
        epoch = watch.group(4)
        for _ in range(100):
            time.sleep(generator.uniform(0, 0.3))
            began = time.monotonic()
            killed = kill(generator.choice(epoch.processes))
            seconds.append(watch.group(after=epoch, without=killed).seen_at - began)
            epoch = watch.group(4, after=epoch, without=killed)
        watch.trains(4)
        assert watch.check() > 0.95
        assert epoch.number <= 1 + 2 * 100, "a kill and its replacement took more than two epochs"
    print(f"\n{transport}: median {statistics.median(seconds):.3f} s, worst {max(seconds):.3f} s")
