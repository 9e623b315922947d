"""Submits the barrier stage, and runs its tasks."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import pickle
import socket
import sys
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent import futures
from typing import Any, NamedTuple, TypeVar

import pyspark
from py4j.protocol import Py4JJavaError
from pyspark import cloudpickle

from .._core import RoundelError
from . import spark_context
from .failures import GRACE_SECONDS, Failure, capture
from .job import (
    Host,
    SlotInfo,
    assign_slots,
    device_variables,
    job_variables,
    require_count,
    reserve_rendezvous_port,
    slot_variables,
    this_host,
    warn_of_ignored,
    without_foreign,
)
from .spark_rank import run_in_child

T = TypeVar("T")

POLL_SECONDS = 0.2
# Spark's status follows its scheduler with a delay, so even a job that is late gets this long.
LEAST_START_SECONDS = 3.0


class _Job(NamedTuple):
    """What every task is sent. Spark does not log it, unlike its properties and messages."""

    name: str
    call: bytes
    variables: dict[str, str]
    executable: str | None
    # An accumulator. Spark kills all tasks when one fails, and the other ranks may be saving, so a
    # task reports its rank's failure in this and succeeds.
    failures: Any


class _Concatenation:
    """What Spark calls an AccumulatorParam."""

    def zero(self, _: object) -> list[Failure]:
        return []

    def addInPlace(self, earlier: list[Failure], later: list[Failure]) -> list[Failure]:
        return earlier + later


def run(
    fn: Callable[..., T],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    num_proc: int | None = None,
    start_timeout: float | None = None,
    use_mpi: bool | None = None,
    use_gloo: bool | None = None,
    extra_mpi_args: str | None = None,
    env: Mapping[str, object] | None = None,
    stdout: object = None,
    stderr: object = None,
    verbose: int = 1,
    nics: Iterable[str] | None = None,
    prefix_output_with_timestamp: bool = False,
    executable: str | None = None,
) -> list[T]:
    """Calls `fn(*args, **kwargs)` on `num_proc` ranks, and returns their results in rank order.

    The driver calls it, and `fn` calls init(). If a rank fails the others get 30 s to end, and its
    exception is raised here, or RoundelError if it died. Too few slots raise TimeoutError.
    """
    warn_of_ignored(
        "roundel.spark.run",
        use_mpi=use_mpi,
        extra_mpi_args=extra_mpi_args,
        stdout=stdout,
        stderr=stderr,
        prefix_output_with_timestamp=prefix_output_with_timestamp,
    )
    context = spark_context.active_context()
    size = context.defaultParallelism if num_proc is None else num_proc
    size = require_count("num_proc", size)
    start_timeout = spark_context.read_start_timeout(start_timeout)

    call = spark_context.pickle_call(functools.partial(fn, *args, **(kwargs or {})))
    variables = job_variables(start_timeout, nics, env)
    failures = context.accumulator([], _Concatenation())
    job = _Job(f"roundel-{uuid.uuid4().hex}", call, variables, executable, failures)
    results = _run_stage(context, job, size, start_timeout)
    return [pickle.loads(result) for _, result in sorted(results)]


def _run_stage(context: Any, job: _Job, size: int, timeout: float) -> list[tuple[int, bytes]]:
    deadline = time.monotonic() + timeout
    _wait_for_slots(context, size, deadline)
    stage = _submit(context, job, size)
    try:
        deadline = max(deadline, time.monotonic() + LEAST_START_SECONDS)
        while not stage.done() and not _has_started(context, job):
            if time.monotonic() >= deadline:
                raise TimeoutError(
                    f"roundel: Spark did not have {size} task slots free at once within "
                    f"{timeout:g} s; end other jobs, or raise start_timeout"
                )
            futures.wait([stage], POLL_SECONDS)
        _await_end(job, stage)
        refusal = stage.exception() if stage.done() else None
    finally:
        if not stage.done():
            spark_context.cancel(context, job.name)

    cause = min(job.failures.value, key=lambda each: each.is_secondary, default=None)
    if isinstance(refusal, Py4JJavaError) and (cause is None or cause.is_secondary):
        raise RoundelError(f"roundel: Spark ended the job: {refusal.java_exception.getMessage()}")
    if cause is not None:
        raise cause.to_exception()
    return stage.result()


def _await_end(job: _Job, stage: futures.Future[Any]) -> None:
    """Returns when all ranks have ended, or have had the grace period after a failure."""
    while not stage.done() and not job.failures.value:
        futures.wait([stage], POLL_SECONDS)
    if not stage.done():
        first = job.failures.value[0]
        print(f"{first}; the other ranks have {GRACE_SECONDS:g} s to end", file=sys.stderr)
        futures.wait([stage], GRACE_SECONDS)


def _wait_for_slots(context: Any, size: int, deadline: float) -> None:
    """Given a stage that is too large, Spark would try again for ten minutes."""
    scala = context._jsc.sc()
    is_dynamic = context.getConf().get("spark.dynamicAllocation.enabled", "").lower() == "true"
    if is_dynamic and not scala.isLocal():
        raise RoundelError(
            "roundel: Spark's barrier mode needs spark.dynamicAllocation.enabled=false"
        )
    while (slots := spark_context.count_slots(context)) < size:
        if scala.isLocal() or time.monotonic() >= deadline:
            raise TimeoutError(
                f"roundel: {size} ranks need as many task slots, but Spark has {slots}; lower "
                "num_proc, add cores, or raise start_timeout if executors are still starting"
            )
        time.sleep(POLL_SECONDS)


def _submit(context: Any, job: _Job, size: int) -> futures.Future[list[tuple[int, bytes]]]:
    """The barrier stage is the job's last, which Spark never runs again after a failure."""

    def collect() -> list[tuple[int, bytes]]:
        tasks = context.parallelize(range(size), size).barrier()
        return list(tasks.mapPartitions(functools.partial(_run_task, job)).collect())

    return spark_context.submit(context, job.name, "roundel.spark.run", collect)


