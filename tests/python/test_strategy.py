"""Programs in the shapes that TensorFlow's guides teach, compared with the default strategy."""

import numpy as np
import pytest
import roundel
import roundel.tensorflow as hvd
import tensorflow as tf
from keras_models import IS_KERAS_3, keras
from one_process import (
    ROWS,
    TOLERANCE,
    assert_same_logs,
    assert_same_weights,
    classifier,
    compare_fits,
    compiled,
    network,
    rows,
    validation_rows,
)
from roundel import rank, size
from samples import assert_close, assert_equal, everyones, own

pytestmark = [pytest.mark.keras_on_tensorflow, pytest.mark.one_line]
slow = pytest.mark.slow_keras
needs_keras_3 = pytest.mark.skipif(not IS_KERAS_3, reason="it needs Keras 3")
Dataset, ReduceOp, Aggregation = tf.data.Dataset, tf.distribute.ReduceOp, tf.VariableAggregation
BATCH = 101


@pytest.fixture
def strategy():
    tf.random.set_seed(None)
    return hvd.Strategy()


def custom_loop(strategy, seed, optimizer, loop, distribute=None):
    """As in the tutorial on custom training. The last batch has one row."""
    with strategy.scope():
        model, optimizer = network(seed), optimizer()
        accuracy, hits = keras.metrics.BinaryAccuracy(), keras.metrics.TruePositives()
        loss_object = keras.losses.BinaryCrossentropy(reduction="none")

    def step(inputs):
        x, y = inputs
        with tf.GradientTape() as tape:
            predicted = model(x, training=True)
            loss = tf.nn.compute_average_loss(loss_object(y, predicted), global_batch_size=BATCH)
            loss += tf.nn.scale_regularization_loss(tf.add_n(model.losses))
            scaled = optimizer.scale_loss(loss) if IS_KERAS_3 else loss
        gradients = tape.gradient(scaled, model.trainable_variables)
        optimizer.apply_gradients(zip(gradients, model.trainable_variables))
        accuracy.update_state(y, predicted)
        hits.update_state(y, predicted)
        return loss

    def distributed_step(inputs):
        return strategy.reduce(ReduceOp.SUM, strategy.run(step, args=(inputs,)), axis=None)

    dataset = Dataset.from_tensor_slices(rows()).shuffle(ROWS, seed=5).batch(BATCH)
    dataset = (distribute or type(strategy).experimental_distribute_dataset)(strategy, dataset)
    epoch, logs = loop(distributed_step), {}
    for number in range(2):
        logs[f"loss {number}"] = float(epoch(dataset))
        logs[f"accuracy {number}"], logs[f"hits {number}"] = accuracy.result(), hits.result()
        accuracy.reset_state()
    return model, logs


def over_batches(step):
    step = tf.function(step)
    return lambda dataset: sum(map(step, dataset))


def eagerly(step):
    return lambda dataset: sum(map(step, dataset))


def within_a_function(step):
    @tf.function
    def epoch(dataset):
        total = 0.0
        for each in dataset:
            total += step(each)
        return total

    return epoch


def with_an_iterator(step):
    @tf.function
    def steps(iterator):
        total = 0.0
        for _ in tf.range(5):
            optional = iterator.get_next_as_optional()
            if not optional.has_value():
                break
            total += step(optional.get_value())
        return total

    return lambda dataset: steps(iter(dataset))


def clipping():
    return keras.optimizers.Adam(0.01, global_clipnorm=0.05)


def scaling():
    return keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.1, clipvalue=0.05), 8.0, 2)


@pytest.mark.parametrize(
    "loop, optimizer",
    [
        pytest.param(over_batches, clipping, marks=[pytest.mark.two_ranks, pytest.mark.tf_keras]),
        pytest.param(over_batches, scaling, marks=[slow, needs_keras_3]),
        *(
            pytest.param(each, clipping, marks=slow)
            for each in (eagerly, within_a_function, with_an_iterator)
        ),
    ],
)
def test_a_custom_loop_matches_the_default_strategy(strategy, loop, optimizer):
    model, found = custom_loop(strategy, 10 * rank(), optimizer, loop)
    reference, expected = custom_loop(tf.distribute.get_strategy(), 0, optimizer, loop)
    assert_same_logs(found, expected)
    assert_same_weights(model, reference)


