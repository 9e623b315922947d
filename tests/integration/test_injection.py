"""Each allocation and system call of one rank fails in turn, and every rank ends in good order.

The program checks its own results, and exits with an error if it leaks. To find a site that is
reported as NAME:A:B, run `addr2line -fie faulty_scenario A B`.
"""

import random
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from playing import assert_says
from ranks import Job, each_transport

SIZE = 3
SAMPLE = 12
# A job whose rank fails before it has called the others only waits, for the start timeout.
AT_ONCE = 6

each_victim = pytest.mark.parametrize("victim", [0, 2])


def tour(transport, victim, site, start_timeout):
    """Returns what each rank printed, and the sites that the victim reported."""
    limits = {"ROUNDEL_TRANSPORT": transport, "ROUNDEL_START_TIMEOUT": start_timeout}
    with Job(SIZE, "faulty_scenario", "one_tour", **limits) as job:
        for rank in range(SIZE):
            job.start(rank, **({"FAULT_SITE": site} if rank == victim else {}))
        return job.finish(), re.findall(r"^site (\S+)$", job.ranks[victim].errors(), re.MULTILINE)


def list_sites(transport, victim):
    outputs, sites = tour(transport, victim, "list", 60)
    assert outputs == ["done"] * SIZE
    assert {"malloc", "realloc", "socket", "pthread_create"} <= {s.split(":")[0] for s in sites}
    return sites


def fail_each(transport, victim, sites):
    def fail(site):
        try:
            outputs, reached = tour(transport, victim, site, 2)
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
    assert sum(outcomes) >= len(sites) / 4


@each_transport
@each_victim
def test_a_sample_of_failures_end_in_errors_or_right_results(victim, transport):
    sites = sorted(list_sites(transport, victim))
    fail_each(transport, victim, random.Random(victim).sample(sites, SAMPLE))


@pytest.mark.full
@each_transport
@each_victim
def test_every_failure_ends_in_errors_or_right_results(victim, transport):
    fail_each(transport, victim, list_sites(transport, victim))
