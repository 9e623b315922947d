"""Each argument that ranks must agree on is compared, with negotiation and in ordered mode."""

import os
import signal

import pytest
from ranks import each_transport
from scenarios import assert_all_say, assert_says, rank_named, run_scenario, scenario_job

pytestmark = pytest.mark.quick

# How rank 2 differs, and what the message must show of that.
MISMATCHES = {
    "allreduce:collective": ["allgather", "allreduce"],
    "allreduce:dtype": ["int32", "float32"],
    "allreduce:rows": ["[100012, 4]", "[12, 4]"],
    "allreduce:empty": ["[0, 4]", "[12, 4]"],
    "allreduce:reduction": ["average", "sum"],
    "allreduce:prescale": ["prescale 2"],
    "allreduce:postscale": ["postscale 2"],
    "allreduce:wire_dtype": ["wire_dtype float16"],
    "allreduce:skips_zero_rows": ["skips_zero_rows 1"],
    "broadcast:root": ["root 1"],
    "reduce:root": ["root 1"],
    "reduce_scatter:rows": ["[100012, 4]", "[12, 4]"],
    "allgather:row": ["[any, 5]", "[any, 4]"],
    "allgather:dtype": ["int32", "float32"],
    "alltoall:row": ["[any, 5]", "[any, 4]"],
    "sparse:row": ["[any, 5]", "[any, 4]"],
    "sparse:table_rows": ["table_rows", "1001", "1000"],
}
NEGOTIATED = MISMATCHES | {"allreduce:priority": ["priority 1"]}
ORDERED = MISMATCHES | {"allreduce:name": ['"trial/102"']}


@each_transport
@pytest.mark.parametrize("words", NEGOTIATED)
def test_a_mismatch_names_the_tensor_the_rank_and_the_field(words, transport):
    outputs = run_scenario(4, transport, "disagree", words)
    assert_all_say(outputs, '"trial/2"', rank_named(2), *NEGOTIATED[words])


@each_transport
@pytest.mark.parametrize("words", ORDERED)
def test_an_ordered_mismatch_is_one_error_on_all_ranks_and_spares_the_next_call(words, transport):
    outputs = run_scenario(4, transport, "disagree", f"{words}:ordered")
    assert_all_say(outputs, '"trial/2"', rank_named(2), *ORDERED[words])


@each_transport
@pytest.mark.parametrize("mode", ["negotiated", "ordered"])
@pytest.mark.parametrize("field", ["rows", "dtype"])
def test_a_send_that_differs_from_its_receive_fails_both(field, mode, transport):
    sender, third, receiver = run_scenario(3, transport, "disagree", f"send:{field}:{mode}")
    assert third == ""
    for message in sender, receiver:
        assert_says(message, '"trial/2"', *MISMATCHES[f"allreduce:{field}"])


@each_transport
def test_ordered_operations_need_no_sequencer(transport):
    with scenario_job(4, transport, "ordered_without_sequencer") as job:
        sequencer, *workers = job.start_all()
        assert [rank.read_line() for rank in job.ranks] == ["ready"] * 4
        sequencer.process.send_signal(signal.SIGSTOP)
        os.waitpid(sequencer.process.pid, os.WUNTRACED)
        for rank in workers:
            rank.resume()
        assert [rank.read_line() for rank in workers] == ["done"] * 3
        sequencer.process.send_signal(signal.SIGCONT)
        sequencer.resume()
        job.finish()
