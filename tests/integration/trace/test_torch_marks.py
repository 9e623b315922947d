"""The steps and input of PyTorch loops that mark nothing themselves."""

import json

import pytest
from pythons import SUITES, launch, python_with
from reports import Report

pytestmark = [pytest.mark.unsanitized, pytest.mark.long, pytest.mark.xdist_group("torch marks")]

JOBS = SUITES / "torch_timeline_jobs.py"
# In milliseconds, and a little less than the jobs' delay, for the report's rounding.
DELAY = 49
# The first optimizer step of a recording is what starts the marks, so each has one fewer than its
# loop. The compiled one comes last, because it changes how forward calls are seen.
STEPS = {
    "ddp_generator": 6,
    "ddp_late_rank_2": 6,
    "ddp_overlap": 6,
    "generator": 6,
    "data_loader": 6,
    "accumulation_from_a_generator": 3,
    "accumulation_from_a_loader": 3,
    "two_optimizers": 6,
    "without_modules": 6,
    "frozen_model_first": 6,
    "validation_from_a_loader": 5,
    "validation_from_a_generator": 5,
    "checkpoints_on_rank_0": 6,
    "own_input": 6,
    "own_steps": 7,
    "compiled": 6,
}


@pytest.fixture(
    scope="module", params=["torch-newest", pytest.param("torch-oldest", marks=pytest.mark.full)]
)
def folder(request, tmp_path_factory):
    made = tmp_path_factory.mktemp("traces")
    launch(3, python_with(request.param), JOBS, made, *STEPS)
    return made


def slices(path, category, rank):
    events = json.loads(path.read_text())
    return [each for each in events if each.get("cat") == category and each["pid"] == rank + 1]


def test_each_step_is_marked_once_on_every_rank(folder):
    for rank in range(3):
        assert {name: len(slices(folder / f"{name}.json", "step", rank)) for name in STEPS} == STEPS


@pytest.mark.parametrize(
    ("name", "is_inferred"),
    [
        ("ddp_generator", True),
        ("generator", True),
        ("data_loader", False),
        ("accumulation_from_a_generator", True),
        ("accumulation_from_a_loader", False),
        ("two_optimizers", True),
        ("own_input", False),
        ("own_steps", False),
        ("compiled", True),
    ],
)
def test_a_source_that_sleeps_is_slow_input(folder, name, is_inferred):
    report = Report(folder / f"{name}.json")
    # Marks begin after the first step, which only a program's own marks have.
    least = DELAY * 6 / 7 if name == "own_steps" else DELAY
    # Compiling for the validation is time outside steps, and more of it on a busy machine.
    findings = report.findings if name == "compiled" else report.findings[:1]
    assert "Slow input" in findings and report.parts[0] >= least, report.output
    assert ("timed_input() marks the waits alone" in report.prose) == is_inferred


def test_a_loop_without_modules_has_its_loaders_waits_from_its_second_step_on(folder):
    report = Report(folder / "without_modules.json")
    assert report.findings[0] == "Slow input" and report.parts[0] >= DELAY * 5 / 6, report.output


def test_the_rank_that_ddp_waits_for_is_named(folder):
    report = Report(folder / "ddp_late_rank_2.json")
    assert report.findings[0] == "A slow rank" and "On rank 2" in report.prose, report.output
    assert report.milliseconds("for rank 2 ") > report.parts[2] / 2


def test_a_bucket_that_waits_during_the_backward_pass_blocks_no_rank(folder):
    report = Report(folder / "ddp_overlap.json")
    assert report.parts[1] >= 2 * DELAY and report.number("{} tensors a step") > 1, report.output


def test_a_frozen_model_before_the_trained_one_is_compute(folder):
    assert Report(folder / "frozen_model_first.json").parts[1] >= DELAY


@pytest.mark.parametrize("source", ["loader", "generator"])
def test_validation_and_its_waits_for_data_are_outside_steps(folder, source):
    report = Report(folder / f"validation_from_a_{source}.json")
    assert report.findings[0] == "Time outside steps", report.output
    assert 5 * report.outside >= 3 * 3 * DELAY, report.output


def test_a_checkpoint_is_outside_steps_on_the_rank_that_writes_it(folder):
    report = Report(folder / "checkpoints_on_rank_0.json")
    assert report.findings[0] == "Time outside steps" and "On rank 0" in report.prose, report.output


def test_a_programs_own_marks_are_the_only_ones_of_their_kind(folder):
    for rank in range(3):
        # There is one for each batch, one for the start of the pass and one for its end.
        assert len(slices(folder / "own_input.json", "input", rank)) == 7 + 2
        assert {each["name"] for each in slices(folder / "own_steps.json", "step", rank)} == {"own"}


@pytest.mark.full
@pytest.mark.parametrize(("trainer", "batches_a_step"), [("hugging_face", 2), ("lightning", 1)])
def test_a_trainer_needs_only_the_variable(tmp_path, trainer, batches_a_step):
    path = tmp_path / "trace.json"
    variables = {"ROUNDEL_TIMELINE": path, "HOME": tmp_path, "HF_HUB_OFFLINE": 1}
    launch(3, python_with("trainers"), JOBS, tmp_path, trainer, **variables)
    report = Report(path)
    assert "13 steps of" in report.prose and "Slow input" in report.findings, report.output
    assert report.parts[0] >= 0.9 * DELAY * batches_a_step, report.output
    # Each of the two epochs ends with four batches of validation.
    assert 13 * report.outside >= 2 * 4 * DELAY, report.output
