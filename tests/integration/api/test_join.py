"""Ranks that run out of data join, and the others go on without them."""

import pytest
from ranks import each_transport
from scenarios import assert_all_say, assert_says, rank_named, run_scenario

pytestmark = pytest.mark.quick


@each_transport
@pytest.mark.parametrize("calls", ["named", "unnamed"])
def test_uneven_steps_match_a_serial_reference_and_give_the_last_rank(calls, transport):
    assert run_scenario(3, transport, "uneven_epochs", calls) == ["1\n2\n0"] * 3


@each_transport
@pytest.mark.parametrize("joined", [0, 1, 2])
def test_a_joined_rank_is_neutral_in_every_scaled_reduction(joined, transport):
    run_scenario(3, transport, "joined_is_neutral", joined)


@each_transport
@pytest.mark.parametrize(
    "collective", ["allreduce", "allgather", "alltoall", "reduce_scatter", "broadcast", "sparse"]
)
def test_a_join_releases_an_operation_that_was_waiting_for_that_rank(collective, transport):
    run_scenario(3, transport, "join_releases_waiters", collective)


def test_a_tiny_all_reduce_that_skips_zero_rows_goes_on_without_a_joined_rank():
    run_scenario(3, "shm", "joined_beside_zero_rows")


@each_transport
@pytest.mark.parametrize(
    "need, subject",
    [
        ("broadcast", 'broadcast "trial/1"'),
        ("reduce", 'reduce "trial/1"'),
        ("set", "add_process_set"),
    ],
)
def test_what_needs_a_joined_rank_fails_and_names_it(need, subject, transport):
    outputs = run_scenario(3, transport, "joined_is_needed", need)
    assert outputs.pop(1) == ""
    assert_all_say(outputs, subject, rank_named(1), "has joined")


@each_transport
def test_a_joined_rank_is_refused_on_that_set_alone(transport):
    assert_says(run_scenario(3, transport, "joined_goes_on")[1], '"trial/2"', "joined")
