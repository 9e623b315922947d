"""Compression.int8 and local steps, on every Keras and backend."""

import numpy as np
import pytest
import roundel.keras as hvd
from keras_models import BATCH, IS_ON_TENSORFLOW, IS_ON_TORCH, examples, keras, new_model, sgd
from roundel import rank, size
from samples import (
    assert_close,
    assert_descended_by_lopsided,
    assert_same_bits_everywhere,
    lopsided,
)

pytestmark = [pytest.mark.keras_on_tensorflow, pytest.mark.keras_on_torch, pytest.mark.keras_on_jax]

INT8 = hvd.Compression.int8


@pytest.mark.parametrize("options", [{}, *[{"jit_compile": True}] * IS_ON_TENSORFLOW], ids=str)
def test_the_optimizer_carries_the_rounding_error(options):
    layer = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
    model = keras.Sequential([keras.Input([200]), layer])
    optimizer = hvd.DistributedOptimizer(keras.optimizers.SGD(1.0), compression=INT8)
    model.compile(optimizer, lambda _, output: output, **options)
    model.fit(np.tile(lopsided(rank()), (40, 1)), np.zeros(40), 1, verbose=0)
    assert_descended_by_lopsided(model.get_weights(), 40)


def one_process(x, y, rounds):
    """It plays every rank in turn."""
    models = [new_model() for _ in range(size())]
    for each in models:
        each.compile(sgd(), "mse")
    weights = models[0].get_weights()
    velocities = [0 * each for each in weights]
    for steps in rounds:
        for of_rank, model in enumerate(models):
            model.set_weights(weights)
            for step in steps:
                model.train_on_batch(x[step, of_rank], y[step, of_rank])
        means = [np.mean(each, 0) for each in zip(*(model.get_weights() for model in models))]
        if len(steps) < 4:
            return means
        changes = [old - new for old, new in zip(weights, means)]
        velocities = [0.9 * old + change for old, change in zip(velocities, changes)]
        weights = [w - 0.7 * (c + 0.9 * v) for w, c, v in zip(weights, changes, velocities)]
    return weights


@pytest.mark.parametrize(
    "compression, together, tolerance", [(hvd.Compression.none, 1, 1e-5), (INT8, 2, 1e-2)]
)
def test_local_steps_match_one_process(compression, together, tolerance):
    model, (x, y) = new_model(10 * rank()), examples(10)
    model.compile(sgd(), "mse", steps_per_execution=1 if IS_ON_TORCH else together)
    own = (each[:, rank()].reshape(-1, each.shape[-1]) for each in (x, y))
    callback = hvd.callbacks.LocalStepsCallback(4, compression=compression)
    model.fit(*own, BATCH, shuffle=False, verbose=0, callbacks=[callback])
    expected = one_process(x, y, [range(4), range(4, 8), range(8, 10)])
    for found, wanted in zip(model.get_weights(), expected):
        assert_close(found, wanted, tolerance)
    assert_same_bits_everywhere(model.get_weights())


def test_local_steps_take_nothing_that_other_callbacks_restore_for_training():
    model, restored = new_model(), new_model(7).get_weights()
    model.compile(keras.optimizers.SGD(0.0), "mse")
    x, y = (each[:, rank()].reshape(-1, each.shape[-1]) for each in examples(3))
    first = keras.callbacks.LambdaCallback(on_train_begin=lambda _: model.set_weights(restored))
    model.fit(x, y, BATCH, verbose=0, callbacks=[hvd.callbacks.LocalStepsCallback(2), first])
    assert all(map(np.array_equal, model.get_weights(), restored))

    best = new_model(8).get_weights()
    last = keras.callbacks.LambdaCallback(on_train_end=lambda _: model.set_weights(best))
    model.fit(x, y, BATCH, verbose=0, callbacks=[last, hvd.callbacks.LocalStepsCallback(2)])
    assert all(map(np.array_equal, model.get_weights(), best))


def test_local_steps_average_statistics_and_keep_rank_0s_frozen_weights():
    own = keras.initializers.Constant(1 + rank())
    frozen = keras.layers.Dense(5, trainable=False, kernel_initializer=own)
    model = keras.Sequential([keras.Input([5]), keras.layers.BatchNormalization(), frozen])
    model.compile(sgd(), "mse")
    x = examples(3)[0][:, rank()].reshape(-1, 5)
    model.fit(x, x, BATCH, verbose=0, callbacks=[hvd.callbacks.LocalStepsCallback(2)])
    assert_same_bits_everywhere(model.get_weights())
    assert np.all(frozen.get_weights()[0] == 1) and model.layers[0].get_weights()[2].all()
