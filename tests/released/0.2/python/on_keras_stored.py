"""A program of release 0.2: it opens the Keras files that this release and 0.1 wrote.

Two ranks wrote this release's. distributed.keras is a Dense layer that went through distribute(),
and summing.keras has DistributedOptimizer(op=Sum, backward_passes_per_step=2). keras-checkpoint has
a ShardedEmbedding, whose row 3 has taken one step of SGD with momentum.
"""

import io
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import roundel.keras as hvd

HERE = Path(__file__).parent


def arrays_in(path):
    arrays = []
    with zipfile.ZipFile(path) as archive:
        weights = h5py.File(io.BytesIO(archive.read("model.weights.h5")))
    weights.visititems(lambda _, item: arrays.append(item) if hasattr(item, "shape") else None)
    return sorted(str(each[()].tolist()) for each in arrays)


def arrays_of(model):
    variables = [*model.weights, *model.optimizer.variables]
    return sorted(str(each.numpy().tolist()) for each in variables)


hvd.init()
for path in [*HERE.glob("*.keras"), *HERE.glob("../../0.1/python/*.keras")]:
    assert arrays_of(hvd.load_model(path)) == arrays_in(path), path

plain = keras.models.load_model(HERE / "distributed.keras")
assert arrays_of(plain) == arrays_in(HERE / "distributed.keras")

summing = hvd.load_model(HERE / "summing.keras")
before = summing.weights[0].numpy()
for expected in before, before - 0.5 * 2 * (1 + 2 + 3):
    gradient = keras.ops.full((2, 1), hvd.rank() + 1.0)
    summing.optimizer.apply([gradient], summing.weights)
    assert np.allclose(summing.weights[0].numpy(), expected)

table = hvd.ShardedEmbedding(5, 2, name="table")
model = keras.Sequential([keras.Input([], dtype="int32"), table])
model.compile(hvd.DistributedOptimizer(keras.optimizers.SGD(1.0, momentum=0.5)), "mse")
assert hvd.load_checkpoint(HERE / "keras-checkpoint", model=model) == {"epoch": 1}
assert np.array(model(np.arange(5))).tolist() == [[0, 1], [2, 3], [4, 5], [0, 0], [8, 9]]
assert np.concatenate(hvd.allgather_object(model.optimizer.momentums[0].numpy())).sum() == -13
print("all is as released")
