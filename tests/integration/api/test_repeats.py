"""Steps that the ranks of a host match without the sequencer: see docs/internals/negotiation.md."""

import pytest
from ranks import Job, run_job
from scenarios import assert_all_say, rank_named, run_scenario


@pytest.mark.parametrize("ranks", [2, 3, 5])
def test_a_departure_from_the_last_step_gives_what_the_sequencer_gives(ranks):
    messages = run_scenario(ranks, "shm", "repeated_steps")
    assert_all_say(messages, '"layer 7"', rank_named(ranks - 1), "[4461]", "[4460]")
    assert messages == run_scenario(ranks, "tcp", "repeated_steps")


def test_a_send_does_not_wait_for_an_earlier_all_reduce():
    run_scenario(3, "shm", "send_behind_proposal")


def test_ranks_that_move_to_another_core_keep_their_affinity():
    run_job(2, "scenario", "affinity_is_kept")


@pytest.mark.parametrize("ranks", [2, 3])
def test_a_round_that_never_ends_is_a_stall_that_names_the_late_rank(ranks):
    with Job(ranks, "scenario", "round_never_ends", ROUNDEL_STALL_TIMEOUT=0.5) as job:
        *waiting, late = job.start_all()
        assert_all_say([each.finish() for each in waiting], f"for {rank_named(ranks - 1)}")
        late.resume()
        late.finish()
