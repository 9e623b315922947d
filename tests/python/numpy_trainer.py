"""Logistic regression, which ends with the same kind of line as examples/elastic_trainer.c."""

import zlib

import numpy as np
import roundel

STEPS, BATCH, FEATURES = 1000, 32, 24

roundel.init()
random = np.random.default_rng(roundel.rank())
truth = np.arange(FEATURES) % 7 - 3
weights = roundel.broadcast(random.normal(size=FEATURES), root_rank=0)

for _ in range(STEPS):
    features = random.normal(size=(BATCH, FEATURES))
    errors = 1 / (1 + np.exp(-features @ weights)) - (features @ truth > 0)
    weights -= roundel.allreduce(errors @ features / BATCH, name="gradient")

features = random.normal(size=(1000, FEATURES))
accuracy = roundel.allreduce(np.mean((features @ weights > 0) == (features @ truth > 0)))
print(
    f"step {STEPS} accuracy {accuracy:.3f} weights {zlib.crc32(weights):08x} ranks {roundel.size()}"
)
