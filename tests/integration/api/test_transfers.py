"""Sends and receives make progress side by side."""

from ranks import each_transport
from scenarios import run_scenario, scenario_job


@each_transport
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
