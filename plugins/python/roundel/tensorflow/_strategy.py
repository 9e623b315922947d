"""A tf.distribute.Strategy whose replicas are the ranks.

A process has one replica, so a per-replica value is a plain tensor, and merge_call() a plain call.
The variables are TensorFlow's own mirrored and sync-on-read ones, each with a single component.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from .._init import init
from .._ops.operations import Average, Sum
from .._runtime.place import place
from .._runtime.process_sets import global_process_set
from .._training.shares import current_weighting, replicas_summed
from . import _strategy_input as strategy_input
from ._collectives import allgather, broadcast, grouped_allreduce
from ._compat import StrategyExtended, UpdateContext, container_of, mirrored_variable
from ._gpus import require_own_gpu
from ._variables import assign_from_root

ReduceOp = tf.distribute.ReduceOp


class _Thread(threading.local):
    is_alone = False


def _component(value: Any) -> Any:
    return value.values[0] if isinstance(value, tf.distribute.DistributedValues) else value


def _resolver() -> Any:
    """Programs ask it whether they are the chief."""
    resolvers = tf.distribute.cluster_resolver
    if os.environ.get("TF_CONFIG"):
        return resolvers.TFConfigClusterResolver()
    workers = tf.train.ClusterSpec({"worker": [f"rank{each}:0" for each in range(place().size)]})
    return resolvers.SimpleClusterResolver(workers, task_type="worker", task_id=place().rank)


def _is_framework_calling() -> bool:
    """For the function that calls this: whether TensorFlow or Keras has called that."""
    package = sys._getframe(2).f_globals.get("__name__", "").partition(".")[0]
    return package in ("tensorflow", "keras")


class _ContextWithinCall(tf.distribute.ReplicaContext):  # type: ignore[misc]
    """In Keras' calls the job combines the ranks' gradients and metrics itself, so what Keras asks
    of a replica stays on this rank. The program's own collectives must not do so in silence."""

    @staticmethod
    def _refusal(name: str) -> ValueError:
        return ValueError(
            f"roundel: the replica context's {name}() cannot be used within fit(), evaluate() or "
            "predict(); use a training loop of your own, or Roundel's collectives"
        )

    def all_reduce(self, *arguments: Any, **options: Any) -> Any:
        if not _is_framework_calling():
            raise self._refusal("all_reduce")
        return super().all_reduce(*arguments, **options)

    def all_gather(self, *arguments: Any, **options: Any) -> Any:
        raise self._refusal("all_gather")


