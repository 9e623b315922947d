"""Each allocation and system call of one rank fails in turn, and every rank ends in good order.

The program checks its own results, and exits with an error if it leaks. To find a site that is
reported as NAME:A:B, run `addr2line -fie faulty_scenario A B`.
"""

import random
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from ranks import Job, each_transport
from scenarios import assert_says

SIZE = 3
SAMPLE = 12
# A job whose rank fails before it has called the others only waits, for the start timeout.
AT_ONCE = 6

each_victim = pytest.mark.parametrize("victim", [0, 2])


def variables_for(setup, folder):
    """A setup is a transport, or a feature that is otherwise off."""
    return {
        "shm": {"ROUNDEL_TRANSPORT": "shm"},
        "tcp": {"ROUNDEL_TRANSPORT": "tcp"},
        "elastic": {"ROUNDEL_MIN_RANKS": SIZE},
        "timeline": {"ROUNDEL_TIMELINE": f"{folder}/trace.json"},
        "store": {
            "ROUNDEL_STORE": folder,
            "MASTER_ADDR": "",
            "MASTER_PORT": "",
            "LOCAL_WORLD_SIZE": SIZE,
        },
    }[setup]


def run_collectives(setup, victim, site, start_timeout):
    """Returns what each rank printed, and the sites that the victim reported."""
    command = "faulty_scenario", "all_collectives"
    with (
        tempfile.TemporaryDirectory() as folder,
        Job(
            SIZE, *command, ROUNDEL_START_TIMEOUT=start_timeout, **variables_for(setup, folder)
        ) as job,
    ):
        for rank in range(SIZE):
            job.start(rank, **({"FAULT_SITE": site} if rank == victim else {}))
        return job.finish(), re.findall(r"^site (\S+)$", job.ranks[victim].errors(), re.MULTILINE)


def list_sites(setup, victim):
    outputs, sites = run_collectives(setup, victim, "list", 60)
    assert outputs == ["done"] * SIZE
    assert {"malloc", "realloc", "socket", "pthread_create"} <= {s.split(":")[0] for s in sites}
    return sites


def fail_each(setup, victim, sites, least_share=1 / 4):
    def fail(site):
        try:
            outputs, reached = run_collectives(setup, victim, site, 2)
            for output in outputs:
                if output != "done":
                    assert_says(output)
                    # These are for a rank that has stopped, and the victim has not.
                    assert not re.search("ROUNDEL_(STALL_)?TIMEOUT|diverged|makes no sense", output)
        except (AssertionError, subprocess.TimeoutExpired) as error:
            return f"{site}: {error}"
        return bool(reached) and outputs != ["done"] * SIZE

    with ThreadPoolExecutor(AT_ONCE) as pool:
        outcomes = list(pool.map(fail, sites))
    problems = [outcome for outcome in outcomes if isinstance(outcome, str)]
    assert not problems, "\n".join(problems)
    # Some sites are reached only with some timings, and some failures do no harm.
    assert sum(outcomes) >= len(sites) * least_share


@each_transport
@each_victim
def test_a_sample_of_failures_end_in_errors_or_right_results(victim, transport):
    sites = sorted(list_sites(transport, victim))
    fail_each(transport, victim, random.Random(victim).sample(sites, SAMPLE))


@pytest.mark.no_asan
@pytest.mark.no_tsan
def test_peers_learn_at_once_of_a_send_that_failed():
    """What the victim is doing by then depends on timing, so each site fails several times."""
    fail_each("tcp", 2, 6 * [each for each in list_sites("tcp", 2) if each.startswith("send")])


@pytest.mark.full
@each_transport
@each_victim
def test_every_failure_ends_in_errors_or_right_results(victim, transport):
    fail_each(transport, victim, list_sites(transport, victim))


@pytest.mark.no_tsan
@pytest.mark.parametrize(
    "feature, victim",
    [
        ("timeline", 0),
        pytest.param("store", 0, marks=pytest.mark.full),
        pytest.param("store", 2, marks=pytest.mark.full),
        pytest.param("elastic", 0, marks=pytest.mark.full),
        pytest.param("elastic", 2, marks=pytest.mark.full),
    ],
)
def test_every_failure_that_a_feature_adds_ends_in_errors_or_right_results(feature, victim):
    added = set(list_sites(feature, victim)) - set(list_sites("shm", victim))
    assert added
    fail_each(feature, victim, sorted(added), least_share=1 / 20)
