"""A rank on TensorFlow. The argument is roundel, horovod, strategy, or keras for one alone."""

from __future__ import annotations

import functools
import importlib
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from .serving import Routine, serve, sum_of, values_of
from .works import (
    ALLREDUCE,
    CHECK_ALONE,
    CHECKED_STEP,
    CHECKED_STEP_IN_XLA,
    KERAS_STEPS,
    TRAIN_CONVNET,
    WITHOUT_CHECK,
    Work,
)

RANKS = 2
STEPS_IN_A_FIT = 16
STEPS_IN_A_CALL = 4


def averaging(step: Callable[[], Any]) -> Routine:
    def is_right() -> bool:
        return all((each.numpy() == sum_of(RANKS, len(each)) / RANKS).all() for each in step())

    return Routine(step, is_right)


def model_for(work: Work) -> tuple[Any, tuple[int, ...], int]:
    """With the shape of an example, and the width of a label."""
    tf.keras.backend.clear_session()
    tf.keras.utils.set_random_seed(0)
    layers = tf.keras.layers
    if work.collective != TRAIN_CONVNET:
        return tf.keras.Sequential([layers.Dense(500, "selu") for _ in range(21)]), (500,), 500
    front = [layers.Conv2D(width, 3, 2, "same", activation="relu") for width in (32, 64)]
    back = [layers.Flatten(), layers.Dense(512, "relu"), layers.Dense(10)]
    return tf.keras.Sequential(front + back), (28, 28, 1), 10


def fitting(library: str, work: Work, variant: int) -> Routine:
    """Variant 1 reduces the gradients as one group."""
    hvd = None if library == "keras" else importlib.import_module(f"{library}.tensorflow.keras")
    model, shape, width = model_for(work)
    model.build((None, *shape))
    optimizer = tf.keras.optimizers.SGD(0.01)
    if hvd is not None:
        optimizer = hvd.DistributedOptimizer(optimizer, groups=variant or None)
    model.compile(optimizer, "mse")

    random = np.random.default_rng(hvd.rank() if hvd else 0)
    batch = [random.random((work.counts[0], *each), np.float32) for each in (shape, (width,))]
    data = tf.data.Dataset.from_tensors(tuple(batch)).repeat(STEPS_IN_A_FIT)
    # With its tuner, a fit lasts until the end of a sleep that doubles: 0.31 s, 0.63 s, 1.27 s.
    options = tf.data.Options()
    options.autotune.enabled = False
    fit = functools.partial(model.fit, data.with_options(options), verbose=0)

    def is_right() -> bool:
        losses = fit(epochs=2).history["loss"]
        own = np.array([sum(float(each.sum()) for each in model.get_weights())])
        everyones = hvd.allgather(own) if hvd else own
        return bool(losses[1] < losses[0] and np.ptp(everyones) < 1e-2)

    return Routine(fit, is_right)


def training_steps(library: str, work: Work, variant: int) -> Routine:
    """The step that fit() runs, on a batch that is already a tensor."""
    hvd = None if library == "keras" else importlib.import_module("roundel.keras")
    model, shape, _ = model_for(work)
    model.build((None, *shape))
    # At the default rate, the loss rises in the first steps.
    optimizer = tf.keras.optimizers.Adamax(1e-4)
    if hvd is not None:
        optimizer = hvd.DistributedOptimizer(optimizer, shard_state=bool(variant))
    model.compile(optimizer, "mse")

    random = np.random.default_rng(hvd.rank() if hvd else 0)
    batch = tf.constant(random.random((work.counts[0], *shape), np.float32))
    step = tf.function(model.train_step)

    def perform() -> None:
        for _ in range(STEPS_IN_A_CALL):
            step((batch, batch))

    def loss() -> float:
        return float(tf.reduce_mean((model(batch) - batch) ** 2))

    def is_right() -> bool:
        before = loss()
        perform()
        own = sum(float(each.sum()) for each in model.get_weights())
        everyones = hvd.allgather_object(own) if hvd else [own]
        return loss() < before and len(set(everyones)) == 1

    return Routine(perform, is_right)


def checked_steps(work: Work, variant: int) -> Routine:
    """A call is as many steps as a fit. No option turns the check off, so this reaches inside."""
    hvd = importlib.import_module("roundel.keras")
    model, shape, _ = model_for(work)
    model.build((None, *shape))
    optimizer, variables = hvd.DistributedOptimizer(tf.keras.optimizers.SGD(0.01)), model.weights
    if variant == WITHOUT_CHECK:
        optimizer._roundel._checks = None
    batch = tf.constant(
        np.random.default_rng(hvd.rank()).random((work.counts[0], *shape), np.float32)
    )

    def step() -> None:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(batch) - batch) ** 2)
        optimizer.apply(tape.gradient(loss, variables), variables)

    def check() -> None:
        distribution = optimizer._roundel
        distribution.reducer.checked(
            [tf.constant(0.0)] * len(variables), variables, distribution._checks
        )

    is_compiled = work.collective == CHECKED_STEP_IN_XLA
    once = tf.function(check if variant == CHECK_ALONE else step, jit_compile=is_compiled)
    once()

    def repeat() -> None:
        for _ in tf.range(STEPS_IN_A_FIT):
            once()

    perform = tf.function(repeat)

    def is_right() -> bool:
        perform()
        return len(set(hvd.allgather_object(float(model.get_weights()[0].sum())))) == 1

    return Routine(perform, is_right)


def with_horovods_api(library: str, work: Work, variant: int) -> Routine:
    if work.collective in (CHECKED_STEP, CHECKED_STEP_IN_XLA):
        return checked_steps(work, variant)
    if work.collective == KERAS_STEPS:
        return training_steps(library, work, variant)
    if work.collective != ALLREDUCE:
        return fitting(library, work, variant)
    hvd = importlib.import_module(f"{library}.tensorflow")
    own = [tf.Variable(values_of(hvd.rank(), count)) for count in work.counts]
    if variant:
        return averaging(tf.function(lambda: hvd.grouped_allreduce(own)))
    return averaging(tf.function(lambda: [hvd.allreduce(each) for each in own]))


def with_strategy(strategy: Any, work: Work, variant: int) -> Routine:
    own = [tf.constant(values_of(strategy.cluster_resolver.task_id, each)) for each in work.counts]
    options = tf.distribute.experimental.CommunicationOptions(bytes_per_pack=variant * 10**6)

    def reduce(tensors: list[Any]) -> Any:
        # This only gives each a device.
        placed = [tf.identity(each) for each in tensors]
        return tf.distribute.get_replica_context().all_reduce("mean", placed, options)

    step = tf.function(lambda tensors: strategy.run(reduce, [tensors]))
    return averaging(lambda: step(own))


def main(library: str) -> None:
    warnings.filterwarnings("ignore", "Framework tensorflow installed with version")
    # A rank has one core.
    tf.config.threading.set_intra_op_parallelism_threads(1)
    if library == "strategy":
        serve(functools.partial(with_strategy, tf.distribute.MultiWorkerMirroredStrategy()))
        return
    tf.config.threading.set_inter_op_parallelism_threads(1)
    if library != "keras":
        importlib.import_module(f"{library}.tensorflow").init()
    serve(functools.partial(with_horovods_api, library))


if __name__ == "__main__":
    main(sys.argv[1])
