"""What a release of the roundel program took and gave still works.

cli-flags.txt has a line for each flag: its command ("-" for the program itself), its name, and a
sample of each value that it takes. cli-json.txt has a line for each key: its command and its path.
The files that end in .json are what that release wrote.
A release's files never change once it is out. What is new goes in the next release's.
"""

import json
import runpy

import pytest
from harness import ROUNDEL, SOURCE, succeed
from helps import commands, flags_of
from reports import Report
from scenarios import scenario_job
from status import ready

pytestmark = pytest.mark.no_tsan

RELEASED = SOURCE / "tests" / "released"
BENCHMARKS = {
    "sweep": "allreduce -e 1K",
    "model": "--model small",
    "barrier": "barrier",
    "sparse": "sparse --rows 100 --lookups 10",
    "priority": "priority --large 64K",
}


def recorded(name):
    files = sorted(RELEASED.glob(f"*/{name}"))
    return [line.split() for file in files for line in file.read_text().splitlines()]


def recorded_flags(command):
    """Each with its sample values."""
    return {row[1]: row[2:] for row in recorded("cli-flags.txt") if row[0] == (command or "-")}


COMMANDS = sorted({row[0].strip("-") for row in recorded("cli-flags.txt")})


def test_the_commands_are_the_recorded_ones():
    assert sorted(["", *commands()]) == COMMANDS


@pytest.mark.parametrize("command", COMMANDS)
def test_the_help_shows_the_recorded_flags_and_no_others(command):
    counts = {flag: len(values) for flag, values in recorded_flags(command).items()}
    assert flags_of(command) == counts


@pytest.mark.parametrize("command", COMMANDS)
def test_each_recorded_flag_is_accepted_with_its_values(command, tmp_path):
    """--help is reached only if the flag has taken its values, and no more."""
    (tmp_path / "file").write_text("localhost\n")
    for flag, values in recorded_flags(command).items():
        output = succeed(ROUNDEL, *command.split(), flag, *values, "--help", cwd=tmp_path)
        assert output.startswith("Usage: "), flag


def paths_in(value, path=""):
    """The path of every key, such as results[].size."""
    if isinstance(value, list):
        return {found for item in value for found in paths_in(item, f"{path}[]")}
    if not isinstance(value, dict):
        return set()
    below = {f"{path}.{key}".lstrip("."): item for key, item in value.items()}
    return set(below).union(*(paths_in(item, name) for name, item in below.items()))


def recorded_paths(source):
    return {row[1] for row in recorded("cli-json.txt") if row[0] == source}


def kinds_in(value, path=""):
    """The path and the JSON type of every value that is not null. Options are no part of it."""
    if isinstance(value, list):
        return {found for item in value for found in kinds_in(item, f"{path}[]")}
    if isinstance(value, dict):
        keys = value.keys() - {"options"}
        return {found for key in keys for found in kinds_in(value[key], f"{path}.{key}")}
    return set() if value is None else {(path, float if type(value) is int else type(value))}


def stored(name):
    documents = [json.loads(path.read_text()) for path in RELEASED.glob(f"*/{name}")]
    assert documents
    return documents


def bench_document(words):
    return json.loads(succeed(ROUNDEL, "bench", *words.split(), "-np", 2, "-n", 1, "-J", "-"))


def status_document():
    with scenario_job(3, "shm", "for_status") as job:
        return json.loads(succeed(ROUNDEL, "status", "--json", ready(job)))


@pytest.mark.parametrize(("kind", "words"), BENCHMARKS.items())
def test_the_json_of_bench_has_the_recorded_keys(kind, words):
    document = bench_document(words)
    # Those keys are the library's options, and no part of the format.
    paths = {path for path in paths_in(document) if not path.startswith("options.")}
    assert paths == recorded_paths("bench") | recorded_paths(f"bench:{kind}")
    assert kinds_in(stored(f"bench-{kind}.json")) <= kinds_in([document])
    assert document["format_version"] == 1


def test_the_json_of_status_has_the_recorded_keys():
    document = status_document()
    assert paths_in(document) == recorded_paths("status")
    assert kinds_in(stored("status.json")) <= kinds_in([document])
    assert document["format_version"] == 1


@pytest.mark.parametrize(
    "path", sorted(RELEASED.glob("*/trace.json")), ids=lambda path: path.parent.name
)
def test_the_report_reads_all_of_a_stored_timeline(path):
    events = json.loads(path.read_text())
    own = [each for each in events if each["ph"] == "X" and each["pid"] == 1]
    steps = sum(each["cat"] == "step" for each in own)
    slices = [each for each in own if each["cat"] in ("operation", "burst")]
    tensors = [each["args"] for each in slices if each["args"]["bytes"] > 0]

    report = Report(path)
    assert report.number("{} ranks on") == events[0]["args"]["ranks"]
    assert "cut short" not in report.prose
    assert report.number("{} steps of") == steps
    count = sum(each.get("tensors", 1) for each in tensors)
    assert report.number("{} tensors a step") == count / steps
    size = sum(each["bytes"] for each in tensors)
    assert report.bytes("/s: ") == pytest.approx(size / steps, rel=0.005)


def test_a_stored_comparison_gives_its_table():
    report = runpy.run_path(str(SOURCE / "benchmarks/comparison/report.py"))
    for document in stored("comparison.json"):
        assert kinds_in(document) <= kinds_in(report["document"](document["sections"]))
        for section in document["sections"]:
            table = report["table"](section)
            for race in section["races"]:
                assert f"| {race['name']} |" in table
                assert all(each["name"] in table for each in race["results"])
