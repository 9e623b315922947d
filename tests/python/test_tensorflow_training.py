"""Tapes, version 1 optimizers, variables, batch normalisation and data sets."""

import threading

import numpy as np
import pytest
import roundel
import roundel.tensorflow as hvd
import tensorflow as tf
from modes import eager, graph, xla
from roundel import rank, size
from samples import (
    assert_close,
    assert_descended_by_lopsided,
    assert_equal,
    assert_same_bits_everywhere,
    everyones,
    lopsided,
    own,
    sample,
)

pytestmark = pytest.mark.tensorflow

v1 = tf.compat.v1
each_mode = pytest.mark.parametrize("run", [eager, graph, xla])


def weighted_loss(variables):
    """The gradient of variable i is own(its shape, seed=i)."""
    return sum(tf.reduce_sum(each * own(each.shape, seed=i)) for i, each in enumerate(variables))


@each_mode
@pytest.mark.parametrize(
    "options",
    [{}, {"groups": 2}, {"gradient_predivide_factor": 8}, {"compression": hvd.Compression.fp16}],
    ids=str,
)
def test_a_tape_averages(run, options):
    variables = [tf.Variable(tf.ones([n, 3])) for n in range(1, 6)]

    def function():
        with tf.GradientTape() as tape:
            loss = weighted_loss(variables)
        return hvd.DistributedGradientTape(tape, **options).gradient(loss, variables)

    for i, gradient in enumerate(run(function)):
        assert_close(gradient, everyones((i + 1, 3), seed=i).mean(0), 2e-3)


def test_a_tape_may_be_wrapped_first_and_keeps_the_structure_of_its_sources():
    used, unused = tf.Variable(tf.ones(4)), tf.Variable(0.0)
    with hvd.DistributedGradientTape(tf.GradientTape(persistent=True), op=hvd.Sum) as tape:
        loss = weighted_loss([used])
    gradients = tape.gradient(loss, {"used": used, "unused": [unused]})
    assert gradients["unused"] == [None]
    assert_equal(gradients["used"], everyones(4).sum(0))
    assert_equal(tape.gradient(loss, used), everyones(4).sum(0))


def test_an_eager_steps_gradients_are_one_batch_and_named_groups_go_together():
    variables = [tf.Variable(tf.ones(5), name=f"v{i}") for i in range(6)]

    def function(groups=None):
        with tf.GradientTape() as tape:
            loss = weighted_loss(variables)
        return hvd.DistributedGradientTape(tape, groups=groups).gradient(loss, variables)

    before = hvd.counters()["batches"]
    function()
    assert hvd.counters()["batches"] - before == 2, "the gradients, and the drift check"

    traced = tf.function(lambda: function([variables[1:4]])).get_concrete_function().graph
    sizes = [len(op.inputs) for op in traced.get_operations() if op.type == "RoundelAllreduce"]
    assert sorted(sizes) == [1, 1, 1, 3]


def test_reduction_overlaps_the_backward_pass():
    """On rank 0, the backward pass stops between two layers until the later one is reduced."""
    first, last = tf.constant(1.0), tf.constant(1.0)
    gate = tf.queue.FIFOQueue(1, tf.float32, shapes=[])

    @tf.custom_gradient
    def gated(x):
        return tf.identity(x), lambda upstream: upstream * gate.dequeue()

    def function():
        with tf.GradientTape() as tape:
            tape.watch([first, last])
            loss = gated(first * 2) * last
        tape = hvd.DistributedGradientTape(tape, op=hvd.Sum)
        return tape.gradient(loss, [first, last], use_generic_names=True)

    if rank() == 0:
        opener = threading.Thread(target=lambda: gate.enqueue(roundel.broadcast(np.float32(0), 1)))
        opener.start()
        assert_equal(graph(function), [2 * 7 + size() - 1, 2 + size() - 1])
        opener.join()
    else:
        roundel.allreduce(np.float32(1), op=hvd.Sum, name="gradient[1]")
        roundel.broadcast(np.float32(7), 1)
        roundel.allreduce(np.float32(1), op=hvd.Sum, name="gradient[0]")


@each_mode
@pytest.mark.parametrize("as_dense", [False, True])
def test_an_embeddings_gradient_stays_sparse_unless_asked(run, as_dense):
    table = tf.Variable(tf.ones([50, 2]))

    def function():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.gather(table, own(7, "i4") * 3) * own((7, 2)))
        gradient = hvd.DistributedGradientTape(tape, sparse_as_dense=as_dense).gradient(loss, table)
        assert isinstance(gradient, tf.IndexedSlices) == (not as_dense and run is not xla)
        return tf.convert_to_tensor(gradient)

    expected = np.zeros((50, 2))
    for each in range(size()):
        np.add.at(expected, sample(each, 7, "i4") * 3, sample(each, (7, 2)) / size())
    assert_close(run(function), expected)


