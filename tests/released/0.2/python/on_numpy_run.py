"""A program of release 0.2: rank 0 starts a second job with roundel.run."""

import numpy as np
import roundel


def weighted_sum(values, *, offset):
    roundel.init()
    own = np.array(values) * (roundel.rank() + offset)
    return roundel.rank(), roundel.allreduce(own, op=roundel.Sum).tolist()


roundel.init()
if roundel.rank() == 0:
    results = roundel.run(weighted_sum, ([1, 10],), {"offset": 1}, np=3)
    assert results == [(rank, [6, 60]) for rank in range(3)]
roundel.barrier()
print("all is as released")
