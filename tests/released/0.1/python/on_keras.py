"""A program for three ranks, written against roundel.keras and roundel.tensorflow 0.1.

Later releases run it unchanged. Release 0.1 saved both models with a DistributedOptimizer:
linear.keras is one Dense layer after two steps of SGD with the settings below, and
normalizing.keras is one SyncBatchNormalization. It also wrote collectives/, a SavedModel of a
function that has each kind of op.
"""

from pathlib import Path

import keras
import numpy as np
import roundel.keras as hvd
import roundel.tensorflow as hvd_tf
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

RATE, MOMENTUM = 0.125, 0.5
LINEAR = Path(__file__).with_name("linear.keras")

hvd.init()
rank = hvd.rank()
assert hvd.size() == 3

everyones = np.random.default_rng(0).integers(1, 9, (3, 6, 2)).astype(np.float32)
own, total = everyones[rank], everyones.sum(0)
x = everyones / 8
y = x @ np.float32([[2], [-3]])


def collectives():
    assert_allclose(hvd.allreduce(own), total / 3, 1e-6)
    assert_array_equal(hvd.broadcast(own, 1), everyones[1])
    assert hvd.allgather_object(rank) == [0, 1, 2]
    assert hvd_tf.broadcast_object(rank, 2) == 2
    assert [int(each) for each in hvd.shard(tf.data.Dataset.range(6))] == [rank, rank + 3]

    @tf.function
    def graph(tensor):
        return (
            hvd_tf.allreduce(tensor, op=hvd.Sum, compression=hvd.Compression.fp16, name="sum"),
            hvd_tf.grouped_allreduce([tensor[0], tensor[1]], op=hvd.Max),
            hvd_tf.allgather(tensor),
            hvd_tf.reducescatter(tensor, op=hvd.Sum),
            hvd_tf.alltoall(tensor),
            [hvd_tf.rank_op(), hvd_tf.size_op()],
        )

    expected = [total, everyones.max(0)[:2], np.concatenate(everyones), np.split(total, 3)[rank]]
    expected += [np.concatenate(np.split(everyones, 3, 1)[rank]), [rank, 3]]
    for found, wanted in zip(graph(own), expected):
        assert_array_equal(found, wanted)

    slices = tf.IndexedSlices(tf.constant(own[:2]), tf.constant([9, rank]), tf.constant([10, 2]))
    merged = hvd_tf.allreduce(slices, op=hvd.Sum)
    assert_array_equal(merged.indices, [0, 1, 2, 9])
    assert_array_equal(merged.values, [*everyones[:, 1], total[0]])

    try:
        hvd_tf.allreduce(own[: 1 + rank], name="ragged")
    except tf.errors.FailedPreconditionError:
        return
    raise AssertionError("the mismatch went unnoticed")


def the_stored_graph_runs():
    loaded = tf.saved_model.load(str(Path(__file__).with_name("collectives")))
    *results, last_to_join = loaded.collectives(own)
    expected = [2 * total, everyones[1], np.concatenate(everyones)]
    expected += [np.split(everyones.max(0), 3)[rank]]
    expected += [np.concatenate(np.split(everyones, 3, 1)[rank]), everyones[:, 0]]
    assert len(results) == len(expected) and 0 <= int(last_to_join) < 3
    for found, wanted in zip(results, expected):
        assert_array_equal(found, wanted)


def tape():
    shared, local = tf.Variable(own), tf.Variable(own)
    hvd_tf.broadcast_variables([shared], root_rank=1)
    assert_array_equal(shared, everyones[1])
    with tf.GradientTape() as recording:
        loss = tf.reduce_sum((shared + local) * own)
    recording = hvd_tf.DistributedGradientTape(recording, op=hvd.Sum, scale_local_gradients=False)
    recording.register_local_source(local)
    assert_array_equal(recording.gradient(loss, [shared, local]), [total, own])


def step_by_hand(kernel, velocity, inputs, targets):
    errors = inputs @ kernel - targets
    velocity = MOMENTUM * velocity - RATE * 2 * inputs.T @ errors / len(inputs)
    return kernel + velocity, velocity, np.mean(errors**2)


def state_of(model):
    return model.get_weights()[0], model.optimizer.momentums[0].numpy()


def the_stored_model_trains_on_all_ranks():
    model = hvd.load_model(LINEAR)
    kernel, velocity = state_of(model)
    assert int(model.optimizer.iterations) == 2 and velocity.all()
    state = hvd.elastic.KerasState(model, epoch=0, batch=0)
    callbacks = [
        hvd.callbacks.BroadcastGlobalVariablesCallback(0),
        hvd.callbacks.MetricAverageCallback(),
        hvd.callbacks.LearningRateScheduleCallback(RATE, 1.0),
        hvd.callbacks.DriftCheckCallback(fatal=True),
        hvd.callbacks.TimelineCallback(),
        hvd.callbacks.BestModelCheckpoint("loss", filepath="best.keras"),
        hvd.elastic.UpdateBatchStateCallback(state),
        hvd.elastic.UpdateEpochStateCallback(state),
        hvd.elastic.CommitStateCallback(state),
    ]

    @hvd.elastic.run
    def train(state):
        model.set_weights([kernel + rank])
        return model.fit(x[rank], y[rank], epochs=2, verbose=0, callbacks=callbacks)

    for found in train(state).history["loss"]:
        kernel, velocity, loss = step_by_hand(kernel, velocity, x.reshape(-1, 2), y.reshape(-1, 1))
        assert_allclose(found, loss, 1e-5)
    model.set_weights([0 * kernel])
    state.restore()
    assert_allclose(state_of(model), [kernel, velocity], 1e-5, 1e-6)
    assert (state.epoch, state.batch) == (2, 0)
    assert rank != 0 or Path("best.keras").exists()


def the_stored_model_trains_in_plain_keras():
    model = keras.models.load_model(LINEAR)
    kernel, velocity, _ = step_by_hand(*state_of(model), x[rank], y[rank])
    model.train_on_batch(x[rank], y[rank])
    assert_allclose(state_of(model), [kernel, velocity], 1e-5, 1e-6)


def the_stored_layer_normalizes_the_global_batch():
    model = hvd.load_model(Path(__file__).with_name("normalizing.keras"))
    rows = np.concatenate(everyones)
    expected = (own - rows.mean(0)) / np.sqrt(rows.var(0) + 1e-3)
    assert isinstance(model.layers[0], hvd.SyncBatchNormalization)
    assert_allclose(model(own, training=True), expected, 1e-4, 1e-5)


def two_passes_a_step():
    weight = keras.Variable(np.zeros_like(own))
    optimizer = keras.optimizers.SGD(1.0)
    optimizer = hvd.DistributedOptimizer(optimizer, op=hvd.Sum, backward_passes_per_step=2)
    for expected in 0 * total, -2 * total:
        optimizer.apply_gradients([(tf.constant(own), weight)])
        assert_array_equal(weight.numpy(), expected)


collectives()
the_stored_graph_runs()
tape()
the_stored_model_trains_on_all_ranks()
the_stored_model_trains_in_plain_keras()
the_stored_layer_normalizes_the_global_batch()
two_passes_a_step()
assert 0 <= int(hvd_tf.join()) < 3
print("all is as released")
