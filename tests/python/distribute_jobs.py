"""Whole programs with distribute(). The first argument names the job.

Ranks harm themselves at chosen steps, so that no job depends on timing.
"""

import csv
import os
import signal
import sys
import time

import numpy as np
import pytest
import roundel
import roundel.keras as hvd
from elastic_jobs import is_first_to, report
from keras_models import IS_ON_TENSORFLOW, IS_ON_TORCH, keras
from one_process import (
    TOLERANCE,
    assert_same_weights,
    classifier,
    compiled,
    network,
    plain,
    rows,
    validation_rows,
)
from samples import assert_close

callbacks = keras.callbacks


class Faults(callbacks.Callback):
    """Each is a signal that a rank sends itself at some batch, in only one process of the job."""

    def __init__(self, faults, awaited=None):
        super().__init__()
        self.faults, self.awaited, self.epoch = faults, awaited, 0

    def on_epoch_begin(self, epoch, logs=None):
        self.epoch = epoch

    def harm(self, kind, batch):
        number, rank = self.faults.get((kind, self.epoch, batch), (None, None))
        if roundel.rank() == rank and is_first_to(f"{kind}-{self.epoch}-{batch}"):
            os.kill(os.getpid(), number)
        # A newcomer takes seconds to import its framework. Its marker says that it has.
        if self.awaited and (self.epoch, batch) >= self.awaited and roundel.size() < 3:
            while len([each for each in os.listdir() if each.startswith("started")]) < 4:
                time.sleep(0.05)
            time.sleep(0.3)

    def on_train_batch_begin(self, batch, logs=None):
        self.harm("train", batch)

    def on_test_batch_begin(self, batch, logs=None):
        self.harm("test", batch)

    def on_predict_batch_begin(self, batch, logs=None):
        self.harm("predict", batch)


class Slow(callbacks.Callback):
    """Commits come about once a second, and so this puts some within an epoch."""

    def on_train_batch_end(self, batch, logs=None):
        time.sleep(0.05)


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 11

    def __getitem__(self, index):
        return tuple(each[20 * index : 20 * index + 20] for each in rows())


def data_of(kind):
    if kind == "arrays":
        # Before 3.16, Keras' shuffles are left to chance.
        return {"x": rows()[0], "y": rows()[1], "batch_size": 20, "shuffle": not IS_ON_TORCH}
    if kind == "py_dataset":
        return {"x": Batches(), "shuffle": False}
    import tensorflow as tf

    shuffled = tf.data.Dataset.from_tensor_slices(rows()).shuffle(203, seed=1)
    if kind == "endless":
        dataset = shuffled.repeat().map(lambda x, y: (2 * x, y)).batch(20)
        return {"x": dataset, "shuffle": False, "steps_per_epoch": 11}
    return {"x": shuffled.map(lambda x, y: (2 * x, y)).batch(20), "shuffle": False}


def program(model, kind, own):
    """What it gives must not depend on who runs it."""
    before = model.evaluate(*validation_rows(), verbose=0)
    slow_down = callbacks.ReduceLROnPlateau(patience=2, min_delta=1)
    validation = {"validation_data": validation_rows(), "validation_batch_size": 20}
    history = model.fit(
        **data_of(kind), **validation, epochs=5, verbose=0, callbacks=[slow_down, *own]
    ).history
    predicted = model.predict(rows()[0], 20, verbose=0, callbacks=own[:1])
    return before, history, predicted


def earlier_stage():
    """A rank that joins later skips its training, but has to get its weights and meet its error."""
    model, reference = hvd.distribute(plain(0)), plain(0)
    for stage in range(2):
        for each in model, reference:
            each.fit(*rows(), verbose=0, shuffle=False)
        model.save_weights(f"{stage}.weights.h5")
        saved = plain(1)
        saved.load_weights(f"{stage}.weights.h5")
        assert_close(saved.get_weights()[0], reference.get_weights()[0], TOLERANCE)
    assert_close(model.get_weights()[0], reference.get_weights()[0], TOLERANCE)
    with pytest.raises(ValueError, match="no batches"):
        model.predict(np.zeros((0, 5)), verbose=0)
    return model


def elastic(kind, plan):
    is_first_to(f"started-{os.getpid()}")
    _teacher = earlier_stage() if (kind, plan) == ("arrays", "replacing") else None
    faults = {
        "shrinking": Faults(
            {
                ("train", 1, 7): (signal.SIGKILL, 0),
                ("test", 2, 2): (signal.SIGKILL, 1),
                ("train", 3, 2): (signal.SIGTERM, 0),
                ("predict", 4, 5): (signal.SIGKILL, 1),
            }
        ),
        "replacing": Faults({("train", 1, 7): (signal.SIGKILL, 0)}, awaited=(2, 4)),
    }[plan]
    model = hvd.distribute(classifier(0))
    found = program(model, kind, [faults, Slow(), callbacks.CSVLogger("log.csv")])
    reference = classifier(0)
    expected = program(reference, kind, [])

    assert_close(found[0], expected[0], TOLERANCE)
    assert found[1].keys() == expected[1].keys()
    for name, values in expected[1].items():
        np.testing.assert_allclose(found[1][name], values, TOLERANCE, 1e-6, err_msg=name)
    assert_close(found[2], expected[2], TOLERANCE)
    assert_same_weights(model, reference)
    with open("log.csv") as file:
        assert [int(each["epoch"]) for each in csv.DictReader(file)] == list(range(5))
    report(model.get_weights(), size=hvd.size())


def resumed(how):
    """It is killed in its third epoch, unless it has a backup from then."""
    faults = Faults({("train", 2, 3): (signal.SIGKILL, 0)} if how == "killed" else {})
    given = dict(zip("xy", rows())) | {"epochs": 4, "shuffle": False, "verbose": 0}
    model = hvd.distribute(compiled(network(0), keras.optimizers.Adam(0.01)))
    history = model.fit(**given, callbacks=[callbacks.BackupAndRestore("backup"), faults])
    assert history.epoch == [2, 3]
    reference = compiled(network(0), keras.optimizers.Adam(0.01))
    reference.fit(**given)
    assert_same_weights(model, reference)

    model.save("model.keras")
    if IS_ON_TENSORFLOW:
        model.export("served")
    np.save(f"expected-{hvd.rank()}.npy", model.predict(np.eye(5), verbose=0))
    report(model.get_weights(), size=hvd.size())


def alone():
    model = plain(0)
    attributes, kind = dict(vars(model)), type(model.optimizer)
    assert hvd.distribute(model) is model
    assert vars(model) == attributes
    assert type(model.optimizer) is kind
    print("unchanged")


def slow_input(way):
    def batches():
        for _ in range(40):
            time.sleep(0.05)
            yield rows(30)

    model = plain(0)
    if way == "distribute":
        hvd.distribute(model)
    else:
        hvd.init()
        compiled(model, hvd.DistributedOptimizer(keras.optimizers.SGD()))
    model.fit(batches(), verbose=0, shuffle=False)


def with_tf_config():
    import roundel.tensorflow

    strategy = roundel.tensorflow.Strategy()
    resolver = strategy.cluster_resolver
    with strategy.scope():
        model = plain(roundel.rank())
    reference = plain(0)
    for each in model, reference:
        each.fit(*rows(), verbose=0, shuffle=False)
    assert_same_weights(model, reference)
    print(resolver.task_type, resolver.task_id, "of", strategy.num_replicas_in_sync)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
