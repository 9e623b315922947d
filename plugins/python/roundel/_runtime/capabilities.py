"""What the library can do here, in the words of Horovod's questions."""

from .. import _core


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
