"""`roundel status`"""

import json
import os
import signal

import pytest
from harness import ROUNDEL, run, succeed
from playing import stage
from ranks import HOST, each_transport

HOSTILE = r'barrier "a\x09b\x0a\x1b[2J"'


def ready(job):
    """Returns rank 0's process id, once all ranks are where the scenario puts them."""
    assert {rank.read_line() for rank in job.start_all()} == {"ready"}
    process = job.ranks[0].process.pid
    for _ in range(30):
        states = [rank["state"] for rank in ranks_of(process)]
        if states == ["blocked", "running", "joined"] + ["blocked"] * (job.size - 3):
            return process
    pytest.fail(f"the states are {states}")


def ranks_of(process):
    answer = json.loads(succeed(ROUNDEL, "status", "--json", process))
    (job,) = answer["jobs"]
    assert (answer["format_version"], job["pid"], job["error"]) == (1, process, None)
    return job["ranks"]


@each_transport
def test_it_shows_each_rank_and_the_job_goes_on(transport):
    with stage(4, transport, "for_status") as job:
        process = ready(job)
        ranks = ranks_of(process)
        table = succeed(ROUNDEL, "status", process).splitlines()
        job.ranks[1].resume()
        job.finish()

    assert [rank["pid"] for rank in ranks] == [rank.process.pid for rank in job.ranks]
    assert [[wait["operation"] for wait in rank["waits_for"]] for rank in ranks] == [
        [HOSTILE],
        [],
        ["join"],
        [HOSTILE],
    ]
    for number, rank in enumerate(ranks):
        assert (rank["rank"], rank["host"], rank["operations"]) == (number, HOST, 2)
        assert rank["last_operations"] == ['barrier "bad?"', 'barrier "caf\u00e9"']
    assert len(table) == 6 and table[3].split()[:5] == [
        "1",
        HOST,
        str(ranks[1]["pid"]),
        "running",
        "2",
    ]
    assert f"waits for {HOSTILE}" in table[2] and "\x1b" not in "".join(table)


def test_a_large_job_gets_a_short_table():
    with stage(20, "shm", "for_status") as job:
        process = ready(job)
        rows = succeed(ROUNDEL, "status", process).splitlines()[2:]
        assert [row.split()[0] for row in rows] == ["0", "1", "2", "3-19"]
        assert len(succeed(ROUNDEL, "status", "--all", process).splitlines()) == 22


def test_a_frozen_rank_shows_as_silent_and_a_frozen_rank_0_is_an_error():
    with stage(3, "shm", "for_status") as job:
        process = ready(job)
        for rank in (1, 0):
            job.ranks[rank].process.send_signal(signal.SIGSTOP)
            os.waitpid(job.ranks[rank].process.pid, os.WUNTRACED)
            if rank == 1:
                assert [each["state"] for each in ranks_of(process)] == [
                    "blocked",
                    "silent",
                    "joined",
                ]
        result = run(ROUNDEL, "status", process)
    assert result.returncode == 1 and "rank 0 does not answer" in result.stdout


@pytest.mark.parametrize(
    "argument, code, words",
    [(os.getpid(), 1, "no job of yours"), ("job", 2, '"job"'), ("--xml", 2, "--xml")],
    ids=["no job", "word", "flag"],
)
def test_a_bad_request_is_explained(argument, code, words):
    result = run(ROUNDEL, "status", argument)
    assert result.returncode == code and words in result.stderr
