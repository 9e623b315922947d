"""An autoencoder of 21 layers, each 500 wide. The one argument is the number of epochs.

It learns to reproduce the 500 pixels of Fashion-MNIST that vary most.
"""

import sys

import fashion_mnist
import keras
import roundel.keras as hvd
import tensorflow as tf

LAYERS, WIDTH, BATCH = 21, 500, 256

images = fashion_mnist.load("t10k")[0]
columns = images.var(axis=0).argsort()[-WIDTH:]
dataset = (
    tf.data.Dataset.from_tensor_slices(images)
    .shuffle(len(images))
    .map(lambda image: (tf.gather(image, columns),) * 2)
    .batch(BATCH)
    .prefetch(tf.data.AUTOTUNE)
)

hidden = [
    keras.layers.Dense(WIDTH, "selu", kernel_initializer="lecun_normal") for _ in range(LAYERS - 1)
]
model = keras.Sequential([keras.Input([WIDTH]), *hidden, keras.layers.Dense(WIDTH, "sigmoid")])
model.compile(keras.optimizers.Adam(2e-4), "mse")
hvd.distribute(model)
model.fit(dataset, epochs=int(sys.argv[1]) if len(sys.argv) > 1 else 10, shuffle=False, verbose=2)
