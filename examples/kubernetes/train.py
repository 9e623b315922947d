"""Fits a linear model, as a program for each of the manifests beside it."""

import os
import signal
import sys

import numpy as np
import roundel

STEPS = 500
BATCH = 64
TRUE_WEIGHTS = np.arange(8.0)
FOLDER = os.environ.get("STATE_FOLDER")

# A container's first process ignores SIGTERM unless it has a handler, and `run` has one only while
# it runs. Without this, a pod that waits in init() would stay for its whole grace period.
signal.signal(signal.SIGTERM, lambda *_: sys.exit(os.EX_TEMPFAIL))
roundel.init()


@roundel.elastic.run
def train(state: roundel.elastic.ObjectState) -> None:
    print(f"rank {roundel.rank()} of {roundel.size()}, from step {state.step}")
    while state.step < STEPS:
        batch = np.random.default_rng(state.step).normal(size=(BATCH, len(TRUE_WEIGHTS)))
        inputs = batch[roundel.rank() :: roundel.size()]
        gradient = inputs.T @ (inputs @ state.weights - inputs @ TRUE_WEIGHTS) / BATCH
        state.weights -= 0.1 * roundel.allreduce(gradient, op=roundel.Sum)
        state.step += 1
        state.commit()

    if roundel.rank() == 0:
        print("weights:", state.weights.round(3))
        if FOLDER:
            np.save(os.path.join(FOLDER, "weights.npy"), state.weights)
    # The first pod to exit with 0 completes an elastic Job, so none may before the model is saved.
    roundel.barrier()


state = roundel.elastic.ObjectState(weights=np.zeros_like(TRUE_WEIGHTS), step=0)
if FOLDER:
    state.persist(FOLDER)
train(state)
