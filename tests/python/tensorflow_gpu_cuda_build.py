"""TensorFlow's own CUDA build on the double. Its devices, streams, allocator and XLA are the real
ones, but no kernel of its own can run, so these tests only copy and call Roundel."""

import ctypes
import os
import re

import numpy as np
import pytest
import roundel
import tensorflow as tf
from roundel import rank, size
from samples import assert_equal, everyones, own
from tensorflow_gpu_setup import ALLOCATIONS, GPUS, NCCL_LAUNCHES, ORDINAL, on_gpu

# isort: split
import roundel.tensorflow as hvd

DELAY_MICROSECONDS = 100_000
SHAPE = (12, 5)

libc = ctypes.CDLL(None)
double = ctypes.CDLL("libcuda.so.1")

MODES = {
    "eager": lambda function: function,
    "graph": tf.function,
    "xla": lambda function: tf.function(function, jit_compile=True),
}
KINDS = {
    "allreduce": (lambda x: hvd.allreduce(x, op=hvd.Sum), lambda xs: xs.sum(0)),
    "broadcast": (lambda x: hvd.broadcast(x, 1), lambda xs: xs[1]),
    "allgather": (lambda x: hvd.allgather(x), np.concatenate),
    "reducescatter": (
        lambda x: hvd.reducescatter(x, op=hvd.Sum),
        lambda xs: np.array_split(xs.sum(0), size())[rank()],
    ),
}
CASES = [(kind, mode) for kind in KINDS for mode in MODES]
each_mode = pytest.mark.parametrize("mode", MODES)


def late(tensor):
    stream = ctypes.c_void_p.in_dll(double, "double_compute_stream")
    double.cudaLaunchHostFunc(stream, libc.usleep, ctypes.c_void_p(DELAY_MICROSECONDS))
    with tf.device("GPU:0"):
        return tf.raw_ops.DeepCopy(x=tensor)


@pytest.mark.xfail(
    "DOUBLE_DROP" in os.environ, reason="dropped", raises=AssertionError, strict=True
)
@pytest.mark.parametrize("kind, mode", CASES)
def test_a_collective_follows_the_compute_stream(kind, mode):
    collective, expected = KINDS[kind]
    step = MODES[mode](collective)
    step(on_gpu(own(SHAPE)))

    # Memory that is reused must not hold the right values already.
    seeds = [10 * CASES.index((kind, mode)) + turn for turn in range(1, 4)]
    results = []
    for seed in seeds:
        tensor = on_gpu(own(SHAPE, seed=seed))
        roundel.barrier(name="together")
        results.append(step(late(tensor)).numpy())
    is_right = np.array_equal(results, [expected(everyones(SHAPE, seed=seed)) for seed in seeds])
    assert all(roundel.allgather_object(is_right))


@each_mode
def test_every_step_reaches_nccl_and_allocates_nothing(mode):
    """A step that XLA replayed from a command buffer would not come to Roundel."""
    cases = [((), np.float32), ((5, 3), np.float16), ((7,), np.int64)]
    step = MODES[mode](lambda tensors: hvd.grouped_allreduce(tensors, op=hvd.Sum))
    allocations = []
    for seed in range(6):
        launches = double.double_count(NCCL_LAUNCHES)
        results = step([on_gpu(own(*case, seed)) for case in cases])
        for (shape, _), result in zip(cases, results):
            assert_equal(result, everyones(shape, seed=seed).sum(0))
        assert double.double_count(NCCL_LAUNCHES) > launches
        allocations.append(double.double_count(ALLOCATIONS))
    assert allocations[-1] == allocations[1]


def test_xla_makes_calls_in_order_even_if_their_results_are_unused():
    @tf.function(jit_compile=True)
    def step(tensor):
        first = hvd.allreduce(tensor, op=hvd.Sum, name="first")
        second = hvd.allgather(tensor, name="second")
        return first if rank() == 0 else second

    inputs = everyones(SHAPE)
    expected = inputs.sum(0) if rank() == 0 else np.concatenate(inputs)
    assert_equal(step(on_gpu(own(SHAPE))), expected)


def test_xla_compiles_a_training_step():
    """It has kernels, so it cannot run."""
    weights = tf.Variable(own(7), name="weights")

    @tf.function(jit_compile=True)
    def step(target):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum((weights - target) ** 2)
        weights.assign_sub(hvd.DistributedGradientTape(tape).gradient(loss, weights))

    text = step.experimental_get_compiler_ir(on_gpu(own(7)))("optimized_hlo", "GPU:0")
    targets = re.findall(r'custom_call_target="roundel_(\w+)"', text)
    assert "GPU" in weights.device
    assert targets == ["drift_turn", "compare_replicas", "collective"]


@each_mode
def test_a_mismatch_is_an_error(mode):
    with pytest.raises(tf.errors.OpError, match=r"uneven.*shape"):
        MODES[mode](lambda x: hvd.allreduce(x, name="uneven"))(on_gpu(own(3 + rank()))).numpy()


@pytest.mark.last
def test_no_other_device_has_a_context():
    assert [i for i in range(len(GPUS)) if double.double_has_context(i)] == [ORDINAL]
