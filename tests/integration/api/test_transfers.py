"""Sends and receives make progress side by side."""

import pytest
from harness import ROUNDEL, succeed
from ranks import each_transport
from scenarios import assert_says, rank_named, run_scenario, scenario_job


@each_transport
@pytest.mark.no_tsan
def test_a_send_to_a_stalled_rank_holds_up_neither_a_barrier_nor_a_receive(transport):
    with scenario_job(3, transport, "stalled_receiver") as job:
        sender, stalled, _ = job.start_all()
        assert stalled.read_line() == "stalled"
        assert sender.read_line() == "pending"
        stalled.resume()
        job.finish()


@each_transport
def test_a_rank_can_have_more_transfers_than_lanes(transport):
    assert run_scenario(10, transport, "all_pairs") == [""] * 10


@each_transport
def test_a_probe_finds_each_send_once(transport, tmp_path):
    trace = tmp_path / "trace.json"
    run_scenario(4, transport, "probe_server", ROUNDEL_TIMELINE=trace)
    succeed(ROUNDEL, "report", trace)


def test_a_probe_that_no_send_answers_is_named():
    said = run_scenario(3, "shm", "probe_in_vain", ROUNDEL_STALL_TIMEOUT=0.5)[1]
    assert_says(said, "diverged", f'{rank_named(1)} waits for probe "work "')
