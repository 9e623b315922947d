"""Which GPU is this rank's, and whether it has finished its work."""

from __future__ import annotations

import os
import time

from .. import _core
from .place import is_initialized, place

_PAUSE_SECONDS = 1e-4

# Each launcher's variables for the local rank, and for a number of ranks.
_LAUNCHERS = (
    ("LOCAL_RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MPI_LOCALRANKID", "PMI_SIZE"),
    ("MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_SIZE"),
    ("JSM_NAMESPACE_LOCAL_RANK", "JSM_NAMESPACE_SIZE"),
    ("FLUX_TASK_LOCAL_ID", "FLUX_JOB_SIZE"),
    # These give no size, and run inside Slurm's steps more often than around them.
    ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"),
    ("PALS_LOCAL_RANKID", "WORLD_SIZE"),
    ("SLURM_LOCALID", "SLURM_STEP_NUM_TASKS"),
)


def own_gpu(gpus: int) -> int | None:
    """Its number among those that the process sees, or None if it is no rank of a larger job.

    A framework starts its devices as a model is built, which may be before init().
    """
    if gpus and is_initialized() and place().epoch == 0:
        return place().local_rank % gpus if place().size > 1 else None
    for local_rank, ranks in ([os.environ.get(name, "") for name in pair] for pair in _LAUNCHERS):
        if gpus and local_rank.isdigit() and ranks.isdigit() and int(ranks) > 1:
            return int(local_rank) % gpus
    return None


def confirm_results(group: _core.Group | None) -> None:
    """Waits until the device has finished all that the group has given it, or raises why not.

    A stream-ordered operation can fail after it has completed, and leave anything in its output.
    """
    given = _core.counters(group)["device_batches"]
    while _core.counters(group)["finished_device_batches"] < given:
        _core.check(group)
        time.sleep(_PAUSE_SECONDS)
