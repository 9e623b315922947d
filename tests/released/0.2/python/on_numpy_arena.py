"""A program of release 0.2: an all-reduce in the arena."""

import numpy as np
import roundel

roundel.init()
values = roundel.arena_zeros((100, 1000), np.float32)
expected = np.arange(values.size).reshape(values.shape)
values += expected + roundel.rank()
roundel.allreduce(values, op=roundel.Sum, out=values)
assert np.array_equal(values, 3 * expected + 3)
print("all is as released")
