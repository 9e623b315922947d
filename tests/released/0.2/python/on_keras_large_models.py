"""The guide's program for large models in Keras, as release 0.2 printed it, and then a check."""

import keras
import numpy as np
import roundel.keras as hvd

ids = np.random.default_rng(0).integers(100_000, size=(256, 4))
table = hvd.ShardedEmbedding(100_000, 16)
model = keras.Sequential([keras.Input([4], dtype="int32"), table, keras.layers.Flatten()])
model.add(keras.layers.Dense(8))
model.compile(hvd.DistributedOptimizer(keras.optimizers.Adam(), shard_state=True), "mse")
hvd.distribute(model).fit(ids, np.ones((256, 8)), batch_size=128, verbose=2)
hvd.save_checkpoint("keras-checkpoint", model=model, epoch=1)
print(hvd.load_checkpoint("keras-checkpoint", model=model))  # {'epoch': 1}

assert hvd.load_checkpoint("keras-checkpoint", model=model) == {"epoch": 1}
print("all is as released")
