"""What this installation can do, and small helpers. `verbose` has no effect.

This is a folder, where Horovod has util.py, so that it outlives an installation of Horovod over
this package. Python prefers the folder, and Horovod's frameworks and launcher all import it, so the
check below runs even when every other module has been replaced.
"""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence
from typing import TypeVar

from ... import _installation

_installation.check()

import roundel  # noqa: E402

T = TypeVar("T")

EXTENSIONS = ["tensorflow", "torch"]


def extension_available(ext_base_name: str, verbose: bool = False) -> bool:
    """Whether Roundel serves that framework, and it is installed."""
    return ext_base_name in EXTENSIONS and importlib.util.find_spec(ext_base_name) is not None


def gpu_available(ext_base_name: str, verbose: bool = False) -> bool:
    """Whether that framework is available, and Roundel can use a GPU here."""
    return extension_available(ext_base_name) and roundel.cuda_built()


def mpi_built(verbose: bool = False) -> bool:
    return roundel.mpi_built()


def gloo_built(verbose: bool = False) -> bool:
    return roundel.gloo_built()


def nccl_built(verbose: bool = False) -> bool:
    return roundel.nccl_built()


def ddl_built(verbose: bool = False) -> bool:
    return roundel.ddl_built()


def ccl_built(verbose: bool = False) -> bool:
    return roundel.ccl_built()


def num_rank_is_power_2(num_rank: int) -> bool:
    return num_rank > 0 and bin(num_rank).count("1") == 1


def split_list(l: Sequence[T], n: int) -> list[Sequence[T]]:  # noqa: E741
    """Cuts it into `n` runs whose lengths differ by at most one, with the longer ones first."""
    parts = []
    for remaining in range(n, 0, -1):
        length = (len(l) + remaining - 1) // remaining
        parts.append(l[:length])
        l = l[length:]  # noqa: E741
    return parts
