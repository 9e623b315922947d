"""What `roundel run` does for ranks beyond starting them, and horovodrun's flags and variables."""

import os
import re

import pytest
from harness import ROUNDEL, run, succeed

pytestmark = pytest.mark.no_tsan

CORES = sorted(os.sched_getaffinity(0))


def on_ranks(count, script, *flags, **variables):
    output = succeed(ROUNDEL, "run", "-np", count, *flags, "sh", "-c", script, **variables)
    return [line.partition(" ")[2] for line in sorted(output.splitlines())]


def options_in(output):
    return dict(re.findall(r"  ROUNDEL_(\w+)=(.*)", output))


@pytest.mark.parametrize(
    "flags, variables, wanted",
    [
        ("--start-timeout 20", "HOROVOD_START_TIMEOUT=20", "START_TIMEOUT=20"),
        ("--network-interface eth1,ib0", "HOROVOD_GLOO_IFACE=eth1,ib0", "IFACE=eth1,ib0"),
        ("--network-interface a --network-interface b,c", "ROUNDEL_IFACE=a,b,c", "IFACE=a,b,c"),
        ("--network-interfaces=eth1", "GLOO_SOCKET_IFNAME=eth1", "IFACE=eth1"),
        ("--fusion-threshold-mb 2", "HOROVOD_FUSION_THRESHOLD=2097152", "FUSION_THRESHOLD=2097152"),
        ("--gloo-timeout-seconds 90", "HOROVOD_GLOO_TIMEOUT_SECONDS=90", "TIMEOUT=90"),
        (
            "--stall-check-warning-time-seconds 5",
            "HOROVOD_STALL_CHECK_TIME_SECONDS=5",
            "STALL_WARNING=5",
        ),
        (
            "--stall-check-shutdown-time-seconds 0",
            "HOROVOD_STALL_SHUTDOWN_TIME_SECONDS=0",
            "STALL_TIMEOUT=never",
        ),
        (
            "--no-stall-check",
            "HOROVOD_STALL_CHECK_DISABLE=1",
            "STALL_WARNING=never STALL_TIMEOUT=never",
        ),
        ("--timeout 2min", "ROUNDEL_TIMEOUT=120", "TIMEOUT=120"),
        ("--stall-warning never", "ROUNDEL_STALL_WARNING=never", "STALL_WARNING=never"),
        ("--stall-timeout 7", "ROUNDEL_STALL_TIMEOUT=7", "STALL_TIMEOUT=7"),
        ("--stall-check --gloo", "HOROVOD_STALL_CHECK_DISABLE=0", ""),
        ("--log-level DEBUG", "HOROVOD_LOG_LEVEL=trace", "LOG=info"),
        ("--log-level fatal", "HOROVOD_LOG_LEVEL=ERROR", "LOG=off"),
        ("--ports 20000:20050", "ROUNDEL_PORTS=20000-20050", "PORTS=20000-20050"),
    ],
)
def test_a_flag_and_its_variable_set_the_same_options(flags, variables, wanted):
    expected = options_in(succeed(ROUNDEL, "info"))
    expected |= dict(each.split("=") for each in wanted.split())
    assert options_in(succeed(ROUNDEL, "info", **dict([variables.split("=")]))) == expected

    result = run(ROUNDEL, "run", "-np", 1, *flags.split(), ROUNDEL, "info")
    assert (options_in(result.stdout), result.stderr) == (expected | {"SECRET": "(hidden)"}, "")


def test_our_own_variable_comes_first_and_a_bad_one_of_horovods_is_named():
    both = succeed(ROUNDEL, "info", HOROVOD_LOG_LEVEL="debug", ROUNDEL_LOG="off")
    assert options_in(both)["LOG"] == "off"
    refusal = run(ROUNDEL, "info", HOROVOD_FUSION_THRESHOLD="lots").stderr
    assert 'HOROVOD_FUSION_THRESHOLD="lots": expected a size' in refusal


