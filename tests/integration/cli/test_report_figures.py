"""`roundel report`: its arithmetic, on traces that are made up."""

import random
import re

import pytest
from reports import Page
from traces import even, event, job, report_of, slow_rank_1

pytestmark = pytest.mark.no_tsan


def in_turn(rank, step):
    return 90 * (step % 6 == rank)


def test_the_figures_are_those_of_the_steps_after_the_warm_up(path):
    def times(rank, step):
        return (0, 0, 5000) if step < 2 else slow_rank_1(rank, step)

    report = report_of(path, job(times, steps=10, transfer=10, hosts=3))
    assert report.parts == [10, 40, 40, 10]
    assert "3 ranks on 3 hosts, 8 steps of 100 ms, after 2 to warm up" in report.prose
    assert "Slowest rank rank 1 (node): busy for 90.0 ms, median 30.0 ms" in report.prose
    assert "Bandwidth 100 MB/s" in report.prose and "0.8 Gbit/s" in report.prose
    assert "Fusion ratio 4.0" in report.prose and '"kernel": 1.00 MB, 100%' in report.prose
    assert "at most 60.0 ms a step, or 2.5 times as fast" in report.prose
    assert report_of(path, job(times, steps=9)).parts[1] > 1000


@pytest.mark.parametrize(
    ("times", "keywords", "findings", "gain"),
    [
        (lambda r, s: (0, 15, 70 + 5 * r), {"transfer": 15}, ["Nothing stands out"], None),
        (lambda r, s: (0, 50, 10), {"ranks": 1}, ["Slow input"], 50),
        (lambda r, s: (0, 50 * (r == 2), 10), {}, ["Slow input"], 50),
        (lambda r, s: (0, in_turn(r, s), 10), {"ranks": 6, "steps": 6}, ["Slow input"], 90),
        (lambda r, s: (0, 30, 10 + 60 * r), {"ranks": 2}, ["A slow rank", "Slow input"], 60),
        (lambda r, s: (60 * (r == 0 and s > 0), 0, 10), {}, ["Time outside steps"], 45),
        (lambda r, s: (0, 0, 100 if r else 10), {}, ["A slow rank"], 30),
        (slow_rank_1, {"ordered": True}, ["A slow rank"], 61),
        (
            lambda r, s: (0, 0, 10 + in_turn(r, s)),
            {"ranks": 6, "steps": 6},
            ["Ranks take turns at being late"],
            75,
        ),
        (
            lambda r, s: (0, 0, 10 + in_turn(r, s)),
            {"ranks": 6, "steps": 6, "ordered": True},
            ["Ranks take turns at being late"],
            76,
        ),
        (even, {"transfer": 30}, ["Communication within a host"], 30),
        (even, {"transfer": 30, "hosts": 3}, ["The network"], 30),
        (
            even,
            {"transfer": 30, "table": {"rows": 5000, "zero_rows_percent": 0}},
            ["Communication within a host"],
            30,
        ),
        (even, {"table": {"rows": 5000, "zero_rows_percent": 98}}, ["Nothing stands out"], None),
    ],
)
def test_the_root_cause_comes_first_with_what_removing_it_gains(
    path, times, keywords, findings, gain
):
    report = report_of(path, job(times, **keywords))
    assert report.findings == findings, report.output
    assert gain is None or report.gain == gain


@pytest.mark.parametrize(
    "sent, remedies",
    [
        (1.5, {"Compression.int8": 2.3, "4 reduction servers": 1.3, "50 local steps": 3.8}),
        (1.5 * 66 / 256, {"4 reduction servers": 1.3, "50 local steps": 3.8}),
        (66 / 256, {"50 local steps": 3.8}),
    ],
    ids=["plain", "int8", "both"],
)
def test_a_slow_network_gets_the_remedies_that_it_lacks_with_their_gains(path, sent, remedies):
    """A step is 10 ms of compute and then 30 of transfer."""
    events = job(lambda *_: (0, 0, 10), ranks=4, hosts=4, transfer=30)
    for each in events:
        if each.get("cat") == "batch":
            each["args"]["network_bytes"] = round(sent * 10**6)
    found = re.findall(r"about (\S+) times as fast with ([\w. ]*\w)", report_of(path, events).prose)
    assert {name: float(gain) for gain, name in found} == remedies


