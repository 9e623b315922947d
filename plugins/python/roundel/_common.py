"""What `roundel` and every framework's module export alike."""

from ._core import DismissedError, MismatchError, PeerLostError, RoundelError
from ._init import init
from ._ops.operations import Adasum, Average, Max, Min, Product, Sum
from ._runtime.capabilities import (
    ccl_built,
    cuda_built,
    ddl_built,
    gloo_built,
    gloo_enabled,
    mpi_built,
    mpi_enabled,
    mpi_threads_supported,
    nccl_built,
    rocm_built,
)
from ._runtime.lifecycle import shutdown
from ._runtime.place import (
    cross_rank,
    cross_size,
    is_homogeneous,
    is_initialized,
    local_rank,
    local_size,
    rank,
    size,
)
from ._runtime.process_sets import (
    ProcessSet,
    add_process_set,
    global_process_set,
    remove_process_set,
)
from ._runtime.profiling import counters, span, start_timeline, step, stop_timeline
from ._timed_input import timed_input

HorovodInternalError = RoundelError

__all__ = [
    "Adasum",
    "Average",
    "DismissedError",
    "HorovodInternalError",
    "Max",
    "Min",
    "MismatchError",
    "PeerLostError",
    "ProcessSet",
    "Product",
    "RoundelError",
    "Sum",
    "add_process_set",
    "ccl_built",
    "counters",
    "cross_rank",
    "cross_size",
    "cuda_built",
    "ddl_built",
    "global_process_set",
    "gloo_built",
    "gloo_enabled",
    "init",
    "is_homogeneous",
    "is_initialized",
    "local_rank",
    "local_size",
    "mpi_built",
    "mpi_enabled",
    "mpi_threads_supported",
    "nccl_built",
    "rank",
    "remove_process_set",
    "rocm_built",
    "shutdown",
    "size",
    "span",
    "start_timeline",
    "step",
    "stop_timeline",
    "timed_input",
]
