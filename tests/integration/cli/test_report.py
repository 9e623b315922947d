"""`roundel report`: its findings on real jobs, and its arithmetic on traces that are made up."""

import gzip
import html.parser
import json
import os
import random
import re
import shutil

import pytest
from harness import ROUNDEL, SOURCE, run, succeed
from namespaces import INTERFACE, network, run_spread, tool
from pythons import SUITES, VARIABLES, plain_python
from ranks import HOST, run_job
from reports import Report

pytestmark = pytest.mark.no_tsan

JOBS = SUITES / "report_jobs.py"
STORED = SOURCE / "tests" / "released" / "0.1" / "trace.json"
ODD_NAME = '</th><img src=x>&"\x1b[2J\x9b\u202e\n}{\u4e16'
ODD_NAME_SHOWN = '</th><img src=x>&\\"\\x1b[2J\\u009b\\u202e\\x0a}{\u4e16'


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trace.json"


# Real jobs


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


def test_a_stored_trace_of_version_1_opens():
    report = Report(STORED)
    assert report.findings == ["A slow rank"] and "On rank 1 (node1)" in report.prose


# Traces that are made up. Their times are in milliseconds.


def heading(ranks=3, hosts=1, version=1, host="node"):
    details = {"version": version, "ranks": ranks, "hosts": hosts}
    return [{"ph": "M", "name": "roundel_timeline", "args": details}] + [
        {"ph": "M", "name": "process_name", "pid": r + 1, "args": {"name": f"rank {r} ({host})"}}
        for r in range(min(ranks, 1000))
    ]


def event(category, rank, start, length, name="", track=3, **details):
    place = {"pid": rank + 1, "tid": track, "ts": 1000 * start, "dur": 1000 * length}
    return {"cat": category, "ph": "X", "name": name, **place, "args": details}


def job(times, ranks=3, steps=4, transfer=1, ordered=False, name="kernel", table=None, **keywords):
    """`times(rank, step)` is the time between steps, the input and the compute. All then meet."""
    events, now = heading(ranks, **keywords), 0
    for step in range(steps):
        owns = [times(rank, step) for rank in range(ranks)]
        last = max(range(ranks), key=lambda rank: sum(owns[rank]))
        end = now + max(map(sum, owns)) + transfer
        for rank, (between, read, compute) in enumerate(owns):
            start, ready = now + between + read, now + between + read + compute
            moving = end - ready if ordered else transfer
            sizes = {"bytes": 10**6, "sent_bytes": 10**6}
            sizes["network_bytes"] = 10**6 * (keywords.get("hosts", 1) > 1)
            operation = {"bytes": 10**6, "came_last": rank == last and not ordered, **(table or {})}
            blocked = {"blocked_us": 1000 * (end - ready), "transfer_us": 1000 * moving}
            events += [
                event("input", rank, start - read, read),
                event("operation", rank, ready, end - ready, name, **operation),
                event("stage", rank, ready, end - ready),
                event("batch", rank, end - moving, moving, "", 3 + 2 * ordered, tensors=4, **sizes),
                event("blocked", rank, ready, end - ready, transfer_us=1000 * moving),
                event("step", rank, start, end - start, input_before_us=1000 * read, **blocked),
            ]
        now = end
    return events


def report_of(path, events, *flags):
    path.write_text(json.dumps(events))
    return Report(path, *flags)


def slow_rank_1(rank, step):
    return 0, 10, 80 if rank == 1 else 20


def even(rank, step):
    return 0, 0, 10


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


# Files

OTHER_MEMBERS = {
    "name": "traceEvents",
    "samples": [{"traceEvents": [{"name": "roundel_timeline"}]}],
    "systemTraceEvents": '"]}\\' * 300_000,
}


@pytest.mark.parametrize(
    "reformat",
    [
        lambda text: json.dumps(json.loads(text), indent=2, sort_keys=True),
        lambda text: json.dumps(json.loads(text), separators=(",", ":")),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", " " * 9973),
        lambda text: f'{{"traceEvents": {text}}}',
        lambda text: json.dumps(OTHER_MEMBERS | {"traceEvents": json.loads(text), "last": [{}]}),
    ],
    ids=[
        "indented",
        "one line",
        "from Windows",
        "longer than the window",
        "wrapped",
        "wrapped among others",
    ],
)
def test_the_layout_of_the_json_changes_nothing(path, reformat):
    path.write_bytes(reformat(STORED.read_text()).encode())
    assert Report(path).output == Report(STORED).output


ORDERS = {
    "by time": lambda events: sorted(events, key=lambda each: each.get("ts", 0)),
    "by name": lambda events: sorted(events, key=lambda each: each["name"]),
    "reversed": lambda events: events[::-1],
    "shuffled": lambda events: random.Random(5).sample(events, len(events)),
}


