"""`roundel report`: its findings on real jobs."""

import json
import re

import pytest
from harness import run
from namespaces import INTERFACE, network, run_spread, tool
from pythons import SUITES, VARIABLES, plain_python
from ranks import HOST, run_job
from reports import Report

pytestmark = pytest.mark.no_tsan

JOBS = SUITES / "report_jobs.py"


def report_on(job, path):
    run_job(3, *plain_python(), JOBS, job, ROUNDEL_TIMELINE=path, **VARIABLES)
    return Report(path)


@pytest.mark.unsanitized
def test_a_healthy_job_gets_no_alarm(path):
    assert report_on("healthy", path).findings == ["Nothing stands out"]


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("job", "finding", "words"),
    [
        ("slow_input", "Slow input", "The ranks wait"),
        ("slow_input_on_rank_2", "Slow input", f"On rank 2 ({HOST[:20]}"),
        ("slow_rank_1", "A slow rank", f"On rank 1 ({HOST[:20]}"),
        ("checkpoints_on_rank_0", "Time outside steps", f"On rank 0 ({HOST[:20]}"),
        ("turns", "Ranks take turns at being late", "Even the slowest rank waits"),
    ],
)
def test_a_planted_delay_is_the_only_cause_named(path, job, finding, words):
    report = report_on(job, path)
    assert report.findings == [finding] and words in report.prose, report.output
    # Each plants 100 ms.
    assert report.gain > 70, report.output


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("job", "finding", "words"),
    [
        ("dense_embedding", "An embedding is reduced densely", '"embedding" has 100000 rows'),
        ("small_calls", "Small blocking calls", "100 blocking calls a step"),
    ],
)
def test_wasteful_communication_is_named(path, job, finding, words):
    report = report_on(job, path)
    assert finding in report.findings and words in report.prose, report.output
    assert "Communication within a host" not in report.findings


@pytest.mark.unsanitized
def test_a_limited_link_is_named_with_its_speed(path):
    limit = ["root", "tbf", "rate", "50mbit", "burst", "64k", "latency", "400ms"]
    with network(3) as hosts:
        for host in hosts:
            result = run(*host.entry, tool("tc"), "qdisc", "add", "dev", INTERFACE, *limit)
            if result.returncode != 0:
                pytest.skip(f"links cannot be limited here: {result.stderr.strip()}")
        job = [*plain_python(), JOBS, "large_model"]
        run_spread(hosts, [0, 1, 2], *job, ROUNDEL_TIMELINE=path, **VARIABLES)
    report = Report(path)
    assert report.findings[0] == "The network", report.output
    assert 0.015 < float(re.search(r"at ([\d.]+) Gbit/s", report.prose)[1]) < 0.07, report.output


def run_seeded(path, job, seed):
    """Gives the report, and the mean over the ranks of what each has counted for itself."""
    outputs = run_job(3, *plain_python(), JOBS, job, seed, ROUNDEL_TIMELINE=path, **VARIABLES)
    ranks = [json.loads(each) for each in outputs]
    return Report(path), {name: sum(each[name] for each in ranks) / 3 for name in ranks[0]}


def assert_agrees_with_the_counters(report, counted, steps):
    def printed(number):
        return pytest.approx(number, rel=0.006)

    assert report.number("{} tensors? (a step|in all)") == round(counted["operations"] / steps)
    assert report.bytes("/s: ") == printed(counted["bytes"] / steps)
    assert report.bytes("in batches of ") == printed(counted["bytes"] / counted["batches"])
    fusion = counted["operations"] / counted["batches"]
    assert report.number("Fusion ratio {}") == pytest.approx(fusion, abs=0.051)
    assert sum(report.parts[2:]) == printed(1000 * counted["blocked_seconds"] / steps)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_figures_of_a_seeded_job_are_its_own_counts(path, seed):
    report, counted = run_seeded(path, "seeded_steps", seed)
    steps = counted["steps"]
    assert report.number("{} steps of") == steps
    assert_agrees_with_the_counters(report, counted, steps)
    assert report.bytes('Heaviest "layer [0-9]+": ') == pytest.approx(counted["largest"], rel=0.006)
    assert "initial weights" not in report.prose

    # Each part has at least what was slept in it, and together they have no more than has passed.
    parts = {"input": report.parts[0], "compute": report.parts[1], "outside": report.outside}
    for name, figure in parts.items():
        assert figure * steps >= 0.99 * 1000 * counted[name], report.output
    assert (sum(report.parts) + report.outside) * steps <= 1.01 * 1000 * counted["seconds"]


def test_a_rank_that_comes_late_to_a_job_without_marks_stretches_no_count(path):
    report, counted = run_seeded(path, "late_without_marks", 4)
    assert_agrees_with_the_counters(report, counted, 1)
    # On a busy machine the ranks are also late in turn.
    assert report.findings[0] == "A slow rank" and "On rank 1" in report.prose, report.output
    assert report.milliseconds("for rank 1 ") > 0.5 * report.parts[2]
