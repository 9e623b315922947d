"""Whole programs on the torch.distributed backend, beside one process or Gloo."""

import json
import re

import pytest
from harness import ROUNDEL, run, succeed
from pythons import SUITES, TIMEOUT, VARIABLES, python_with

pytestmark = pytest.mark.unsanitized
JOBS = SUITES / "torch_backend_jobs.py"
VARIABLES = VARIABLES | {"GLOO_SOCKET_IFNAME": "lo"}


def reports(flags, *words, environment="torch-newest"):
    command = [ROUNDEL, "run", *flags.split(), python_with(environment), JOBS, *words]
    result = run(*command, timeout=TIMEOUT, **VARIABLES)
    assert result.returncode == 0, result.stdout + result.stderr
    return [json.loads(each) for each in re.findall(r'\{"backend".*', result.stdout)]


@pytest.fixture(scope="module")
def alone():
    return json.loads(succeed(python_with("torch-newest"), JOBS, "alone", **VARIABLES))


def assert_match(found, size, expected, backend="roundel"):
    assert [each["backend"] for each in found] == size * [backend]
    for each in found:
        assert each["weights"] == pytest.approx(expected["weights"], abs=1e-5)


@pytest.mark.xdist_group("backend jobs")
class TestBesideOneProcess:
    @pytest.mark.parametrize(
        "flags, backend, given",
        [
            ("", "roundel", "roundel"),
            ("--replace-gloo", "gloo", "roundel"),
            pytest.param("", "cpu:roundel,cuda:nccl", "roundel", marks=pytest.mark.full),
            pytest.param("--replace-gloo", "", "roundel", marks=pytest.mark.full),
            pytest.param("--replace-gloo", "cpu:gloo,cuda:nccl", "roundel", marks=pytest.mark.full),
            pytest.param("", "gloo", "gloo", marks=pytest.mark.full),
        ],
    )
    def test_a_program_that_imports_nothing_of_roundel(self, flags, backend, given, alone):
        found = reports(f"-np 3 {flags}", "data_parallel", backend)
        assert_match(found, 3, alone, given)
        assert not backend or found[0]["asked"] == backend

    @pytest.mark.full
    @pytest.mark.parametrize("backend", ["roundel", "gloo"])
    def test_hybrid_sharding(self, backend, alone):
        assert_match(reports("-np 4", "hybrid", backend), 4, alone, backend)

    def test_the_survivors_of_lost_ranks_go_on_from_the_last_step(self, alone, tmp_path):
        flags = "-np 4 --min-np 2 --blacklist-cooldown-range 600 600"
        assert_match(reports(flags, "elastic", tmp_path, "2:3", "0:7"), 2, alone)

    @pytest.mark.full
    def test_the_elastic_wrapper_also_runs_in_a_fixed_job(self, alone, tmp_path):
        assert_match(reports("-np 3", "elastic", tmp_path), 3, alone)


@pytest.mark.full
@pytest.mark.parametrize("words", ["accelerate", "trainer FOLDER", "lightning FOLDER gloo"])
def test_a_trainer_that_asks_for_gloo_learns_the_same_on_roundel(words, tmp_path):
    words = words.replace("FOLDER", str(tmp_path)).split()
    on_gloo = reports("-np 3", *words, environment="trainers")
    assert_match(on_gloo, 3, on_gloo[0], "gloo")
    assert_match(reports("-np 3 --replace-gloo", *words, environment="trainers"), 3, on_gloo[0])


# These expect Gloo's name, or the very words of its errors.
ONLY_FOR_GLOO = {
    *("test_barrier_timeout_full_group", "test_barrier_timeout_group", "test_ddp_logging_data_cpu"),
    *("test_monitored_barrier_failure_order", "test_monitored_barrier_gloo"),
    "test_monitored_barrier_gloo_rank_0_timeout",
}


@pytest.mark.full
@pytest.mark.parametrize(
    "backend, size, fewest, failing", [("roundel", 4, 65, set()), ("gloo", 8, 110, ONLY_FOR_GLOO)]
)
def test_pytorchs_own_suite(backend, size, fewest, failing, tmp_path):
    """Many of its tests skip themselves unless the backend is named gloo, or there are 8 ranks."""
    variables = {
        "BACKEND": backend,
        "WORLD_SIZE": size,
        "TEMP_DIR": tmp_path,
        "ROUNDEL_REPLACE_GLOO": "on",
    }
    command = [python_with("trainers"), SUITES / "pytorch_suite.py"]
    said = run(*command, timeout=TIMEOUT, cwd=tmp_path, **VARIABLES | variables).stderr
    assert set(re.findall(r"(?m)^(?:ERROR|FAIL): (\w+)", said)) == failing, said[-20_000:]
    ran, skipped = re.search(r"Ran (\d+) tests.*skipped=(\d+)", said, re.S).groups()
    assert int(ran) - int(skipped) >= fewest


def test_pytorch_is_imported_even_if_the_package_cannot_be(tmp_path):
    (tmp_path / "roundel.py").touch()
    result = run(python_with("torch-newest"), "-c", "import torch", cwd=tmp_path, **VARIABLES)
    assert result.returncode == 0 and "will lack the backend" in result.stderr
