"""After distribute(), N ranks give what one process does, from every kind of data."""

import numpy as np
import pytest
import roundel
import roundel.keras as hvd
from keras_models import IS_KERAS_3, IS_ON_JAX, IS_ON_TORCH, keras
from one_process import (
    ROWS,
    TOLERANCE,
    arrays,
    assert_same_logs,
    classifier,
    compare_fits,
    compare_with_batch_logs,
    compiled,
    dense,
    layers,
    network,
    plain,
    rows,
    validation_rows,
)
from roundel import rank, size
from samples import assert_close

pytestmark = [
    pytest.mark.one_line,
    pytest.mark.keras_on_tensorflow,
    pytest.mark.keras_on_torch,
    pytest.mark.keras_on_jax,
    pytest.mark.skipif(not IS_KERAS_3, reason="distribute() needs Keras 3"),
]
slow = pytest.mark.slow_keras


@pytest.mark.two_ranks
def test_fit_evaluate_and_predict_match_one_process():
    weights = np.linspace(0.5, 2, ROWS)
    given = arrays(validation_data=validation_rows(), sample_weight=weights)
    model, reference = compare_with_batch_logs(given, classifier)

    x, y = validation_rows()
    found, expected = (
        each.evaluate(x, y, 20, verbose=0, return_dict=True) for each in (model, reference)
    )
    assert_same_logs(found, expected)
    assert_close(model.evaluate(x, y, verbose=0), reference.evaluate(x, y, verbose=0), TOLERANCE)
    assert_close(model.predict(x, 20, verbose=0), reference.predict(x, verbose=0), TOLERANCE)


@pytest.mark.two_ranks
@slow
def test_a_batch_with_fewer_rows_than_ranks_is_weighted_exactly():
    given = arrays(batch_size=101, class_weight={0: 1.0, 1: 3.0})
    x, y = validation_rows()
    compare_fits(given, classifier, validation_data=(x[:21], y[:21]), validation_batch_size=10)


@slow
@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 2, "validation_split": 0.9},
        {"batch_size": None, "steps_per_epoch": 5},
        {"steps_per_epoch": 3, "epochs": 5, "initial_epoch": 1},
        {"shuffle": "batch", "validation_data": validation_rows(), "validation_freq": 2},
        {"validation_data": validation_rows(), "validation_steps": 1},
    ],
    ids=["tiny", "size_from_steps", "steps", "frequency", "validation_steps"],
)
def test_the_arguments_of_fit_mean_what_they_do_in_one_process(options):
    x, y = rows()
    compare_fits(lambda: {"x": x, "y": y}, **{"batch_size": 32} | options)


def batches(size=32):
    x, y = rows()
    return [(x[i : i + size], y[i : i + size]) for i in range(0, ROWS, size)]


