"""What plain and elastic jobs both ask of Spark."""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable
from concurrent import futures
from typing import Any, TypeVar

import pyspark
from py4j.protocol import Py4JError
from pyspark import cloudpickle

from .._core import RoundelError

T = TypeVar("T")

DEFAULT_START_TIMEOUT = 600


def active_context() -> Any:
    context = pyspark.SparkContext._active_spark_context
    if context is None:
        raise RoundelError("roundel: there is no active SparkContext; start a SparkSession first")
    return context


def read_start_timeout(given: float | None) -> float:
    if given is None:
        return float(os.environ.get("HOROVOD_SPARK_START_TIMEOUT", DEFAULT_START_TIMEOUT))
    return given


def count_slots(context: Any) -> int:
    scala = context._jsc.sc()
    return int(scala.maxNumConcurrentTasks(scala.resourceProfileManager().defaultResourceProfile()))


def submit(context: Any, group: str, description: str, job: Callable[[], T]) -> futures.Future[T]:
    """Runs a job of Spark on a thread of its own, so that cancel() can reach it."""
    future: futures.Future[T] = futures.Future()

    def run() -> None:
        try:
            # The group belongs to this thread, so the caller's own stays as it is.
            context.setJobGroup(group, description, interruptOnCancel=True)
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error)

    pyspark.InheritableThread(run, daemon=True).start()
    return future


def cancel(context: Any, group: str) -> None:
    try:
        # This also reaches a job that the scheduler has not taken up yet. Spark 3 lacks it.
        context._jsc.sc().cancelJobGroupAndFutureJobs(group)
    except Py4JError:
        context.cancelJobGroup(group)


def pickle_call(call: Callable[[], object]) -> bytes:
    try:
        return bytes(cloudpickle.dumps(call))
    except Exception as error:
        raise pickle.PicklingError(
            f"roundel: the function or its arguments cannot be pickled: {error}"
        ) from error


def gpus_of(task: Any) -> list[str]:
    """As in Spark's TorchDistributor, an address counts among the GPUs that the executor sees."""
    assigned = task.resources().get("gpu")
    addresses = list(assigned.addresses) if assigned else []
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return addresses
    visible = os.environ["CUDA_VISIBLE_DEVICES"].replace(",", " ").split()
    by_address = {name: name for name in visible} | {str(i): name for i, name in enumerate(visible)}
    return [by_address[address] for address in addresses if address in by_address]
