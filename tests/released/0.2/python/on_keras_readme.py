"""The README's program for Keras, as release 0.2 printed it, and then a check."""

import keras
import numpy as np
import roundel.keras as hvd

x = np.random.default_rng(0).normal(size=(4096, 8))
model = keras.Sequential([keras.Input([8]), keras.layers.Dense(1)])
model.compile(keras.optimizers.SGD(0.05), "mse")
hvd.distribute(model)  # The one line
model.fit(x, x.sum(axis=1), batch_size=128, epochs=3, verbose=2)

assert np.allclose(model.get_weights()[0], 1, atol=0.01)
print("all is as released")