@each_mode
@pytest.mark.parametrize("scaled", [False, True])
def test_a_partial_tape_keeps_local_gradients(run, scaled):
    layer = tf.keras.layers.Dense(3, use_bias=False)
    layer.build((None, 2))
    variables = [tf.Variable(tf.ones(4)), layer.kernel]

    def function():
        with tf.GradientTape() as tape:
            loss = weighted_loss(variables)
        tape = hvd.PartialDistributedGradientTape(
            tape, local_layers=layer, scale_local_gradients=scaled
        )
        ((_, local),), ((_, shared),) = tape.get_local_and_global_gradients(loss, variables)
        return shared, local

    shared, local = run(function)
    assert_close(shared, everyones(4).mean(0))
    assert_close(local, own((2, 3), seed=1) / (size() if scaled else 1))


@pytest.mark.parametrize("run", [eager, graph])
def test_recompute_grad_around_a_collective(run):
    weight = tf.Variable(tf.ones(4))

    def function():
        block = tf.recompute_grad(lambda x: tf.square(hvd.allreduce(x * weight, op=hvd.Sum)))
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(block(tf.constant(own(4))) + block(tf.constant(own(4, seed=1))))
        return hvd.DistributedGradientTape(tape).gradient(loss, weight)

    assert_close(run(function), sum(2 * everyones(4, seed=seed).sum(0) ** 2 for seed in (0, 1)))


@pytest.mark.parametrize("run", [eager, graph])
def test_a_mismatched_gradient_names_its_variable(run):
    variables = [
        tf.Variable(tf.ones(2), name="fine"),
        tf.Variable(tf.ones(3 + (rank() == 2)), name="odd"),
    ]

    def function():
        with tf.GradientTape() as tape:
            loss = weighted_loss(variables)
        return hvd.DistributedGradientTape(tape).gradient(loss, variables)

    with pytest.raises(tf.errors.FailedPreconditionError, match=r'"odd\[1\]"') as caught:
        run(function)
    assert "rank 2" in caught.value.message


def test_ranks_with_3_5_and_0_steps_of_dense_and_sparse_gradients_join():
    steps = [3, 5, 0] + [1] * (size() - 3)
    dense, table = tf.Variable(tf.zeros(3)), tf.Variable(tf.zeros([9, 2]))

    @tf.function
    def step(weights, indices):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(dense * weights) + tf.reduce_sum(tf.gather(table, indices))
        gradients = hvd.DistributedGradientTape(tape, op=hvd.Sum).gradient(loss, [dense, table])
        dense.assign_add(gradients[0])
        table.scatter_add(gradients[1])

    for i in range(steps[rank()]):
        step(own(3, seed=i), own(4, "i4", seed=i))
    hvd.broadcast_variables([dense, table], hvd.join())

    taken = [(each, i) for each in range(size()) for i in range(steps[each])]
    counts = sum(np.bincount(sample(each, 4, "i4", seed=i), minlength=9) for each, i in taken)
    assert_equal(dense, sum(sample(each, 3, seed=i) for each, i in taken))
    assert_equal(table, np.stack([counts, counts], axis=1))


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function])
def test_variables_are_broadcast_by_position(wrap):
    variables = [tf.Variable(own((2, 3), dtype), name=f"rank{rank()}") for dtype in ("f4", "i8")]
    wrap(lambda: hvd.broadcast_variables(variables, 2))()
    for each in variables:
        assert_equal(each, sample(2, (2, 3)))

    variables[0].assign(own((2, 3)))
    assert_equal(wrap(lambda: hvd.broadcast_(variables[:1], 1))()[0], sample(1, (2, 3)))
    assert_equal(variables[0], sample(1, (2, 3)))


def test_a_variable_that_cannot_be_broadcast_is_named():
    variables = [tf.Variable(1.0), tf.Variable(tf.ones(2 + (rank() == 1)), name="odd")]
    with pytest.raises(tf.errors.FailedPreconditionError, match="variable 'odd'"):
        hvd.broadcast_variables(variables, 0)
    with pytest.raises(RuntimeError, match="broadcast_variables"):
        hvd.broadcast_global_variables(0)


