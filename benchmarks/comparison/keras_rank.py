"""A rank that calls fit(), after distribute() or with the edits that Horovod's recipe asks for."""

from __future__ import annotations

import contextlib
import io
from typing import Any

import keras
import numpy as np
import roundel.keras as hvd
import tensorflow as tf

from . import works
from .serving import Routine, serve
from .works import Work

STEPS = {works.FIT: 16, works.FIT_TINY: 512}


def new_model(work: Work) -> tuple[Any, int]:
    keras.utils.set_random_seed(0)
    width, layers = (500, 21) if work.collective == works.FIT else (32, 2)
    hidden = [keras.layers.Dense(width, "selu") for _ in range(layers)]
    return keras.Sequential([keras.Input([width]), *hidden]), width


def as_dataset(rows: Any, batch: int) -> Any:
    """Deleting an iterator can wait for the tuner's sleep, which is no part of a step."""
    options = tf.data.Options()
    options.autotune.enabled = False
    dataset = tf.data.Dataset.from_tensor_slices((rows, rows)).batch(batch).prefetch(2)
    return dataset.with_options(options)


def fitting(work: Work, variant: int) -> Routine:
    by_hand, how = variant % 2 == works.BY_HAND, variant - variant % 2
    model, width = new_model(work)
    optimizer, batch = keras.optimizers.SGD(0.01), work.counts[0] * hvd.size()
    rows = np.random.default_rng(0).random((STEPS[work.collective] * batch, width), np.float32)
    callbacks = []
    if by_hand:
        optimizer = hvd.DistributedOptimizer(optimizer)
        rows, batch = rows[hvd.rank() :: hvd.size()], work.counts[0]
        callbacks += [hvd.callbacks.BroadcastGlobalVariablesCallback(0)]
        callbacks += [hvd.callbacks.MetricAverageCallback()]
    executions = 16 if how == works.IN_EXECUTIONS else 1
    model.compile(optimizer, "mse", metrics=["mae"], steps_per_execution=executions)
    if not by_hand:
        hvd.distribute(model)

    if how == works.WITH_CALLBACK:
        callbacks.append(keras.callbacks.TerminateOnNaN())
    verbose = int(how == works.WITH_PROGRESS_BAR and (hvd.rank() == 0 or not by_hand))
    data = {"x": rows, "y": rows, "batch_size": batch}
    if how == works.ON_A_DATASET:
        data = {"x": as_dataset(rows, batch), "shuffle": False}

    def fit(epochs: int = 1) -> Any:
        with contextlib.redirect_stdout(io.StringIO()):
            return model.fit(**data, epochs=epochs, verbose=verbose, callbacks=callbacks)

    def is_right() -> bool:
        first, second = fit(2).history["loss"]
        own = float(model.get_weights()[0].sum())
        return bool(second < first and len(set(hvd.allgather_object(own))) == 1)

    return Routine(fit, is_right)


if __name__ == "__main__":
    # A rank has one core.
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    hvd.init()
    serve(fitting)
