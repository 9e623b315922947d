"""Finds the programs under test, and runs them."""

import os
import subprocess
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[3]
SUPPORT = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("TEST_BUILD_DIR", SOURCE / "build" / "test")).resolve()
BIN = BUILD / "bin"
ROUNDEL = BIN / "roundel"

# Generous, because it is there only to turn a hang into a failure.
TIMEOUT = int(os.environ.get("TEST_TIMEOUT", 120))

LAUNCHER_PREFIXES = ("ROUNDEL_", "MASTER_", "OMPI_", "PMI", "SLURM_", "LOCAL_", "TF_CONFIG")
LAUNCHER_PREFIXES += ("HOROVOD_", "GLOO_", "TORCHELASTIC_", "MPI_LOCAL", "MV2_", "JSM_", "FLUX_")
LAUNCHER_PREFIXES += ("PALS_", "ALPS_")
# A suite that a test starts may skip what its version of a framework lacks, even under TEST_STRICT.
NOT_INHERITED = ("RANK", "WORLD_SIZE", "TEST_STRICT")


def environment(**variables):
    """This process's environment, without any job that it may itself be part of."""
    clean = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(LAUNCHER_PREFIXES) and name not in NOT_INHERITED
    }
    return clean | {name: str(value) for name, value in variables.items()}


def run(*command, cwd=None, timeout=TIMEOUT, **variables):
    """Runs a command to its end, with extra environment variables."""
    return subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=environment(**variables),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def succeed(*command, **keywords):
    """Like run(), for a command that must exit with 0. Returns its standard output."""
    result = run(*command, **keywords)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
