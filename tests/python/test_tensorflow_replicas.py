"""Keeping TensorFlow's replicas alike outside Keras' fit(), and noticing when they are not."""

import numpy as np
import pytest
import roundel.tensorflow as hvd
import tensorflow as tf
from modes import eager, graph, xla
from roundel import rank, size
from samples import assert_close, assert_equal, assert_same_bits_everywhere, everyones, own, sample

pytestmark = pytest.mark.tensorflow

v1, keras = tf.compat.v1, tf.keras
WAYS = {
    "eager": lambda function: function,
    "graph": tf.function,
    "xla": tf.function(jit_compile=True),
}
each_way = pytest.mark.parametrize("way", WAYS)


def drift(words):
    return pytest.raises((tf.errors.FailedPreconditionError, tf.errors.InternalError), match=words)


def stepper(way, variables, optimizer=None):
    """With a distributed optimizer, or else with a distributed tape."""

    def step():
        with tf.GradientTape() as tape:
            loss = sum(tf.reduce_sum(each**2) * (1 + rank()) for each in variables)
        if optimizer is not None:
            optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables))
            return
        for each, gradient in zip(
            variables, hvd.DistributedGradientTape(tape).gradient(loss, variables)
        ):
            each.assign_sub(1e-3 * gradient)

    return WAYS[way](step)


@each_way
def test_the_first_step_starts_from_rank_0s_weights_and_state(way):
    weight, alone = tf.Variable(own(4)), tf.Variable(sample(0, 4))
    optimizer, plain = (keras.optimizers.SGD(0.01, momentum=0.5) for _ in range(2))
    plain.apply_gradients([(tf.ones(4), alone)])
    if rank() == 0:
        optimizer.apply_gradients([(tf.ones(4), weight)])
    start = alone.numpy()
    stepper(way, [weight], hvd.DistributedOptimizer(optimizer))()

    # Eagerly, the gradient has been taken by the time that the optimizer is called.
    starts = [start if way != "eager" or each == 0 else sample(each, 4) for each in range(size())]
    gradient = np.mean([2 * each * (1 + i) for i, each in enumerate(starts)], 0)
    plain.apply_gradients([(tf.constant(gradient, tf.float32), alone)])
    assert_close(weight.numpy(), alone.numpy())


