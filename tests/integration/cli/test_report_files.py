"""`roundel report`: the files that it reads, and those that it refuses."""

import gzip
import json
import os
import random
import re
import shutil

import pytest
from harness import ROUNDEL, run, succeed
from namespaces import tool
from reports import Report
from traces import STORED, even, event, heading, job, report_of, slow_rank_1

pytestmark = pytest.mark.no_tsan


def test_a_stored_trace_of_version_1_opens():
    report = Report(STORED)
    assert report.findings == ["A slow rank"] and "On rank 1 (node1)" in report.prose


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