@pytest.mark.parametrize("marking", [(), (1,)])
def test_without_steps_on_every_rank_it_explains_the_whole_recording(path, marking):
    events = job(slow_rank_1, transfer=10)
    report = report_of(path, [e for e in events if e.get("cat") != "step" or e["pid"] in marking])
    assert report.parts == [40, 160, 160, 40] and report.findings == ["A slow rank"]
    assert "roundel.step()" in report.prose


def test_a_rank_whose_last_events_are_lost_makes_no_other_look_slow(path):
    events = [e for e in job(even, steps=8, transfer=10) if e.get("cat") not in ("step", "input")]
    report = report_of(path, [e for e in events if e.get("pid") == 1 or e.get("ts", 0) < 40_000])
    assert report.findings == ["Communication within a host"], report.output
    assert "16 tensors in all" in report.prose and "for one is 120 ms early" in report.prose


def test_gains_are_of_the_wall_time(path):
    def times(rank, step):
        return 3720 * (step % 6 == 5), 0, 10 + 30 * (step % 3 == rank)

    report = report_of(path, job(times, steps=14))
    assert report.findings == ["Time outside steps"] and report.outside == report.gain - 20 == 620
    assert "12 steps of 41.0 ms, one every 661 ms" in report.prose
    assert "spend 94% of the time outside steps" in report.prose

    report = report_of(path, job(lambda r, s: (49, 40, 10), steps=12))
    assert report.findings == ["Time outside steps", "Slow input"]
    assert "at most 40.0 ms a step, or 1.7 times as fast" in report.prose


def test_an_ending_that_outlasts_a_step_is_time_outside_steps(path):
    def report_with_ending(length):
        return report_of(path, job(even) + [event("span", r, 44, length) for r in range(3)])

    assert report_with_ending(10).outside == 0
    report = report_with_ending(400)
    assert report.outside == 100 and report.findings == ["Time outside steps"]


def test_the_waiting_is_charged_to_the_rank_that_ends_it(path):
    late = {0: (2, 60), 1: (2, 60), 2: (0, 30), 3: (2, 60)}
    report = report_of(path, job(lambda r, s: (0, 0, 10 + late[s][1] * (r == late[s][0]))))
    assert report.parts[2] == 35 and report.milliseconds("for rank 2 ") == 30


def test_causes_that_only_together_make_ranks_wait_a_fifth_are_named(path):
    def times(rank, step):
        return 0, 0, 60 + 17 * (rank == 4) + 15 * (rank == step % 6) + 15 * (rank == 4 > step)

    report = report_of(path, job(times, ranks=6, steps=6))
    assert report.shares["waiting for other ranks"] >= 20 and report.findings == ["A slow rank"]


def test_no_seeded_trace_has_a_verdict_that_its_table_contradicts(path):
    healthy = 0
    for seed in range(150):
        draw = random.Random(seed)
        ranks = draw.choice([1, 2, 3, 6])
        scales = [draw.choice([0, 5, 15, 30]) for _ in range(3)]
        biases = [[draw.random() for _ in scales] for _ in range(ranks)]

        def times(rank, step, draw=draw, scales=scales, biases=biases):
            between, read, extra = (s * (b + draw.random()) for s, b in zip(scales, biases[rank]))
            return between, read, 50 + extra

        events = job(times, ranks, 12, draw.choice([1, 10, 25]), ordered=seed % 5 == 0)
        report = report_of(path, events)
        shares = report.shares
        assert abs(sum(shares.values()) - 100) <= 2, report.output
        if report.findings == ["Nothing stands out"]:
            healthy += 1
            assert report.number("Compute is {}%") == shares.pop("compute"), report.output
            assert max(shares.values()) < 20, report.output
        else:
            assert report.gain <= 1.1 * (sum(report.parts) + report.outside) - 50, report.output
    assert 10 < healthy < 140


