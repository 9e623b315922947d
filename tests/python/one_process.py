"""A model and data for comparing a distributed model with a plain one in the same process."""

import numpy as np
import roundel.keras as hvd
from keras_models import keras
from roundel import rank
from samples import assert_close, assert_same_bits_everywhere

ROWS, TOLERANCE = 203, 2e-4
layers, metrics = keras.layers, keras.metrics


def rows(count=ROWS, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, 5)).astype(np.float32)
    return x, (x[:, :1] + 0.5 * random.normal(size=(count, 1)) > 0.4).astype(np.float32)


def validation_rows():
    """They are sorted by class, so that most ranks' parts of a batch have only one."""
    x, y = rows(61, seed=1)
    order = y[:, 0].argsort()
    return x[order], y[order]


def dense(units, seed, *arguments, **options):
    initializer = keras.initializers.GlorotUniform(seed)
    return layers.Dense(units, *arguments, kernel_initializer=initializer, **options)


def network(seed, *middle, kind=keras.Model):
    inputs = keras.Input([5])
    values = dense(8, seed, "tanh", kernel_regularizer=keras.regularizers.L2(0.01))(inputs)
    for each in middle:
        values = each(values)
    return kind(inputs, dense(1, seed + 1, "sigmoid")(values))


def compiled(model, optimizer=None, loss="binary_crossentropy", **options):
    model.compile(optimizer or keras.optimizers.SGD(0.2, momentum=0.5), loss, **options)
    return model


class Hits(metrics.TruePositives):
    def result(self):
        """On PyTorch, Keras would log a view of the variable, which validation then overwrites."""
        return super().result() + 0


def classifier(seed):
    counts = [metrics.AUC(name="auc"), metrics.Precision(name="precision")]
    counts.append(Hits(name="hits"))
    return compiled(network(seed), metrics=counts, weighted_metrics=["accuracy"])


def plain(seed):
    return compiled(network(seed))


def pair(make=plain):
    """Only rank 0's model starts from the weights of the reference."""
    return hvd.distribute(make(10 * rank())), make(0)


def assert_same_logs(found, expected):
    assert list(found) == list(expected)
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], TOLERANCE, 1e-6, err_msg=name)
    assert_same_bits_everywhere([np.asarray(each) for each in found.values()])


def assert_same_weights(model, reference):
    for found, expected in zip(model.get_weights(), reference.get_weights(), strict=True):
        assert_close(found, expected, TOLERANCE)
    assert_same_bits_everywhere(model.get_weights())


def fit_seeded(model, **arguments):
    """Before 3.16, Keras shuffles with the global generators."""
    keras.utils.set_random_seed(1)
    return model.fit(**arguments).history


def compare_fits(arguments, make=plain, models=None, **options):
    """`arguments` makes those of fit(), anew for each model."""
    model, reference = models or pair(make)
    options = {"epochs": 2, "verbose": 0} | options
    found, expected = (fit_seeded(each, **arguments(), **options) for each in (model, reference))
    assert_same_logs(found, expected)
    assert_same_weights(model, reference)
    return model, reference


def arrays(**options):
    x, y = rows()
    return lambda: {"x": x, "y": y, "batch_size": 32} | options


class Recorder(keras.callbacks.Callback):
    def __init__(self):
        super().__init__()
        self.hooks, self.logs = [], []

    def on_train_batch_begin(self, batch, logs=None):
        self.hooks.append(("begin", batch))

    def on_train_batch_end(self, batch, logs=None):
        self.hooks.append(("end", batch))
        self.logs.append(dict(logs))

    on_test_batch_end = on_train_batch_end

    def on_epoch_end(self, epoch, logs=None):
        self.hooks.append(("epoch", epoch))
        self.logs.append(dict(logs))


def compare_with_batch_logs(arguments, make, **options):
    found, expected = recorders = Recorder(), Recorder()
    each = iter(recorders)
    models = compare_fits(lambda: arguments() | {"callbacks": [next(each)]}, make, **options)
    assert found.hooks == expected.hooks
    for its, references in zip(found.logs, expected.logs):
        assert_same_logs(its, references)
    return models
