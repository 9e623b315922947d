"""Keras on Fashion-MNIST: roundel run -np 2 python keras_fit.py"""

import fashion_mnist
import keras
import roundel.keras as hvd

hvd.init()
images, labels = (each[hvd.rank() :: hvd.size()] for each in fashion_mnist.load("train"))

model = keras.Sequential(
    [keras.Input([784]), keras.layers.Dense(256, "relu"), keras.layers.Dense(10, "softmax")]
)
optimizer = hvd.DistributedOptimizer(keras.optimizers.Adam(0.002))
model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(
    images,
    labels,
    batch_size=128,
    epochs=4,
    validation_data=fashion_mnist.load("t10k"),
    callbacks=[
        hvd.callbacks.BroadcastGlobalVariablesCallback(0),
        hvd.callbacks.MetricAverageCallback(),
    ],
    verbose=2 if hvd.rank() == 0 else 0,
)
