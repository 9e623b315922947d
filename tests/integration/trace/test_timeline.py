"""The trace that real jobs leave."""

import collections
import fcntl
import itertools
import json
import signal
import sys

import pytest
from harness import ROUNDEL, run, succeed
from namespaces import network, privilege_flags, run_spread
from pythons import SUITES, VARIABLES, launch, plain_python
from ranks import run_job

JOBS = SUITES / "timeline_jobs.py"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trace.json"


def record(path, *job, **variables):
    return run_job(3, *plain_python(), JOBS, *job, ROUNDEL_TIMELINE=path, **VARIABLES | variables)


def slices(path, category, rank=None):
    events = json.loads(path.read_text())
    assert (events[0]["name"], events[0]["args"]["version"]) == ("roundel_timeline", 2)
    return [e for e in events if e.get("cat") == category and rank in (None, e["pid"] - 1)]


def end(event):
    return event["ts"] + event["dur"]


def tensors_of(path, rank):
    """The names and bytes of each burst's tensors, and of those that have a slice of their own."""
    operations = slices(path, "operation", rank)
    named = [e for e in operations if "id" in e["args"]]
    assert sorted(e["args"]["id"] for e in named) == list(range(1, len(named) + 1))
    by_id = {e["args"]["id"]: (e["name"], e["args"]["bytes"]) for e in named}
    bursts = []
    for burst in slices(path, "burst", rank):
        details = burst["args"]
        members = [by_id[i] for first, last in details["ids"] for i in range(first, last + 1)]
        assert burst["name"] == f"{members[0][0]} and {len(members) - 1} more"
        assert (details["tensors"], details["bytes"]) == (len(members), sum(b for _, b in members))
        bursts.append(members)
    return bursts, [(e["name"], e["args"]["bytes"]) for e in operations if e["args"]["bytes"]]


def assert_late_rank_1(path, ranks):
    operations = [
        [e for e in slices(path, "operation", r) if e["name"] == "g/0"] for r in range(ranks)
    ]
    assert [len(each) for each in operations] == [5] * ranks
    for same in zip(*operations):
        assert [each["args"].get("came_last", False) for each in same] == [
            r == 1 for r in range(ranks)
        ]
        # On one clock, none can end before the last has begun.
        assert min(map(end, same)) > same[1]["ts"] > max(e["ts"] for e in same if e is not same[1])


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_it_shows_who_kept_whom_waiting(path, transport):
    counters = [
        list(map(float, each.split()))
        for each in record(path, "late_rank_1", ROUNDEL_TRANSPORT=transport)
    ]
    assert_late_rank_1(path, 3)
    assert counters[1][0] >= 10 > 1 >= max(counters[0][0], counters[2][0])
    assert counters[0][1] > 0.1 and counters[0][2] == 11 / 6

    for rank in range(3):
        steps, stages = slices(path, "step", rank), slices(path, "stage", rank)
        assert len(steps) == len(slices(path, "span", rank)) == 5
        assert all(step["args"]["input_before_us"] >= 10_000 for step in steps)
        waits = sum(each["args"]["blocked_us"] - each["args"]["transfer_us"] for each in steps)
        assert rank == 1 or waits > 100_000
        assert all(
            0 < s["args"]["transfer_us"] <= s["args"]["blocked_us"] <= s["dur"] for s in steps
        )
        total = sum(each["dur"] for each in slices(path, "operation", rank))
        assert sum(each["dur"] for each in stages) == pytest.approx(total)
        batches = [each["args"] for each in slices(path, "batch", rank) if each["args"]["bytes"]]
        assert [(each["tensors"], each["bytes"]) for each in batches] == [(2, 4 * 2**20 + 12)] * 5


@pytest.mark.unsanitized
def test_hosts_whose_clocks_are_far_apart_share_one(path):
    if run("unshare", *privilege_flags(), "--time", "true").returncode != 0:
        pytest.skip("this kernel has no time namespaces")
    shifted = 'exec unshare --time --fork --monotonic $((RANK % 3 * 1000)) "$@"'
    command = ["/bin/sh", "-c", shifted, "sh", sys.executable, JOBS, "late_rank_1"]
    with network(2) as hosts:
        run_spread(hosts, [1, 0, 0, 1], *command, ROUNDEL_TIMELINE=path, **VARIABLES)
    assert_late_rank_1(path, 4)
    assert sum(each["args"]["network_bytes"] for each in slices(path, "batch")) > 40 << 20


def test_parts_of_a_run_go_to_their_own_files(tmp_path):
    launch(3, *plain_python(), JOBS, "in_parts", tmp_path)
    for part in "first", "second":
        operations = slices(tmp_path / f"{part}.json", "operation")
        named = sorted((e["name"], e["pid"]) for e in operations if e["name"] != "barrier")
        assert [each for each in named if not each[0].startswith("before")] == [
            (part, i) for i in (1, 2, 3)
        ]


def test_every_rank_knows_whether_a_timeline_is_on(path):
    answers = record(path, "who_records", path.with_name("later.json"))
    assert [each.split() for each in answers] == [["True", "False", "True", "False"]] * 3


