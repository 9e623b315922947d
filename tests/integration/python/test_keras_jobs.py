"""Whole programs with distribute() or a Strategy: killed, resumed, elastic, served and reported."""

import json
import socket
import subprocess

import pytest
from harness import ROUNDEL, environment, run, succeed
from pythons import SUITES, TIMEOUT, VARIABLES, launch, python_with
from reports import Report

pytestmark = pytest.mark.unsanitized

JOBS = SUITES / "distribute_jobs.py"
full = pytest.mark.full


def words(backend, *arguments):
    python = python_with("newest" if backend == "tensorflow" else f"{backend}-newest")
    return ["/usr/bin/env", f"KERAS_BACKEND={backend}", python, *arguments]


def elastic(flags, backend, *arguments, cwd):
    command = words(backend, JOBS, "elastic", *arguments)
    result = run(ROUNDEL, "run", *flags, *command, cwd=cwd, timeout=TIMEOUT, **VARIABLES)
    output = result.stdout + result.stderr
    assert result.returncode == 0, output
    # The launcher would make up for a worker that fails a check.
    assert "Traceback" not in output, output
    return output


@pytest.mark.parametrize(
    "backend, kind",
    [
        pytest.param("torch", "py_dataset", marks=full),
        pytest.param("jax", "arrays", marks=full),
        pytest.param("tensorflow", "arrays", marks=full),
        pytest.param("tensorflow", "pipeline", marks=full),
    ],
)
def test_a_job_that_loses_ranks_in_every_call_gives_what_one_process_does(backend, kind, tmp_path):
    flags = ["-np", 6, "--min-np", 2, "--blacklist-cooldown-range", 600, 600]
    output = elastic(flags, backend, kind, "shrinking", cwd=tmp_path)
    assert output.count("was killed by") == 3
    assert output.count("this process has left the job") == 1
    assert output.count("done: size=2") == 2


@pytest.mark.parametrize(
    "backend, kind",
    [
        pytest.param("torch", "arrays", marks=full),
        pytest.param("jax", "py_dataset", marks=full),
        pytest.param("tensorflow", "pipeline", marks=full),
        pytest.param("tensorflow", "endless", marks=full),
    ],
)
def test_a_rank_that_joins_within_an_epoch_gives_what_one_process_does(backend, kind, tmp_path):
    flags = ["-np", 3, "--min-np", 2, "--blacklist-cooldown-range", 0.1, 0.2]
    output = elastic(flags, backend, kind, "replacing", cwd=tmp_path)
    assert output.count("was killed by") == 1
    assert output.count("done: size=3") == 3


SERVING = """import sys, keras, numpy as np
sys.modules["roundel"] = None
expected, rows = np.load("expected-0.npy"), np.eye(5, dtype=np.float32)
np.testing.assert_allclose(keras.models.load_model("model.keras").predict(rows), expected, 1e-5)
if keras.backend.backend() == "tensorflow":
    import tensorflow as tf
    served = tf.saved_model.load("served")
    np.testing.assert_allclose(served.serve(rows), expected, 1e-5)
"""


@full
@pytest.mark.parametrize("backend", ["tensorflow", "torch", "jax"])
def test_a_killed_job_resumes_on_other_ranks_and_its_model_needs_no_roundel(backend, tmp_path):
    command = words(backend, JOBS, "resumed", "killed")
    killed = run(ROUNDEL, "run", "-np", 2, *command, cwd=tmp_path, timeout=TIMEOUT, **VARIABLES)
    assert "was killed by" in killed.stderr
    assert "done: size=3" in launch(3, *words(backend, JOBS, "resumed", "again"), cwd=tmp_path)
    assert not (tmp_path / "backup").exists()
    succeed(*words(backend, "-c", SERVING), cwd=tmp_path, **VARIABLES | {"PYTHONPATH": ""})


def test_under_plain_python_the_model_stays_as_it_is():
    assert "unchanged" in succeed(*words("torch", JOBS, "alone"), **VARIABLES)


@pytest.mark.parametrize(
    "backend, way",
    [
        ("torch", "distribute"),
        pytest.param("torch", "by_hand", marks=full),
        pytest.param("jax", "distribute", marks=full),
        pytest.param("tensorflow", "distribute", marks=full),
        pytest.param("tensorflow", "by_hand", marks=full),
    ],
)
def test_the_report_finds_a_slow_generator_without_marks(backend, way, tmp_path):
    trace = tmp_path / "trace.json"
    launch(3, *words(backend, JOBS, "slow_input", way), ROUNDEL_TIMELINE=trace)
    report = Report(trace)
    assert report.findings[0] == "Slow input", report.output
    assert report.number("{} steps of") == 38


@full
def test_a_strategy_forms_its_job_from_tf_config():
    with socket.create_server(("127.0.0.1", 0)) as unused:
        chief = f"127.0.0.1:{unused.getsockname()[1]}"
    # Only the first address is listened on.
    cluster = {"chief": [chief], "worker": [chief, chief]}
    tasks = [("chief", 0), ("worker", 0), ("worker", 1)]

    def start(kind, index):
        config = json.dumps({"cluster": cluster, "task": {"type": kind, "index": index}})
        return subprocess.Popen(
            words("tensorflow", JOBS, "with_tf_config"),
            env=environment(**VARIABLES, TF_CONFIG=config),
            stdout=subprocess.PIPE,
            text=True,
        )

    processes = [start(*each) for each in tasks]
    try:
        outputs = [each.communicate(timeout=TIMEOUT)[0] for each in processes]
    finally:
        for each in processes:
            each.kill()
    assert outputs == [f"{kind} {index} of 3\n" for kind, index in tasks]
