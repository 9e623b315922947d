"""roundel.run, and the distribution that gives Roundel the name `horovod`."""

import os
import re
import select
import shutil
import signal
import subprocess
import sys
import time

import pytest
from harness import ROUNDEL, TIMEOUT, environment, run, succeed
from installs import SLOW
from namespaces import network
from pythons import ALIAS, SUITES, VARIABLES, WITH_ALIAS, python_with
from sshd import ssh_servers

pytestmark = pytest.mark.unsanitized

CALLERS = SUITES / "run_callers.py"
IGNITE = SUITES / "ignite_job.py"
HOROVODRUN = [sys.executable, "-m", "horovod.runner.launch"]
CONFLICT = r"RuntimeError: .*beside Horovod 0\.27\.0 .*`pip uninstall horovod roundel-horovod`"


def call(scenario, folder, entry=(), **variables):
    result = run(*entry, sys.executable, CALLERS, scenario, cwd=folder, **VARIABLES | variables)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stderr


def test_run_gives_the_results_of_a_closure_in_rank_order(tmp_path):
    assert call("results", tmp_path) == ""


def test_run_passes_on_flags_and_notes_those_without_effect(tmp_path):
    notes = re.findall(r"note: (\S+) has no effect", call("flags", tmp_path))
    assert notes == ["--disable-cache", "--mpi", "--mpi-args"]


def test_run_refuses_what_cannot_be_started_or_pickled(tmp_path):
    assert "no-python" in call("refusals", tmp_path)


def test_run_raises_the_cause_and_not_what_the_peers_made_of_it(tmp_path):
    assert "PeerLostError" in call("exception", tmp_path)


@pytest.mark.full
def test_a_traceback_shows_the_source_with_the_newest_cloudpickle(tmp_path):
    succeed(python_with("torch-newest"), CALLERS, "exception", cwd=tmp_path, **VARIABLES)


def test_run_names_a_rank_that_died(tmp_path):
    assert "rank 2 was killed by signal 9" in call("death", tmp_path)


@pytest.mark.full
def test_an_elastic_run_gives_the_results_of_the_survivors(tmp_path):
    assert "BadBatch: only this worker's" in call("elastic", tmp_path)


def test_run_neither_gives_nor_takes_a_pickle_without_the_key(tmp_path):
    assert call("wrong_key", tmp_path) == ""


