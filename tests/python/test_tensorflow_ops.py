"""The collectives of roundel.tensorflow, their shapes and their gradients."""

import numpy as np
import pytest
import roundel
import roundel.tensorflow as hvd
import tensorflow as tf
from modes import each_mode, each_mode_but_xla, eager, graph, xla
from roundel import rank, size
from samples import assert_close, assert_equal, everyones, own, ragged, sample
from tensorflow.python.framework import kernels

pytestmark = pytest.mark.tensorflow

DTYPES = [tf.int8, tf.uint8, tf.int16, tf.uint16, tf.int32, tf.uint32, tf.int64, tf.uint64]
DTYPES += [tf.float16, tf.bfloat16, tf.float32, tf.float64]


def gradient_of(collective, value, weights):
    """Of this rank's loss, which is the result times the weights."""
    tensor = tf.constant(value)
    with tf.GradientTape() as tape:
        tape.watch(tensor)
        loss = tf.reduce_sum(collective(tensor) * weights)
    return tape.gradient(loss, tensor)


def test_large_tensors_that_ranks_reach_in_opposite_orders():
    """Each op gives up its wait for the other ranks, or they would wait for each other."""
    shapes = {"first": (300, 200), "second": (200, 301)}
    names = sorted(shapes, reverse=rank() % 2 == 1)

    @tf.function
    def reduce():
        return {n: hvd.allreduce(tf.constant(own(shapes[n])), op=hvd.Sum, name=n) for n in names}

    for _ in range(8):
        for name, result in reduce().items():
            assert_equal(result.numpy(), everyones(shapes[name]).sum(0))


@each_mode
def test_every_dtype_and_awkward_shape_in_one_group(run):
    cases = [(shape, dtype) for shape in [(), (0, 2), (5, 3)] for dtype in DTYPES]
    results = run(
        lambda: hvd.grouped_allreduce(
            [tf.constant(own(shape, dtype.as_numpy_dtype)) for shape, dtype in cases], op=hvd.Sum
        )
    )
    for (shape, dtype), result in zip(cases, results):
        assert result.dtype == dtype.as_numpy_dtype
        assert_equal(result, everyones(shape).sum(0))


@each_mode
def test_reductions_and_exact_scales(run):
    references = {hvd.Average: np.mean, hvd.Min: np.min, hvd.Max: np.max, hvd.Product: np.prod}
    scales = {"prescale_factor": 1 / 3, "postscale_factor": 7}
    results = run(lambda: [hvd.allreduce(own(20, "f8"), op=op, **scales) for op in references])
    for reference, result in zip(references.values(), results):
        assert_close(result, reference(everyones(20, "f8") / 3, axis=0) * 7, 1e-14)


@each_mode
def test_an_input_that_is_still_needed_is_spared(run):
    def function():
        tensor = tf.constant(own(1000)) * 2
        return hvd.allreduce(tensor, op=hvd.Sum) - tensor

    assert_equal(run(function), 2 * (everyones(1000).sum(0) - own(1000)))


def test_results_that_are_kept_are_not_overwritten_by_later_steps():
    """From its second run, an op with a shared input takes its output from reused memory."""
    count = 1_200_000
    weights = tf.Variable(own(count))
    step = tf.function(lambda: hvd.allreduce(weights, op=hvd.Sum))
    kept = {}
    for number in range(6):
        kept[number % 4] = number, step()
        weights.assign_add(tf.ones(count))
    total = everyones(count).sum(0)
    for number, result in kept.values():
        assert_equal(result, total + number * size())


@each_mode
@pytest.mark.parametrize("compression", [hvd.Compression.fp16, hvd.Compression.bf16])
def test_compression_halves_the_traffic_and_keeps_the_dtype(run, compression):
    def traffic(way):
        before = hvd.counters()["sent_bytes"]
        tensors = [own(200_000), own(10, "f8"), own(10, "i4")]
        results = run(lambda: hvd.grouped_allreduce(tensors, op=hvd.Sum, compression=way))
        for tensor, result in zip(tensors, results):
            assert result.dtype == tensor.dtype
            assert_equal(result, everyones(tensor.shape).sum(0))
        return hvd.counters()["sent_bytes"] - before

    assert traffic(compression) == pytest.approx(traffic(hvd.Compression.none) / 2, rel=0.01)


def test_a_float16_average_does_not_overflow():
    result = hvd.allreduce(tf.fill([3], 40000.0), compression=hvd.Compression.fp16)
    assert_equal(result, [40000] * 3)


