"""A program of release 0.2: distribute(), sharded() and the Strategy."""

import keras
import numpy as np
import roundel.keras as hvd
import roundel.tensorflow
import tensorflow as tf

x = np.random.default_rng(0).normal(size=(96, 4)).astype(np.float32)
y = x.sum(axis=1)
model = keras.Sequential([keras.Input([4]), keras.layers.Dense(1)])
model.compile(keras.optimizers.SGD(0.2), "mse")
assert hvd.distribute(model) is model
model.fit(x, y, batch_size=12, epochs=4, verbose=0)
own = slice(hvd.rank(), None, hvd.size())
assert model.evaluate(hvd.sharded(x[own]), y[own], batch_size=12, verbose=0) < 1e-3

strategy = roundel.tensorflow.Strategy()
batches = strategy.experimental_distribute_dataset(tf.data.Dataset.range(10).batch(5))
assert [int(strategy.reduce("SUM", each, axis=0)) for each in batches] == [10, 35]
print("all is as released")
