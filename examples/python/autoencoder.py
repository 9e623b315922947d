"""An autoencoder of 21 layers, each 500 wide: roundel run -np 2 python autoencoder.py [EPOCHS]

It learns to reproduce the 500 pixels of Fashion-MNIST that vary most.
"""

import sys

import fashion_mnist
import keras
import roundel.keras as hvd

LAYERS, WIDTH, RATE = 21, 500, 2e-4

hvd.init()
images = fashion_mnist.load("t10k")[0]
pixels = images[hvd.rank() :: hvd.size(), images.var(axis=0).argsort()[-WIDTH:]]

hidden = [
    keras.layers.Dense(WIDTH, "selu", kernel_initializer="lecun_normal") for _ in range(LAYERS - 1)
]
model = keras.Sequential([keras.Input([WIDTH]), *hidden, keras.layers.Dense(WIDTH, "sigmoid")])
model.compile(hvd.DistributedOptimizer(keras.optimizers.Adam(RATE)), "mse")
model.fit(
    pixels,
    pixels,
    batch_size=128,
    epochs=int(sys.argv[1]) if len(sys.argv) > 1 else 10,
    callbacks=[
        hvd.callbacks.BroadcastGlobalVariablesCallback(0),
        hvd.callbacks.MetricAverageCallback(),
        hvd.callbacks.LearningRateWarmupCallback(RATE, warmup_epochs=1),
        hvd.callbacks.DriftCheckCallback(),
    ],
    verbose=2 if hvd.rank() == 0 else 0,
)
