"""PyTorch's CUDA build, on the double and on real GPUs."""

import signal

import pytest
from devices import needs_the_build, python_with_gpu_framework, visible_gpus
from harness import BUILD
from pythons import SUITES, VARIABLES, launch, python_with, run_suites
from ranks import Job
from reports import Report

pytestmark = pytest.mark.unsanitized


def on_the_double(devices=4):
    """The words that start such a Python."""
    return [
        "/usr/bin/env",
        f"LD_PRELOAD={BUILD / 'double/libcuda.so.1'}",
        "DOUBLE_FRAMEWORK=1",
        f"DOUBLE_DEVICES={devices}",
        f"CUDA_VISIBLE_DEVICES={','.join(map(str, range(devices)))}",
        "PYTEST_PLUGINS=cpu_kernels",
        python_with("torch-cuda"),
    ]


@pytest.mark.gpu_double
@needs_the_build
@pytest.mark.parametrize("devices", [4, 1], ids=["a device each", "one for all"])
def test_the_suites_on_the_double(devices):
    run_suites(on_the_double(devices), "torch_cuda")


@pytest.mark.gpu_double
@needs_the_build
def test_kernels_that_are_queued_at_a_steps_end_are_its_compute(tmp_path):
    launch(3, *on_the_double(), SUITES / "torch_timeline_jobs.py", tmp_path, "queued_kernels")
    report = Report(tmp_path / "queued_kernels.json")
    assert report.parts[1] >= 49 and "Slow input" not in report.findings, report.output


@pytest.mark.gpu
def test_the_suites():
    run_suites([python_with_gpu_framework("torch")], "torch_cuda", **visible_gpus())


@pytest.mark.gpu_double
@needs_the_build
@pytest.mark.parametrize("way", ["horovod", "backend", "elastic"])
def test_what_a_failed_collective_left_is_neither_saved_nor_committed(way):
    variables = VARIABLES | ({"ROUNDEL_MIN_RANKS": 2} if way == "elastic" else {})
    with Job(3, *on_the_double(), SUITES / "cuda_jobs.py", way, **variables) as job:
        *survivors, victim = job.start_all()
        victim.finish(-signal.SIGKILL)
        assert [each.finish() for each in survivors] == ["done"] * 2


@pytest.mark.gpu_double
@needs_the_build
def test_for_keras_each_rank_gets_a_gpu_before_init():
    code = """import roundel, torch
from roundel.torch._gpus import pin_when_cuda_starts, require_own_gpu
pin_when_cuda_starts()
device = torch.empty(1, device="cuda").device.index
roundel.init()
require_own_gpu()
print(roundel.allgather_object(device))"""
    assert "[0, 1, 2]" in launch(3, *on_the_double(), "-c", code)
