"""Python jobs that lose ranks and take in new ones. The programs check their own weights."""

import re

import pytest
from harness import ROUNDEL, run
from pythons import EXAMPLES, SUITES, VARIABLES, figures, plain_python, python_with

REPLACING = ["-np", 3, "--min-np", 2, "--blacklist-cooldown-range", 0.1, 0.2]
NOT_REPLACING = ["-np", 3, "--min-np", 2, "--blacklist-cooldown-range", 600, 600]


def job(flags, python, program, *arguments, cwd=None, **variables):
    command = [*python, SUITES / program, *arguments]
    result = run(ROUNDEL, "run", *flags, *command, cwd=cwd, **VARIABLES | variables)
    output = result.stdout + result.stderr
    assert result.returncode == 0, output
    # The launcher would make up for a worker that fails a check.
    assert "Traceback" not in output, output
    return output


def on_numpy(flags, name, cwd=None):
    return job(flags, plain_python(), "elastic_jobs.py", name, cwd=cwd)


def starts(output):
    return set(figures("from step", output))


def test_rank_0_and_another_are_killed_and_replaced(tmp_path):
    output = on_numpy(REPLACING, "losses", tmp_path)
    assert output.count("was killed by") == 2
    assert output.count("done: size=3") == 3
    # The commits before the two kills.
    assert {0, 4, 8} <= starts(output)
    assert min(starts(output) - {0}) == 4


def test_sigterm_is_a_notice_to_leave_and_loses_no_step():
    output = on_numpy(NOT_REPLACING, "notice")
    assert starts(output) == {0, 3}
    assert output.count("done: size=2") == 2
    assert output.count("this process has left the job") == 1
    assert not re.search("exited with status|killed", output)


def test_a_failure_within_a_sync_leaves_the_saved_state_alone():
    assert on_numpy(NOT_REPLACING, "broken_sync").count("done:") == 2


def test_a_mismatch_is_no_reason_to_recover():
    assert on_numpy(NOT_REPLACING, "mismatch").count("done: epoch=1") == 3


def test_another_error_leads_to_a_recovery_only_if_the_group_has_ended():
    assert on_numpy(NOT_REPLACING, "disguised_loss").count("done: epoch=2") == 2


def test_a_job_that_is_not_elastic_just_runs():
    assert on_numpy(["-np", 3], "plain").count("done: size=3") == 3


@pytest.mark.full
def test_init_exits_with_one_line_if_the_job_is_over():
    code = """import os, socket, roundel
closed = socket.socket()
closed.bind(("127.0.0.1", 0))
os.environ["MASTER_PORT"] = str(closed.getsockname()[1])
roundel.init()"""
    place = {
        "RANK": 1,
        "WORLD_SIZE": 2,
        "MASTER_ADDR": "127.0.0.1",
        "ROUNDEL_JOIN_HOSTS": "127.0.0.1",
    }
    result = run(*plain_python(), "-c", code, ROUNDEL_MIN_RANKS=1, **VARIABLES | place)
    assert result.returncode == 75, result.stderr
    assert re.fullmatch("roundel: there is no job to join .*\n", result.stderr)


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "environment, flags, size",
    [
        ("torch-newest", NOT_REPLACING, 2),
        pytest.param("torch-oldest", REPLACING, 3, marks=pytest.mark.full),
        pytest.param(
            "torch-newest", ["-np", 2, "--min-np", 1, *REPLACING[4:]], 2, marks=pytest.mark.full
        ),
    ],
    ids=["shrinking", "replacing", "alone_for_a_while"],
)
def test_pytorch_uses_every_example_once(environment, flags, size):
    output = job(flags, [python_with(environment)], "elastic_jobs_torch.py", size)
    assert min(starts(output) - {0}) == 2
    assert output.count(f"done: size={size}") == size


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "flags, size",
    [(NOT_REPLACING, 2), pytest.param(REPLACING, 3, marks=pytest.mark.full)],
    ids=["shrinking", "replacing"],
)
def test_local_steps_go_on_with_the_same_weights_and_momentum(flags, size):
    output = job(flags, [python_with("torch-newest")], "elastic_jobs_local_steps.py", size)
    assert min(starts(output) - {0}) == 8
    assert output.count(f"done: size={size}") == size


@pytest.mark.full
@pytest.mark.unsanitized
@pytest.mark.parametrize("mode", ["graph", "xla"])
def test_traced_functions_match_a_newcomers(mode):
    output = job(REPLACING, [python_with("newest")], "elastic_jobs_tensorflow.py", mode)
    assert min(starts(output) - {0}) == 2
    assert output.count("done: size=3") == 3


@pytest.mark.full
@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "environment, variables",
    [
        ("newest", {}),
        ("newest", {"TF_USE_LEGACY_KERAS": 1}),
        ("torch-newest", {"KERAS_BACKEND": "torch"}),
        ("jax-newest", {"KERAS_BACKEND": "jax"}),
    ],
    ids=["on_tensorflow", "tf_keras", "on_torch", "on_jax"],
)
def test_fit_takes_every_step_once(environment, variables):
    output = job(REPLACING, [python_with(environment)], "elastic_jobs_keras.py", **variables)
    assert min(starts(output) - {0}) == 8
    assert output.count("done: size=3") == 3


@pytest.mark.full
@pytest.mark.unsanitized
def test_the_keras_example_outlives_rank_0():
    example = EXAMPLES / "keras_elastic.py"
    output = job(REPLACING, [python_with("newest")], "elastic_jobs_example.py", example)
    assert "at batch 20" in output
    assert figures("test accuracy", output)[0] > 0.83
    assert f"after {4 * (60000 // 384)} steps" in output
