"""Usage: released_job.py PROGRAM... -- MODULE...

A rank that runs the programs in turn, and then lists those modules in listing.json. One process
does it all, since a framework takes long to import.
"""

import json
import runpy
import sys
from pathlib import Path
from unittest import mock

import roundel
from api_listing import Listing

# Listing roundel.ray and roundel.spark calls nothing in these.
SCHEDULERS = ["ray", "ray.util.scheduling_strategies", "pyspark", "py4j.protocol"]


def results_of(module):
    """Of the functions that give a framework's object with more methods."""
    if module == "roundel.torch":
        import torch

        return {"DistributedOptimizer": torch.optim.SGD([torch.zeros(1)], 1)}
    if module == "roundel.tensorflow":
        import tensorflow as tf

        return {
            "DistributedGradientTape": tf.GradientTape(),
            "DistributedOptimizer": tf.compat.v1.train.GradientDescentOptimizer(1),
        }
    if module == "roundel.keras":
        import keras

        return {"DistributedOptimizer": keras.optimizers.SGD()}
    return {}


def list_api(modules):
    if "roundel.ray" in modules:
        sys.modules.update(dict.fromkeys(SCHEDULERS, mock.Mock()))
    listing = Listing("roundel")
    for module in modules:
        listing.add_module(module)
        for name, argument in results_of(module).items():
            result = getattr(sys.modules[module], name)(argument)
            listing.add_result(f"{module}.{name}", result)
    return {"lines": listing.lines, "flaws": listing.flaws}


if __name__ == "__main__":
    divide = sys.argv.index("--")
    for program in sys.argv[1:divide]:
        runpy.run_path(program, run_name="__main__")
    roundel.init()
    if roundel.rank() == 0:
        Path("listing.json").write_text(json.dumps(list_api(sys.argv[divide + 1 :])))
    roundel.barrier(name="listed")
