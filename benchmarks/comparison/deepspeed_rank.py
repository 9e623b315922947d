"""A rank on DeepSpeed's all-reduce in shared memory. With the argument build, it only builds it."""

from __future__ import annotations

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

from .serving import Routine, serve
from .torch_rank import summing
from .works import Work


def build() -> None:
    """It is compiled at the first use, by the environment's ninja, and kept in the environment."""
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    os.environ.update(DS_ACCELERATOR="cpu", TORCH_EXTENSIONS_DIR=f"{sys.prefix}/extensions")
    from deepspeed.ops.op_builder.cpu import ShareMemCommBuilder

    ShareMemCommBuilder().load(verbose=False)


def reducing(work: Work, variant: int) -> Routine:
    # deepspeed.comm.inference_all_reduce ends in this operator, after checks in Python.
    reduce = torch.ops.deepspeed.inference_all_reduce_.default
    return summing(work, dist.get_rank(), dist.get_world_size(), lambda t: reduce(t[0]))


def main(argument: str) -> None:
    # It logs to the standard output, which is for the tables.
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    build()
    if argument == "build":
        return

    import deepspeed

    torch.set_num_threads(1)
    # DeepSpeed's own launcher sets this. Without it, the shared memory is never made.
    os.environ["LOCAL_SIZE"] = os.environ["WORLD_SIZE"]
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False, verbose=False)
    # A rank can map another's memory before that one has filled it.
    dist.barrier()
    # Its ranks spin and never yield, so two on one core would take a time slice for each call.
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[dist.get_rank() % len(cores)]})
    serve(reducing)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
