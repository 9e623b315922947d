"""examples/cuda_trainer. Any number of ranks sees the same batches, and so must learn the same."""

import collections
import functools
import re

import pytest
from devices import WITH_NCCL, each_way, needs_the_build, require_gpus
from harness import BIN, BUILD, ROUNDEL, run
from ranks import Job, run_job

pytestmark = [needs_the_build, pytest.mark.no_tsan]


def losses_of(outputs):
    assert len({output.splitlines()[-1] for output in outputs}) == 1, "the weights differ"
    return [float(line.split()[-1]) for line in outputs[0].splitlines()[:-1]]


@functools.cache
def alone_on_the_double():
    return losses_of(run_job(1, "double_trainer", ROUNDEL_MODULES=WITH_NCCL))


def expect_the_same_losses(outputs):
    assert losses_of(outputs) == pytest.approx(alone_on_the_double(), rel=0.002)


def test_it_learns():
    first, *_, last = alone_on_the_double()
    assert last < first / 10


@each_way
def test_three_ranks_learn_what_one_does(modules):
    expect_the_same_losses(run_job(3, "double_trainer", ROUNDEL_MODULES=modules))


def test_a_profiler_sees_its_steps_and_tensors():
    profiler = BUILD / "double" / "profiler.so"
    command = [ROUNDEL, "run", "-np", 3, BIN / "double_trainer"]
    result = run(*command, ROUNDEL_MODULES=WITH_NCCL, NVTX_INJECTION64_PATH=profiler)
    ranges = collections.Counter(re.findall(r"\[1\] range: (.*)", result.stderr))
    assert ranges["step"] > 10 and list(ranges.values()).count(ranges["step"]) == 4


def test_without_a_gpu_it_says_so():
    result = run(BIN / "cuda_trainer", CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 1 and "no usable GPU" in result.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("size", [1, 2, 3])
def test_real_devices_learn_what_the_double_does(size):
    require_gpus()
    expect_the_same_losses(run_job(size, "cuda_trainer"))


@pytest.mark.gpu
def test_real_ranks_that_pose_as_two_hosts_learn_the_same():
    """NCCL then lets them share a GPU, so even a machine with one runs it between ranks."""
    require_gpus()
    variables = {"ROUNDEL_TRANSPORT": "nccl", "NCCL_SOCKET_IFNAME": "lo", "NCCL_NET": "Socket"}
    with Job(2, "cuda_trainer", **variables) as job:
        for rank in range(2):
            job.start(rank, NCCL_HOSTID=f"host{rank}")
        expect_the_same_losses(job.finish())