@pytest.mark.parametrize("steps", [4, 12])
@pytest.mark.parametrize("start", [0, 5, 37], ids=["first step", "its middle", "between steps"])
def test_a_broadcast_that_no_step_repeats_is_not_among_the_heaviest(path, steps, start):
    events = job(lambda r, s: (10 * (s == 3), 0, 10), steps=steps)
    events += [event("operation", r, start, 1, "weights", bytes=10**9) for r in range(3)]
    report = report_of(path, events)
    assert 'Heaviest "kernel": 1.00 MB, 100%' in report.prose and "weights" not in report.prose


def test_what_comes_before_the_steps_is_a_note_and_no_figure(path):
    events = job(lambda r, s: (956 * (s == 0), 0, 10))
    events += [event("batch", r, 0, 900, tensors=7, bytes=10**9) for r in range(3)]
    report = report_of(path, events)
    assert "Starting took 956 ms, or 96% of the recording" in report.prose
    assert "a rank had 7 tensors of 1.00 GB in all" in report.prose
    assert "1.00 MB of tensors" in report.prose and "4 tensors a step" in report.prose


def test_what_is_marked_twice_counts_once(path):
    events = job(slow_rank_1, steps=12)
    inner = [
        each | {"ts": each["ts"] + 1, "dur": each["dur"] - 2}
        for each in events
        if each.get("cat") in ("step", "input")
    ]
    assert report_of(path, events + inner).output == report_of(path, events).output


def test_it_admits_dropped_events_and_silent_ranks(path):
    events = [each for each in job(even) if each.get("pid") != 3]
    report = report_of(path, [*events, event("loss", 0, 9, 0, bytes=5000)])
    assert "dropped 5.00 kB" in report.prose and "nothing from 1 rank" in report.prose
    assert report.parts == [0, 10, 0, 1]


def test_a_thousand_ranks_fit_one_screen_and_one_page(path):
    events = job(lambda r, s: (0, 1, 90 if r == 777 else 10), ranks=1000, steps=1)
    report = report_of(path, events, "--html", path.with_suffix(".html"))
    lines = report.output.splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 80 and "On rank 777" in report.prose
    page = Page(path.with_suffix(".html").read_text())
    assert "rank 777 (node)" in page.texts and page.tags.count("tr") < 70


def test_a_heavy_name_is_found_among_more_than_the_table_holds(path):
    events = job(even, steps=1, name="once")
    for number in range(20_000):
        events.append(event("operation", 0, 0, 1, f"unique {number}", bytes=1000))
        if number % 2:
            events.append(event("operation", 0, 0, 1, "often", bytes=700))
    assert 'Heaviest "often": 700 B, 23% of all bytes "once"' in report_of(path, events).prose


def with_small_tensors(in_bursts):
    """Each operation becomes 20 that take 1 ms to submit. Every rank has its own ids for them."""
    events = []
    for each in job(slow_rank_1, steps=12, transfer=5, version=2):
        if each.get("cat") != "operation":
            events.append(each)
            continue
        rank, came_last = each["pid"] - 1, each["args"]["came_last"]
        start, end = each["ts"] / 1000, (each["ts"] + each["dur"]) / 1000
        step = int(start // 95)
        # After the first step, one is left out.
        ids = [i for i in range(1, 21) if step == 0 or i != 5 + step]
        sizes = {i: 1000 * (1 + (i + 7 * rank) % 20) for i in ids}
        if in_bursts and step > 0:
            details = {"bytes": sum(sizes.values()), "ids": [[1, 4 + step], [6 + step, 20]]}
            details |= {"came_last": came_last, "submitting_us": 1000}
            events.append(event("burst", rank, start, end - start, **details))
            continue
        for i, size in sizes.items():
            at = start + (i - 1) / 19
            details = {"bytes": size, "came_last": came_last, **({"id": i} if step == 0 else {})}
            events.append(event("operation", rank, at, end - at, f"of {size}", **details))
    return events


def test_bursts_give_the_report_that_their_operations_would(path):
    wanted = report_of(path, with_small_tensors(False))
    assert wanted.findings == ["A slow rank"] and 'Heaviest "of 20000"' in wanted.prose
    events = with_small_tensors(True)
    assert sum(each.get("cat") == "burst" for each in events) == 3 * 11
    assert report_of(path, events[::-1]).output == wanted.output
