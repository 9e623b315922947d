"""Fits a line on three Ray actors: python on_ray.py"""

import numpy as np
import ray
import roundel as hvd
from roundel.ray import RayExecutor


def train(steps: int) -> list[float]:
    hvd.init()
    inputs = np.random.default_rng(hvd.rank()).normal(size=(256, 2))
    targets = inputs @ [2.0, -3.0]
    weights = np.zeros(2)
    for _ in range(steps):
        gradient = inputs.T @ (inputs @ weights - targets) / len(inputs)
        weights -= 0.5 * hvd.allreduce(gradient, name="gradient")
    return [round(float(weight), 3) for weight in weights]


ray.init()
executor = RayExecutor(RayExecutor.create_settings(), num_workers=3, cpus_per_worker=0.25)
executor.start()
print(executor.run(train, args=[50]))
executor.shutdown()
