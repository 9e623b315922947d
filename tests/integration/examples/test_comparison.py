"""The comparisons run, and check their results. What they measure is not asserted."""

import contextlib
import json
import re
import runpy
import signal
import subprocess
import time
from pathlib import Path

import pytest
from harness import BUILD, SOURCE, environment, succeed
from namespaces import privilege_flags


def compare(folder, *arguments, **variables):
    command = [SOURCE / "benchmarks/compare", "--rounds", 2, "--output", folder, *arguments]
    output = succeed(*command, BUILD_DIR=BUILD, timeout=3000, **variables)
    assert output.strip() == (folder / "tables.md").read_text().strip()
    return json.loads((folder / "results.json").read_text())["sections"]


@pytest.mark.unsanitized
def test_the_libraries_in_c_take_turns(tmp_path):
    sections = compare(tmp_path, "shm", "tcp", "--only", "^4 KiB$", TEST_ENVIRONMENTS=tmp_path)
    assert [section["name"] for section in sections] == ["shm", "tcp"]
    for section in sections:
        [race] = section["races"]
        assert [each["name"] for each in race["results"]] == ["Roundel", "Open MPI", "Floor"]
        assert all(len(each["seconds"]) == 2 for each in race["results"])


def test_the_best_mpi_is_the_one_with_the_lowest_median_in_each_row():
    def race(name, times):
        results = [{"name": key, "seconds": seconds} for key, seconds in times.items()]
        return {"name": name, "results": results}

    table = runpy.run_path(str(SOURCE / "benchmarks/comparison/report.py"))["table"]
    ours = {"Roundel": [2, 2, 2], "Floor": [1, 1, 1]}
    first = race("a", ours | {"MPICH": [1, 8, 8], "Intel MPI": [6, 6, 6]})
    second = race("b", ours | {"MPICH": [4, 4, 90], "Intel MPI": [6, 6, 6]})
    lines = table({"title": "", "races": [first, second]}).splitlines()
    cells = [line.split(" | ")[2] for line in lines if "---" not in line]
    assert cells == ["Best MPI", "**3.00** (3.00-3.00), Intel MPI", "**2.00** (2.00-23.5), MPICH"]


def test_an_isolated_peer_has_only_loopback_and_leaves_no_shared_memory(tmp_path):
    privilege_flags()
    left = Path("/dev/shm") / f"{tmp_path.parent.name}-{tmp_path.name}"
    script = 'touch "$0" && ip -brief link show up'
    output = succeed(SOURCE / "benchmarks/isolated", "sh", "-c", script, left)
    assert [line.split()[0] for line in output.splitlines()] == ["lo"]
    assert not left.exists()


def count_stopped(mark):
    """The stopped processes that have this text in their environment."""
    count = 0
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            is_stopped = ") T " in (folder / "stat").read_text()
            count += is_stopped and mark.encode() in (folder / "environ").read_bytes()
    return count


@pytest.mark.unsanitized
def test_ending_it_leaves_no_rank_stopped(tmp_path):
    command = [SOURCE / "benchmarks/compare", "halves", "--rounds=1000", f"--output={tmp_path}"]
    mark = str(tmp_path)
    with subprocess.Popen(command, env=environment(BUILD_DIR=BUILD, MARK=mark)) as comparison:
        while count_stopped(mark) < 4:
            assert comparison.poll() is None
            time.sleep(0.05)
        comparison.terminate()
    assert count_stopped(mark) == 0
    assert comparison.returncode == 128 + signal.SIGTERM


@pytest.mark.unsanitized
def test_its_models_are_those_of_the_benchmark():
    models = runpy.run_path(str(SOURCE / "benchmarks/comparison/works.py"))["MODELS"]
    sizes = {name: (len(work.counts), sum(work.counts)) for name, work in models.items()}
    assert sizes == {
        "resnet50": (161, 25_557_032),
        "bert": (199, 109_482_240),
        "autoencoder": (42, 5_260_500),
        "small": (1000, 256_000),
    }


@pytest.mark.full
@pytest.mark.unsanitized
def test_every_section_runs(tmp_path):
    privilege_flags()
    assert len(compare(tmp_path)) == 24
    assert "Roundel" in (tmp_path / "shm.svg").read_text()


@pytest.mark.full
@pytest.mark.unsanitized
def test_the_benchmark_over_limited_links_runs():
    privilege_flags()
    output = succeed(SOURCE / "benchmarks" / "network", 1, "4M", BUILD_DIR=BUILD)
    shares = [float(share) for share in re.findall(r"sent +([\d.]+)", output)]
    assert len(shares) == 2 and all(1 <= share < 1.2 for share in shares)
