"""TensorFlow's GPU kernels and custom calls on three ranks, on the double and on real GPUs."""

import re

import pytest
from devices import (
    ON_THE_DOUBLE,
    WITHOUT_NCCL,
    needs_the_build,
    python_with_gpu_framework,
    visible_gpus,
)
from harness import BUILD
from pythons import SUITES, launch, python_with

pytestmark = pytest.mark.unsanitized

KERNELS = "tensorflow_gpu_kernels.py"
XLA = "tensorflow_gpu_xla.py"
CUDA_BUILD = "tensorflow_gpu_cuda_build.py"
ANY_WAY = "not on_nccl"
DOUBLE = ON_THE_DOUBLE | {
    "DOUBLE_FRAMEWORK": 1,
    "TEST_TENSORFLOW_DEVICE": BUILD / "double" / "tensorflow_device.so",
}


def on_the_double(test):
    return pytest.mark.gpu_double(needs_the_build(test))


def run_on_ranks(python, *arguments, **variables):
    """Returns the number of tests with each outcome."""
    flags = ["-q", "-x", "-p", "no:cacheprovider", "--disable-warnings"]
    output = launch(3, python, "-m", "pytest", *flags, *arguments, cwd=SUITES, **variables)
    counts = re.findall(r"(\d+) (passed|xfailed|skipped)", output)
    return {outcome: int(count) for count, outcome in counts}


def run_on_the_double(*arguments, environment="newest", **variables):
    return run_on_ranks(python_with(environment), *arguments, **DOUBLE | variables)


@needs_the_build
@pytest.mark.parametrize(
    "environment",
    [
        pytest.param("newest", marks=pytest.mark.gpu_double),
        pytest.param("oldest", marks=pytest.mark.full),
    ],
)
def test_through_nccl(environment):
    assert run_on_the_double(KERNELS, XLA, environment=environment).keys() == {"passed"}


@on_the_double
def test_staged_without_nccl():
    outcomes = run_on_the_double(KERNELS, "-k", ANY_WAY, ROUNDEL_MODULES=WITHOUT_NCCL)
    assert outcomes.keys() == {"passed"}


@on_the_double
def test_a_gpu_that_is_not_cudas_goes_through_the_host():
    outcomes = run_on_the_double(KERNELS, "-k", ANY_WAY, TEST_FOREIGN_DEVICE=1, TEST_THROUGH_HOST=1)
    assert outcomes.keys() == {"passed"}


@on_the_double
def test_a_gpu_without_the_cuda_module_goes_through_the_host(tmp_path):
    outcomes = run_on_the_double(
        KERNELS, "-k", "reached or training", ROUNDEL_MODULES=tmp_path, TEST_THROUGH_HOST=1
    )
    assert outcomes == {"passed": 2}


@on_the_double
@pytest.mark.parametrize(
    "dropped, files, count",
    [("fences", [KERNELS, XLA], 15), ("holds", [XLA], 4)],
    ids=["fences", "holds"],
)
def test_each_collective_goes_wrong_without_its_ordering(dropped, files, count):
    assert run_on_the_double(*files, "-m", "xfail", DOUBLE_DROP=dropped) == {"xfailed": count}


def run_the_cuda_build(*arguments, **variables):
    variables |= {"LD_LIBRARY_PATH": BUILD / "double" / "tensorflow_cuda", "DOUBLE_FRAMEWORK": 1}
    return run_on_ranks(python_with("tensorflow-cuda"), CUDA_BUILD, *arguments, **variables)


@on_the_double
def test_the_cuda_build_and_its_xla():
    assert run_the_cuda_build().keys() == {"passed"}


@on_the_double
@pytest.mark.parametrize(
    "dropped, which, count",
    [("fences", "follows", 12), ("holds", "follows and xla", 4)],
    ids=["fences", "holds"],
)
def test_the_cuda_build_goes_wrong_without_its_ordering(dropped, which, count):
    assert run_the_cuda_build("-k", which, DOUBLE_DROP=dropped) == {"xfailed": count}


@pytest.mark.gpu
def test_on_real_gpus():
    python = python_with_gpu_framework("tensorflow")
    assert "passed" in run_on_ranks(python, KERNELS, **visible_gpus())


PINNING = """import roundel.keras, tensorflow as tf, sys
gpus = tf.config.list_physical_devices("GPU")
exec(sys.argv[1])
assert len(tf.config.list_logical_devices("GPU")) == 1
[own] = tf.config.get_visible_devices("GPU")
roundel.init()
print(roundel.allgather_object((gpus.index(own), tf.config.experimental.get_memory_growth(own))))
"""


@on_the_double
@pytest.mark.parametrize(
    "choice, expected",
    [
        ("", [(0, True), (1, True), (2, True)]),
        ("tf.config.set_visible_devices(gpus[3], 'GPU')", [(3, None)] * 3),
    ],
    ids=["by_local_rank", "by_the_program"],
)
def test_each_rank_gets_a_gpu_before_init_unless_the_program_has_chosen(choice, expected):
    variables = {
        "LD_LIBRARY_PATH": BUILD / "double" / "tensorflow_cuda",
        "DOUBLE_FRAMEWORK": 1,
        "DOUBLE_DEVICES": 4,
        "CUDA_VISIBLE_DEVICES": "0,1,2,3",
    }
    output = launch(3, python_with("tensorflow-cuda"), "-c", PINNING, choice, **variables)
    assert str(expected) in output
