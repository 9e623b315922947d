"""TensorFlow's kernels for a GPU. Every rank runs these, on a real GPU or on the double."""

import os
import threading

import numpy as np
import pytest
import roundel
import tensorflow as tf
from modes import eager, graph, session, xla
from roundel import rank, size
from samples import assert_close, assert_equal, everyones, own, ragged, sample
from tensorflow.python.framework import kernels
from tensorflow_gpu_setup import (
    ALLOCATIONS,
    GPUS,
    HOST_WAITS,
    NCCL_LAUNCHES,
    ORDINAL,
    PLUGIN,
    double,
    late,
    on_gpu,
)

# isort: split
import roundel.tensorflow as hvd

THROUGH_HOST = "TEST_THROUGH_HOST" in os.environ
# XLA cannot compile for the double.
each_mode = pytest.mark.parametrize("run", [eager, graph, session, *([] if PLUGIN else [xla])])
each_mode_but_xla = pytest.mark.parametrize("run", [eager, graph, session])
on_the_double = pytest.mark.skipif(not PLUGIN, reason="only the double counts calls")
guards_fences = pytest.mark.xfail(
    os.environ.get("DOUBLE_DROP") == "fences", reason="dropped", raises=AssertionError, strict=True
)

DTYPES = [tf.int8, tf.uint8, tf.int16, tf.uint16, tf.int32, tf.uint32, tf.int64, tf.uint64]
DTYPES += [tf.float16, tf.bfloat16, tf.float32, tf.float64]
ROWS = 4
WORKSPACE_BYTES = 64 << 20


@pytest.fixture(autouse=True, scope="module")
def first_scratch_bytes():
    """What Roundel itself allocates for the first batch. That batch also sets up NCCL, which takes
    so long that no input would be late any more."""
    before = roundel.counters()["scratch_bytes"]
    hvd.grouped_allreduce([on_gpu(own(3)), on_gpu(own(5))], name="first")
    return roundel.counters()["scratch_bytes"] - before


def test_the_kernels_have_their_tensors_where_they_can_be_reached():
    found = kernels.get_registered_kernels_for_op("RoundelAllreduce").kernel
    [on_host] = [list(each.host_memory_arg) for each in found if each.device_type == "GPU"]
    assert on_host == (["tensors", "results"] if THROUGH_HOST else [])


@each_mode
def test_every_dtype_and_awkward_shape_in_one_group(run):
    cases = [(shape, dtype) for shape in [(), (0, 2), (5, 3)] for dtype in DTYPES]

    def reduce():
        tensors = [on_gpu(own(shape, dtype.as_numpy_dtype)) for shape, dtype in cases]
        return hvd.grouped_allreduce(tensors, op=hvd.Sum)

    for (shape, _), result in zip(cases, run(reduce)):
        assert_equal(result, everyones(shape).sum(0))


@each_mode
def test_a_large_average_leaves_its_input_alone(run):
    def reduce():
        tensor = on_gpu(own(300_000))
        return hvd.allreduce(tensor), tensor

    result, kept = run(reduce)
    assert_close(result, everyones(300_000).mean(0))
    assert_equal(kept, own(300_000))


@each_mode_but_xla
def test_ranks_give_different_numbers_of_rows(run):
    def exchange():
        rows = on_gpu(ragged((2,))[rank()])
        dealt = on_gpu(own((sum(range(size())), 2)))
        return hvd.allgather(rows), hvd.alltoall(dealt, splits=list(range(size())))

    gathered, (received, splits) = run(exchange)
    start = sum(range(rank()))
    all_dealt = everyones((sum(range(size())), 2))
    assert_equal(gathered, np.concatenate(ragged((2,))))
    assert_equal(received, all_dealt[:, start : start + rank()].reshape(-1, 2))
    assert_equal(splits, [rank()] * size())


@each_mode_but_xla
def test_sparse_rows_come_back_once_each(run):
    def reduce():
        indices = tf.constant([rank(), 7], tf.int64)
        slices = tf.IndexedSlices(on_gpu(own((2, 5))), indices, tf.constant([9, 5]))
        total = hvd.allreduce(slices, op=hvd.Sum)
        return total.indices, total.values

    indices, values = run(reduce)
    rows = everyones((2, 5))
    assert_equal(indices, [*range(size()), 7])
    assert_equal(values, [*rows[:, 0], rows[:, 1].sum(0)])


def sparse_sum(values):
    indices = tf.range(size() * ROWS, dtype=tf.int64)
    return hvd.allreduce(tf.IndexedSlices(values, indices, tf.constant([99, 5])), op=hvd.Sum).values


def share(rows):
    return rows[..., rank() * ROWS : (rank() + 1) * ROWS, :]


# Each collective, and what it gives for all ranks' inputs.
KINDS = {
    "allreduce": (lambda x: hvd.allreduce(x, op=hvd.Sum), lambda xs: xs.sum(0)),
    "broadcast": (lambda x: hvd.broadcast(x, 1), lambda xs: xs[1]),
    "allgather": (hvd.allgather, np.concatenate),
    "reducescatter": (lambda x: hvd.reducescatter(x, op=hvd.Sum), lambda xs: share(xs.sum(0))),
    "alltoall": (hvd.alltoall, lambda xs: np.concatenate(share(xs))),
    "sparse": (sparse_sum, lambda xs: xs.sum(0)),
}


# In eager mode, TensorFlow waits for its stream to copy sparse indices, so no values can be late.
LATE_CASES = [(kind, mode) for kind in KINDS for mode in ("eager", "graph")]
LATE_CASES.remove(("sparse", "eager"))