@each_way
def test_a_tape_allows_horovods_late_broadcast_and_refuses_a_forgotten_one(way):
    remembered, forgotten = tf.Variable(own(4)), tf.Variable(own(4) + rank() // 2 * 9, name="w")
    step = stepper(way, [remembered])
    step()
    hvd.broadcast_variables([remembered], 1)
    step()
    assert_same_bits_everywhere([remembered.numpy()])

    step = stepper(way, [forgotten])
    step()
    with drift(r"'w' on rank 2 differs from rank [01]'s. Broadcast"):
        step()


@each_way
@pytest.mark.parametrize("with_tape", [False, True])
def test_one_element_that_differs_is_found_within_a_rotation(way, with_tape):
    shapes = [(3,)] * 4 + [(), (3000, 5)]
    variables = [tf.Variable(tf.ones(shape), name=f"v{i}") for i, shape in enumerate(shapes)]
    optimizer = None if with_tape else hvd.DistributedOptimizer(keras.optimizers.SGD(1e-3))
    step = stepper(way, variables, optimizer)
    step()
    variables[-1][-1, 2].assign(variables[-1][-1, 2] + 0.01 * (rank() == 1))
    with drift("'v5' on rank 1 differs from rank 0's"):
        for _ in range(40):
            step()


@each_way
def test_a_learning_rate_that_one_rank_sets_is_named_at_once(way):
    optimizer = hvd.DistributedOptimizer(keras.optimizers.SGD(0.25))
    step = stepper(way, [tf.Variable(1.0)], optimizer)
    step()
    optimizer.learning_rate.assign(0.125 if rank() == 2 else 0.25)
    with drift("learning_rate is 0.125 on rank 2, but 0.25 on rank 0"):
        step()


def test_other_settings_are_compared_and_rounding_is_not():
    optimizer = hvd.DistributedOptimizer(keras.optimizers.SGD(clipnorm=1.0 if rank() else None))
    with drift("clipnorm is 1 on rank 1, but nan on rank 0"):
        stepper("graph", [tf.Variable(1.0)], optimizer)()

    weight = tf.Variable([1.0, -3.0])
    step = stepper("graph", [weight])
    step()
    weight.assign(weight * (1 + rank() * 2**-23))
    step()
    weight[0].assign(np.nan if rank() == 1 else 1)
    with drift("on rank 1 differs"):
        step()


def test_local_variables_and_their_slots_are_left_alone():
    # The name of one is a part of the other's.
    local, shared = tf.Variable(own(4), name="w"), tf.Variable(own(4), name="big_w")
    optimizer = keras.optimizers.SGD(0.0, momentum=0.5)
    optimizer.build([local, shared])
    for each in optimizer.momentums:
        each.assign(own(4))
    hvd.DistributedOptimizer(optimizer).register_local_var(local)
    step = stepper("graph", [local, shared], optimizer)
    for _ in range(2):
        step()
    assert_close(local.numpy(), 1.75 * own(4))
    assert_close(shared.numpy(), 1.75 * sample(0, 4))


def test_a_rank_that_has_joined_before_its_first_step_goes_on_after_a_broadcast():
    weight = tf.Variable(tf.ones(2))
    step = stepper("graph", [weight], hvd.DistributedOptimizer(keras.optimizers.SGD(0.01)))
    for _ in range(rank()):
        step()
    hvd.join()
    hvd.broadcast_variables([weight], size() - 1)
    for _ in range(2):
        step()
    assert_same_bits_everywhere([weight.numpy()])


def test_the_check_runs_within_another_tape_and_with_functions_run_eagerly():
    variables = [tf.Variable(1.0) for _ in range(6)]

    def second_derivatives():
        with tf.GradientTape() as outer:
            with hvd.DistributedGradientTape(tf.GradientTape()) as inner:
                loss = sum(each**3 for each in variables) * (1 + rank())
            first = sum(inner.gradient(loss, variables))
        return outer.gradient(first, variables)

    found = [eager(second_derivatives), graph(second_derivatives)]
    tf.config.run_functions_eagerly(True)
    try:
        found.append(graph(second_derivatives))
    finally:
        tf.config.run_functions_eagerly(False)
    assert_close(found, np.full((3, 6), 6 * (1 + rank())))


def test_a_tapes_sum_is_not_summed_again_by_the_optimizer():
    weight = tf.Variable(tf.zeros(4))
    with hvd.DistributedGradientTape(tf.GradientTape(), op=hvd.Sum) as tape:
        loss = tf.reduce_sum(weight * own(4))
    optimizer = hvd.DistributedOptimizer(keras.optimizers.SGD(1.0), op=hvd.Sum)
    optimizer.apply_gradients([(tape.gradient(loss, weight), weight)])
    assert_equal(weight, -everyones(4).sum(0))


@pytest.mark.parametrize("jit_compile", [False, True])
def test_a_training_step_is_saved_and_loaded(tmp_path, jit_compile):
    module = tf.Module()
    module.weight = tf.Variable(tf.ones(2))
    module.step = tf.function(stepper("eager", [module.weight]), jit_compile=jit_compile)
    module.step()
    tf.saved_model.save(module, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    for each in module, loaded:
        each.step()
    assert_equal(loaded.weight, module.weight.numpy())


def run_version_1(build, op, passes=1, start=None):
    """The weight after one step. Its gradient is fed, and is own(4)."""
    with tf.Graph().as_default(), v1.Session() as session:
        weight = v1.Variable(tf.zeros(4) if start is None else start, name="w")
        x = v1.placeholder(tf.float32, [4])
        plain = v1.train.GradientDescentOptimizer(1.0)
        optimizer = hvd.DistributedOptimizer(plain, op=op, backward_passes_per_step=passes)
        update = optimizer.apply_gradients(
            [(build(optimizer, tf.reduce_sum(weight * x), weight, x), weight)]
        )
        session.run(v1.global_variables_initializer())
        session.run(v1.local_variables_initializer())
        for _ in range(passes):
            session.run(update, {x: own(4)})
        return session.run(weight)


GRADIENTS = {
    "own": lambda optimizer, loss, weight, x: tf.gradients(loss, weight)[0],
    "computed": lambda optimizer, loss, weight, x: optimizer.compute_gradients(loss)[0][0],
    "clipped": lambda optimizer, loss, weight, x: tf.clip_by_norm(
        optimizer.compute_gradients(loss, [weight])[0][0], 1e6
    ),
    "behind a collective": lambda optimizer, loss, weight, x: x + 0 * hvd.allreduce(x),
}


@pytest.mark.parametrize("op", [hvd.Average, hvd.Sum], ids=["average", "sum"])
@pytest.mark.parametrize("passes", [1, 2])
@pytest.mark.parametrize("gradient", GRADIENTS)
def test_version_1_apply_gradients_reduces_exactly_once(op, passes, gradient):
    total = passes * everyones(4).sum(0) / (size() if op == hvd.Average else 1)
    assert_close(run_version_1(GRADIENTS[gradient], op, passes), -total)


def test_version_1_reduces_a_mixture_where_it_can_and_refuses_the_rest():
    def mixed(optimizer, loss, weight, x):
        return optimizer.compute_gradients(loss, [weight])[0][0] + x

    assert_close(run_version_1(mixed, hvd.Average), -2 * everyones(4).mean(0))
    with pytest.raises(ValueError, match=r"'w'.*also depends on this rank's data"):
        run_version_1(mixed, hvd.Sum)
    with drift("'w' on rank"):
        run_version_1(GRADIENTS["own"], hvd.Average, start=own(4))


def test_an_eager_version_1_optimizer_reduces_exactly_once():
    weight = tf.Variable(tf.zeros(4))
    optimizer = hvd.DistributedOptimizer(v1.train.GradientDescentOptimizer(1.0), op=hvd.Sum)
    optimizer.apply_gradients([(tf.constant(own(4)), weight)])
    [(gradient, _)] = optimizer.compute_gradients(lambda: tf.reduce_sum(weight * own(4)), [weight])
    optimizer.apply_gradients([(2 * gradient, weight)])
    assert_equal(weight, -3 * everyones(4).sum(0))


@pytest.mark.parametrize("way", ["eager", "graph", "session"])
def test_strings_and_complex_numbers_are_broadcast(way):
    def values(of):
        return [b"\xff\0" * of, [[b"", b"a" * of], [b"b", str(of).encode()]], [of + 2j], of]

    if way == "session":
        with tf.Graph().as_default(), v1.Session() as session:
            variables = [v1.Variable(each) for each in values(rank())]
            session.run(v1.global_variables_initializer())
            session.run(hvd.broadcast_global_variables(1))
            found = session.run(variables)
    else:
        variables = [tf.Variable(each) for each in values(rank())]
        WAYS[way](lambda: hvd.broadcast_variables(variables, 1))()
        found = [each.numpy() for each in variables]
    assert [each if isinstance(each, bytes) else each.tolist() for each in found] == values(1)


@pytest.mark.parametrize("way", ["eager", "graph"])
def test_a_layer_derives_its_state_from_the_variables_that_were_broadcast(way):
    layer, roots = keras.layers.Normalization(), keras.layers.Normalization()
    layer.adapt(own((9, 2)))
    roots.adapt(sample(1, (9, 2)))
    WAYS[way](lambda: hvd.broadcast_variables(layer.variables, 1))()
    assert_equal(layer(tf.ones((1, 2))), roots(tf.ones((1, 2))).numpy())


@pytest.mark.skipif(hasattr(keras, "ops"), reason="Keras 3 does not list it")
def test_a_vocabulary_that_keras_2_lists_as_a_variable_is_broadcast():
    layer = keras.layers.StringLookup()
    layer.adapt([f"word {rank()}"] + ["more"] * 2 * rank())
    hvd.broadcast_variables(layer.variables, 1)
    assert layer.get_vocabulary()[1:] == ["more", "word 1"]


def total(x):
    return hvd.allreduce(x, op=hvd.Sum)


@pytest.mark.parametrize(
    "place",
    [
        lambda x: total(x),
        lambda x: tf.function(total)(x),
        lambda x: tf.cond(x > 0, lambda: total(x), lambda: x),
        lambda x: (
            tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, total(y) / size()), (0, x))[1]
            * size()
        ),
    ],
    ids=["plain", "function", "branch", "loop"],
)
def test_xla_keeps_a_collective_whose_result_a_rank_does_not_use(place):
    def function(x):
        result = place(x)
        return result if rank() == 0 else x

    assert tf.function(function, jit_compile=True)(tf.constant(1.0)) == (1 if rank() else size())
    assert xla(lambda: total(tf.constant(100.0))) == 100 * size()


