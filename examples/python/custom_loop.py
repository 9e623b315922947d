"""A training loop of one's own, on Fashion-MNIST: roundel run -np 2 python custom_loop.py"""

from typing import Any

import fashion_mnist
import keras
import roundel.tensorflow as hvd
import tensorflow as tf

hvd.init()
examples = hvd.shard(tf.data.Dataset.from_tensor_slices(fashion_mnist.load("train")))
# Repeating gives every rank as many steps, however the shards fall.
batches = examples.shuffle(10_000).repeat().batch(128).take(500)

model = keras.Sequential(
    [keras.Input([784]), keras.layers.Dense(128, "relu"), keras.layers.Dense(10)]
)
optimizer = keras.optimizers.Adam(0.002)
hvd.broadcast_variables(model.weights, root_rank=0)


def step(images: Any, labels: Any) -> Any:
    with tf.GradientTape() as tape:
        logits = model(images, training=True)
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
    gradients = hvd.DistributedGradientTape(tape).gradient(loss, model.trainable_variables)
    optimizer.apply_gradients(zip(gradients, model.trainable_variables))
    return hvd.allreduce(loss, name="loss")


traced_step = tf.function(step)
for number, batch in enumerate(batches):
    loss = traced_step(*batch)
    if hvd.rank() == 0 and number % 100 == 0:
        print(f"step {number}: loss {loss:.4f}")

if hvd.rank() == 0:
    images, labels = fashion_mnist.load("t10k")
    print(f"accuracy: {(model(images).numpy().argmax(axis=1) == labels).mean():.4f}")
