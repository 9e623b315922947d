"""Places Ray's actors, and gives them their calls."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from .._core import RoundelError
from .elastic.limits import (
    Limits,
    read_cooldown_range,
    read_elastic_timeout,
    read_reset_limit,
    require_rising,
)
from .failures import GRACE_SECONDS, Failure
from .job import (
    Host,
    SlotInfo,
    assign_slots,
    device_variables,
    job_variables,
    require_count,
    slot_variables,
    warn_of_ignored,
)
from .ray_elastic import run_on_ray
from .ray_workers import Call, Worker, begin, finish, finish_as_task, outcome_of

T = TypeVar("T")

ANY_BUNDLE = -1


class Settings:
    """What RayExecutor.create_settings() gives. Its attributes may be changed before start()."""

    def __init__(
        self, *, timeout_s: float, placement_group_timeout_s: float, nics: Iterable[str] | None
    ) -> None:
        self.timeout_s = timeout_s
        self.placement_group_timeout_s = placement_group_timeout_s
        self.nics = nics


class RayExecutor:
    """A job of `num_workers` ranks, or of `num_workers_per_host` on each of `num_hosts` nodes.

    It belongs to one thread of the driver. When a call fails on one rank, the others get 30 s to
    return. Then that exception is raised, or RoundelError if the rank died, and all workers are
    ended. The next call starts new ones, unless they held an `executable_cls`, whose state is lost:
    that takes another start().

    With `min_workers`, each call is an elastic job with workers of its own. It outlives lost ones,
    grows to `max_workers`, and gives the results of its last group.
    """

    @classmethod
    def create_settings(
        cls,
        timeout_s: float = 30,
        ssh_identity_file: str | None = None,
        ssh_str: str | None = None,
        placement_group_timeout_s: float = 100,
        nics: Iterable[str] | None = None,
    ) -> Settings:
        """Gives the `settings` for an executor. Nothing uses ssh.

        `placement_group_timeout_s` is for Ray to find the resources, and `timeout_s` for ranks to
        meet in init().
        """
        warn_of_ignored("create_settings", ssh_str=ssh_str)
        return Settings(
            timeout_s=timeout_s, placement_group_timeout_s=placement_group_timeout_s, nics=nics
        )

    def __init__(
        self,
        settings: Settings,
        num_workers: int | None = None,
        num_hosts: int | None = None,
        num_workers_per_host: int = 1,
        cpus_per_worker: float = 1,
        use_gpu: bool = False,
        gpus_per_worker: float | None = None,
        use_current_placement_group: bool = True,
        min_workers: int | None = None,
        max_workers: int | None = None,
        reset_limit: int | None = None,
        cooldown_range: Sequence[float] | None = None,
        elastic_timeout: float | None = 600,
        override_discovery: bool = True,
    ) -> None:
        self.settings = settings
        self._needs = {"CPU": cpus_per_worker, "GPU": _count_gpus(use_gpu, gpus_per_worker)}
        self._limits: Limits | None = None
        if min_workers is None:
            _refuse(
                "without min_workers the job is not elastic",
                max_workers=max_workers,
                reset_limit=reset_limit,
                cooldown_range=cooldown_range,
            )
            self._bundles, self._per_bundle = _shape(num_workers, num_hosts, num_workers_per_host)
        else:
            _refuse(
                "with min_workers the job is elastic, and Ray chooses its hosts",
                num_workers=num_workers,
                num_hosts=num_hosts,
                override_discovery=None if override_discovery else False,
            )
            self._limits = _limits(
                min_workers, max_workers, reset_limit, cooldown_range, elastic_timeout
            )
            if max_workers is None and not any(self._needs.values()):
                raise ValueError("roundel: workers that reserve no CPU or GPU need max_workers")
        self._strategy = "PACK" if num_hosts is None else "STRICT_SPREAD"
        self._may_inherit_group = use_current_placement_group
        self._own_group: Any = None
        self._actors: list[Any] = []
        self._slots: list[SlotInfo] = []
        # One for each run_remote() that may still be running, which raises if that has failed.
        self._outcomes: list[Any] = []
        self._extra_variables: Mapping[str, object] | None = None
        self._is_started = False
        self._make_executable: Callable[[], object] | None = None

    def start(
        self,
        executable_cls: type | None = None,
        executable_args: Sequence[Any] | None = None,
        executable_kwargs: Mapping[str, Any] | None = None,
        extra_env_vars: Mapping[str, object] | None = None,
    ) -> None:
        """Starts the workers, in place of any earlier ones. Each makes an `executable_cls`.

        It raises TimeoutError if Ray does not find the resources. An elastic job's workers start
        with each call instead, and each of them makes its own `executable_cls`.
        """
        self.shutdown()
        self._extra_variables = extra_env_vars
        args, kwargs = executable_args or (), executable_kwargs or {}
        make = (
            None if executable_cls is None else functools.partial(executable_cls, *args, **kwargs)
        )
        self._make_executable = make
        try:
            if self._limits is None:
                self._start_workers()
                if make is not None:
                    finish(self._begin_all("construct", make), GRACE_SECONDS)
        except BaseException:
            self.shutdown()
            raise
        self._is_started = True

    def execute(self, fn: Callable[[Any], T], callbacks: object = None) -> list[T]:
        """Calls `fn` with each worker's executable, and returns the results in rank order."""
        warn_of_ignored("RayExecutor.execute", callbacks=callbacks)
        if self._limits is not None:
            self._require_started()
            call = functools.partial(_with_executable, fn, self._make_executable)
            nics = self.settings.nics
            return run_on_ray(call, self._limits, self._needs, nics, self._extra_variables)
        self._prepare()
        calls = self._begin_all("execute", fn)
        try:
            return finish(calls, GRACE_SECONDS)
        except BaseException:
            self._end_workers()
            raise

    def run(
        self,
        fn: Callable[..., T],
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        callbacks: object = None,
    ) -> list[T]:
        """Calls `fn(*args, **kwargs)` on every rank, and returns the results in rank order."""
        warn_of_ignored("RayExecutor.run", callbacks=callbacks)
        return self.execute(_with_arguments(fn, args, kwargs))

    def run_remote(
        self,
        fn: Callable[..., object],
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
    ) -> list[Any]:
        """Like run(), but returns at once, with an ObjectRef for each rank.

        They become ready together. If a rank fails, each of them raises the first cause.
        """
        self._prepare()
        calls = self._begin_all("execute", _with_arguments(fn, args, kwargs))
        task = ray.remote(finish_as_task).options(
            num_cpus=0, num_returns=len(calls) + 1, max_retries=0, scheduling_strategy="DEFAULT"
        )
        outcome, *results = task.remote(calls, GRACE_SECONDS)
        self._outcomes.append(outcome)
        return list(results)

    def execute_single(self, fn: Callable[[Any], T]) -> T:
        """Calls `fn` with rank 0's executable. If it raises, the workers carry on."""
        self._prepare()
        outcome: T | Failure = outcome_of(begin(self._slots[0], self._actors[0], "execute", fn))
        if isinstance(outcome, Failure):
            raise outcome.to_exception()
        return outcome

    def shutdown(self) -> None:
        """Ends the workers, and gives their resources back. start() can follow."""
        self._is_started = False
        self._end_workers()
        group, self._own_group = self._own_group, None
        if group is not None and ray.is_initialized():
            ray.util.remove_placement_group(group)

    def _end_workers(self) -> None:
        actors, self._actors, self._outcomes = self._actors, [], []
        if ray.is_initialized():
            for actor in actors:
                ray.kill(actor)

    def _begin_all(self, method: str, function: object) -> list[Call]:
        stored = ray.put(function)
        return [begin(*each, method, stored) for each in zip(self._slots, self._actors)]

    def _require_started(self) -> None:
        if not self._is_started:
            raise ValueError("roundel: this RayExecutor has no workers; call start() first")

    def _prepare(self) -> None:
        if self._limits is not None:
            raise NotImplementedError(
                "roundel: the workers of an elastic job come and go; use run() or execute()"
            )
        self._require_started()
        self._check_outcomes()
        if self._actors:
            return
        if self._make_executable is not None:
            raise RoundelError(
                "roundel: a failure has ended the workers and their executables; call start() again"
            )
        self.start(extra_env_vars=self._extra_variables)

    def _check_outcomes(self) -> None:
        if not self._outcomes:
            return
        ready, self._outcomes = ray.wait(self._outcomes, num_returns=len(self._outcomes), timeout=0)
        try:
            ray.get(ready)
        except ray.exceptions.RayError:
            self._end_workers()

    def _start_workers(self) -> None:
        self._create_actors()
        hosts, devices = zip(*self._describe_actors())
        self._slots = assign_slots(hosts)
        self._actors = [self._actors[slot.worker] for slot in self._slots]

        settings = self.settings
        shared = job_variables(settings.timeout_s, settings.nics, self._extra_variables)
        (place,) = finish([begin(self._slots[0], self._actors[0], "reserve", self._slots, shared)])
        calls = []
        for slot, actor in zip(self._slots, self._actors):
            visible = device_variables(slot, self._slots, devices)
            variables = visible | shared | slot_variables(slot, *place)
            calls.append(begin(slot, actor, "configure", variables))
        finish(calls)

    def _create_actors(self) -> None:
        group = ray.util.get_current_placement_group() if self._may_inherit_group else None
        if group is None:
            bundle = {name: amount * self._per_bundle for name, amount in self._needs.items()}
            group = ray.util.placement_group([bundle] * self._bundles, strategy=self._strategy)
            self._own_group = group

        actor_class = ray.remote(Worker)
        for worker in range(self._bundles * self._per_bundle):
            index = ANY_BUNDLE if self._own_group is None else worker // self._per_bundle
            placed = actor_class.options(
                num_cpus=self._needs["CPU"],
                num_gpus=self._needs["GPU"],
                max_restarts=0,
                scheduling_strategy=PlacementGroupSchedulingStrategy(group, index, False),
            )
            self._actors.append(placed.remote())

    def _describe_actors(self) -> list[tuple[Host, list[str]]]:
        calls = [begin(f"worker {i}", actor, "describe") for i, actor in enumerate(self._actors)]
        timeout = self.settings.placement_group_timeout_s
        _, late = ray.wait([call.answer for call in calls], num_returns=len(calls), timeout=timeout)
        if late:
            where = self._strategy if self._own_group else "the current placement group"
            free = {name: ray.available_resources().get(name, 0) for name in self._needs}
            raise TimeoutError(
                f"roundel: Ray did not start {len(late)} of {len(calls)} workers within "
                f"{timeout:g} s. Each needs {self._needs}, placed by {where}, and the cluster has "
                f"{free} free; add resources, or raise placement_group_timeout_s"
            )
        return finish(calls)


