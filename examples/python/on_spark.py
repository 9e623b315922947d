"""Fits a line on three Spark tasks: spark-submit --master 'local[3]' on_spark.py"""

import numpy as np
import roundel as hvd
import roundel.spark
from pyspark.sql import SparkSession


def train(steps: int) -> list[float]:
    hvd.init()
    inputs = np.random.default_rng(hvd.rank()).normal(size=(256, 2))
    targets = inputs @ [2.0, -3.0]
    weights = np.zeros(2)
    for _ in range(steps):
        gradient = inputs.T @ (inputs @ weights - targets) / len(inputs)
        weights -= 0.5 * hvd.allreduce(gradient, name="gradient")
    return [round(float(weight), 3) for weight in weights]


with SparkSession.builder.appName("line").getOrCreate():
    print(roundel.spark.run(train, args=(50,), num_proc=3))