@each_mode
def test_broadcast_allgather_and_reducescatter(run):
    shape = (2 * size() + 1, 3)
    spread, gathered, share = run(
        lambda: (
            hvd.broadcast(own(shape), 1),
            hvd.allgather(own(shape)),
            hvd.reducescatter(own(shape), op=hvd.Sum),
        )
    )
    assert_equal(spread, sample(1, shape))
    assert_equal(gathered, np.concatenate(everyones(shape)))
    assert_equal(share, np.array_split(everyones(shape).sum(0), size())[rank()])


@each_mode_but_xla
def test_gathers_of_different_lengths(run):
    parts = [ragged((2,), "i8"), ragged((3, 1), bool)]
    for each, result in zip(parts, run(lambda: hvd.grouped_allgather([p[rank()] for p in parts]))):
        assert_equal(result, np.concatenate(each))


@each_mode_but_xla
def test_alltoall(run):
    def dealt(sender, receiver):
        return sample(sender, (sender + 2 * receiver, 2), seed=receiver)

    hands = [dealt(rank(), each) for each in range(size())]
    (rows, received), evenly = run(
        lambda: (
            hvd.alltoall(np.concatenate(hands), [len(hand) for hand in hands]),
            hvd.alltoall(own(size())),
        )
    )
    assert_equal(rows, np.concatenate([dealt(each, rank()) for each in range(size())]))
    assert received.dtype == np.int32
    assert_equal(received, [each + 2 * rank() for each in range(size())])
    assert_equal(evenly, everyones(size())[:, rank()])


def own_slices(values=None, dense_shape=(9, 4)):
    values = tf.constant(own((6, 4))) if values is None else values
    shape = None if dense_shape is None else tf.constant(dense_shape)
    return tf.IndexedSlices(values, tf.constant(2 * own(6, "i4")), shape)


def summed_table():
    table = np.zeros((9, 4), np.float32)
    for each in range(size()):
        np.add.at(table, 2 * sample(each, 6, "i4"), sample(each, (6, 4)))
    return table


@each_mode_but_xla
@pytest.mark.parametrize("dense_shape", [(9, 4), None])
def test_indexed_slices_come_back_merged(run, dense_shape):
    def function():
        dense, slices = hvd.grouped_allreduce([own(3), own_slices(dense_shape=dense_shape)])
        return dense, slices.values, slices.indices

    dense, values, indices = run(function)
    assert_close(dense, everyones(3).mean(0))
    assert_equal(indices, np.flatnonzero(summed_table().any(axis=1)))
    assert_close(values, summed_table()[indices] / size())


def test_indexed_slices_under_xla():
    result = xla(lambda: tf.convert_to_tensor(hvd.allreduce(own_slices(), op=hvd.Sum)))
    assert_equal(result, summed_table())


def test_large_indexed_slices_under_xla_send_only_their_rows():
    shape, indices = (70_000, 4), 1000 * np.arange(6) + rank()

    def function():
        slices = tf.IndexedSlices(
            tf.constant(own((6, 4))), tf.constant(indices), tf.constant(shape)
        )
        return hvd.allreduce(slices, op=hvd.Sum).values

    expected = np.zeros(shape, np.float32)
    for each, values in enumerate(everyones((6, 4))):
        expected[indices - rank() + each] = values
    before = hvd.counters()["sent_bytes"]
    assert_equal(xla(function), expected)
    assert hvd.counters()["sent_bytes"] - before < expected.nbytes / 100


def test_shapes_are_inferred():
    @tf.function(input_signature=[tf.TensorSpec([6, None, 5]), tf.TensorSpec(None)])
    def function(known, unknown):
        assert hvd.allreduce(known).shape.as_list() == [6, None, 5]
        assert hvd.broadcast(known, 0).shape.as_list() == [6, None, 5]
        for collective in hvd.allgather, hvd.reducescatter, hvd.alltoall:
            assert collective(known).shape.as_list() == [None, None, 5]
            assert collective(unknown).shape.rank is None
        assert hvd.join().shape == [] and hvd.rank_op().shape == []
        with pytest.raises(ValueError, match="at least rank 1"):
            hvd.allgather(1.0)

    function.get_concrete_function()


@each_mode
def test_gradients_of_sums_broadcasts_gathers_and_scatters(run):
    shape, rows = (2 * size(), 3), 2
    whole = (shape[0] * size(), 3)
    summed, spread, gathered, shared = run(
        lambda: (
            gradient_of(
                lambda x: hvd.allreduce(x, op=hvd.Sum, prescale_factor=2),
                own(shape),
                own(shape, seed=1),
            ),
            gradient_of(lambda x: hvd.broadcast(x, 1), own(shape), own(shape, seed=1)),
            gradient_of(hvd.allgather, own(shape), own(whole, seed=1)),
            gradient_of(hvd.reducescatter, own(shape), own((rows, 3), seed=1)),
        )
    )
    assert_close(summed, 2 * everyones(shape, seed=1).sum(0))
    assert_close(spread, everyones(shape, seed=1).mean(0) * (rank() == 1))
    assert_close(gathered, np.split(everyones(whole, seed=1).mean(0), size())[rank()])
    assert_close(shared, np.concatenate(everyones((rows, 3), seed=1)))


