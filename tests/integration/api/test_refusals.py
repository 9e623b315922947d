"""Splits, roots, peers, indices, sets and outputs that cannot work give an error with the cause.

Each scenario goes on to show that the job still works.
"""

import pytest
from ranks import each_transport
from scenarios import assert_all_say, assert_says, rank_named, run_scenario, scenario_job

BAD_LISTS = {
    "alltoall:too_many": ["splits", "up to 7", "6 rows"],
    "alltoall:too_few": ["splits", "up to 5", "6 rows"],
    "alltoall:negative": ["splits[1] = -1"],
    "alltoall:wrapping": [f"splits[0] = {2**63 - 1}"],
    "alltoall:count": ["2 splits", "3 ranks"],
    "alltoall:indivisible": ["5 rows", "3 ranks"],
    "sparse:negative": ["indices[1] = -7"],
    "sparse:beyond": ["indices[1] = 1000", "1000 rows"],
}


@each_transport
@pytest.mark.parametrize("words", BAD_LISTS)
def test_one_ranks_bad_splits_or_indices_fail_every_member(words, transport):
    outputs = run_scenario(3, transport, "bad_list", words)
    assert_all_say(outputs, '"trial/1"', rank_named(1), *BAD_LISTS[words])


@each_transport
@pytest.mark.parametrize("words", ["alltoall:negative", "sparse:beyond"])
def test_they_do_so_in_ordered_mode_too(words, transport):
    outputs = run_scenario(3, transport, "bad_list", f"{words}:ordered")
    assert_all_say(outputs, '"trial/1"', rank_named(1), *BAD_LISTS[words])


@each_transport
@pytest.mark.parametrize("collective", ["broadcast", "reduce"])
@pytest.mark.parametrize("givers, blamed", [("all", "rank "), ("alone", rank_named(1))])
def test_a_root_outside_the_set_fails_every_member(collective, givers, blamed, transport):
    *members, outsider = run_scenario(4, transport, "root_outside_set", f"{collective}:{givers}")
    assert outsider == ""
    for message in members:
        assert_says(message, '"trial/1"', "process set 1", blamed, "root 3")


def test_a_root_that_is_no_rank_at_all_fails_every_member_too():
    *members, _ = run_scenario(4, "shm", "root_outside_set", "broadcast:alone:negative")
    assert_all_say(members, rank_named(1), "root -3")


@pytest.mark.parametrize("result", ["output", "allocator"])
def test_an_input_in_another_ranks_rows_fails_on_that_rank_alone(result):
    outputs = run_scenario(3, "shm", "input_in_another_ranks_rows", result)
    assert_says(outputs.pop(1), "overlap", "own rows")
    assert outputs == ["", ""]


@each_transport
def test_a_bad_set_or_peer_fails_on_that_rank_alone(transport):
    outputs = run_scenario(3, transport, "bad_address")
    foreign, unknown, beyond, negative, repeated = outputs.pop(1).split("\n")
    for message in repeated, *outputs:
        assert_says(message, "add_process_set", "rank 2 twice")
    assert_says(foreign, '"trial/1"', "process set 1", f"{rank_named(1)} is not in")
    assert_says(unknown, '"trial/1"', "process set 77", "no such set")
    assert_says(beyond, 'send "trial/1"', "peer is 3")
    assert_says(negative, 'receive "trial/1"', "peer is -1")


@each_transport
@pytest.mark.parametrize("words", ["allgather", "allgather:empty", "alltoall", "alltoall:empty"])
def test_a_fixed_output_of_the_wrong_size_fails_on_that_rank_alone(words, transport):
    outputs = run_scenario(3, transport, "output_does_not_fit", words)
    assert_says(outputs.pop(1), '"trial/', "rows", "allocate")
    assert outputs == ["", ""]


@each_transport
@pytest.mark.parametrize("size", ["small", "large"])
@pytest.mark.parametrize(
    "words", ["allgather", "alltoall", "reduce_scatter", "sparse", "sparse:indices"]
)
def test_an_allocator_that_gives_nothing_fails_that_result_alone(words, size, transport):
    outputs = run_scenario(3, transport, "allocator_refuses", f"{words}:{size}")
    assert_says(outputs.pop(1), '"trial/1"', "allocat", "bytes")
    assert outputs == ["", ""]


@pytest.mark.parametrize("elasticity", [{}, {"ROUNDEL_MIN_RANKS": 3}], ids=["fixed", "elastic"])
def test_a_callback_is_refused_every_call_that_would_block(elasticity):
    for output in run_scenario(3, "shm", "blocking_in_a_callback", **elasticity):
        assert ["a callback cannot" in line for line in output.split("\n")] == [True] * 6


@pytest.mark.full
@pytest.mark.unsanitized
def test_one_operation_beyond_the_limit_of_pending_ones_fails_alone():
    with scenario_job(3, "shm", "too_many_pending") as job:
        first, eager, last = job.start_all()
        assert_says(eager.read_line(), '"trial/1"', rank_named(1), f"{2**20} operations pending")
        first.resume()
        last.resume()
        assert job.finish() == ["behind", "", "behind"]
