"""Ranks that disagree, leave or die give errors that say who and what."""

import os
import signal

import pytest
from ranks import HOST, Job, each_transport, run_job

pytestmark = pytest.mark.quick

SUBJECT = 'roundel: allreduce "dense_1/kernel"'
ODD = f"rank 2 ({HOST}) gave"
REST = "ranks 0-1, 3 gave"

MISMATCHES = {
    "shape": f"{SUBJECT}: {ODD} shape [512, 10]; {REST} [256, 10]",
    "dtype": f"{SUBJECT}: {ODD} dtype int32; {REST} float32",
    "reduction": f"{SUBJECT}: {ODD} reduction max; {REST} sum",
    "prescale": f"{SUBJECT}: {ODD} prescale 1.0000000000000002; {REST} 1",
    "root": f'roundel: broadcast "dense_1/kernel": {ODD} root 1; {REST} 0',
    "collective": f'roundel: operation "dense_1/kernel": {ODD} collective barrier; '
    f"{REST} allreduce",
    "dtype+shape": f"{SUBJECT}: {ODD} dtype int32 and shape [512, 10]; "
    f"{REST} dtype float32 and shape [256, 10]",
}


@each_transport
@pytest.mark.parametrize("field", MISMATCHES)
def test_a_mismatch_fails_that_tensor_alone_with_one_message(field, transport):
    outputs = run_job(4, "scenario", "mismatch", field, ROUNDEL_TRANSPORT=transport)
    assert outputs == [MISMATCHES[field]] * 4


def test_a_mismatch_among_all_ranks_stays_short():
    outputs = run_job(7, "scenario", "mismatch", "all")
    assert len(set(outputs)) == 1
    assert outputs[0].count(" gave ") == 4
    assert outputs[0].endswith("; other ranks differ in 3 more ways")


def test_a_name_that_is_still_pending_fails_the_second_call_alone():
    outputs = run_job(3, "scenario", "duplicate")
    assert outputs[1].startswith(
        f'roundel: allreduce "trial/5": rank 1 ({HOST}) submitted this name'
    )
    assert outputs[0] == outputs[2] == ""


@each_transport
@pytest.mark.parametrize("victim", [0, 2])
@pytest.mark.parametrize("count", [2, 8_000_000])
def test_every_survivor_names_a_rank_that_was_killed(count, victim, transport):
    with Job(4, "scenario", "endless", count, ROUNDEL_TRANSPORT=transport) as job:
        ranks = job.start_all()
        assert [rank.read_line() for rank in ranks] == ["running"] * 4
        ranks.pop(victim).process.kill()
        for rank in ranks:
            assert rank.finish().startswith(
                f'roundel: allreduce "big": lost rank {victim} ({HOST}): '
            )


@each_transport
@pytest.mark.parametrize("leaver", [0, 1, 2])
def test_a_rank_that_exits_before_any_data_moved_is_named(leaver, transport):
    outputs = run_job(3, "scenario", "exit_after_init", leaver, ROUNDEL_TRANSPORT=transport)
    del outputs[leaver]
    assert all(f"lost rank {leaver} ({HOST})" in output for output in outputs), outputs


@each_transport
@pytest.mark.parametrize("count", [0, 3, 3_000_000])
def test_exiting_without_shutdown_does_not_spoil_the_others_last_call(count, transport):
    run_job(4, "scenario", "exit_without_shutdown", count, code=42, ROUNDEL_TRANSPORT=transport)


@each_transport
@pytest.mark.parametrize("leaver", [0, 2])
def test_a_shutdown_ends_every_wait(leaver, transport):
    outputs = run_job(3, "scenario", "early_shutdown", leaver, ROUNDEL_TRANSPORT=transport)
    cause = f"rank {leaver} ({HOST}) has shut down"
    assert outputs.pop(leaver) == f"roundel: unnamed barrier #2: {cause}"
    assert outputs == [f'roundel: barrier "never": {cause}'] * 2


@each_transport
def test_every_submit_that_is_accepted_around_a_shutdown_completes(transport):
    assert run_job(3, "scenario", "submit_during_shutdown", ROUNDEL_TRANSPORT=transport) == [""] * 3


@each_transport
def test_shutdown_returns_though_the_sequencer_is_frozen(transport):
    variables = {"ROUNDEL_TRANSPORT": transport, "ROUNDEL_TIMEOUT": "2"}
    with Job(3, "scenario", "shutdown_when_told", **variables) as job:
        ranks = job.start_all()
        assert [rank.read_line() for rank in ranks] == ["joined"] * 3
        ranks[0].process.send_signal(signal.SIGSTOP)
        os.waitpid(ranks[0].process.pid, os.WUNTRACED)
        for rank in ranks[1:]:
            rank.resume()
        for rank in ranks[1:]:
            assert "silent for 2 s (ROUNDEL_TIMEOUT)" in rank.finish()
