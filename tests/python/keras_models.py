"""A small Keras model and its data, on any backend."""

import os

import numpy as np
import roundel.keras as hvd
from roundel import rank, size
from samples import assert_close, assert_same_bits_everywhere

BACKEND = os.environ.get("KERAS_BACKEND", "tensorflow")
IS_ON_TENSORFLOW, IS_ON_TORCH, IS_ON_JAX = (
    each == BACKEND for each in ("tensorflow", "torch", "jax")
)
if IS_ON_TENSORFLOW:
    from tensorflow import keras, reduce_sum
else:
    import keras

IS_KERAS_3 = hasattr(keras.optimizers.SGD, "apply")
BATCH, WORDS = 4, 30


def new_model(seed=0, embedding=False, dtype=None):
    def dense(units, offset, **options):
        initializer = keras.initializers.GlorotUniform(seed + offset)
        return keras.layers.Dense(
            units, kernel_initializer=initializer, name=f"d{offset}", dtype=dtype, **options
        )

    front = [keras.Input((5,))]
    if embedding:
        initializer = keras.initializers.RandomNormal(0, 1, seed)
        table = keras.layers.Embedding(WORDS, 3, embeddings_initializer=initializer, name="table")
        front += [table, keras.layers.Flatten()]
    return keras.Sequential([*front, dense(8, 1, activation="tanh"), dense(2, 2)], name="net")


def examples(steps, embedding=False):
    """Indexed by step, rank and place in the rank's batch."""
    random = np.random.default_rng(1)
    shape = (steps, size(), BATCH)
    x = random.integers(WORDS, size=(*shape, 5)) if embedding else random.normal(size=(*shape, 5))
    return x.astype(np.float32), random.normal(size=(*shape, 2)).astype(np.float32)


def fit(model, data, **options):
    x, y = (each[:, rank()].reshape(-1, each.shape[-1]) for each in data)
    callbacks = [hvd.callbacks.BroadcastGlobalVariablesCallback(0), *options.pop("callbacks", [])]
    return model.fit(x, y, BATCH, shuffle=False, verbose=0, callbacks=callbacks, **options)


def fit_alone(model, data, passes=1, **options):
    x, y = (each.reshape(-1, each.shape[-1]) for each in data)
    return model.fit(x, y, BATCH * size() * passes, shuffle=False, verbose=0, **options)


def compare(optimizer, embedding=False, distributed=None, passes=1, callbacks=(), **options):
    """Returns the losses of the ranks and of one process. Only rank 0 starts from its weights."""
    model, reference = new_model(10 * rank(), embedding), new_model(0, embedding)
    model.compile(hvd.DistributedOptimizer(optimizer(), **distributed or {}), "mse", **options)
    if embedding and (options.get("jit_compile") or passes > 1) and IS_ON_TENSORFLOW:
        # These reduce the whole table, and this makes the reference's gradient dense too.
        table = reference.layers[0].embeddings
        plain_loss = keras.losses.MeanSquaredError()
        reference.compile(optimizer(), lambda *y: plain_loss(*y) + 0 * reduce_sum(table))
    else:
        reference.compile(optimizer(), "mse")
    found = fit(model, examples(4, embedding), epochs=2, callbacks=callbacks)
    expected = fit_alone(reference, examples(4, embedding), passes, epochs=2)
    assert_matches(model, reference)
    return found.history["loss"], expected.history["loss"]


def assert_matches(model, reference, tolerance=1e-5):
    for found, expected, start in zip(
        model.get_weights(), reference.get_weights(), new_like(model)
    ):
        assert_close(found, expected, tolerance)
        assert np.abs(expected - start).max() > 10 * tolerance, "it has not trained"
    assert_same_bits_everywhere(model.get_weights())


def new_like(model):
    return new_model(embedding=len(model.weights) == 5).get_weights()


def sgd(**options):
    return keras.optimizers.SGD(0.05, momentum=0.5, **options)


def adam(**options):
    return keras.optimizers.Adam(0.01, **options)
