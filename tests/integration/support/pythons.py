"""Runs the Python package from the build, with or without a framework."""

import os
import re
import sys
import warnings
from pathlib import Path

import pytest
from harness import BUILD, ROUNDEL, SOURCE, run, succeed

ENVIRONMENTS = Path(os.environ.get("TEST_ENVIRONMENTS", SOURCE / "build" / "environments"))
SUITES = SOURCE / "tests" / "python"
EXAMPLES = SOURCE / "examples" / "python"
TIMEOUT = 900

VARIABLES = {
    "PYTHONPATH": BUILD / "python",
    "TF_CPP_MIN_LOG_LEVEL": 2,
    "TF_NUM_INTRAOP_THREADS": 1,
    "OMP_NUM_THREADS": 1,
    "CUDA_VISIBLE_DEVICES": "",
}
ALIAS = SOURCE / "plugins" / "horovod"
WITH_ALIAS = VARIABLES | {"PYTHONPATH": f"{BUILD / 'python'}{os.pathsep}{ALIAS}"}


def python_with(environment):
    """Of one of the environments that scripts/environments.sh makes."""
    python = ENVIRONMENTS / environment / "bin" / "python"
    if not python.exists():
        pytest.skip(f"scripts/test has not made {python.parents[1]}")
    return python


def plain_python():
    """The words that start one without TensorFlow. A sanitizer has to be loaded before all else."""
    needed = succeed("ldd", BUILD / "lib" / "libroundel.so")
    sanitizers = re.findall(r"=> (\S+/lib[at]san\S+)", needed)
    if not sanitizers:
        return [sys.executable]
    # Python frees little at exit.
    options = f"ASAN_OPTIONS={os.environ.get('ASAN_OPTIONS', '')}:detect_leaks=0"
    return ["/usr/bin/env", f"LD_PRELOAD={sanitizers[0]}", options, sys.executable]


def launch(size, *command, cwd=None, **variables):
    """Returns what rank 0 printed."""
    result = run(
        ROUNDEL, "run", "-np", size, *command, cwd=cwd, timeout=TIMEOUT, **VARIABLES | variables
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return "\n".join(re.findall(r"(?m)^\[0\] (.*)", result.stdout))


def run_suites(python, markers, size=3, **variables):
    """Runs the tests of tests/python that the expression selects as one job."""
    # A rank that stops at its first failure ends the job, so the others do not wait for it.
    flags = ["-q", "-x", "-rs", "-p", "no:cacheprovider", "--disable-warnings"]
    output = launch(
        size, *python, "-m", "pytest", *flags, "-m", markers, ".", cwd=SUITES, **variables
    )
    assert re.search(r"\d+ passed", output), output
    for line in re.findall(r"SKIPPED.*", output):
        warnings.warn(line, stacklevel=1)


def figures(label, output):
    return [float(each) for each in re.findall(rf"\b{label}:? ([\d.]+)", output)]