@pytest.mark.parametrize(
    "flags",
    [
        "--mpi",
        "--cycle-time-ms 3",
        "--timeline-mark-cycles",
        "--mpi-args --verbose",
        "--reset-limit 0",
        "--blacklist-cooldown-range 1 2",
        "--slots-per-host 2",
    ],
)
def test_a_flag_without_a_meaning_here_gets_a_note(flags):
    result = run(ROUNDEL, "run", "-np", 1, *flags.split(), "echo", "ran")
    assert (result.returncode, result.stdout) == (0, "[0] ran\n")
    name = re.split("[ =]", flags)[0]
    assert re.fullmatch(f"roundel: note: {name} has no effect, as .*\n", result.stderr)


@pytest.mark.parametrize(
    "flags",
    [
        "--log-level loud",
        "--start-timeout 0",
        "--timeout never",
        "--fusion-threshold-mb lots",
        "--ports 9-3",
        "-p ssh",
    ],
)
def test_a_bad_value_is_refused_before_anything_starts(flags):
    result = run(ROUNDEL, "run", "-np", 1, *flags.split(), "echo", "ran")
    assert (result.returncode, result.stdout) == (2, "")
    assert '{} "{}": expected'.format(*flags.split()) in result.stderr


def test_check_build_shows_the_transports():
    assert succeed(ROUNDEL, "run", "--check-build") == succeed(ROUNDEL, "info")


def test_ranks_share_out_the_threads_unless_the_user_has_said():
    counts = "echo $OMP_NUM_THREADS $TF_NUM_INTRAOP_THREADS"
    many = min(len(CORES) + 1, 9)
    [shared] = set(on_ranks(many, f"{counts}", OMP_NUM_THREADS=7))
    assert shared.split()[0] == "7" and 1 <= int(shared.split()[1]) <= max(len(CORES) // many, 1)
    assert on_ranks(3, counts, "-x", "TF_NUM_INTRAOP_THREADS=5")[2].split()[1] == "5"


def cores_of_ranks(count, *flags):
    script = "python3 -Sc 'import os; print(*os.sched_getaffinity(0))'"
    return [[int(word) for word in line.split()] for line in on_ranks(count, script, *flags)]


@pytest.mark.hardware
@pytest.mark.skipif(len(CORES) < 2, reason="there is one core to share")
def test_binding_gives_ranks_cores_of_their_own_while_there_are_enough():
    assert [sorted(cores) for cores in cores_of_ranks(2)] == [CORES] * 2
    first, second = cores_of_ranks(2, "--bind")
    assert first and second and sorted(first + second) == CORES
    oversubscribed = cores_of_ranks(2 * len(CORES), "--bind")
    assert sorted(core for [core] in oversubscribed) == sorted(CORES * 2)


def test_each_rank_gets_log_files_with_its_bytes_as_they_were(tmp_path):
    script = r'printf "out $RANK\r\0"; echo "err $RANK" >&2'
    folder = tmp_path / "new" / "logs"
    result = run(ROUNDEL, "run", "-np", 11, "--output-filename", folder, "sh", "-c", script)
    assert "[10] err 10" in result.stderr
    for rank in range(11):
        assert (folder / f"rank.{rank:02}/stdout").read_bytes() == b"out %d\r\0" % rank
        assert (folder / f"rank.{rank:02}/stderr").read_bytes() == b"err %d\n" % rank


def test_logs_that_cannot_be_made_stop_the_job_before_it_starts():
    result = run(ROUNDEL, "run", "-np", 3, "--output-filename", "/dev/null/x", "echo", "ran")
    assert (result.returncode, result.stdout) == (1, "")
    assert 'cannot create "/dev/null/x/rank.0/stdout": Not a directory' in result.stderr


def test_a_full_disk_costs_only_the_log(tmp_path):
    (tmp_path / "rank.1").mkdir()
    (tmp_path / "rank.1/stdout").symlink_to("/dev/full")
    script = "echo one; sleep 0.05; echo two"
    result = run(ROUNDEL, "run", "-np", 3, "--output-filename", tmp_path, "sh", "-c", script)
    assert (result.returncode, result.stdout.count("two")) == (1, 3)
    assert result.stderr.count("No space left on device") == 1