@pytest.mark.parametrize(
    "kill, number",
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGINT), (os.kill, signal.SIGKILL)],
    ids=["Ctrl-C", "only the caller is interrupted", "the caller is killed"],
)
def test_nothing_outlives_the_caller_of_run(kill, number, tmp_path):
    with subprocess.Popen(
        [sys.executable, CALLERS, "wait"],
        cwd=tmp_path,
        env=environment(TMPDIR=tmp_path, **VARIABLES),
        stdout=subprocess.PIPE,
        start_new_session=True,
        # A shell's background jobs inherit that it is ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as caller:
        try:
            words = [word for _ in range(3) for word in caller.stdout.readline().split()[1:]]
            processes = [os.pidfd_open(int(word)) for word in set(words)]
            kill(caller.pid, number)
            assert caller.wait(TIMEOUT) == -number
        finally:
            caller.kill()
        timeout = TIMEOUT if number == signal.SIGKILL else 0
        ended = [bool(select.select([each], [], [], timeout)[0]) for each in processes]
    for each in processes:
        os.close(each)
    # The ranks and their supervisor.
    assert ended == [True] * 4
    assert list(tmp_path.iterdir()) == []


def test_a_second_interrupt_of_the_caller_ends_the_grace_period(tmp_path):
    with subprocess.Popen(
        [sys.executable, CALLERS, "stubborn"],
        cwd=tmp_path,
        env=environment(**VARIABLES),
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as caller:
        try:
            assert [caller.stdout.readline().split()[1] for _ in range(3)] == [b"ready"] * 3
            caller.send_signal(signal.SIGINT)
            ranks = [int(caller.stdout.readline().split()[1]) for _ in range(3)]
            # Any sooner, and the launcher would take it for a copy of the first.
            time.sleep(0.2)
            caller.send_signal(signal.SIGINT)
            assert caller.wait(TIMEOUT) == -signal.SIGINT
        finally:
            caller.kill()
    assert not [each for each in ranks if os.path.exists(f"/proc/{each}")]


@pytest.mark.parametrize(
    "ports", ["", pytest.param("4000-4020", marks=pytest.mark.full)], ids=["any port", "a range"]
)
def test_run_reaches_other_hosts_over_ssh(ports, tmp_path):
    with network(2) as hosts, ssh_servers(hosts, tmp_path) as servers:
        errors = call("hosts", tmp_path, servers.entry(hosts[0]), ROUNDEL_PORTS=ports)
    assert "BadBatch: far away" in errors


def test_importing_horovod_needs_no_framework():
    succeed(sys.executable, SUITES / "horovod_imports.py", "none", **WITH_ALIAS)


@pytest.mark.parametrize(
    "environment_name, framework",
    [
        ("torch-newest", "torch"),
        ("newest", "tensorflow"),
        pytest.param("torch-oldest", "torch", marks=pytest.mark.full),
        pytest.param("oldest", "tensorflow", marks=pytest.mark.full),
        pytest.param("clusters", "clusters", marks=pytest.mark.full),
    ],
)
def test_horovods_modules_give_roundels_own_objects(environment_name, framework):
    succeed(python_with(environment_name), SUITES / "horovod_imports.py", framework, **WITH_ALIAS)


def test_horovodrun_starts_ranks_with_horovods_flags_and_variables():
    command = ["sh", "-c", "echo $HOROVOD_RANK $HOROVOD_SIZE $0; exit 7", "--version"]
    result = run(*HOROVODRUN, "--gloo", "-np", 3, "-H", "localhost:3", *command, **WITH_ALIAS)
    assert sorted(result.stdout.splitlines()) == [f"[{r}] {r} 3 --version" for r in range(3)]
    assert result.returncode == 7


def test_horovodrun_tells_the_version_and_the_build():
    version = succeed(ROUNDEL, "--version").strip()
    assert succeed(*HOROVODRUN, "--version", **WITH_ALIAS) == f"0.28.1 ({version})\n"
    assert succeed(*HOROVODRUN, "--check-build", **WITH_ALIAS).startswith(f"{version}\n")


def assert_all_agree(output):
    assert sorted(re.findall(r"local rank (\d) agrees", output)) == ["0", "1", "2"]


@pytest.mark.full
def test_ignite_starts_ranks_that_train_as_one_process_does():
    assert_all_agree(succeed(python_with("torch-newest"), IGNITE, 3, **WITH_ALIAS))


@pytest.mark.full
def test_ignite_trains_under_horovodrun():
    python = python_with("torch-newest")
    assert_all_agree(succeed(*HOROVODRUN, "-np", 3, python, IGNITE, **WITH_ALIAS))


def write_other_horovod(folder):
    """A distribution with the real one's name, and with its files and imports where they matter."""
    info = "horovod-0.27.0.dist-info"
    files = {
        "horovod/__init__.py": "",
        "horovod/common/__init__.py": "",
        "horovod/common/util.py": "def check_extension(): pass",
        "horovod/torch/__init__.py": "from horovod.common.util import check_extension",
        f"{info}/METADATA": "Metadata-Version: 2.1\nName: horovod\nVersion: 0.27.0",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true",
        f"{info}/RECORD": "",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def copy_alias(folder):
    shutil.copytree(ALIAS / "horovod", folder / "horovod", dirs_exist_ok=True)


@pytest.mark.parametrize(
    "steps",
    [(write_other_horovod, copy_alias), (copy_alias, write_other_horovod)],
    ids=["Horovod came first", "the alias came first"],
)
def test_the_alias_refuses_to_sit_beside_horovod(steps, tmp_path):
    for install in steps:
        install(tmp_path)
    result = run(sys.executable, "-c", "import horovod.torch", cwd=tmp_path, **VARIABLES)
    assert re.search(CONFLICT, result.stderr)


@pytest.mark.parametrize("has_namesake", [False, True])
def test_the_alias_says_how_to_get_roundel(has_namesake, tmp_path):
    if has_namesake:
        (tmp_path / "roundel.py").touch()
    variables = VARIABLES | {"PYTHONPATH": ALIAS}
    result = run(sys.executable, "-S", "-c", "import horovod", cwd=tmp_path, **variables)
    assert re.search(r"ImportError: .*needs a Roundel .*`pip install \.`", result.stderr)


@pytest.mark.full
def test_pip_installs_only_the_alias_and_the_remedy_for_a_conflict_works(tmp_path):
    # The system has NumPy, and the build has Roundel.
    succeed(sys.executable, "-m", "venv", "--system-site-packages", tmp_path / "venv")
    pip, python, horovodrun = (tmp_path / "venv/bin" / n for n in ("pip", "python", "horovodrun"))
    write_other_horovod(tmp_path / "other")
    archive = shutil.make_archive(tmp_path / "other", "zip", tmp_path / "other")
    other = shutil.move(archive, tmp_path / "horovod-0.27.0-py3-none-any.whl")

    for order in (ALIAS, other), (other, ALIAS):
        for each in order:
            succeed(pip, "install", each, timeout=SLOW)
        assert re.search(CONFLICT, run(python, "-c", "import horovod.torch", **VARIABLES).stderr)
        succeed(pip, "uninstall", "--yes", "horovod", "roundel-horovod")

    installed = succeed(pip, "install", ALIAS, timeout=SLOW)
    version = succeed(ROUNDEL, "--version").split()[-1]
    assert f"Successfully installed roundel-horovod-{version}\n" in installed
    code = "import horovod, roundel; roundel.init(); print(roundel.size())"
    assert succeed(horovodrun, "-np", 3, python, "-c", code, **VARIABLES).count("] 3\n") == 3
