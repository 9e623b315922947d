"""Keras on Fashion-MNIST, which goes on after `kill -9` of any rank, and takes in its replacement:

roundel run -np 3 --min-np 2 python keras_elastic.py
"""

import os

import fashion_mnist
import keras
import roundel.keras as hvd

EPOCHS = 4
# Of all ranks together, so that an epoch has as many steps however many ranks there are.
BATCH = 384

images, labels = fashion_mnist.load("train")
hvd.init()

model = keras.Sequential(
    [keras.Input([784]), keras.layers.Dense(256, "relu"), keras.layers.Dense(10, "softmax")]
)
optimizer = hvd.DistributedOptimizer(keras.optimizers.Adam(0.002))
model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])


@hvd.elastic.run
def train(state: hvd.elastic.KerasState) -> None:
    rank, size = hvd.rank(), hvd.size()
    print(f"rank {rank} of {size} is process {os.getpid()}, at batch {state.batch}", flush=True)
    steps, own_batch = len(images) // BATCH, BATCH // size
    model.fit(
        images[rank::size][: steps * own_batch],
        labels[rank::size][: steps * own_batch],
        batch_size=own_batch,
        initial_epoch=state.epoch,
        epochs=EPOCHS,
        callbacks=[
            hvd.elastic.CommitStateCallback(state, batches_per_commit=10),
            hvd.elastic.UpdateBatchStateCallback(state),
            hvd.elastic.UpdateEpochStateCallback(state),
            hvd.callbacks.MetricAverageCallback(),
            hvd.callbacks.DriftCheckCallback(),
        ],
        verbose=2 if rank == 0 else 0,
    )


train(hvd.elastic.KerasState(model, epoch=0, batch=0))
if hvd.rank() == 0:
    _, accuracy = model.evaluate(*fashion_mnist.load("t10k"), verbose=0)
    print(f"test accuracy {accuracy:.3f} after {int(optimizer.iterations.numpy())} steps")