def test_xla_keeps_the_order_of_calls_to_one_function():
    inner = tf.function(total, jit_compile=True)

    @tf.function(jit_compile=True)
    def outer(first, second, slow):
        nothing = 0 * tf.reduce_sum(tf.tanh(slow @ slow) @ slow)
        return inner(first + (nothing if rank() else 0)), inner(second + (0 if rank() else nothing))

    results = outer(tf.ones(999), 100 * tf.ones(999), tf.ones((300, 300)))
    assert [each[0] for each in results] == [size(), 100 * size()]


@pytest.mark.parametrize("run", [eager, graph])
def test_a_name_within_a_layer_does_not_depend_on_how_many_a_rank_has_built(run):
    class Mixing(keras.layers.Layer):
        def call(self, x):
            with tf.name_scope(self.name):
                return hvd.allreduce(x, name="mean")

    for _ in range(rank()):
        Mixing(), hvd.SyncBatchNormalization()
    layers = [Mixing(), hvd.SyncBatchNormalization(), Mixing(), hvd.SyncBatchNormalization()]
    inputs = [own((2, 3), seed=seed) for seed in range(4)]
    found = run(lambda: [each(tf.constant(x), training=True) for each, x in zip(layers, inputs)])
    for seed in 0, 2:
        assert_close(found[seed], everyones((2, 3), seed=seed).mean(0))
        rows = everyones((2, 3), seed=seed + 1).reshape(-1, 3)
        assert_close(
            found[seed + 1], (inputs[seed + 1] - rows.mean(0)) / np.sqrt(rows.var(0) + 1e-3), 1e-4
        )


def test_gradients_of_inputs_whose_rank_is_unknown():
    @tf.function(input_signature=[tf.TensorSpec(None)])
    def gradients(x):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            results = hvd.alltoall(x), hvd.allgather(x), hvd.reducescatter(x)
        return [tape.gradient(each, x) for each in results]

    for each in gradients(own((size(), 2))):
        assert_equal(each, np.ones((size(), 2)))