def test_objects():
    assert hvd.broadcast_object_fn(root_rank=1)([rank()]) == [1]
    assert hvd.allgather_object(rank(), session=None, name="ranks") == list(range(size()))


@pytest.mark.parametrize("passes, steps_applied", [(1, 5), (2, 4)])
def test_a_version_1_optimizer_in_a_monitored_session(passes, steps_applied):
    with tf.Graph().as_default():
        weight = v1.Variable(own(4, seed=9))
        step = v1.train.get_or_create_global_step()
        plain = v1.train.GradientDescentOptimizer(0.5)
        optimizer = hvd.DistributedOptimizer(plain, backward_passes_per_step=passes)
        train = optimizer.minimize(weighted_loss([weight]), step)
        with v1.train.MonitoredSession(hooks=[hvd.BroadcastGlobalVariablesHook(1)]) as session:
            for _ in range(5):
                session.run(train)
            final, count = session.run([weight, step])
    assert count == 5
    assert_close(final, sample(1, 4, seed=9) - 0.5 * steps_applied * everyones(4).mean(0))


def test_adasum_combines_the_steps_of_a_version_1_optimizer():
    with tf.Graph().as_default(), v1.Session() as session:
        weight = v1.Variable(tf.zeros(size()))
        optimizer = hvd.DistributedOptimizer(v1.train.AdagradOptimizer(1, 16), op=hvd.Adasum)
        train = optimizer.minimize(3 * weight[rank()])
        session.run(v1.global_variables_initializer())
        session.run(train)
        assert_close(session.run(weight), [-3 / 5] * size())


@pytest.mark.parametrize("run", [eager, graph, xla])
def test_batch_normalisation_sees_the_global_batch(run):
    batches = [sample(each, (2 + each, 3, 4)) + 100 for each in range(size())]
    weights = [sample(each, (2 + each, 3, 4), seed=1) for each in range(size())]

    def outcome(layer, batch, weight):
        batch = tf.constant(batch)
        with tf.GradientTape() as tape:
            tape.watch(batch)
            result = layer(batch, training=True)
            loss = tf.reduce_sum(result * weight)
        return result, tape.gradient(loss, batch)

    plain, shared = tf.keras.layers.BatchNormalization(), hvd.SyncBatchNormalization(name="bn")
    shared.build((None, 3, 4))
    expected = outcome(plain, np.concatenate(batches), np.concatenate(weights))
    start = sum(map(len, batches[: rank()]))
    for found, whole in zip(
        run(lambda: outcome(shared, batches[rank()], weights[rank()])), expected
    ):
        assert_close(found, whole[start : start + len(found)], 2e-3)
    assert_close(shared.moving_variance.numpy(), plain.moving_variance.numpy(), 1e-4)
    assert_same_bits_everywhere([shared.moving_mean.numpy(), shared.moving_variance.numpy()])


def test_shards_cover_a_data_set_once():
    shares = roundel.allgather_object([int(x) for x in hvd.shard(tf.data.Dataset.range(11))])
    assert sorted(x for share in shares for x in share) == list(range(11))
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


def test_sharding_after_an_unseeded_shuffle_is_refused():
    tf.random.set_seed(None)
    hvd.shard(tf.data.Dataset.range(9).shuffle(9, seed=1).batch(2))
    with pytest.raises(ValueError, match="shuffle after shard"):
        hvd.shard(tf.data.Dataset.range(9).shuffle(9).batch(2))


@pytest.mark.parametrize(
    "words, options",
    [
        ("only for op=Average", {"op": hvd.Sum, "gradient_predivide_factor": 2}),
        ("groups is -1", {"groups": -1}),
        ("backward_passes_per_step is 0", {"backward_passes_per_step": 0}),
        ("neither a Keras nor", {"optimizer": "adam"}),
    ],
)
def test_a_bad_option_is_named(words, options):
    with pytest.raises(ValueError, match=words):
        hvd.DistributedOptimizer(**{"optimizer": v1.train.AdamOptimizer()} | options)


@pytest.mark.parametrize("wrap", [lambda step: step, tf.function], ids=["eager", "graph"])
def test_tapes_carry_the_rounding_error_of_int8_from_one_to_the_next(wrap):
    weights = tf.Variable(tf.zeros(200))

    @wrap
    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(weights * lopsided(rank()))
        tape = hvd.DistributedGradientTape(tape, compression=hvd.Compression.int8)
        weights.assign_sub(tape.gradient(loss, [weights])[0])

    for _ in range(40):
        step()
    assert_descended_by_lopsided(weights.numpy(), 40)
