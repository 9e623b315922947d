"""How a distributed model shares out tf.data pipelines."""

import itertools

import numpy as np
import pytest
import roundel
import roundel.keras as hvd
import tensorflow as tf
from keras_models import IS_KERAS_3, keras
from one_process import (
    ROWS,
    TOLERANCE,
    assert_same_logs,
    compare_fits,
    compiled,
    dense,
    pair,
    rows,
    validation_rows,
)
from roundel import rank, size
from samples import assert_close

pytestmark = [
    pytest.mark.one_line,
    pytest.mark.keras_on_tensorflow,
    pytest.mark.skipif(not IS_KERAS_3, reason="distribute() needs Keras 3"),
]
slow = pytest.mark.slow_keras
Dataset, AUTOTUNE = tf.data.Dataset, tf.data.AUTOTUNE


@pytest.fixture(autouse=True)
def no_global_seed():
    tf.random.set_seed(None)


def slices(arrays=None):
    return Dataset.from_tensor_slices(arrays or rows())


def centre(x, y):
    """It mixes the rows of a batch."""
    return x - tf.reduce_mean(x, 0), y


def double(x, y):
    return 2 * x, y


def generated():
    spec = tf.TensorSpec([5]), tf.TensorSpec([1])
    return Dataset.from_generator(lambda: zip(*rows()), output_signature=spec)


def in_a_loop():
    """Tracing these again would give both the last factor."""
    dataset = slices()
    for factor in 2.0, 0.25:
        dataset = dataset.map(lambda x, y: (factor * x, y))  # noqa: B023
    return dataset


PIPELINES = {
    "rows": lambda: slices().shuffle(50, seed=3).map(double, AUTOTUNE).batch(101).prefetch(1),
    "batches": lambda: slices().shuffle(50, seed=3).map(double).batch(32).map(centre),
    "plain": lambda: slices().batch(32, drop_remainder=True),
    "cached": lambda: slices().map(double).cache().shuffle(ROWS, seed=1).batch(50),
    "batches_shuffled": lambda: slices().batch(32).cache().shuffle(7, seed=1).take(5),
    "filtered": lambda: slices().filter(lambda x, y: x[0] > -1).padded_batch(32),
    "zipped": lambda: Dataset.zip(*map(Dataset.from_tensor_slices, rows())).repeat(2).batch(50),
    "shuffled_and_repeated": lambda: slices().shuffle(50, seed=3).repeat(2).batch(64),
    "generated": lambda: generated().shuffle(50, seed=3).batch(32),
    "closures": lambda: in_a_loop().batch(32),
}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("rows", marks=pytest.mark.two_ranks),
        *(pytest.param(each, marks=slow) for each in list(PIPELINES)[1:]),
    ],
)
def test_a_pipeline_gives_the_batches_of_one_process(name):
    models = pair()
    datasets = itertools.cycle([PIPELINES[name](), PIPELINES[name]()])
    validation = slices(validation_rows()).batch(20)
    # A second call goes on with the shuffles' next orders.
    for _ in range(1 + (name in ("batches", "cached", "generated"))):
        compare_fits(
            lambda: {"x": next(datasets)},
            models=models,
            validation_data=validation,
            class_weight={0: 1, 1: 2},
            shuffle=False,
        )
    found, expected = (each.predict(next(datasets), verbose=0) for each in models)
    assert_close(found, expected, TOLERANCE)


@slow
def test_an_endless_pipeline_goes_on_from_epoch_to_epoch():
    datasets = [slices().shuffle(60, seed=2).repeat().map(double).batch(32) for _ in range(2)]
    compare_fits(lambda: {"x": datasets.pop()}, steps_per_epoch=5, epochs=3, shuffle=False)


class Counting(keras.Model):
    """Its input is a row's number. It counts in a metric how often each row comes."""

    def __init__(self):
        super().__init__()
        self.weight = self.add_weight(shape=(), initializer="ones")
        self.seen = Seen()

    def call(self, numbers):
        return numbers * self.weight

    def train_step(self, numbers):
        self.seen.update_state(numbers)
        return {"seen": self.seen.result()}

    test_step = train_step


class Seen(keras.metrics.Metric):
    def __init__(self):
        super().__init__(name="seen")
        self.counts = self.add_weight(shape=(ROWS,), initializer="zeros")

    def update_state(self, numbers):
        self.counts.assign_add(tf.reduce_sum(tf.one_hot(tf.cast(numbers, tf.int32), ROWS), 0))

    def result(self):
        return self.counts + 0


def counting():
    model = Counting()
    model.compile()
    return hvd.distribute(model)


def noting(decoded):
    def note(number):
        decoded.append(int(number))
        return number

    return lambda number: tf.ensure_shape(tf.numpy_function(note, [number], number.dtype), [])


@pytest.mark.parametrize(
    "end", [lambda data: data, pytest.param(lambda data: data.map(tf.sort), marks=slow)]
)
def test_an_unseeded_shuffle_gives_each_row_once_and_one_rank_decodes_it(end):
    decoded, orders = [], []
    dataset = end(Dataset.range(ROWS).shuffle(ROWS).map(noting(decoded)).batch(20))
    record = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: orders.append(decoded[:]))
    history = counting().fit(dataset, epochs=2, verbose=0, shuffle=False, callbacks=[record])
    assert np.array_equal(history.history["seen"], np.ones((2, ROWS)))
    assert orders[1][len(orders[0]) :] != orders[0]
    assert len(orders[0]) <= ROWS / size() + 20


