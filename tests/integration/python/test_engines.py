"""The driver of elastic jobs on Ray and Spark, with plain processes in place of either."""

import pytest
from clusters import SUITES
from harness import succeed
from pythons import TIMEOUT, VARIABLES, plain_python

pytestmark = pytest.mark.unsanitized

# These end a job whose ranks wait for newcomers, which they go on with for 5 s.
SLOW = "recurs or too_long or needs_them"


@pytest.mark.parametrize(
    "cases", [f"not ({SLOW})", pytest.param(SLOW, marks=pytest.mark.full)], ids=["most", "slow"]
)
def test_the_elastic_driver(cases):
    flags = ["-q", "-k", cases, "-p", "no:cacheprovider"]
    command = [*plain_python(), "-m", "pytest", *flags, SUITES / "test_elastic_on_processes.py"]
    assert " passed" in succeed(*command, timeout=TIMEOUT, **VARIABLES)


def test_the_connections_to_a_driver_or_to_the_caller_of_run():
    flags = ["-q", "-p", "no:cacheprovider"]
    command = [*plain_python(), "-m", "pytest", *flags, SUITES / "test_connections.py"]
    assert " passed" in succeed(*command, timeout=TIMEOUT, **VARIABLES)
