"""Process sets change while the job runs, and each waits for its own members alone."""

import os
import signal

import pytest
from ranks import each_transport
from scenarios import assert_all_say, assert_says, rank_named, run_scenario, scenario_job

pytestmark = pytest.mark.quick


@each_transport
def test_sets_come_and_go_around_pending_operations_and_ids_are_never_reused(transport):
    outputs = run_scenario(5, transport, "sets_come_and_go")
    assert len(set(outputs)) == 1
    ids = outputs[0].split()
    assert len(set(ids) - {"0"}) == len(ids) == 30


def let_the_workers_finish(ranks):
    for rank in ranks[1:4]:
        rank.resume()
    assert [rank.read_line() for rank in ranks[1:4]] == ["done"] * 3


@each_transport
@pytest.mark.parametrize("others", ["asleep", "busy", "stalled", "stalled:ordered"])
def test_a_set_goes_on_whatever_the_other_ranks_do(others, transport):
    with scenario_job(5, transport, "set_goes_alone", others) as job:
        ranks = job.start_all()
        assert [rank.read_line() for rank in ranks] == ["ready"] * 5
        let_the_workers_finish(ranks)
        if others != "busy":
            ranks[0].resume()
            ranks[4].resume()
        job.finish()


@each_transport
def test_a_set_goes_on_while_an_outsider_is_frozen(transport):
    with scenario_job(5, transport, "set_goes_alone", "asleep") as job:
        ranks = job.start_all()
        assert [rank.read_line() for rank in ranks] == ["ready"] * 5
        ranks[4].process.send_signal(signal.SIGSTOP)
        os.waitpid(ranks[4].process.pid, os.WUNTRACED)
        let_the_workers_finish(ranks)
        ranks[4].process.send_signal(signal.SIGCONT)
        ranks[0].resume()
        ranks[4].resume()
        job.finish()


@each_transport
@pytest.mark.parametrize("pending", ["negotiated", "join"])
def test_removing_a_set_fails_what_waits_on_it_and_nothing_else(pending, transport):
    outputs = run_scenario(4, transport, "set_removed_while_pending", pending)
    subject = "join" if pending == "join" else '"trial/6"'
    assert outputs[0] == outputs[3] == ""
    for output in outputs[1:3]:
        waiting, afterwards = output.split("\n")
        assert_says(waiting, subject, "process set 1", "removed")
        assert_says(afterwards, subject, "process set 1")


@each_transport
def test_a_set_stays_while_ordered_operations_are_pending_on_it(transport):
    for rank, output in enumerate(run_scenario(4, transport, "set_removed_while_ordered")):
        assert_says(output, rank_named(2 if rank == 2 else 1), "ordered operations pending")


def test_an_ordered_operation_is_refused_while_its_set_is_being_removed():
    assert_says(run_scenario(3, "shm", "ordered_while_set_is_removed")[1], "is removing that set")


@each_transport
@pytest.mark.parametrize("change", ["add", "remove"])
def test_ranks_that_disagree_about_a_set_change_none(change, transport):
    assert_all_say(
        run_scenario(3, transport, "set_mismatch", change), f"{change}_process_set", rank_named(1)
    )
