"""Asks a running job for its status."""

import json

import pytest
from harness import ROUNDEL, succeed


def ready(job):
    """Returns rank 0's process id, once all ranks are where the scenario puts them."""
    assert {rank.read_line() for rank in job.start_all()} == {"ready"}
    process = job.ranks[0].process.pid
    for _ in range(30):
        states = [rank["state"] for rank in ranks_of(process)]
        if states == ["blocked", "running", "joined"] + ["blocked"] * (job.size - 3):
            return process
    pytest.fail(f"the states are {states}")


def ranks_of(process, entry=()):
    answer = json.loads(succeed(*entry, ROUNDEL, "status", "--json", process))
    (job,) = answer["jobs"]
    assert (answer["format_version"], job["pid"], job["error"]) == (1, process, None)
    return job["ranks"]
