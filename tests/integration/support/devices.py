"""What the tests of device tensors share."""

import os

import pytest
from gpus import find_gpus
from harness import BIN, BUILD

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