@each_mode
@pytest.mark.parametrize(
    "op, reference",
    [(hvd.Min, tf.reduce_min), (hvd.Max, tf.reduce_max), (hvd.Product, tf.reduce_prod)],
)
def test_gradients_of_other_reductions_match_tensorflows_own(run, op, reference):
    """Ones become zeros, and many values tie."""
    values, weights = everyones(40) - 1, everyones(40, seed=1)
    expected = gradient_of(lambda x: reference(x, 0), values, weights.sum(0))[rank()]
    found = run(
        lambda: gradient_of(lambda x: hvd.allreduce(x, op=op), values[rank()], weights[rank()])
    )
    assert_close(found, expected)


@each_mode_but_xla
def test_gradients_of_ragged_and_sparse_collectives(run):
    parts = ragged((2,))
    whole = np.concatenate(parts).shape
    touched = np.flatnonzero(summed_table().any(axis=1))
    merged = (len(touched), 4)
    gathered, dealt, sparse = run(
        lambda: (
            gradient_of(hvd.allgather, parts[rank()], own(whole, seed=1)),
            gradient_of(hvd.alltoall, own(size()), own(size(), seed=1)),
            gradient_of(
                lambda x: hvd.allreduce(own_slices(x), op=hvd.Sum).values,
                own((6, 4)),
                own(merged, seed=1),
            ),
        )
    )
    start = sum(range(rank()))
    assert_close(gathered, everyones(whole, seed=1).mean(0)[start : start + rank()])
    assert_equal(dealt, everyones(size(), seed=1)[:, rank()])
    assert_equal(
        sparse, everyones(merged, seed=1).sum(0)[np.searchsorted(touched, 2 * own(6, "i4"))]
    )


@each_mode
def test_the_ops_that_tell_a_ranks_place(run, ends):
    number = ends.process_set_id
    facts = run(
        lambda: [
            hvd.rank_op(),
            hvd.local_rank_op(),
            hvd.size_op(),
            hvd.local_size_op(),
            hvd.size_op(number),
            hvd.process_set_included_op(number),
        ]
    )
    assert facts == [rank(), rank(), size(), size(), 2, ends.included()]


@each_mode
def test_a_process_set(run, ends):
    if ends.included():
        assert_equal(
            run(lambda: hvd.allreduce(own(5), process_set=ends)), everyones(5)[[0, -1]].mean(0)
        )


@pytest.mark.parametrize("run", [eager, graph])
def test_join_follows_the_steps_before_it_and_precedes_those_after(run):
    def function():
        steps = [hvd.allreduce(own(4, seed=i), op=hvd.Sum, name=f"step{i}") for i in range(rank())]
        return steps, hvd.join(), hvd.allreduce(own(4), op=hvd.Sum, name="after")

    steps, last, after = run(function)
    for i, result in enumerate(steps):
        assert_equal(result, everyones(4, seed=i)[i + 1 :].sum(0))
    assert last == size() - 1
    assert_equal(after, everyones(4).sum(0))


@pytest.mark.parametrize("run", [graph, xla])
def test_a_result_that_only_rank_0_uses_is_computed_everywhere(run):
    def function():
        total = hvd.allreduce(tf.constant(own(3)), op=hvd.Sum)
        return total if rank() == 0 else tf.zeros(3)

    assert_equal(run(function), everyones(3).sum(0) * (rank() == 0))


def test_ops_overlap_so_that_ranks_may_list_them_in_different_orders():
    """It would hang if one blocked the only thread, or if they ran one after another."""
    assert tf.config.threading.get_inter_op_parallelism_threads() == 1
    order = np.random.default_rng(rank()).permutation(200).tolist()
    before = hvd.counters()["batches"]
    results = graph(
        lambda: [hvd.allreduce(own(9, seed=i), op=hvd.Sum, name=f"t{i}") for i in order]
    )
    assert hvd.counters()["batches"] - before < len(order)
    for i, result in zip(order, results):
        assert_equal(result, everyones(9, seed=i).sum(0))


