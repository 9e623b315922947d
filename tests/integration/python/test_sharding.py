"""Sharded jobs that change their size, between runs and within one."""

import numpy as np
import pytest
from harness import ROUNDEL, run
from pythons import SUITES, VARIABLES, figures, launch, python_with, run_suites

pytestmark = pytest.mark.unsanitized
STEPS = 7
ELASTIC = ["-np", 3, "--min-np", 1, "--blacklist-cooldown-range", 0.1, 0.2]


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(("torch-newest", "torch", ""), marks=pytest.mark.xdist_group("sharding")),
        pytest.param(("torch-oldest", "torch", ""), marks=pytest.mark.full),
        pytest.param(("torch-newest", "keras", "torch"), marks=pytest.mark.full),
        pytest.param(("newest", "keras", "tensorflow"), marks=pytest.mark.full),
    ],
    ids=["torch", "torch-oldest", "keras-on-torch", "keras-on-tensorflow"],
)
def program(request):
    environment, framework, backend = request.param
    python = ["env", f"KERAS_BACKEND={backend}", python_with(environment)]
    return [*python, SUITES / "sharded_jobs.py", framework]


@pytest.fixture(scope="module")
def one_process(program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    launch(1, *program, "stretch", "checkpoint", STEPS, "weights.npy", cwd=folder)
    return np.load(folder / "weights.npy")


def assert_same_weights(folder, expected):
    np.testing.assert_allclose(np.load(folder / "weights.npy"), expected, 2e-5, 2e-5)


@pytest.mark.full
def test_a_checkpoint_goes_from_size_to_size(program, one_process, tmp_path):
    for size, last in (3, 2), (1, 4), (2, STEPS):
        launch(size, *program, "stretch", "checkpoint", last, "weights.npy", cwd=tmp_path)
    assert_same_weights(tmp_path, one_process)


def test_an_elastic_job_restores_the_shares_that_it_loses(program, one_process, tmp_path):
    command = [ROUNDEL, "run", *ELASTIC, *program, "changes", STEPS, "weights.npy"]
    result = run(*command, cwd=tmp_path, timeout=400, **VARIABLES)
    output = result.stdout + result.stderr
    assert result.returncode == 0 and "Traceback" not in output, output
    assert "has left the job" in output and "was killed by" in output
    assert output.count("done: size=3") == 3
    # The rank that left lost no step.
    assert min(set(figures("from step", output)) - {0}) == 3
    assert_same_weights(tmp_path, one_process)


@pytest.mark.full
def test_an_elastic_job_without_checkpoints_does_not_start(program):
    flags = ["-np", 2, "--min-np", 2, "--reset-limit", 0]
    result = run(ROUNDEL, "run", *flags, *program, "without_checkpoints", **VARIABLES)
    assert result.returncode != 0
    assert "a rank that is lost would take its share of" in result.stdout + result.stderr


@pytest.mark.full
def test_pytorch_on_two_ranks():
    run_suites([python_with("torch-newest")], "torch and two_ranks", 2)