def test_input_before_a_step_counts_once_and_only_in_its_own_timeline(tmp_path):
    launch(1, *plain_python(), JOBS, "nested_input", tmp_path)
    steps = slices(tmp_path / "first.json", "step")
    assert len(steps) == 3
    for before, step in zip(steps, steps[1:]):
        assert 10_000 <= step["args"]["input_before_us"] <= step["ts"] - end(before) + 1
    (step,) = slices(tmp_path / "second.json", "step")
    assert step["args"]["input_before_us"] == 0


def test_a_timed_loader_goes_on_after_a_bad_batch():
    assert launch(1, *plain_python(), JOBS, "bad_batch").splitlines() == ["1 3", "1 3", "generator"]


def test_names_stay_text_and_tables_and_failures_are_marked(path):
    record(path, "odd_names")
    odd = ['"\\/\n\x1b[31m', "</script><b>", "\u00e9\u4e16\U0001f600", "x" * 4096]
    assert [each["name"] for each in slices(path, "span", 2)] == odd
    table, *named, uneven, _ = slices(path, "operation", 2)
    assert [each["name"] for each in named] == odd
    assert (table["args"]["rows"], table["args"]["zero_rows_percent"]) == (5000, 90)
    assert uneven["args"]["failed"]


def test_operations_that_overlap_get_tracks_of_their_own(path):
    record(path, "burst")
    tracks = collections.defaultdict(list)
    for each in json.loads(path.read_text()):
        if each.get("cat") not in ("operation", "burst"):
            continue
        tracks[each["pid"], each["tid"]].append(each)
    counts = [each["args"].get("tensors", 1) for track in tracks.values() for each in track]
    assert sum(counts) == 3 * 1501 and len(tracks) < 3 * 1001
    for events in tracks.values():
        assert all(end(one) <= other["ts"] + 1e-3 for one, other in zip(events, events[1:]))


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_small_tensors_that_recur_share_a_slice_that_says_which_they_are(tmp_path, transport):
    variables = VARIABLES | {"ROUNDEL_TRANSPORT": transport}
    run_job(3, *plain_python(), JOBS, "small_tensors", tmp_path, **variables)
    for part, rank in itertools.product(["first", "second"], range(3)):
        bursts, alone = tensors_of(tmp_path / f"{part}.json", rank)
        sizes = [8 * (200 + i) for i in range(60)]
        assert [[size for _, size in each] for each in bursts] == [
            sizes,
            sizes,
            sizes[:30] + sizes[31:],
        ]
        assert all(name.startswith(part) for each in bursts for name, _ in each)
        assert len(set(bursts[0])) == 60 and bursts[0] == bursts[1]
        others = [sizes[30] + 8, *[160_000] * 4, *sizes[:7] * 4]
        assert sorted(size for _, size in alone) == sorted(sizes + others)


def test_a_killed_job_leaves_a_trace(path):
    command = [ROUNDEL, "run", "-np", 3, "--timeline-filename", path, *plain_python()]
    assert run(*command, JOBS, "killed", path, **VARIABLES).returncode in (1, 128 + signal.SIGKILL)
    # The kill may come in the middle of a write, which cuts the last line short.
    events = [json.loads(line.rstrip(",")) for line in path.read_text().splitlines()[1:-2]]
    assert sum(each.get("cat") == "operation" for each in events) > 100


def test_a_full_disk_ends_the_trace_and_not_the_job(path):
    result = run(ROUNDEL, "run", "-np", 3, *plain_python(), JOBS, "full_disk", path, **VARIABLES)
    assert result.stdout.count("trained on") == 3
    assert result.stderr.count("the timeline ends here") == 1
    assert slices(path, "loss") == []


def test_bad_paths_are_named(tmp_path):
    errors = launch(3, *plain_python(), JOBS, "misuse", tmp_path).splitlines()
    assert len(errors) == 3
    assert "missing/t.json" in errors[0] and "No such file" in errors[0]
    assert "needs a path" in errors[1] and "on already" in errors[2]

    result = run(ROUNDEL, "bench", "barrier", "-np", 3, HOROVOD_TIMELINE=tmp_path)
    assert result.returncode != 0 and "cannot create the timeline" in result.stderr


def test_a_file_that_is_being_written_is_left_alone(path):
    with path.open("w") as other:
        print("theirs", file=other, flush=True)
        fcntl.flock(other, fcntl.LOCK_EX)
        succeed(ROUNDEL, "bench", "barrier", "-np", 3, ROUNDEL_TIMELINE=path)
    assert path.read_text() == "theirs\n"
    assert slices(path.with_name("trace.json.2"), "operation", 2)


@pytest.mark.unsanitized
def test_memory_is_bounded_and_the_trace_admits_what_it_lacks(path):
    record(path, "flood")
    assert len(slices(path, "span")) < 9000 and slices(path, "loss")


def test_each_epoch_of_an_elastic_job_has_a_file(path):
    run_job(3, "scenario", "two_epochs", ROUNDEL_MIN_RANKS=3, ROUNDEL_TIMELINE=path)
    files = sorted(path.parent.iterdir())
    assert [file.name for file in files] == ["trace.json", "trace.json.epoch-2"]
    for file, name in zip(files, ["trial/1", "trial/2"]):
        events = json.loads(file.read_text())
        sums = {(e["name"], e["pid"] - 1) for e in events if e["name"].startswith("trial/")}
        assert sums == {(name, rank) for rank in range(3)}
