"""`scripts/test --gpu`: its result file, and a rehearsal on the double with no network."""

import contextlib
import importlib
import json
import os
import re
import shutil
import sys
import time

import pytest
from devices import needs_the_build
from harness import BUILD, SOURCE, run, succeed
from installs import SLOW, copy_sources
from namespaces import Namespace

pytestmark = pytest.mark.unsanitized

MOST_BYTES = 64 << 20
MOST_SECONDS = 600
FRAMEWORKS = ["torch", "tensorflow"]


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(SOURCE / "tests/gpu")
    return importlib.import_module


def test_it_fails_without_a_gpu():
    result = run(SOURCE / "scripts/test", "--gpu", CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 1 and "--gpu needs a GPU, and there is none" in result.stderr


def test_an_unknown_step_is_refused():
    result = run(SOURCE / "scripts/test", "--gpu", "everything")
    assert result.returncode == 2 and "the steps are conformance, " in result.stderr


TABLE = """[0] ranks 8, Some GPU, NCCL 2.28.9
[0]          8 single   sum      ncclSum        41.00       12.00   0.293  0.290-0.300
[0]          8 single   average  ncclAvg        43.00       12.00   0.279  0.270-0.280
[0]      65536 single   sum      ncclSum        60.00       20.00   0.333  0.330-0.340
[0]    1048576 single   sum      ncclSum       106.00      100.00   0.943  0.940-0.950
[0]    1048576 single   average  ncclAvg       104.00      100.00   0.962  0.960-0.970
[0]   16777216 single   sum      ncclSum       400.00      400.00   1.000  0.990-1.010
[0]      small grouped  average  ncclAvg       900.00      300.00   0.333  0.330-0.340
"""


def test_the_worst_row_decides_a_target_and_one_rank_decides_none(load):
    results = load("results")
    rows = results.read_comparison(TABLE)
    verdicts = [(each["op"], each["worst"], each["met"]) for each in results.judge(rows, 8)]
    sums = [("sum", 6.0, False), ("sum", 29.0, True)]
    assert verdicts == [*sums, ("average", 4.0, True), ("average", 31.0, False)]
    assert [each["met"] for each in results.judge(rows, 1)] == [None] * 4


def test_steps_add_up_only_for_one_build_on_one_machine(load, tmp_path):
    results, path = load("results"), tmp_path / "result.json"

    def record(gpu, step):
        subject = {"ran_on": results.ON_HARDWARE, "gpu": gpu}
        results.ResultFile(path, subject, ["a", "b"]).record(step, {"passed": 2, "ratio": 0.5})
        return json.loads(path.read_text())

    record("one", "a")
    both = record("one", "b")
    assert both["tests"]["passed"] == 4 and both["steps"]["a"]["ratio"] == 0.5
    assert record("another", "b")["steps"]["a"] == {"outcome": "not run"}
    assert json.loads((tmp_path / "result.old.json").read_text()) == both


ENDINGS = """import time, pytest
pytestmark = pytest.mark.gpu
def test_passes(): pass
def test_fails(): assert False
def test_skips(): pytest.skip("a reason")
def test_hangs(): time.sleep(1000)
"""


def test_a_step_that_runs_out_of_time_keeps_its_counts(load, tmp_path):
    (tmp_path / "test_endings.py").write_text(ENDINGS)
    runner = load("steps").Runner(tmp_path, 1, True, ["--disable-warnings", str(tmp_path)])
    step = runner.test("programs", time.monotonic() + 8)
    assert [step[key] for key in ("passed", "failed", "skipped")] == [1, 1, 1]
    assert step["outcome"] == "out of time" and list(step["skips"].values()) == ["a reason"]


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    """The sources and the bundle, which has lost its modes. The build that it came from is gone."""
    tree = copy_sources(tmp_path_factory.mktemp("built"))
    succeed(tree / "scripts/bundle", timeout=SLOW)
    copy = copy_sources(tmp_path_factory.mktemp("copied"))
    shutil.copytree(tree / "build/bundle", copy / "build/bundle", copy_function=shutil.copyfile)
    shutil.rmtree(tree)
    return copy


@pytest.fixture
def offline(copy, tmp_path):
    """Runs a command in the copy, with only loopback, a bare Python, and no compiler or git."""
    succeed(sys.executable, "-m", "venv", "--without-pip", tmp_path / "python")
    programs = tmp_path / "python/bin"
    for name in "bash", "dirname", "env", "uname":
        (programs / name).symlink_to(shutil.which(name))
    with contextlib.ExitStack() as stack:
        host = Namespace(stack, "localhost")
        host.configure("link set dev lo up")
        yield lambda *words: run(*host.entry, *words, cwd=copy, timeout=MOST_SECONDS, PATH=programs)


@pytest.mark.full
@needs_the_build
def test_the_copy_is_small_and_has_its_own_libraries(copy):
    size = sum(path.stat().st_size for path in copy.rglob("*") if path.is_file())
    print(f"{size / 2**20:.1f} MiB")
    assert size < MOST_BYTES
    for program in (copy / "build/bundle/bin").iterdir():
        needed = re.findall(
            r"lib(?:roundel|uv|crypto|jansson|cudart)\S* => (.*)", succeed("ldd", program)
        )
        assert needed and all(path.startswith(str(copy)) for path in needed), (program, needed)


@pytest.mark.full
@needs_the_build
def test_the_bundles_python_package_runs_a_job(copy, load, monkeypatch, tmp_path):
    bundle = load("bundle")
    monkeypatch.setattr(bundle, "BUNDLE", copy / "build/bundle")
    bundle.unpack(tmp_path)
    job = "lambda: (roundel.init(), roundel.size())[1]"
    code = f"import roundel; print(roundel.__file__, roundel.run({job}, np=3))"
    output = succeed(sys.executable, "-c", code, PYTHONPATH=tmp_path / "python")
    assert output.startswith(str(tmp_path)) and output.endswith("[3, 3, 3]\n")


@pytest.mark.full
@needs_the_build
@pytest.mark.parametrize("devices", [1, 4])
def test_each_step_rehearses_alone_and_offline(copy, offline, load, devices):
    path = copy / "build/gpu/rehearsal.json"
    for step in load("steps").STEPS:
        result = offline("scripts/test", "--gpu", step, "--rehearse", devices)
        assert result.returncode == 0, result.stdout + result.stderr
    print(result.stdout[result.stdout.rindex("== ") :])

    found = json.loads(path.read_text())
    assert (found["format"], found["gpu"], found["gpus"]) == (1, "CPU double", devices)
    assert "no GPU ran this" in found["ran_on"] and not path.with_name("result.json").exists()
    for name, step in found["steps"].items():
        assert step["outcome"] == ("skipped" if name in FRAMEWORKS else "passed"), name
    assert found["steps"]["torch"]["skips"]

    collect = [sys.executable, "-m", "pytest", "-m", "gpu", "--collect-only", "-q"]
    marked = succeed(*collect, cwd=copy, TEST_BUILD_DIR=BUILD)
    assert sum(found["tests"].values()) == marked.count("::")
    compared = found["steps"]["beside-nccl"]
    assert [row["roundel_us"] for row in compared["rows"]] == [None] * 6
    assert [(each["worst"], each["met"]) for each in compared["targets"]] == [(None, None)] * 6


@pytest.mark.full
@needs_the_build
def test_a_bundle_of_other_sources_is_refused(copy, offline):
    added = copy / "core/added.h"
    added.touch()
    result = offline("scripts/test", "--gpu", "--rehearse", 1)
    os.remove(added)
    assert result.returncode == 1 and "run scripts/bundle again" in result.stderr