class _Extended(StrategyExtended):  # type: ignore[misc]
    def __init__(self, strategy: Any) -> None:
        super().__init__(strategy)
        self._strategy = weakref.ref(strategy)
        self._rank, self._ranks = place().rank, place().size
        gpus = tf.config.list_logical_devices("GPU")
        self._device = (gpus or tf.config.list_logical_devices("CPU"))[0].name
        self._cluster_resolver = _resolver()
        self._thread = _Thread()
        self._retrace_functions_for_each_device = False

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Meanwhile this thread sees a strategy with one replica, which talks to no other rank."""
        earlier, self._thread.is_alone = self._thread.is_alone, True
        try:
            yield
        finally:
            self._thread.is_alone = earlier

    @property
    def _num_replicas_in_sync(self) -> int:
        return 1 if self._thread.is_alone else self._ranks

    @property
    def _replica(self) -> int:
        return 0 if self._thread.is_alone else self._rank

    # Variables

    def _create_variable(self, next_creator: Callable[..., Any], **options: Any) -> Any:
        options.pop("colocate_with", None)

        def create(**its: Any) -> list[Any]:
            value = its["initial_value"]
            if tf.is_symbolic_tensor(value):
                return [next_creator(**its | {"initial_value": self._broadcast_to(value, None)})]
            with tf.init_scope():
                variable = next_creator(**its)
                if self._num_replicas_in_sync > 1:
                    assign_from_root([variable], 0, "initial value", global_process_set)
            return [variable]

        return mirrored_variable(self._strategy(), create, **options)

    def _update(self, var: Any, fn: Any, args: Any, kwargs: Any, group: bool) -> Any:
        return self._update_non_slot(var, fn, (var, *args), kwargs, group)

    def _update_non_slot(self, _: Any, fn: Any, args: Any, kwargs: Any, group: bool) -> Any:
        with UpdateContext(0):
            result = fn(*map(_component, args), **{k: _component(v) for k, v in kwargs.items()})
        return result if group else tf.nest.map_structure(self._local_results, result)

    def read_var(self, variable: Any) -> Any:
        return tf.identity(variable)

    def value_container(self, value: Any) -> Any:
        return container_of(value)

    def _local_results(self, value: Any) -> tuple[Any, ...]:
        return (tf.nest.map_structure(_component, value),)

    # Replicas

    def _call_for_each_replica(self, fn: Any, args: Any, kwargs: Any) -> Any:
        context = _ContextWithinCall if self._thread.is_alone else tf.distribute.ReplicaContext
        with context(self._strategy(), self._replica):
            return fn(*args, **kwargs)

    def _get_local_replica_id(self, replica_id_in_sync_group: Any) -> int:
        return 0

    def _get_replica_id_in_sync_group(self, replica_id: Any) -> int:
        return self._replica

    def _batch_reduce_to(self, reduce_op: Any, pairs: Any, options: Any) -> list[Any]:
        values = [_component(each) for each, _ in pairs]
        values = [v if isinstance(v, tf.IndexedSlices) else tf.convert_to_tensor(v) for v in values]
        if self._num_replicas_in_sync == 1:
            return values
        return grouped_allreduce(values, op=Sum if reduce_op == ReduceOp.SUM else Average)

    def _reduce_to(self, reduce_op: Any, value: Any, destinations: Any, options: Any) -> Any:
        pairs = [(each, destinations) for each in tf.nest.flatten(value)]
        return tf.nest.pack_sequence_as(value, self._batch_reduce_to(reduce_op, pairs, options))

    def _broadcast_to(self, tensor: Any, destinations: Any) -> Any:
        is_same = self._num_replicas_in_sync == 1 or not tf.is_tensor(tensor)
        return tensor if is_same else broadcast(tensor, 0)

    def _gather_to_implementation(self, value: Any, _: Any, axis: int, options: Any) -> Any:
        def gather(own: Any) -> Any:
            own = tf.convert_to_tensor(_component(own))
            if self._num_replicas_in_sync == 1:
                return own
            if axis == 0:
                return allgather(own)
            swap = tf.experimental.numpy.swapaxes
            return swap(allgather(swap(own, 0, axis)), 0, axis)

        return tf.nest.map_structure(gather, value)

    # Input

    def _experimental_distribute_dataset(self, dataset: Any, options: Any) -> Any:
        return dataset if self._num_replicas_in_sync == 1 else strategy_input.divided(dataset)

    def _distribute_datasets_from_function(self, dataset_fn: Any, options: Any) -> Any:
        ranks = self._num_replicas_in_sync
        dataset = dataset_fn(tf.distribute.InputContext(ranks, self._replica, ranks))
        return dataset if ranks == 1 else strategy_input.in_lockstep(dataset)

    def _experimental_distribute_values_from_function(self, value_fn: Any) -> Any:
        context = tf.distribute.experimental.ValueContext
        return value_fn(context(self._replica, self._num_replicas_in_sync))

    # Facts

    @property
    def worker_devices(self) -> tuple[str, ...]:
        return (self._device,)

    parameter_devices = worker_devices

    def non_slot_devices(self, var_list: Any) -> tuple[str, ...]:
        return (self._device,)

    def _in_multi_worker_mode(self) -> bool:
        return self._num_replicas_in_sync > 1

    @property
    def should_checkpoint(self) -> bool:
        return self._rank == 0

    should_save_summary = should_checkpoint
    experimental_between_graph = experimental_should_init = _global_batch_size = True


class Strategy(tf.distribute.Strategy):  # type: ignore[misc]
    """Takes the place of MirroredStrategy or MultiWorkerMirroredStrategy. Each rank is a replica.

    It calls init(), which also reads TF_CONFIG. A Keras model that is made under scope() behaves as
    after distribute().
    """

    def __init__(self) -> None:
        init()
        if place().epoch > 0:
            raise ValueError(
                "roundel: a Strategy has a fixed number of replicas, so it cannot serve an elastic "
                "job; use hvd.distribute(model) or hvd.elastic.run"
            )
        require_own_gpu()
        super().__init__(_Extended(self))

    @property
    def num_replicas_in_sync(self) -> int:
        """Within Keras' calls, only the program's code outside the steps sees them all, and a step
        of its own that divides its loss among them."""
        extended = self.extended
        if not extended._thread.is_alone:
            return int(extended._ranks)
        if current_weighting() is not None:
            return replicas_summed()
        return 1 if _is_framework_calling() else int(extended._ranks)


def of_this_replica() -> Any:
    """The strategy within whose run() this is, if it has other replicas."""
    context = tf.distribute.get_replica_context()
    is_ours = context is not None and isinstance(context.strategy, Strategy)
    return (
        context.strategy
        if is_ours and context.strategy.extended._num_replicas_in_sync > 1
        else None
    )
