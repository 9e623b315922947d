"""Runs a scenario on a transport, and reads the messages that it prints."""

from ranks import HOST, Job, run_job


def run_scenario(size, transport, *words, **variables):
    """What each rank printed."""
    return run_job(size, "scenario", *words, ROUNDEL_TRANSPORT=transport, **variables)


def scenario_job(size, transport, *words):
    """A job for a test that steps in while it runs."""
    return Job(size, "scenario", *words, ROUNDEL_TRANSPORT=transport)


def rank_named(rank):
    return f"rank {rank} ({HOST})"


def assert_says(message, *parts):
    assert message.startswith("roundel: ") and "\n" not in message, message
    for part in parts:
        assert part in message


def assert_all_say(messages, *parts):
    """They are one and the same message, which has these parts."""
    assert len(set(messages)) == 1, messages
    assert_says(messages[0], *parts)