@pytest.mark.parametrize("order", ORDERS)
def test_the_order_of_the_events_changes_nothing(path, order):
    pages = path.with_name("stored.html"), path.with_name("reordered.html")
    events = ORDERS[order](json.loads(STORED.read_text()))
    assert (
        Report(STORED, "--html", pages[0]).output
        == report_of(path, events, "--html", pages[1]).output
    )
    assert pages[0].read_text() == pages[1].read_text()


def test_a_trace_that_is_too_large_to_sort_in_memory_is_sorted_in_a_file(path, tmp_path):
    path.write_text(json.dumps(ORDERS["shuffled"](job(slow_rank_1, steps=5000, transfer=10))))
    report = Report(path, TMPDIR=tmp_path)
    assert report.parts == [10, 40, 40, 10] and report.outside == 0
    assert "4998 steps of 100 ms" in report.prose and os.listdir(tmp_path) == [path.name]

    result = run(ROUNDEL, "report", path, TMPDIR=tmp_path / "missing")
    assert result.returncode == 1 and re.search("missing.*TMPDIR.*No such file", result.stderr)


def test_a_gzipped_trace_is_read_whatever_its_name(path):
    packed = gzip.compress(STORED.read_bytes())
    path.write_bytes(packed)
    assert Report(path).output == Report(STORED).output
    path.write_bytes(packed[:-200])
    assert "cut short" in Report(path).prose
    # These four bytes are the checksum.
    path.write_bytes(packed[:-8] + bytes(4) + packed[-4:])
    assert "cannot be gunzipped" in refusal(path)


def test_a_trace_may_come_through_a_pipe():
    script = 'cat "$1" | "$0" report /dev/stdin'
    assert succeed("/bin/sh", "-c", script, ROUNDEL, STORED) == Report(STORED).output


def test_a_file_that_is_cut_off_anywhere_is_read_up_to_there(path):
    whole = STORED.read_bytes()
    for missing in range(3, 300, 17):
        path.write_bytes(whole[:-missing])
        report = Report(path)
        assert report.findings == ["A slow rank"] and "cut short" in report.prose
    assert "cut short" not in Report(STORED).prose


def with_event(**changes):
    return json.dumps([*job(even, steps=1), event("step", 0, 0, 1) | changes])


BAD_FILES = {
    "empty": ("", "is empty"),
    "text": ("epoch 1\n", "is not a Roundel trace"),
    "binary": ("\x1f\x8b\x08\0\0", "is not a Roundel trace"),
    "object": ('{"traceEvents": []}', "is not a Roundel trace"),
    "no events": ("[]", "is not a Roundel trace"),
    "another program's": ('[{"name": "process_name"}]', "is not a Roundel trace"),
    "newer": (json.dumps(heading(version=3)), "version 3 of the trace format"),
    "idle": (json.dumps(heading()), "nothing happened"),
    "too many ranks": (json.dumps(heading(ranks=2**40)), "impossible ranks"),
    "no hosts": (json.dumps(heading(hosts=0)), "impossible hosts"),
    "unknown rank": (with_event(pid=4), "impossible pid"),
    "negative": (with_event(dur=-1), "impossible dur"),
    "huge": (with_event(ts=1e300), "impossible ts"),
    "overflowing": (with_event(ts=10**30), "impossible number"),
    "no ids": (with_event(cat="burst"), "impossible ids"),
    "reversed ids": (with_event(cat="burst", args={"ids": [[1, 2], [9, 8]]}), "impossible ids"),
    "high ids": (with_event(cat="burst", args={"ids": [[1, 2**15 + 1]]}), "impossible ids"),
    "high id": (with_event(cat="operation", args={"id": 2**15 + 1}), "impossible id"),
    "no number": (with_event(args={"bytes": "many"}), "impossible bytes"),
    "not a number": (with_event(dur=float("nan")), "not valid JSON"),
    "endless event": (with_event(name="x" * 2**21), "is damaged near byte"),
    "two headings": (json.dumps(job(even) * 2), "a second trace begins"),
    "no array": ('{"other": {"traceEvents": [{}]}}', "is not a Roundel trace"),
    "two traces": (with_event() * 2, f"is damaged near byte {len(with_event())}"),
}


def refusal(*words):
    result = run(ROUNDEL, "report", *words)
    assert result.returncode == 1 and len(result.stderr.splitlines()) == 1, result.stderr
    return result.stderr


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_file_is_named_with_its_fault(path, case):
    content, cause = BAD_FILES[case]
    path.write_text(content)
    message = refusal(path, "--html", path.with_suffix(".html"))
    assert cause in message and path.name in message
    assert not path.with_suffix(".html").exists()


def test_steps_of_no_length_and_contradictory_figures_stay_finite(path):
    lies = {"blocked_us": 1e15, "transfer_us": 1e15, "input_us": 1e15}
    for length in 0, 1:
        events = heading() + [event("step", r, s, length, **lies) for r in (0, 1) for s in (1, 2)]
        events += [event("blocked", r, s, length, **lies) for r in (0, 1) for s in (1, 2, 2)]
        report = report_of(path, events, "--html", path.with_suffix(".html"))
        assert report.parts == [0, 0, 0, length]
        assert not re.search(r"\b(nan|inf)\b", path.with_suffix(".html").read_text())


