"""Grouped submits are negotiated as one, and small operations of most kinds share batches."""

import pytest
from ranks import each_transport
from scenarios import assert_all_say, assert_says, rank_named, run_scenario

pytestmark = pytest.mark.quick

FUSING = ["allreduce", "allgather", "broadcast", "reduce", "reduce_scatter"]
BURST = 100
DTYPES = 2


@each_transport
@pytest.mark.parametrize(
    "fault, parts",
    [
        ("argument", ['"trial/12"', "input is NULL"]),
        ("pending", ['"trial/1"', rank_named(1)]),
        ("repeated", ['"trial/11"', rank_named(1)]),
    ],
)
def test_one_faulty_item_keeps_the_whole_group_out(fault, parts, transport):
    outputs = run_scenario(3, transport, "grouped_refusal", fault)
    assert outputs[0] == outputs[2] == ""
    for message in outputs[1].split("\n"):
        assert_says(message, *parts)


@each_transport
@pytest.mark.parametrize(
    "fault, parts",
    [
        ("dtype", ["ops[2]", "dtype int32", "float32"]),
        ("shape", ["ops[2]", "[3, 22]", "[22, 3]"]),
        ("name", ["ops[2]", "gave it one name", "gave another"]),
        ("length", ["group of 3", "gave 4"]),
    ],
)
def test_a_mismatch_in_one_item_fails_every_item(fault, parts, transport):
    outputs = run_scenario(3, transport, "grouped_mismatch", fault)
    messages = [output.split("\n") for output in outputs]
    assert [len(own) for own in messages] == [4, 3 if fault == "length" else 4, 4]
    assert_all_say([own[0] for own in messages], '"trial/10"', rank_named(1), *parts)


@each_transport
@pytest.mark.parametrize("fault", ["dtype", "shape", "name", "length"])
def test_a_mismatch_in_an_ordered_group_fails_every_item(fault, transport):
    outputs = run_scenario(3, transport, "grouped_mismatch", f"{fault}:ordered")
    messages = [output.split("\n") for output in outputs]
    assert [len(own) for own in messages] == [4, 3 if fault == "length" else 4, 4]
    assert_all_say([own[0] for own in messages], '"trial/10"', rank_named(1))


@each_transport
@pytest.mark.parametrize("words", [*FUSING, "allreduce:ordered"])
def test_like_items_of_a_group_fuse_though_fusion_is_off(words, transport):
    outputs = run_scenario(3, transport, "grouped_fusion", words, ROUNDEL_FUSION_THRESHOLD=0)
    assert all(1 <= int(batches) <= DTYPES for batches in outputs), outputs


@each_transport
@pytest.mark.parametrize("collective", FUSING)
def test_small_operations_that_are_ready_together_fuse(collective, transport):
    outputs = run_scenario(3, transport, "burst_fusion", collective)
    assert all(1 <= int(batches) <= DTYPES for batches in outputs), outputs


@pytest.mark.parametrize(
    "words, threshold",
    [("allgather", "0"), ("broadcast", "0"), ("alltoall", "16M"), ("allreduce:ordered", "16M")],
)
def test_the_others_go_one_at_a_time(words, threshold):
    outputs = run_scenario(3, "shm", "burst_fusion", words, ROUNDEL_FUSION_THRESHOLD=threshold)
    assert outputs == [str(BURST)] * 3