class Shuffling(keras.utils.Sequence):
    """Each rank has another order, as with the usual call of np.random.shuffle()."""

    def __init__(self, seed):
        super().__init__()
        self.random, self.order = np.random.default_rng(seed), np.arange(ROWS)

    def __len__(self):
        return -(-ROWS // 50)

    def __getitem__(self, index):
        return tuple(each[self.order[50 * index : 50 * index + 50]] for each in rows())

    def on_epoch_end(self):
        self.random.shuffle(self.order)


@slow
def test_a_py_dataset_gives_the_batches_that_it_gives_on_rank_0():
    seeds = iter([rank(), 0])
    compare_fits(lambda: {"x": Shuffling(next(seeds))}, class_weight={0: 1.0, 1: 2.0})


@slow
def test_a_generator_is_shared_out():
    def endless():
        while True:
            yield from batches()

    given = {"steps_per_epoch": 4, "epochs": 3, "shuffle": False}
    model, reference = compare_with_batch_logs(lambda: {"x": endless()}, plain, **given)
    found, expected = (
        m.predict((each for each in batches(101)), verbose=0) for m in (model, reference)
    )
    assert_close(found, expected, TOLERANCE)
    compare_with_batch_logs(lambda: {"x": (each for each in batches())}, plain, epochs=1)


@slow
def test_a_reader_that_fails_fails_every_rank():
    def failing():
        yield from batches()[:3]
        raise OSError("the disk is gone")

    with pytest.raises(Exception, match="the disk is gone"):
        hvd.distribute(plain(0)).fit(failing(), verbose=0)


@slow
def test_shards_of_different_lengths_use_each_row_once():
    x, y = rows()
    # Keras refuses an empty generator.
    lengths = [int(IS_ON_JAX), 21, *[5] * (size() - 2)]
    starts = np.cumsum([0, *lengths])
    own = slice(starts[rank()], starts[rank() + 1])

    def global_batches():
        for step in range(0, 21, 4):
            at = [i for s, n in zip(starts, lengths) for i in range(s + step, s + min(step + 4, n))]
            yield x[at], y[at]

    if IS_ON_TORCH:
        from torch.utils.data import DataLoader

        data = DataLoader(list(zip(x[own], y[own])), 4)
    elif IS_ON_JAX:
        data = ((x[own][i : i + 4], y[own][i : i + 4]) for i in range(0, lengths[rank()], 4))
    else:
        import tensorflow as tf

        data = tf.data.Dataset.from_tensor_slices((x[own], y[own])).batch(4)
    given = iter([hvd.sharded(data), global_batches()])
    compare_fits(lambda: {"x": next(given)}, epochs=1, shuffle=False)


@slow
def test_sharded_arrays_share_the_global_batch():
    x, y = rows(16 * size())
    own = hvd.sharded(x[rank() :: size()]), y[rank() :: size()]
    given = iter([own, (x, y)])
    compare_fits(lambda: dict(zip("xy", next(given))), batch_size=4 * size(), shuffle=False)
    with pytest.raises(ValueError, match=r"predict\(\) cannot tell in which order"):
        hvd.distribute(plain(0)).predict(own[0])


def test_a_data_set_of_each_ranks_own_rows_is_not_left_unread():
    class Rows(keras.utils.PyDataset):
        def __init__(self, x, y):
            super().__init__()
            self.x, self.y = x, y

        def __len__(self):
            return len(self.x) // 4

        def __getitem__(self, number):
            return self.x[4 * number :][:4], self.y[4 * number :][:4]

    model, (x, y) = hvd.distribute(plain(0)), rows(8 * size())
    for own, what in (slice(rank(), None, size()), "'x'"), (slice(4 + 4 * rank()), "length"):
        with pytest.raises(roundel.MismatchError, match=rf"another {what} on .*hvd\.sharded"):
            model.fit(Rows(x[own], y[own]), verbose=0)
    order = np.random.default_rng(rank()).permutation(len(x))
    model.evaluate(Rows(x[order], y[order]), verbose=0)


def test_other_rows_or_arguments_on_one_rank_are_refused():
    model, (x, y) = hvd.distribute(plain(0)), rows()
    with pytest.raises(roundel.MismatchError, match=r"training data on rank 1 is not.*hvd.sharded"):
        model.fit(x[::-1] if rank() == 1 else x, y, verbose=0)
    with pytest.raises(roundel.MismatchError, match="epochs is 2 on rank 2, but 1 on rank 0"):
        model.fit(x, y, epochs=1 + (rank() == 2), verbose=0)


@slow
def test_what_cannot_be_supported_is_refused_by_name():
    with pytest.raises(TypeError, match="takes a Keras model, not a Dense"):
        hvd.distribute(layers.Dense(1))
    summing = hvd.DistributedOptimizer(keras.optimizers.SGD(), op=hvd.Sum)
    with pytest.raises(ValueError, match="cannot distribute an optimizer with op=Sum"):
        hvd.distribute(compiled(network(0), summing))

    class Own(keras.Model):
        def make_test_function(self, force=False):
            pass

    with pytest.raises(ValueError, match="its own make_test_function"):
        hvd.distribute(network(0, kind=Own))
    unreduced = compiled(
        keras.Sequential([dense(1, 0)]), loss=keras.losses.MeanSquaredError(reduction=None)
    )
    with pytest.raises(ValueError, match="compiled loss has reduction=None"):
        hvd.distribute(unreduced).fit(*rows(), verbose=0)


def test_a_stateful_layer_is_refused_by_name():
    model = keras.Sequential([keras.Input([2, 3], 6), layers.SimpleRNN(1, stateful=True)])
    with pytest.raises(ValueError, match="cannot distribute a stateful"):
        hvd.distribute(model)
