"""Gives the programs a driver and an NCCL, the machine's or the double's, and says which."""

from __future__ import annotations

import importlib.util
import os
import platform
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from bundle import SOURCE

DOUBLES_NAME = "CPU double"


def add_libraries(folder: Path) -> None:
    folders = [str(folder), os.environ.get("LD_LIBRARY_PATH")]
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))


def use_the_frameworks_nccl() -> None:
    """NCCL_ROOT comes before it, and without either the loader finds the system's."""
    if "NCCL_ROOT" in os.environ:
        add_libraries(Path(os.environ["NCCL_ROOT"], "lib"))
    elif importlib.util.find_spec("nvidia") and (spec := importlib.util.find_spec("nvidia.nccl")):
        for root in spec.submodule_search_locations or []:
            add_libraries(Path(root, "lib"))


def use_the_double(build: Path, devices: int) -> None:
    """The programs for a GPU then run as they are, but for the trainer, whose kernels cannot."""
    (runtime,) = build.glob("lib/libcudart.so.*")
    for name in runtime.name, "libnccl.so.2":
        (build / "double" / name).symlink_to("libcuda.so.1")
    (build / "bin/cuda_trainer").unlink()
    (build / "bin/cuda_trainer").symlink_to("double_trainer")
    add_libraries(build / "double")
    os.environ["DOUBLE_DEVICES"] = str(devices)


def output_of(*command: object) -> str:
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, timeout=60)
    if result.returncode != 0:
        sys.exit(f"this failed: {' '.join(words)}\n{result.stdout}{result.stderr}")
    return result.stdout


def gpu_names() -> list[str]:
    """Another process asks, since the loader reads LD_LIBRARY_PATH only at the start."""
    command = [sys.executable, str(SOURCE / "tests/integration/support/gpus.py"), "--names"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    if result.returncode != 0:
        sys.exit(f"--gpu needs a GPU, and there is none: {result.stdout}{result.stderr}".strip())
    return result.stdout.splitlines()


def driver_release() -> str | None:
    path = Path("/proc/driver/nvidia/version")
    found = re.search(r" (\d+\.\d+[.\d]*) ", path.read_text()) if path.exists() else None
    return found[1] if found else None


def describe(build: Path, gpus: list[str]) -> dict[str, Any]:
    info = output_of(build / "bin/roundel", "info")
    (line,) = re.findall(r"(?m)^  nccl +(.*)", info)
    found = re.search(r"^available.*NCCL ([\d.]+) from.*a driver for CUDA ([\d.]+)", line)
    if not found:
        sys.exit(f"the nccl module is {line}\nNCCL_ROOT can name the folder of NCCL's lib/")
    return {
        "gpu": ", ".join(dict.fromkeys(gpus)),
        "gpus": len(gpus),
        "driver": driver_release(),
        "driver_cuda": found[2],
        "nccl": found[1],
        "nccl_settings": {
            name: value
            for name, value in sorted(os.environ.items())
            if name.startswith("NCCL_") and name != "NCCL_ROOT"
        },
        "architecture": platform.machine(),
    }
