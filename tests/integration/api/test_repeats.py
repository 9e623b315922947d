"""Steps that the ranks of a host match without the sequencer: see docs/internals/design.md."""

import pytest
from ranks import run_job
from scenarios import assert_all_say, rank_named, run_scenario


@pytest.mark.parametrize("ranks", [2, 3, 5])
def test_a_departure_from_the_last_step_gives_what_the_sequencer_gives(ranks):
    messages = run_scenario(ranks, "shm", "repeated_steps")
    assert_all_say(messages, '"layer 7"', rank_named(ranks - 1), "[20925]", "[20924]")
    assert messages == run_scenario(ranks, "tcp", "repeated_steps")


def test_a_send_does_not_wait_for_an_earlier_all_reduce():
    run_scenario(3, "shm", "send_behind_proposal")


def test_ranks_that_move_to_another_core_keep_their_affinity():
    run_job(2, "scenario", "affinity_is_kept")