@slow
def test_each_replica_may_make_its_own_input(strategy):
    def from_function(strategy, _):
        def make(context):
            x, y = (np.array_split(each, [BATCH, 2 * BATCH]) for each in rows())
            parts = [
                tuple(
                    np.array_split(each, context.num_input_pipelines)[context.input_pipeline_id]
                    for each in batch
                )
                for batch in zip(x, y)
            ]
            spec = tf.TensorSpec([None, 5]), tf.TensorSpec([None, 1])
            return Dataset.from_generator(
                lambda: (p for p in parts if len(p[0])), output_signature=spec
            )

        return strategy.distribute_datasets_from_function(make)

    model, found = custom_loop(strategy, rank(), clipping, over_batches, from_function)
    default = tf.distribute.get_strategy()
    reference, expected = custom_loop(default, 0, clipping, over_batches, from_function)
    assert_same_logs(found, expected)
    assert_same_weights(model, reference)


def test_reduce_gather_and_the_replica_context(strategy):
    assert strategy.num_replicas_in_sync == size()
    assert strategy.cluster_resolver.task_id == rank()
    values = strategy.experimental_distribute_values_from_function(
        lambda context: tf.constant(everyones((2, 3))[context.replica_id_in_sync_group])
    )
    all_values = everyones((2, 3))
    assert_equal(strategy.experimental_local_results(values)[0], own((2, 3)))
    assert_equal(strategy.reduce("SUM", values, axis=None), all_values.sum(0))
    assert_close(strategy.reduce("MEAN", values, axis=0), all_values.mean((0, 1)))
    assert_equal(strategy.gather(values, axis=1), np.concatenate(all_values, 1))
    assert_close(
        strategy.reduce("MEAN", tf.ones(rank()) * rank(), axis=0),
        np.average(range(size()), None, range(size())),
    )

    @tf.function
    def within(values):
        context = tf.distribute.get_replica_context()
        with tf.GradientTape() as tape:
            tape.watch(values)
            total = context.all_reduce(ReduceOp.SUM, {"values": values})["values"]
            loss = tf.reduce_sum(total) * tf.cast(context.replica_id_in_sync_group, tf.float32)
        return total, context.all_gather(values, 0), tape.gradient(loss, values)

    total, gathered, gradient = strategy.run(within, (values,))
    assert_equal(total, all_values.sum(0))
    assert_equal(gathered, np.concatenate(all_values))
    assert_equal(gradient, np.full((2, 3), sum(range(size()))))


@pytest.mark.parametrize(
    "when", [tf.VariableSynchronization.ON_WRITE, tf.VariableSynchronization.ON_READ]
)
def test_variables_start_from_the_first_replica_and_follow_their_aggregation(strategy, when):
    with strategy.scope():
        first = tf.Variable(own(3))
        total, mean = (
            tf.Variable(0.0, False, synchronization=when, aggregation=each)
            for each in (Aggregation.SUM, Aggregation.MEAN)
        )
        chosen = tf.Variable(0.0, False, aggregation=Aggregation.ONLY_FIRST_REPLICA)

    @tf.function
    def step():
        for each in total, mean, chosen:
            each.assign_add(tf.constant(rank() + 1.0))

    strategy.run(step)
    numbers = np.arange(1, size() + 1)
    assert_equal(first.numpy(), everyones(3)[0])
    assert_close(
        [each.numpy() for each in (total, mean, chosen)], [numbers.sum(), numbers.mean(), 1]
    )


@slow
def test_an_unseeded_shuffle_gives_each_row_to_one_replica(strategy):
    def generated():
        return Dataset.from_generator(lambda: np.random.permutation(ROWS), tf.int64, [])

    for source in Dataset.range(ROWS), generated():
        dataset = strategy.experimental_distribute_dataset(source.shuffle(ROWS).batch(50))
        epochs = [np.concatenate([strategy.gather(e, 0) for e in dataset]) for _ in range(2)]
        assert_equal(np.sort(epochs), [np.arange(ROWS)] * 2)
        assert not np.array_equal(*epochs)


@slow
def test_a_workers_own_shard_has_global_batches(strategy):
    dataset = Dataset.range(ROWS).shard(size(), rank()).batch(4 * size())
    batches = [
        strategy.gather(each, 0) for each in strategy.experimental_distribute_dataset(dataset)
    ]
    assert len(batches[0]) == 4 * size()
    assert_equal(np.sort(np.concatenate(batches)), np.arange(ROWS))


