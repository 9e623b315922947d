"""A program of release 0.2: it resumes from a state that the release stored."""

import shutil
from pathlib import Path

import numpy as np
import roundel

roundel.init()
if roundel.rank() == 0:
    shutil.copytree(Path(__file__).parent / "object-state", "object-state")
roundel.barrier()
state = roundel.elastic.ObjectState(weights=np.zeros(3), step=0)
state.persist("object-state")


@roundel.elastic.run
def train(state):
    assert (state.weights.tolist(), state.step) == ([0.5, 1.5, 2.5], 7)
    state.step += 1
    state.commit()


train(state)
saved = state.get_saved()
state.step = 0
state.set_saved(saved)
assert state.step == 8
print("all is as released")
