"""Ray as the engine of an elastic job: each worker is an actor that is never restarted."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import ray

from .elastic.driver import elastic_variables, run_job
from .elastic.engine import Work
from .elastic.limits import MAX_WORKERS, Limits
from .elastic.protocol import Ending
from .ray_workers import Call, outcome_of

# Ray counts resources in these units, so that ten tenths of a CPU make one.
UNITS_PER_RESOURCE = 10_000


class ElasticWorker:
    def run(self, work: Work) -> Ending:
        return work([str(device) for device in ray.get_gpu_ids()], ray.cloudpickle.dumps)


class _Task:
    def __init__(self, actor: Any, work: Work) -> None:
        self._call = Call("a worker", actor, actor.run.remote(work))
        self._future = self._call.answer.future()

    def is_done(self) -> bool:
        return bool(self._future.done())

    def ending(self) -> Ending:
        ending: Ending = outcome_of(self._call)
        return ending

    def cancel(self) -> None:
        ray.kill(self._call.actor)


class _Engine:
    def __init__(self, needs: Mapping[str, float]) -> None:
        self.driver_address: str = ray.util.get_node_ip_address()
        self._needs = {name: _in_units(amount) for name, amount in needs.items() if amount}
        self._actor_class = ray.remote(ElasticWorker).options(
            num_cpus=needs["CPU"], num_gpus=needs["GPU"], max_restarts=0
        )

    def count_slots(self) -> int:
        return sum(self._slots_of(node["Resources"]) for node in ray.nodes() if node["Alive"])

    def start(self, work: Work) -> _Task:
        return _Task(self._actor_class.remote(), work)

    def _slots_of(self, resources: Mapping[str, float]) -> int:
        fits = (_in_units(resources.get(name, 0)) // each for name, each in self._needs.items())
        return min(fits, default=MAX_WORKERS)


def run_on_ray(
    call: Callable[[], object],
    limits: Limits,
    needs: Mapping[str, float],
    nics: Iterable[str] | None,
    extra_variables: Mapping[str, object] | None,
) -> list[Any]:
    # A worker fetches the call, and with it imports frameworks, once its variables are set.
    fetch_and_call = functools.partial(_call_stored, ray.put(call))
    variables = elastic_variables(limits, nics, extra_variables)
    return run_job(_Engine(needs), limits, variables, fetch_and_call)


def _call_stored(reference: Any) -> object:
    return ray.get(reference)()


def _in_units(amount: float) -> int:
    return round(amount * UNITS_PER_RESOURCE)