@guards_fences
@pytest.mark.parametrize("kind, mode", LATE_CASES)
def test_a_collective_follows_a_late_input(kind, mode):
    collective, expected = KINDS[kind]
    shape = (size() * ROWS, 5)
    # Memory that is reused must not hold the right values already.
    seeds = [10 * LATE_CASES.index((kind, mode)) + turn for turn in range(1, 4)]

    def step(tensor):
        return collective(late(tensor))

    step = tf.function(step) if mode == "graph" else step
    results = []
    for seed in seeds:
        tensor = on_gpu(own(shape, seed=seed))
        roundel.barrier(name="together")
        results.append(step(tensor))
    assert "GPU" in results[0].device
    # A broadcast's root may be right without any ordering, so all ranks share one verdict.
    is_right = np.array_equal(results, [expected(everyones(shape, seed=seed)) for seed in seeds])
    assert all(roundel.allgather_object(is_right))


def test_a_result_follows_the_kernels_that_had_its_memory():
    """Rank 0's result is allocated when the others come, just after it has freed memory of that
    size which its stream is still going to write."""
    shape = (50_000,)
    tensor, other = on_gpu(own(shape)), on_gpu(np.zeros(size() * shape[0], np.float32))
    results = []
    gathering = threading.Thread(target=lambda: results.append(hvd.allgather(tensor, name="rows")))
    if rank() == 0:
        gathering.start()
        # Nothing tells when it has been submitted, and a wait that is too short fails no test.
        gathering.join(0.3)
        late(other)
    roundel.barrier(name="freed")
    if rank() != 0:
        gathering.start()
    gathering.join()
    assert_equal(results[0], everyones(shape).reshape(-1))


@pytest.mark.parametrize("run", [eager, graph])
@pytest.mark.parametrize(
    "kind", ["allreduce", "broadcast", "allgather", "reducescatter", "alltoall"]
)
def test_gradients(kind, run):
    collective, forward = KINDS[kind]
    shape = (size() * ROWS, 5)
    weights = everyones(forward(everyones(shape)).shape, seed=1)
    expected = {
        "allreduce": lambda: weights.sum(0),
        "broadcast": lambda: weights.mean(0) * (rank() == 1),
        "allgather": lambda: np.split(weights.mean(0), size())[rank()],
        "reducescatter": lambda: np.concatenate(weights) * size(),
        "alltoall": lambda: np.concatenate(share(weights)),
    }[kind]()

    def gradient():
        tensor = on_gpu(own(shape))
        with tf.GradientTape() as tape:
            tape.watch(tensor)
            loss = tf.reduce_sum(collective(tensor) * weights[rank()])
        return tape.gradient(loss, tensor)

    assert_close(run(gradient), expected)


@pytest.mark.parametrize("jit_compile", [False] if PLUGIN else [False, True])
def test_training_gives_what_one_process_would(jit_compile):
    with tf.device("GPU:0"):
        weights = tf.Variable(own(7, seed=2), name="weights")
    hvd.broadcast_variables([weights], root_rank=2)

    @tf.function(jit_compile=jit_compile)
    def step(target):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum((weights - target) ** 2)
        gradient = hvd.DistributedGradientTape(tape).gradient(loss, weights)
        weights.assign(weights - 0.25 * gradient)

    expected = sample(2, 7, seed=2)
    for seed in range(3, 6):
        step(on_gpu(own(7, seed=seed)))
        expected = (expected + everyones(7, seed=seed).mean(0)) / 2
    assert "GPU" in weights.device
    assert_close(weights.numpy(), expected)


@each_mode
def test_a_ranks_place(run):
    assert run(lambda: [hvd.rank_op(), hvd.size_op()]) == [rank(), size()]


def test_a_rank_that_has_joined_adds_nothing():
    totals = [hvd.allreduce(on_gpu(own(9)), op=hvd.Sum, name=f"{i}") for i in range(rank())]
    assert hvd.join() == size() - 1
    for i, total in enumerate(totals):
        assert_equal(total, everyones(9)[i + 1 :].sum(0))


def test_a_process_set(ends):
    if ends.included():
        total = hvd.allreduce(on_gpu(own(9)), op=hvd.Sum, process_set=ends, name="ends")
        assert_equal(total, everyones(9)[[0, -1]].sum(0))


def test_a_mismatch_is_an_error_and_the_job_goes_on():
    with pytest.raises(tf.errors.FailedPreconditionError, match="shape"):
        hvd.allreduce(on_gpu(own(3 + rank())), name="uneven")
    assert_equal(hvd.allreduce(on_gpu(own(3)), op=hvd.Sum), everyones(3).sum(0))


@on_the_double
def test_steps_on_nccl_neither_wait_on_the_host_nor_allocate():
    tensors = [on_gpu(own((size() * ROWS, 5), seed=seed)) for seed in range(8)]

    @tf.function
    def step():
        dense = [
            collective(tensors[0]) for kind, (collective, _) in KINDS.items() if kind != "sparse"
        ]
        return dense, hvd.grouped_allreduce(tensors)

    def counts():
        return [double.double_count(each) for each in (NCCL_LAUNCHES, HOST_WAITS, ALLOCATIONS)]

    step()
    launches, *others = counts()
    for _ in range(5):
        step()
    assert counts()[0] >= launches + 5
    assert counts()[1:] == others


@on_the_double
def test_on_nccl_the_one_workspace_is_tensorflows(first_scratch_bytes):
    taken = tf.config.experimental.get_memory_info("GPU:0")["current"]
    assert WORKSPACE_BYTES <= taken < 2 * WORKSPACE_BYTES
    assert first_scratch_bytes < WORKSPACE_BYTES


@on_the_double
@pytest.mark.last
def test_no_other_device_has_a_context():
    assert [i for i in range(len(GPUS)) if double.double_has_context(i)] == [ORDINAL]