def _has_started(context: Any, job: _Job) -> bool:
    # The tracker's own count of tasks can be a heartbeat old.
    tracker, store = context.statusTracker(), context._jsc.sc().statusStore()
    infos = filter(None, map(tracker.getJobInfo, tracker.getJobIdsForGroup(job.name)))
    return any(store.taskCount(stage, 0) > 0 for info in infos for stage in info.stageIds)


def _run_task(job: _Job, _: object) -> Iterator[tuple[int, bytes]]:
    task = pyspark.BarrierTaskContext.get()
    slots, devices = _gather_workers(task)
    (slot,) = (each for each in slots if each.worker == task.partitionId())
    try:
        outcome = _run_rank(job, task, slots, slot, device_variables(slot, slots, devices))
    except (OSError, ValueError, RoundelError) as error:
        outcome = capture(slot, error, cloudpickle.dumps)

    if isinstance(outcome, Failure):
        job.failures.add([outcome])
    elif outcome is not None:
        yield slot.rank, outcome


def _gather_workers(task: Any) -> tuple[list[SlotInfo], list[list[str]]]:
    """Gives the slots in rank order, and the GPUs in the order of the tasks."""
    executor = task.getTaskInfos()[task.partitionId()].address
    host = this_host(executor.rpartition(":")[0].strip("[]") or socket.gethostname())
    own = json.dumps([task.partitionId(), host, spark_context.gpus_of(task)])
    _, hosts, devices = zip(*sorted(map(json.loads, task.allGather(own))))
    return assign_slots([Host(*each) for each in hosts]), list(devices)


def _run_rank(
    job: _Job, task: Any, slots: Sequence[SlotInfo], slot: SlotInfo, visible: dict[str, str]
) -> bytes | Failure | None:
    """Gives None if rank 0 could not reserve a port, which is that rank's failure."""
    with contextlib.ExitStack() as stack:
        offer = ""
        try:
            if slot.rank == 0:
                holder = stack.enter_context(reserve_rendezvous_port(slots, job.variables))
                offer = json.dumps(holder.getsockname()[:2])
        finally:
            offer = "".join(task.allGather(offer))
        if not offer:
            return None
        address, port = json.loads(offer)
        own = slot_variables(slot, address, port)
        variables = without_foreign(os.environ) | visible | job.variables | own
        return run_in_child(str(slot), job.call, variables, job.executable)
