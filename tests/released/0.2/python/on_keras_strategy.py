"""The guide's program for tf.distribute, as release 0.2 printed it, and then a check."""

import keras
import roundel.tensorflow as hvd
import tensorflow as tf

strategy = hvd.Strategy()  # The only change
with strategy.scope():
    model = keras.Sequential([keras.Input([8]), keras.layers.Dense(1)])
    optimizer = keras.optimizers.SGD(0.1)


def step(x):
    with tf.GradientTape() as tape:
        errors = tf.square(model(x)[:, 0] - tf.reduce_sum(x, 1))
        loss = tf.nn.compute_average_loss(errors, global_batch_size=64)
    optimizer.apply_gradients(zip(tape.gradient(loss, model.weights), model.weights))
    return loss


@tf.function
def distributed_step(x):
    return strategy.reduce("SUM", strategy.run(step, args=(x,)), axis=None)


rows = tf.random.stateless_normal([1000, 8], seed=[0, 0])
dataset = tf.data.Dataset.from_tensor_slices(rows).shuffle(1000).batch(64)
for x in strategy.experimental_distribute_dataset(dataset):
    loss = distributed_step(x)
print(float(loss))

assert float(loss) < 0.5 and len(set(hvd.allgather_object(float(loss)))) == 1
print("all is as released")
