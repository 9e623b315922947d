"""The guide's elastic program, as release 0.2 printed it, and then a check."""

import tempfile

import numpy as np
import roundel

roundel.init()
state = roundel.elastic.ObjectState(weights=np.zeros(4), step=0)
state.persist(roundel.broadcast_object(tempfile.mkdtemp()))  # Give your job's own folder.


@roundel.elastic.run
def train(state):
    while state.step < 100:
        state.weights += roundel.allreduce(np.ones(4))
        state.step += 1
        state.commit()


train(state)

assert state.weights.tolist() == [100] * 4
print("all is as released")
