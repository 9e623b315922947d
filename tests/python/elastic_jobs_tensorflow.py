"""An elastic job on traced functions, in which rank 0 is killed and replaced."""

import signal
import sys

import numpy as np
import pytest
import roundel.tensorflow as hvd
import tensorflow as tf
from elastic_jobs import await_ranks, gradient, report, signal_self

STEPS, EXAMPLES = 8, 6
IS_COMPILED = sys.argv[1] == "xla"

hvd.init()
weights = tf.Variable(np.full(50, float(hvd.rank())))
state = hvd.elastic.TensorFlowState([weights], step=0)


@tf.function(jit_compile=IS_COMPILED)
def take_step(own):
    weights.assign_add(hvd.allreduce(own, op=hvd.Sum))
    return hvd.allreduce(tf.constant(1), op=hvd.Sum), hvd.size_op(), hvd.rank_op()


gather = tf.function(lambda: hvd.allgather([1.0]), jit_compile=IS_COMPILED)


@hvd.elastic.run
def train(state):
    print(f"from step {state.step}", flush=True)
    while state.step < STEPS:
        if state.step == 3:
            signal_self(signal.SIGKILL, 0)
        if state.step == 5:
            await_ranks(state, 3)
        own = sum(gradient(state.step, each) for each in range(hvd.rank(), EXAMPLES, hvd.size()))
        counted, size, rank = take_step(tf.constant(own))
        assert (counted, size, rank) == (hvd.size(), hvd.size(), hvd.rank())
        if IS_COMPILED and hvd.size() == 2:
            with pytest.raises(tf.errors.InternalError, match="the job has changed"):
                gather()
        else:
            assert len(gather()) == hvd.size()
        state.step += 1
        if state.step % 2 == 0:
            state.commit()


train(state)
expected = sum(gradient(step, each) for step in range(STEPS) for each in range(EXAMPLES))
assert np.array_equal(weights.numpy(), expected)

# In a live group, an error from a kernel is raised, and the group stays usable.
mismatched = tf.function(hvd.allreduce, jit_compile=IS_COMPILED)
with pytest.raises(tf.errors.OpError, match="shape"):
    hvd.elastic.run(lambda state: mismatched(tf.zeros(1 + hvd.rank())))(state)
report([weights.numpy()], size=hvd.size())
