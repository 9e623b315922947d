"""The guide's elastic program, as release 0.2 printed it."""

import numpy as np
import roundel

roundel.init()


@roundel.elastic.run
def train(state):
    while state.step < 100:
        state.weights -= 0.1 * roundel.allreduce(state.weights - roundel.rank())
        state.step += 1
        if state.step % 10 == 0:
            state.commit()


train(roundel.elastic.ObjectState(weights=np.zeros(4), step=0))
print("all is as released")
