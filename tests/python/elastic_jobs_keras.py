"""An elastic fit(), in which rank 0 is killed between two passes of a step, and replaced."""

import signal

import numpy as np
import roundel.keras as hvd
from elastic_jobs import await_ranks, report, signal_self
from roundel.keras._backend import keras
from roundel.keras._compat import Callback, pass_counter

EPOCHS, BATCHES, PASSES = 3, 6, 2


def new_model(wrap, first_weight):
    model = keras.Sequential([keras.Input([4]), keras.layers.Dense(1)])
    model.set_weights([np.full((4, 1), first_weight), np.zeros(1)])
    model.compile(wrap(keras.optimizers.Adam(0.01)), "mse")
    return model


def fit(model, batches, **options):
    """All batches are alike, so that the result depends only on the number of steps."""
    inputs = np.tile(np.arange(8, dtype=np.float32).reshape(2, 4), (batches, 1))
    model.fit(inputs, inputs[:, 0], batch_size=2, shuffle=False, verbose=0, **options)


class InjectFaults(Callback):
    def on_train_batch_begin(self, batch, logs=None):
        if (state.epoch, state.batch) == (1, 3):
            signal_self(signal.SIGKILL, 0)
        if (state.epoch, state.batch) == (2, 4):
            await_ranks(state, 3)


def distribute(optimizer):
    return hvd.DistributedOptimizer(
        optimizer, backward_passes_per_step=PASSES, average_aggregated_gradients=True
    )


hvd.init()
model = new_model(distribute, 1.0 + hvd.rank())
state = hvd.elastic.KerasState(model, epoch=0, batch=0)


@hvd.elastic.run
def train(state):
    print(f"from step {state.epoch * BATCHES + state.batch}", flush=True)
    callbacks = [
        hvd.elastic.CommitStateCallback(state, PASSES),
        hvd.elastic.UpdateBatchStateCallback(state),
        hvd.elastic.UpdateEpochStateCallback(state),
        InjectFaults(),
    ]
    fit(model, BATCHES, epochs=EPOCHS - state.epoch, callbacks=callbacks)


train(state)
assert (state.epoch, state.batch) == (EPOCHS, 0)
assert int(pass_counter(model.optimizer).numpy()) == EPOCHS * BATCHES

alone = new_model(lambda optimizer: optimizer, 1.0)
fit(alone, EPOCHS * BATCHES // PASSES)
for found, expected in zip(model.get_weights(), alone.get_weights()):
    np.testing.assert_allclose(found, expected, rtol=1e-5)
report(model.get_weights(), size=hvd.size())