@slow
def test_a_checkpoint_and_a_saved_model_open_without_the_strategy(strategy, tmp_path):
    model, _ = custom_loop(strategy, rank(), clipping, over_batches)
    x, other = rows()[0], network(7)
    tf.train.Checkpoint(model=other).restore(tf.train.Checkpoint(model=model).save(tmp_path / "c"))
    assert_close(other(x), model(x))
    model.export(str(tmp_path / "served"))
    served = tf.saved_model.load(str(tmp_path / "served"))
    assert_close(served.serve(x), model(x))


@needs_keras_3
@pytest.mark.two_ranks
def test_fit_under_the_scope_matches_the_default_strategy(strategy):
    with strategy.scope():
        model = classifier(10 * rank())
    models = model, classifier(0)
    dataset = Dataset.from_tensor_slices(rows()).batch(BATCH)
    compare_fits(
        lambda: {"x": dataset}, models=models, validation_data=validation_rows(), shuffle=False
    )
    assert_same_logs(*(each.get_metrics_result() for each in models))
    x = rows()[0]
    assert_close(*(each.predict(x, verbose=0) for each in models), TOLERANCE)


@slow
@needs_keras_3
def test_fit_may_be_within_the_scope_and_take_a_distributed_data_set(strategy, tmp_path):
    dataset = Dataset.from_tensor_slices(rows()).batch(32)
    given = iter([strategy.experimental_distribute_dataset(dataset), dataset])
    with strategy.scope():
        model = compiled(network(rank()), clipping())
        checkpoint = keras.callbacks.ModelCheckpoint(tmp_path / "model.keras")
        model.fit(next(given), epochs=2, verbose=0, shuffle=False, callbacks=[checkpoint])
    reference = compiled(network(0), clipping())
    reference.fit(next(given), epochs=2, verbose=0, shuffle=False)
    assert_same_weights(model, reference)
    assert roundel.allgather_object((tmp_path / "model.keras").exists()) == [True] + [False] * (
        size() - 1
    )


SCALED_LOSSES = {
    "keras": lambda model, x, y: model.compute_loss(x, y, model(x)),
    "average": lambda model, x, y: tf.nn.compute_average_loss(tf.square(model(x) - y)),
    "global size": lambda model, x, y: tf.nn.compute_average_loss(
        tf.square(model(x) - y), global_batch_size=BATCH
    ),
    "by hand": lambda model, x, y: tf.reduce_sum(tf.square(model(x) - y)) / BATCH,
}


@slow
@needs_keras_3
@pytest.mark.parametrize("name", SCALED_LOSSES)
def test_a_step_of_ones_own_scales_its_loss_as_under_any_strategy(strategy, name):
    class Own(keras.Model):
        def train_step(self, batch):
            with tf.GradientTape() as tape:
                loss = SCALED_LOSSES[name](self, *batch)
            self.optimizer.apply(
                tape.gradient(loss, self.trainable_weights), self.trainable_weights
            )
            return {}

    with strategy.scope():
        model = compiled(network(rank(), kind=Own))
    reference = compiled(network(0, kind=Own))
    count, batch = (60 * size(), 20 * size()) if name == "by hand" else (ROWS, BATCH)
    for each in model, reference:
        each.fit(*rows(count), batch, epochs=2, verbose=0, shuffle=False)
    assert_same_weights(model, reference)


@slow
@needs_keras_3
def test_within_fit_callbacks_see_all_replicas_and_a_replicas_collective_is_refused(strategy):
    def loss(y, predicted):
        return y - tf.distribute.get_replica_context().all_reduce("MEAN", predicted)

    seen = []
    note = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: seen.append(
            (strategy.num_replicas_in_sync, strategy.extended.should_checkpoint)
        )
    )
    with strategy.scope():
        models = compiled(network(0)), compiled(network(0), loss=loss)
    models[0].fit(*rows(), verbose=0, callbacks=[note])
    assert seen == [(size(), rank() == 0)]
    with pytest.raises(ValueError, match=r"all_reduce\(\) cannot be used within fit"):
        models[1].fit(*rows(), verbose=0)


@pytest.mark.tf_keras
@pytest.mark.skipif(IS_KERAS_3, reason="it is about Keras 2")
def test_fit_of_keras_2_is_refused_by_name(strategy):
    with strategy.scope():
        model = compiled(network(0))
    with pytest.raises(ValueError, match="under Roundel's Strategy, need Keras 3"):
        model.fit(*rows())
