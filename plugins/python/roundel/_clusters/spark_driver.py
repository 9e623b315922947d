"""Submits the barrier stage, and runs its tasks."""

from __future__ import annotations

import base64
import contextlib
import functools
import json
import os
import pickle
import re
import socket
import threading
import time
import uuid
import zlib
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
# A lost peer's own failure may come this much later, from a `finally` that began with shutdown().
CAUSE_WAIT_SECONDS = 10.0
# Spark logs a failure several times, so an exception that holds much data goes without it.
LARGEST_ERROR_BYTES = 64 * 1024


class _Job(NamedTuple):
    """What every task is sent. Spark does not log it, unlike its properties and messages."""

    name: str
    call: bytes
    variables: dict[str, str]
    executable: str | None
    grace: float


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
    job = _Job(f"roundel-{uuid.uuid4().hex}", call, variables, executable, GRACE_SECONDS)
    results = _run_stage(context, job, size, start_timeout)
    return [pickle.loads(result) for _, result in sorted(results)]


def _run_stage(context: Any, job: _Job, size: int, timeout: float) -> list[tuple[int, bytes]]:
    deadline = time.monotonic() + timeout
    _wait_for_slots(context, size, deadline)
    stage = _submit(context, job, size)
    try:
        futures.wait([stage], max(deadline - time.monotonic(), LEAST_START_SECONDS))
        if not _has_started(context, job) and not stage.done():
            raise TimeoutError(
                f"roundel: Spark did not have {size} task slots free at once within {timeout:g} s; "
                "end other jobs, or raise start_timeout"
            )
        refusal = stage.exception()
    finally:
        if not stage.done():
            spark_context.cancel(context, job.name)
    if isinstance(refusal, Py4JJavaError):
        raise _cause_of(job, str(refusal.java_exception.getMessage()))
    return stage.result()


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


def _encode(job: _Job, failure: Failure) -> str:
    """A failed task can tell the driver nothing but text. No other text has the job's name."""
    if len(failure.pickled_error) > LARGEST_ERROR_BYTES:
        failure = failure._replace(pickled_error=b"")
    return f"{job.name}[{base64.b64encode(zlib.compress(pickle.dumps(failure))).decode()}]"


def _cause_of(job: _Job, report: str) -> Exception:
    match = re.search(rf"{job.name}\[([\w+/=]+)\]", report)
    if match is None:
        return RoundelError(f"roundel: Spark ended the job: {report}")
    failure: Failure = pickle.loads(zlib.decompress(base64.b64decode(match[1])))
    return failure.to_exception()


def _run_task(job: _Job, _: object) -> Iterator[tuple[int, bytes]]:
    task = pyspark.BarrierTaskContext.get()
    slots, devices = _gather_workers(task)
    (slot,) = (each for each in slots if each.worker == task.partitionId())
    try:
        outcome = _run_rank(job, task, slots, slot, device_variables(slot, slots, devices))
    except (OSError, ValueError, RoundelError) as error:
        outcome = capture(slot, error, cloudpickle.dumps)

    if not isinstance(outcome, Failure):
        task.allGather("")
        yield slot.rank, outcome
    elif _is_first_cause(task, outcome, job.grace):
        raise RoundelError(f"{outcome}\n{_encode(job, outcome)}")


def _is_first_cause(task: Any, failure: Failure, grace: float) -> bool:
    """Spark kills all tasks when one fails, so this waits for the other ranks, which may be saving.

    If they do not all end in time, the failure that has waited out its own time first is the cause.
    """
    own = json.dumps([failure.is_secondary, time.time(), task.partitionId()])
    claims: list[str] = []
    gathering = threading.Thread(target=lambda: claims.extend(task.allGather(own)), daemon=True)
    gathering.start()
    gathering.join(grace + (CAUSE_WAIT_SECONDS if failure.is_secondary else 0))
    return own == min(filter(None, claims), key=json.loads, default=own)


def _gather_workers(task: Any) -> tuple[list[SlotInfo], list[list[str]]]:
    """Gives the slots in rank order, and the GPUs in the order of the tasks."""
    executor = task.getTaskInfos()[task.partitionId()].address
    host = this_host(executor.rpartition(":")[0].strip("[]") or socket.gethostname())
    own = json.dumps([task.partitionId(), host, spark_context.gpus_of(task)])
    _, hosts, devices = zip(*sorted(map(json.loads, task.allGather(own))))
    return assign_slots([Host(*each) for each in hosts]), list(devices)


def _run_rank(
    job: _Job, task: Any, slots: Sequence[SlotInfo], slot: SlotInfo, visible: dict[str, str]
) -> bytes | Failure:
    with contextlib.ExitStack() as stack:
        offer = ""
        if slot.rank == 0:
            holder = stack.enter_context(reserve_rendezvous_port(slots, job.variables))
            offer = json.dumps(holder.getsockname()[:2])
        address, port = json.loads("".join(task.allGather(offer)))
        own = slot_variables(slot, address, port)
        variables = without_foreign(os.environ) | visible | job.variables | own
        return run_in_child(str(slot), job.call, variables, job.executable)
