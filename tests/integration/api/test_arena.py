"""Memory that the ranks of a host reduce where it lies: see docs/guide/why-is-it-slow.md."""

import signal

import pytest
from ranks import Job
from scenarios import assert_all_say, run_scenario


@pytest.mark.parametrize("ranks", [2, 3, 5])
def test_nothing_is_copied_unless_some_rank_has_a_tensor_elsewhere(ranks):
    assert run_scenario(ranks, "shm", "arena_sums") == ["1 0"] * ranks


def test_it_is_ordinary_memory_where_the_ranks_share_none():
    assert run_scenario(3, "tcp", "arena_sums") == ["0 0"] * 3


def test_a_rank_that_may_not_grow_the_file_has_ordinary_memory():
    with Job(3, "scenario", "arena_sums") as job:
        for rank in range(3):
            job.start(rank, ["prlimit", f"--fsize={1 << 30}"] if rank == 1 else [])
        assert job.finish() == ["0 0"] * 3


def test_too_much_is_refused_and_a_fork_frees_nothing_of_its_parent():
    assert_all_say(run_scenario(3, "shm", "arena_refusals"), "the limit of 1 TiB")


def test_a_rank_that_wakes_after_a_failure_writes_nothing_to_the_others():
    with Job(3, "scenario", "arena_outlasts_frozen_rank", ROUNDEL_TIMEOUT=3) as job:
        *others, frozen = job.start_all()
        assert [each.read_line() for each in others] == ["failed"] * 2
        frozen.process.send_signal(signal.SIGCONT)
        frozen.finish()
        for each in others:
            each.resume()
            each.finish()
