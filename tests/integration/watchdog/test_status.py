"""`roundel status`"""

import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import ROUNDEL, run, succeed
from ranks import HOST, each_transport
from scenarios import scenario_job
from status import ranks_of, ready

pytestmark = pytest.mark.no_asan

HOSTILE = r'barrier "a\x09b\x0a\x1b[2J"'


@each_transport
def test_it_shows_each_rank_and_the_job_goes_on(transport):
    with scenario_job(4, transport, "for_status") as job:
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
        assert rank["last_operations"] == [r'barrier "bad\xff"', 'barrier "caf\u00e9"']
    assert len(table) == 6 and table[3].split()[:5] == [
        "1",
        HOST,
        str(ranks[1]["pid"]),
        "running",
        "2",
    ]
    assert f"waits for {HOSTILE}" in table[2] and "\x1b" not in "".join(table)


def test_a_large_job_gets_a_short_table():
    with scenario_job(20, "shm", "for_status") as job:
        process = ready(job)
        rows = succeed(ROUNDEL, "status", process).splitlines()[2:]
        assert [row.split()[0] for row in rows] == ["0", "1", "2", "3-19"]
        assert len(succeed(ROUNDEL, "status", "--all", process).splitlines()) == 22


def test_a_frozen_rank_shows_as_silent_and_a_frozen_rank_0_is_an_error():
    with scenario_job(3, "shm", "for_status") as job:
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


def test_a_job_that_ends_while_it_is_asked_is_no_job():
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0roundel-job-{os.getpid()}-1")
        listener.listen()
        listener.settimeout(20)
        with ThreadPoolExecutor() as pool:
            asking = pool.submit(run, ROUNDEL, "status", os.getpid())
            listener.accept()[0].close()
    result = asking.result()
    assert result.stdout == "" and "no job of yours" in result.stderr
