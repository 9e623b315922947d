"""Every rank of a job runs these same tests. test_python.py starts them."""

import pytest
import roundel


@pytest.fixture(autouse=True)
def in_step():
    roundel.init()
    assert roundel.size() >= 3, "two ranks would hide mistakes of order"
    yield
    roundel.barrier(name="end of the test")


@pytest.fixture
def ends():
    """The set of the first and the last rank."""
    members = roundel.add_process_set([roundel.size() - 1, 0])
    yield members
    roundel.barrier(name="done with the set")
    assert roundel.remove_process_set(members)