@pytest.fixture
def records(tmp_path):
    """Each rank has copies of its own."""

    def write(count):
        for number, part in enumerate(np.array_split(np.arange(ROWS), count)):
            with tf.io.TFRecordWriter(str(tmp_path / f"{number}.tfrecord")) as writer:
                for each in part:
                    writer.write(b"%03d" % each)
        return str(tmp_path / "*.tfrecord")

    return write


def reading(pattern, read, shuffle):
    files = Dataset.list_files(pattern, shuffle=shuffle)
    numbers = files.interleave(
        tf.data.TFRecordDataset, 2, num_parallel_calls=2, deterministic=not shuffle
    )
    return numbers.map(tf.strings.to_number).map(noting(read)).batch(4 * size())


@slow
@pytest.mark.parametrize("files_for_each_rank", [2, 0.5])
def test_shuffled_files_are_divided_only_if_that_comes_out_even(records, files_for_each_rank):
    read, count = [], int(files_for_each_rank * size()) + (files_for_each_rank < 1)
    history = counting().fit(reading(records(count), read, True), verbose=0, shuffle=False)
    assert np.array_equal(history.history["seen"], np.ones((1, ROWS)))
    parts = np.array_split(np.arange(ROWS), count)
    assert sum(bool(set(each) & set(read)) for each in parts) == min(count, 2)


@slow
def test_files_in_a_fixed_order_give_the_batches_of_one_process(records):
    dataset = reading(records(2 * size()), [], False)
    expected = np.concatenate(list(dataset))
    assert_close(counting().predict(dataset, verbose=0), expected)


@slow
def test_a_pipeline_that_the_program_has_sharded_is_read_whole():
    numbers = Dataset.range(ROWS)
    own = Dataset.from_tensor_slices(np.array_split(np.arange(ROWS), size())[rank()])
    off = tf.data.Options()
    off.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    model = counting()
    with pytest.raises(roundel.MismatchError, match="the data on ranks 1, 2 is not rank 0's"):
        model.evaluate(own.batch(7))
    for dataset in (
        hvd.shard(numbers),
        numbers.shard(size(), rank()),
        own.with_options(off),
        numbers.with_options(off),
        hvd.sharded(own),
    ):
        assert np.array_equal(model.evaluate(dataset.batch(7), verbose=0), np.ones(ROWS))


@slow
def test_strings_and_sparse_and_ragged_tensors_are_shared_out():
    x, y = rows(41)
    sparse = tf.sparse.from_dense(np.where(x > 0, x, 0))
    words = np.array([" ".join("abcde"[: 1 + each % 5]) for each in range(41)], object)

    class Mixed(keras.Model):
        def __init__(self, seed):
            super().__init__()
            self.last = dense(1, seed, "sigmoid")

        def call(self, inputs):
            lengths = tf.cast(tf.strings.length(inputs["words"]), tf.float32)[:, None]
            sums = tf.reduce_sum(inputs["ragged"], 1)[:, None]
            values = tf.ensure_shape(tf.sparse.to_dense(inputs["sparse"]), [None, 5])
            return self.last(values + 0.1 * (lengths + sums))

    ragged = tf.ragged.constant([[1.0] * (each % 3) for each in range(41)])
    inputs = {"sparse": sparse, "words": words, "ragged": ragged}
    dataset = slices((inputs, y)).batch(10)
    for given in (
        {"x": inputs, "y": y, "batch_size": 10},
        {"x": dataset},
        {"x": dataset.map(lambda *each: each)},
    ):
        models = compare_fits(given.copy, lambda seed: compiled(Mixed(seed)), shuffle=False)
    assert_same_logs(*(each.evaluate(dataset, verbose=0, return_dict=True) for each in models))


def test_a_pipeline_without_batches_is_refused():
    with pytest.raises(ValueError, match="Has the data set been batched"):
        pair()[0].fit(slices(), verbose=0, shuffle=False)


def through_a_vocabulary(own, _):
    words = [f"word {each}" for each in own.permutation(ROWS)]
    lookup, (x, y) = keras.layers.StringLookup(vocabulary=words, num_oov_indices=0), rows()
    given = slices(sorted(words))
    return given.map(lambda word: (tf.gather(x, lookup(word)), tf.gather(y, lookup(word))))


def through_an_index(own, _, kind=tf.constant):
    order, (x, y) = kind(own.permutation(ROWS)), rows()
    return (
        Dataset.range(ROWS)
        .map(lambda i: tf.gather(order, i))
        .map(lambda i: (tf.gather(x, i), tf.gather(y, i)))
    )


def from_a_file(own, folder):
    np.savetxt(folder / "rows.csv", np.hstack(rows())[own.permutation(ROWS)], delimiter=",")
    lines = tf.data.TextLineDataset(str(folder / "rows.csv"))
    values = lines.map(lambda line: tf.strings.to_number(tf.strings.split(line, ",")))
    return values.map(lambda row: (tf.reshape(row[:5], [5]), tf.reshape(row[5:], [1])))


def from_a_shuffled_list(own, _):
    x, y = rows()
    numbers = slices([str(each) for each in own.permutation(ROWS)])
    numbers = numbers.map(lambda text: tf.strings.to_number(text, tf.int32))
    return numbers.map(lambda i: (tf.gather(x, i), tf.gather(y, i)))


@slow
@pytest.mark.parametrize(
    "make",
    [
        through_a_vocabulary,
        through_an_index,
        lambda *given: through_an_index(*given, np.array),
        from_a_file,
        from_a_shuffled_list,
    ],
)
def test_rank_0_reads_a_pipeline_that_depends_on_something_of_its_own(make, tmp_path):
    """Each model reads its data before the next one's is made."""
    seeds = iter([rank(), 0])
    compare_fits(lambda: {"x": make(np.random.default_rng(next(seeds)), tmp_path).batch(32)})