def _refuse(reason: str, **arguments: object) -> None:
    names = ", ".join(name for name, value in arguments.items() if value is not None)
    if names:
        raise ValueError(f"roundel: {reason}; leave out {names}")


def _limits(
    min_workers: int,
    max_workers: int | None,
    reset_limit: int | None,
    cooldown_range: Sequence[float] | None,
    elastic_timeout: float | None,
) -> Limits:
    require_rising(min_workers=min_workers, max_workers=max_workers)
    seconds = read_elastic_timeout(elastic_timeout)
    return Limits(
        min_workers=min_workers,
        initial_workers=min_workers,
        max_workers=max_workers,
        reset_limit=read_reset_limit(reset_limit),
        cooldown_range=read_cooldown_range(cooldown_range),
        start_timeout=seconds,
        elastic_timeout=seconds,
    )


def _shape(num_workers: int | None, num_hosts: int | None, per_host: int) -> tuple[int, int]:
    """How many bundles the placement group has, and how many workers each takes."""
    if (num_workers is None) == (num_hosts is None):
        raise ValueError("roundel: RayExecutor needs either num_workers or num_hosts")
    if num_hosts is None:
        return require_count("num_workers", num_workers), 1
    return (
        require_count("num_hosts", num_hosts),
        require_count("num_workers_per_host", per_host),
    )


def _count_gpus(use_gpu: bool, gpus_per_worker: float | None) -> float:
    if gpus_per_worker and not use_gpu:
        raise ValueError("roundel: gpus_per_worker needs use_gpu=True")
    if not use_gpu or gpus_per_worker is None:
        return int(use_gpu)
    if gpus_per_worker <= 0:
        raise ValueError(f"roundel: use_gpu is set, but gpus_per_worker is {gpus_per_worker}")
    return gpus_per_worker


def _with_arguments(
    fn: Callable[..., T], args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None
) -> Callable[[Any], T]:
    call = functools.partial(fn, *(args or ()), **(kwargs or {}))
    return lambda _: call()


def _with_executable(fn: Callable[[Any], T], make: Callable[[], object] | None) -> T:
    return fn(None if make is None else make())