def test_unnamed_ops_in_nested_functions_branches_and_loops_stay_apart():
    inner = tf.function(lambda x: hvd.allreduce(x, op=hvd.Sum))

    def function():
        first = hvd.allreduce(own(4, seed=1), op=hvd.Sum)
        nested = inner(own(4, seed=2)) + inner(own(4, seed=3))
        branch = tf.cond(
            hvd.size_op() > 1, lambda: hvd.allreduce(own(4), op=hvd.Sum), lambda: first
        )
        looped = tf.zeros(4)
        for i in tf.range(30.0):
            looped += hvd.allreduce(own(4) * i, op=hvd.Sum)
        return first, nested, branch, looped

    sums = [everyones(4, seed=seed).sum(0) for seed in range(4)]
    for result, expected in zip(
        tf.function(function)(), [sums[1], sums[2] + sums[3], sums[0], sums[0] * 435]
    ):
        assert_equal(result, expected)


@pytest.mark.parametrize("name", [None, "same"])
@pytest.mark.parametrize("inner_is_first", [False, True])
def test_one_name_in_a_function_and_in_its_caller_is_never_mispaired(name, inner_is_first):
    """On rank 0, the first one's input takes much longer than the second's."""
    inner = tf.function(lambda x: hvd.allreduce(x, op=hvd.Sum, name=name))
    inner(tf.zeros(4))

    def function():
        slow = tf.constant(own(4, seed=1))
        for _ in tf.range(2000 * (rank() == 0)):
            slow += 0
        calls = [inner, inner.python_function]
        first, second = calls if inner_is_first else calls[::-1]
        return first(slow), second(tf.constant(own(4, seed=2)))

    for seed, result in enumerate(graph(function), 1):
        assert_equal(result, everyones(4, seed=seed).sum(0))


def test_tensorflow_and_numpy_share_one_job():
    if rank() == 0:
        result = roundel.allreduce(own(7), name="shared")
    elif rank() == 1:
        result = graph(lambda: hvd.allreduce(own(7), name="shared"))
    else:
        result = xla(lambda: hvd.allreduce(own(7), name="shared"))
    assert_close(result, everyones(7).mean(0))


@each_mode_but_xla
def test_a_mismatch_is_a_failed_precondition(run):
    with pytest.raises(tf.errors.FailedPreconditionError, match=r'"w": rank 1 .* shape \[4\]'):
        run(lambda: hvd.allreduce(own(3 + (rank() == 1)), name="w"))


def test_a_mismatch_under_xla_is_an_error_too():
    with pytest.raises(tf.errors.OpError, match=r'"w": rank 1 .* shape \[4\]'):
        xla(lambda: hvd.allreduce(own(3 + (rank() == 1)), name="w"))


@pytest.mark.parametrize(
    "error, words, call",
    [
        (TypeError, "'s' has dtype string", lambda: hvd.allreduce(["a"], name="s")),
        (TypeError, "complex64", lambda: hvd.broadcast(own(2, "c8"), 0)),
        (ValueError, "not both", lambda: hvd.allreduce(1.0, average=True, op=hvd.Sum)),
        (NotImplementedError, "IndexedSlices", lambda: hvd.allreduce(own_slices(), op=hvd.Max)),
        (tf.errors.InvalidArgumentError, "root 77", lambda: hvd.broadcast(1.0, 77)),
        (tf.errors.InvalidArgumentError, "splits", lambda: hvd.alltoall(own(3), [9] * size())),
        (tf.errors.InvalidArgumentError, "zero byte", lambda: hvd.allreduce(1.0, name="a\0b")),
        (tf.errors.InvalidArgumentError, "no process set 77", lambda: hvd.size_op(77)),
        (tf.errors.InvalidArgumentError, "32 dimensions", lambda: hvd.allreduce(tf.ones([1] * 40))),
        (
            tf.errors.InvalidArgumentError,
            "one index each",
            lambda: hvd.allreduce(own_slices(tf.ones([5, 4]))),
        ),
        (NotImplementedError, "jit_compile=False", lambda: xla(lambda: hvd.alltoall(own(size())))),
        (NotImplementedError, "jit_compile=False", lambda: xla(hvd.join)),
    ],
)
def test_a_bad_argument_is_named(error, words, call):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize(
    "op",
    ["Allreduce", "Broadcast", "Allgather", "Reducescatter", "Alltoall", "SparseAllreduce", "Join"],
)
def test_each_op_has_a_kernel_for_the_gpu(op):
    found = kernels.get_registered_kernels_for_op(f"Roundel{op}").kernel
    assert {each.device_type for each in found} == {"CPU", "GPU"}


@pytest.mark.parametrize("padding", range(3))
def test_an_error_keeps_the_characters_of_a_long_name_whole(padding):
    name = "x" * padding + "層" * 150
    with pytest.raises(tf.errors.InvalidArgumentError, match=r'over 32 dimensions.*層層"'):
        hvd.allreduce(tf.ones([1] * 33), name=name)
