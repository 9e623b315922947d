"""Where this rank stands in the job, and what the library can do."""

from __future__ import annotations

from typing import NamedTuple

from . import _core


class Place(NamedTuple):
    rank: int
    size: int
    local_rank: int
    local_size: int
    cross_rank: int
    cross_size: int
    homogeneous: int
    set_rank: int
    set_size: int
    epoch: int


def place(process_set: int = 0) -> Place:
    return Place(*_core.place(process_set))


def is_initialized() -> bool:
    """Whether init() has been called, and shutdown() has not."""
    try:
        place()
    except ValueError:
        return False
    return True


def rank() -> int:
    """This process's number in the job, from 0."""
    return place().rank


def size() -> int:
    """The number of processes in the job."""
    return place().size


def local_rank() -> int:
    """This process's number among those of its host."""
    return place().local_rank


def local_size() -> int:
    """The number of processes on this host."""
    return place().local_size


def cross_rank() -> int:
    """This process's number among those that have its local rank."""
    return place().cross_rank


def cross_size() -> int:
    """The number of processes that have this one's local rank."""
    return place().cross_size


def is_homogeneous() -> bool:
    """Whether all hosts have as many processes."""
    return bool(place().homogeneous)


def mpi_built() -> bool:
    """Whether the MPI transport can be loaded here."""
    return _core.transports()["mpi"] != "unavailable"


def mpi_enabled() -> bool:
    """Whether the job uses the MPI transport."""
    return _core.transports()["mpi"] == "in use"


def mpi_threads_supported() -> bool:
    """Whether the program may call MPI too, which it may whenever the job uses it."""
    return mpi_enabled()


def gloo_built() -> bool:
    """True: shared memory and TCP are always there, and do what Gloo does for Horovod."""
    return True


def gloo_enabled() -> bool:
    """Whether the job runs without the MPI transport."""
    return not mpi_enabled()


def nccl_built() -> bool:
    """Whether the NCCL transport can work here."""
    return _core.transports()["nccl"] != "unavailable"


def cuda_built() -> bool:
    """Whether tensors on a CUDA device can be used here."""
    return _core.transports()["cuda"] != "unavailable"


def rocm_built() -> bool:
    """False: Roundel has no such transport."""
    return False


ddl_built = ccl_built = rocm_built
