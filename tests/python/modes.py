"""The ways in which TensorFlow runs a function. Each gives NumPy values."""

import pytest
import tensorflow as tf

# With one thread, an op that blocked it would deadlock.
tf.config.threading.set_inter_op_parallelism_threads(1)


def _values(results):
    return tf.nest.map_structure(lambda each: each.numpy(), results)


def eager(function):
    return _values(function())


def graph(function):
    return _values(tf.function(function)())


def xla(function):
    return _values(tf.function(function, jit_compile=True)())


def session(function):
    with tf.Graph().as_default(), tf.compat.v1.Session() as running:
        results = function()
        running.run(tf.compat.v1.global_variables_initializer())
        return running.run(results)


each_mode = pytest.mark.parametrize("run", [eager, graph, session, xla])
each_mode_but_xla = pytest.mark.parametrize("run", [eager, graph, session])
