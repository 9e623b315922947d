"""Keras on Fashion-MNIST: roundel run -np 2 python keras_fit.py"""

import fashion_mnist
import keras
import roundel.keras as hvd

model = keras.Sequential(
    [keras.Input([784]), keras.layers.Dense(256, "relu"), keras.layers.Dense(10, "softmax")]
)
model.compile(keras.optimizers.Adam(0.002), "sparse_categorical_crossentropy", metrics=["accuracy"])
hvd.distribute(model)
model.fit(
    *fashion_mnist.load("train"),
    batch_size=256,
    epochs=4,
    validation_data=fashion_mnist.load("t10k"),
    verbose=2,
)
