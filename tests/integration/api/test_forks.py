"""A rank's forked children neither harm it nor hide its death."""

import pytest
from ranks import each_transport
from scenarios import assert_says, rank_named, run_scenario, scenario_job


@pytest.mark.no_asan
@pytest.mark.no_tsan
@each_transport
def test_a_child_gets_errors_and_its_parent_goes_on(transport):
    assert run_scenario(3, transport, "fork_during_transfers") == [""] * 3


@each_transport
@pytest.mark.parametrize("victim", [0, 2])
def test_a_child_that_survives_does_not_hide_the_death_of_its_rank(victim, transport):
    with scenario_job(3, transport, "child_outlives_its_rank", victim) as job:
        for number, rank in enumerate(job.start_all()):
            if number != victim:
                assert_says(rank.finish(), f"lost {rank_named(victim)}", "its process ended")
