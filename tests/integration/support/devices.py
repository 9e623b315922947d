"""What the tests of device tensors share."""

import functools
import os
import shutil
import sys

import pytest
from gpus import find_gpus
from harness import BIN, BUILD, run
from ranks import Job

# Values of ROUNDEL_MODULES for programs that are linked to the CPU double.
WITH_NCCL = BUILD / "lib" / "roundel"
WITHOUT_NCCL = BUILD / "double" / "without_nccl"
SMALL_ROUNDS = BUILD / "double" / "small_rounds"
# Any other program finds the double in place of the driver and of NCCL.
ON_THE_DOUBLE = {"LD_LIBRARY_PATH": BUILD / "double"}

# `scripts/test --gpu` sets it, so that a run which tested nothing cannot pass.
GPU_REQUIRED = "TEST_REQUIRE_GPU" in os.environ

needs_the_build = pytest.mark.skipif(
    not (GPU_REQUIRED or (BIN / "double_conformance").exists()),
    reason="this build has no CUDA, or no NCCL",
)
each_way = pytest.mark.parametrize("modules", [WITH_NCCL, WITHOUT_NCCL], ids=["nccl", "staged"])


def require_gpus():
    """Returns how many there are, or ends the test."""
    count, reason = find_gpus()
    if count == 0:
        (pytest.fail if GPU_REQUIRED else pytest.skip)(f"there is no GPU: {reason}")
    return count


def visible_gpus():
    """The variable that shows the GPUs again, which pythons.VARIABLES hides."""
    every = ",".join(map(str, range(require_gpus())))
    return {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", every)}


class DeviceJob(Job):
    """A job whose ranks may pose as hosts of their own, which NCCL allows to share a GPU."""

    def __init__(self, size, *command, poses, **variables):
        sockets = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_NET": "Socket"} if poses else {}
        super().__init__(size, *command, **sockets | variables)
        self.poses = poses

    def start(self, rank, prefix=(), **variables):
        host = {"NCCL_HOSTID": f"host{rank}"} if self.poses else {}
        return super().start(rank, prefix, **host | variables)


class Devices:
    """Runs the programs that were built for the "double", or those for a real "device"."""

    def __init__(self, prefix, count):
        self.prefix, self.count = prefix, count

    def job(self, size, program, *words, modules=WITH_NCCL, shared=None, **variables):
        """With `shared`, the ranks see only that many devices, and know that they share them."""
        if shared:
            variables["DOUBLE_DEVICES"] = shared
        if shared and self.prefix == "device":
            visible = visible_gpus()["CUDA_VISIBLE_DEVICES"].split(",")
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(visible[:shared])
        poses = size > self.count and not shared
        command = f"{self.prefix}_{program}", *words
        return DeviceJob(size, *command, poses=poses, ROUNDEL_MODULES=modules, **variables)

    def run_scenario(self, size, *words, **keywords):
        with self.job(size, "scenario", *words, **keywords) as job:
            job.start_all()
            return job.finish()

    def conform(self, size, seed, **keywords):
        """Returns the first rank's log."""
        with self.job(size, "conformance", seed, DOUBLE_SEED=seed, **keywords) as job:
            job.start_all()
            for output in job.finish():
                assert output.endswith("operations conform")
            return job.ranks[0].errors()


DOUBLE = Devices("double", 8)


SEES_A_GPU = {
    "torch": "import torch; assert torch.cuda.is_available()",
    "tensorflow": "import tensorflow as tf; assert tf.config.list_physical_devices('GPU')",
}


@functools.cache
def find_python_with(module):
    named = os.environ.get("TEST_GPU_PYTHONS", "").split(os.pathsep)
    for python in dict.fromkeys(map(shutil.which, [*named, "python3", "python", sys.executable])):
        if python and run(python, "-c", SEES_A_GPU[module]).returncode == 0:
            return python
    return None


def python_with_gpu_framework(module):
    """This machine's own Python in which "torch" or "tensorflow" sees a GPU, or ends the test.

    Start it with the variables of visible_gpus().
    """
    require_gpus()
    return find_python_with(module) or pytest.skip(
        f"no Python here has a {module} that sees a GPU; TEST_GPU_PYTHONS can name one"
    )
