"""A rank on JAX. The argument is roundel or gloo. The arrays are donated."""

from __future__ import annotations

import functools
import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from .serving import Routine, serve, sum_of, values_of
from .works import Work

RANKS = 2


def summing(step: Callable[[Any], Any], arrays: list[Any]) -> Routine:
    def perform() -> None:
        arrays[:] = jax.block_until_ready(step(arrays))

    def is_right() -> bool:
        perform()
        own = (np.array(each.addressable_data(0)) for each in arrays)
        return all((each == sum_of(RANKS, len(each))).all() for each in own)

    return Routine(perform, is_right)


def with_roundel(hvd: Any, work: Work, variant: int) -> Routine:
    own = [jax.numpy.array(values_of(hvd.rank(), each)) for each in work.counts]
    return summing(jax.jit(functools.partial(hvd.allreduce, op=hvd.Sum), donate_argnums=0), own)


def with_psum(work: Work, variant: int) -> Routine:
    mesh, rows = jax.sharding.Mesh(jax.devices(), ["ranks"]), jax.P("ranks")
    place = functools.partial(jax.make_array_from_process_local_data, jax.NamedSharding(mesh, rows))
    own = [place(values_of(jax.process_index(), each)) for each in work.counts]
    add = functools.partial(jax.lax.psum, axis_name="ranks")
    step = jax.shard_map(add, mesh=mesh, in_specs=rows, out_specs=rows)
    return summing(jax.jit(step, donate_argnums=0), own)


def main(library: str) -> None:
    if library == "roundel":
        hvd = importlib.import_module("roundel.jax")
        hvd.init()
        serve(functools.partial(with_roundel, hvd))
        return
    address, rank = os.environ["COORDINATOR"], int(os.environ["PROCESS"])
    jax.distributed.initialize(address, RANKS, rank, coordinator_bind_address=address)
    serve(with_psum)


if __name__ == "__main__":
    main(sys.argv[1])