def test_paths_that_cannot_be_used_are_named(tmp_path):
    assert "No such file" in refusal(tmp_path / "missing.json")
    assert "Is a directory" in refusal(tmp_path)
    assert "Is a directory" in refusal(STORED, "--html", tmp_path)
    assert "missing/page.html" in refusal(STORED, "--html", tmp_path / "missing" / "page.html")
    assert "No space left" in refusal(STORED, "--html", "/dev/full")


def test_the_page_never_replaces_the_trace(path):
    shutil.copy(STORED, path)
    os.symlink(path, path.with_name("soft"))
    os.link(path, path.with_name("hard"))
    for name in path.name, "soft", "hard":
        assert "would overwrite the trace" in refusal(path, "--html", path.with_name(name))
    assert path.read_bytes() == STORED.read_bytes()


@pytest.mark.full
@pytest.mark.unsanitized
def test_a_gigabyte_with_millions_of_names_takes_little_memory(path, tmp_path):
    def lines(events):
        return "".join(json.dumps(each, separators=(",", ":")) + ",\n" for each in events)

    step = lines(job(slow_rank_1, steps=1)[4:])
    unique = lines([event("operation", 0, 15, 1, "@", bytes=8), *[event("stage", 0, 0, 1)] * 3])
    count = 0
    try:
        with path.open("w") as file:
            file.write("[" + lines(heading()))
            while file.tell() < 10**9:
                file.write(step + "".join(unique.replace("@", str(count + i)) for i in range(99)))
                count += 99
            file.write("{}]")
        # A child's peak includes what its parent had before the exec, so a limit says more.
        command = [tool("prlimit"), f"--data={16 << 20}", ROUNDEL, "report", path]
        output = succeed(*command, "--html", tmp_path / "page.html")
    finally:
        path.unlink()
    assert count > 2_000_000 and "A slow rank" in output and '"kernel"' in output
    assert (tmp_path / "page.html").stat().st_size < 100_000


# The page


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.texts, self.attributes = [], [], set()
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.texts.append(data)


def odd_job():
    table = {"rows": 5000, "zero_rows_percent": 98}
    return job(slow_rank_1, steps=300, transfer=90, name=ODD_NAME, host=ODD_NAME, table=table)


def assert_only_text(page):
    assert {ODD_NAME_SHOWN, f"rank 1 ({ODD_NAME_SHOWN})"} <= set(page.texts)
    assert not {"img", "script", "link"} & set(page.tags) and not {"src", "href"} & page.attributes


def test_names_stay_text_in_the_terminal_and_on_the_page(path):
    report = report_of(path, odd_job(), "--html", path.with_suffix(".html"))
    assert report.output.replace("\n", "").isprintable() and ODD_NAME_SHOWN in report.prose
    page = Page(path.with_suffix(".html").read_text())
    assert_only_text(page)
    assert page.tags.count("g") == 300 / 4


def test_a_long_name_keeps_both_ends_and_whole_characters(path):
    report = report_of(path, job(even, name="<" + "\u4e16" * 1000 + ">"))
    assert re.search('"<\u4e16+\\.\\.\\.\u4e16+>"', report.prose)


MEASURE = """<iframe src="page.html" width=1000 onload="
    const bars = this.contentDocument.querySelectorAll('#ranks rect');
    document.body.textContent = JSON.stringify([...bars].map(bar =>
        [bar.getBoundingClientRect().width, getComputedStyle(bar).fill]))"></iframe>"""


@pytest.mark.full
@pytest.mark.unsanitized
def test_chromium_draws_the_bars_to_scale(path, tmp_path):
    chromium = shutil.which("chromium") or pytest.skip("this needs the program chromium")

    def load(name):
        # It gets a network of its own, in which nothing can be reached.
        flags = ["--headless", "--no-sandbox", "--allow-file-access-from-files", "--dump-dom"]
        with network(1) as (host,):
            address = (tmp_path / name).as_uri()
            return Page(succeed(*host.entry, chromium, *flags, address, HOME=tmp_path))

    report_of(path, odd_job(), "--html", tmp_path / "page.html")
    assert_only_text(load("page.html"))
    (tmp_path / "measure.html").write_text(MEASURE)
    widths, colours = zip(*json.loads("".join(load("measure.html").texts)))
    whole = sum(widths[:5])
    assert whole > 300 and len(set(colours)) == 5
    expected = [10, 20, 60, 90, 0, 10, 80, 0, 90, 0, 10, 20, 60, 90, 0]
    assert [180 * each / whole for each in widths] == pytest.approx(expected, abs=0.5)
