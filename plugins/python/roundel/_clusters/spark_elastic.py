"""Spark as the engine of an elastic job.

A barrier stage cannot replace a task, and an ordinary one ends when one task has failed often
enough. So each worker is a job of Spark with one ordinary task.
"""

from __future__ import annotations

import functools
import os
import pickle
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import pyspark
from py4j.protocol import Py4JJavaError
from pyspark import cloudpickle

from . import spark_context
from .elastic.driver import elastic_variables, run_job
from .elastic.engine import Work
from .elastic.limits import (
    DEFAULT_COOLDOWN_RANGE,
    Limits,
    read_elastic_timeout,
    read_reset_limit,
    require_rising,
)
from .elastic.protocol import Ending
from .failures import Failure
from .job import LOOPBACK, warn_of_ignored, without_foreign
from .spark_rank import run_in_child

T = TypeVar("T")


def run_elastic(
    fn: Callable[..., T],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    num_proc: int | None = None,
    min_num_proc: int | None = None,
    max_num_proc: int | None = None,
    start_timeout: float | None = None,
    elastic_timeout: float | None = None,
    reset_limit: int | None = None,
    env: Mapping[str, object] | None = None,
    stdout: object = None,
    stderr: object = None,
    verbose: int = 1,
    nics: Iterable[str] | None = None,
    prefix_output_with_timestamp: bool = False,
    min_np: int | None = None,
    max_np: int | None = None,
) -> list[T]:
    """Like run(), but the job outlives lost workers, and takes in new ones as Spark has slots.

    It starts once there are `num_proc` workers, goes on with `min_num_proc`, and grows to
    `max_num_proc`. `fn` calls init(), and trains in a function under `elastic.run`. The results are
    those of the last group, in rank order. Too few workers for too long raise TimeoutError.
    """
    warn_of_ignored(
        "roundel.spark.run_elastic",
        stdout=stdout,
        stderr=stderr,
        prefix_output_with_timestamp=prefix_output_with_timestamp,
    )
    context = spark_context.active_context()
    least = min_num_proc if min_np is None else min_np
    most = max_num_proc if max_np is None else max_np
    require_rising(min_num_proc=least, num_proc=num_proc, max_num_proc=most)
    if num_proc is None:
        num_proc = max(context.defaultParallelism, least or 1)
        num_proc = min(num_proc, most or num_proc)
        require_rising(num_proc=num_proc)
    limits = Limits(
        min_workers=least or num_proc,
        initial_workers=num_proc,
        max_workers=most or num_proc,
        reset_limit=read_reset_limit(reset_limit),
        cooldown_range=DEFAULT_COOLDOWN_RANGE,
        start_timeout=spark_context.read_start_timeout(start_timeout),
        elastic_timeout=read_elastic_timeout(elastic_timeout),
    )
    call = spark_context.pickle_call(functools.partial(fn, *args, **(kwargs or {})))
    variables = elastic_variables(limits, nics, env)
    engine = _Engine(context, variables)
    return run_job(engine, limits, variables, functools.partial(_call_pickled, call))


class _Task:
    def __init__(self, context: Any, run_task: Callable[[object], bytes | Failure]) -> None:
        self._context = context
        self._group = f"roundel-{uuid.uuid4().hex}"
        self._future = spark_context.submit(
            context,
            self._group,
            "roundel.spark.run_elastic",
            lambda: context.parallelize([0], 1).map(run_task).collect(),
        )

    def is_done(self) -> bool:
        return self._future.done()

    def ending(self) -> Ending:
        try:
            (outcome,) = self._future.result()
        except Py4JJavaError as error:
            reason = str(error.java_exception.getMessage()).partition("\n\tat ")[0]
            return Failure("a worker", f"was ended by Spark: {reason}")
        ending: Ending = outcome if isinstance(outcome, Failure) else pickle.loads(outcome)
        return ending

    def cancel(self) -> None:
        # A context that has been stopped has no _jsc, and no jobs.
        if not self._future.done() and self._context._jsc is not None:
            spark_context.cancel(self._context, self._group)


class _Engine:
    def __init__(self, context: Any, variables: dict[str, str]) -> None:
        self._context, self._variables = context, variables
        scala = context._jsc.sc()
        self.driver_address: str = (
            LOOPBACK if scala.isLocal() else scala.getConf().get("spark.driver.host").strip("[]")
        )

    def count_slots(self) -> int:
        return spark_context.count_slots(self._context)

    def start(self, work: Work) -> _Task:
        return _Task(self._context, functools.partial(_run_task, work, self._variables))


def _run_task(work: Work, variables: dict[str, str], _: object) -> bytes | Failure:
    """A rank's failure is a result, so Spark neither retries it nor holds it against the host."""
    gpus = spark_context.gpus_of(pyspark.TaskContext.get())
    call = cloudpickle.dumps(functools.partial(work, gpus, cloudpickle.dumps))
    return run_in_child("a worker", call, without_foreign(os.environ) | variables, None)


def _call_pickled(call: bytes) -> object:
    """It is unpickled, and its frameworks imported, once the worker's variables are set."""
    return pickle.loads(call)()
