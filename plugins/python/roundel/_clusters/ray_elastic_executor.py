"""Horovod's older way to ask for an elastic job on Ray."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from .job import warn_of_ignored
from .ray_driver import RayExecutor

T = TypeVar("T")


class ElasticSettings:
    """What ElasticRayExecutor.create_settings() gives. It may be changed before start()."""

    def __init__(
        self,
        *,
        min_num_proc: int,
        max_num_proc: int | None,
        reset_limit: int | None,
        cooldown_range: Sequence[float] | None,
        elastic_timeout: float | None,
        nics: Iterable[str] | None,
    ) -> None:
        self.min_num_proc = min_num_proc
        self.max_num_proc = max_num_proc
        self.reset_limit = reset_limit
        self.cooldown_range = cooldown_range
        self.elastic_timeout = elastic_timeout
        self.nics = nics


class ElasticRayExecutor:
    """A RayExecutor with `min_workers`, under other names for the arguments."""

    @staticmethod
    def create_settings(
        min_num_proc: int = 1,
        max_num_proc: int | None = None,
        reset_limit: int | None = None,
        elastic_timeout: float | None = 600,
        timeout_s: float = 30,
        ssh_identity_file: str | None = None,
        nics: Iterable[str] | None = None,
        min_np: int | None = None,
        max_np: int | None = None,
        cooldown_range: Sequence[float] | None = None,
        **kwargs: object,
    ) -> ElasticSettings:
        """Gives the `settings` for an executor. `elastic_timeout` is the only timeout in use."""
        warn_of_ignored("create_settings", **kwargs)
        return ElasticSettings(
            min_num_proc=min_num_proc if min_np is None else min_np,
            max_num_proc=max_num_proc if max_np is None else max_np,
            reset_limit=reset_limit,
            cooldown_range=cooldown_range,
            elastic_timeout=elastic_timeout,
            nics=nics,
        )

    def __init__(
        self,
        settings: ElasticSettings,
        use_gpu: bool = False,
        cpus_per_slot: float = 1,
        gpus_per_slot: float | None = None,
        env_vars: Mapping[str, object] | None = None,
        override_discovery: bool = True,
    ) -> None:
        def make_executor() -> RayExecutor:
            return RayExecutor(
                RayExecutor.create_settings(nics=self.settings.nics),
                cpus_per_worker=cpus_per_slot,
                use_gpu=use_gpu,
                gpus_per_worker=gpus_per_slot,
                min_workers=self.settings.min_num_proc,
                max_workers=self.settings.max_num_proc,
                reset_limit=self.settings.reset_limit,
                cooldown_range=self.settings.cooldown_range,
                elastic_timeout=self.settings.elastic_timeout,
                override_discovery=override_discovery,
            )

        self.settings = settings
        self._make_executor = make_executor
        self._executor = make_executor()
        self._variables = env_vars

    def start(self) -> None:
        """Takes up the settings. The workers start with each run()."""
        self._executor = self._make_executor()
        self._executor.start(extra_env_vars=self._variables)

    def run(self, worker_fn: Callable[[], T], callbacks: object = None) -> list[T]:
        """Calls it on every worker, and gives the results of the last group in rank order."""
        warn_of_ignored("ElasticRayExecutor.run", callbacks=callbacks)
        return self._executor.run(worker_fn)
