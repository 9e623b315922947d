"""After distribute(), N ranks give what a plain model gives in one process."""

import csv
import functools
import os

import numpy as np
import pytest
import roundel
import roundel.keras as hvd
from keras_models import IS_KERAS_3, IS_ON_JAX, IS_ON_TENSORFLOW, IS_ON_TORCH, keras
from one_process import (
    ROWS,
    TOLERANCE,
    arrays,
    assert_same_logs,
    assert_same_weights,
    classifier,
    compare_fits,
    compiled,
    dense,
    fit_seeded,
    layers,
    network,
    pair,
    plain,
    rows,
    validation_rows,
)
from roundel import rank, size
from samples import assert_close, assert_same_bits_everywhere

pytestmark = [
    pytest.mark.one_line,
    pytest.mark.keras_on_tensorflow,
    pytest.mark.keras_on_torch,
    pytest.mark.keras_on_jax,
    pytest.mark.skipif(not IS_KERAS_3, reason="distribute() needs Keras 3"),
]
slow = pytest.mark.slow_keras
only_on_tensorflow = pytest.mark.skipif(not IS_ON_TENSORFLOW, reason="it is TensorFlow's")
not_on_torch = pytest.mark.skipif(IS_ON_TORCH, reason="Keras lacks it on PyTorch")
callbacks, ops = keras.callbacks, getattr(keras, "ops", None)


@pytest.fixture
def shared_folder(tmp_path):
    yield roundel.broadcast_object(tmp_path)
    roundel.barrier(name="done with the folder")


class Recorder(callbacks.Callback):
    def __init__(self):
        super().__init__()
        self.hooks, self.logs = [], []

    def on_train_batch_begin(self, batch, logs=None):
        self.hooks.append(("begin", batch))

    def on_train_batch_end(self, batch, logs=None):
        self.hooks.append(("end", batch))
        self.logs.append(dict(logs))

    on_test_batch_end = on_train_batch_end

    def on_epoch_end(self, epoch, logs=None):
        self.hooks.append(("epoch", epoch))
        self.logs.append(dict(logs))


def compare_with_batch_logs(arguments, make, **options):
    found, expected = recorders = Recorder(), Recorder()
    each = iter(recorders)
    models = compare_fits(lambda: arguments() | {"callbacks": [next(each)]}, make, **options)
    assert found.hooks == expected.hooks
    for its, references in zip(found.logs, expected.logs):
        assert_same_logs(its, references)
    return models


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


def dice(y_true, y_pred):
    return 1 - 2 * ops.sum(y_true * y_pred) / (ops.sum(y_true) + ops.sum(y_pred))


@slow
@pytest.mark.parametrize(
    "loss",
    [
        lambda: keras.losses.BinaryCrossentropy(reduction="sum"),
        lambda: keras.losses.BinaryCrossentropy(reduction="mean_with_sample_weight"),
        lambda: dice,
    ],
    ids=["sum", "weighted_mean", "scalar"],
)
def test_a_loss_that_is_no_mean_over_rows_is_that_of_the_whole_batch(loss):
    def make(seed):
        return compiled(network(seed), keras.optimizers.SGD(0.01), loss(), metrics=[dice])

    weights = {} if loss() is dice else {"sample_weight": np.linspace(0.1, 3, ROWS)}
    compare_fits(arrays(batch_size=101, **weights), make)


@slow
def test_a_masked_loss_counts_the_tokens_of_the_whole_batch():
    random = np.random.default_rng(0)
    tokens = random.integers(1, 9, (43, 6)) * (np.arange(6) < np.arange(43)[:, None] % 7)

    def make(seed):
        initializer = keras.initializers.RandomNormal(seed=seed)
        table = layers.Embedding(9, 4, initializer, mask_zero=True)
        model = keras.Sequential([keras.Input([6]), table, dense(9, seed, "softmax")])
        adam = keras.optimizers.Adam(0.05)
        return compiled(model, adam, "sparse_categorical_crossentropy", metrics=["accuracy"])

    compare_fits(lambda: {"x": tokens, "y": tokens, "batch_size": 14}, make)


@slow
def test_synchronised_batch_normalisation_is_exact_on_uneven_shares():
    def make(seed):
        is_reference = len(made) > 0
        made.append(seed)
        if not IS_ON_TENSORFLOW:
            kind = layers.BatchNormalization if is_reference else hvd.SyncBatchNormalization
            return compiled(network(seed, kind(momentum=0.5)))
        return compiled(network(seed, layers.BatchNormalization(momentum=0.5, synchronized=True)))

    made = []
    compare_fits(arrays(batch_size=67, validation_data=validation_rows()), make)


@slow
def test_plain_batch_normalisation_and_dropout_leave_one_model():
    seen = []

    class Spy(layers.Layer):
        def call(self, values, training=None):
            if training and IS_ON_JAX:
                import jax

                jax.debug.callback(lambda own: seen.append(np.asarray(own)[:8] == 0), values)
            elif training:
                seen.append(ops.convert_to_numpy(values)[:8] == 0)
            return values

    middle = layers.BatchNormalization(), layers.Dropout(0.5, seed=1), Spy()
    model = hvd.distribute(compiled(network(0, *middle), run_eagerly=True))
    x, y = rows()
    history = model.fit(x, y, 101, validation_data=(x, y), verbose=0).history
    assert_same_bits_everywhere(model.get_weights())
    assert np.abs(middle[0].moving_mean.numpy()).max() > 0
    assert_close(history["val_loss"][0], model.test_on_batch(x, y), TOLERANCE)
    assert len({each.tobytes() for each in roundel.allgather_object(seen[0])}) == size()


class Clipping(keras.Model):
    """Its step is as Keras' guides teach, and clips by hand."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.tracker = keras.metrics.Mean(name="tracker")
        self.error = keras.metrics.MeanAbsoluteError()

    @property
    def metrics(self):
        return [self.tracker, self.error]

    def gradients(self, x, y):
        if IS_ON_TORCH:
            self.zero_grad()
            loss = ops.mean(ops.square((predicted := self(x)) - y))
            loss.backward()
            return loss, predicted, [each.value.grad for each in self.trainable_weights]
        import tensorflow as tf

        with tf.GradientTape() as tape:
            loss = ops.mean(ops.square((predicted := self(x)) - y))
        return loss, predicted, tape.gradient(loss, self.trainable_weights)

    def train_step(self, data):
        loss, predicted, gradients = self.gradients(*data)
        self.optimizer.apply([ops.clip(g, -0.02, 0.02) for g in gradients], self.trainable_weights)
        self.tracker.update_state(loss)
        self.error.update_state(data[1], predicted)
        return {"mean": self.tracker.result(), "mae": self.error.result(), "last": loss}


class StatelessClipping(Clipping):
    """The same, as the guides teach it for JAX."""

    def train_step(self, state, data):
        import jax

        (trained, others, slots, totals), (x, y) = state, data

        def forward(values):
            predicted, _ = self.stateless_call(values, others, x)
            return ops.mean(ops.square(predicted - y)), predicted

        (loss, predicted), gradients = jax.value_and_grad(forward, has_aux=True)(trained)
        clipped = [ops.clip(each, -0.02, 0.02) for each in gradients]
        trained, slots = self.optimizer.stateless_apply(slots, clipped, trained)
        losses = self.tracker.stateless_update_state(totals[:2], loss)
        errors = self.error.stateless_update_state(totals[2:], y, predicted)
        logs = {"mean": self.tracker.stateless_result(losses), "last": loss}
        logs["mae"] = self.error.stateless_result(errors)
        return logs, (trained, others, slots, losses + errors)


@slow
def test_a_custom_step_may_clip_and_log_what_it_likes():
    def make(seed):
        return compiled(network(seed, kind=StatelessClipping if IS_ON_JAX else Clipping))

    compare_with_batch_logs(arrays(batch_size=101), make)


@slow
@pytest.mark.skipif(not IS_ON_JAX, reason="it is JAX's")
@pytest.mark.parametrize("way", ["each row", "compiled"])
def test_a_stateless_step_may_clip_each_row_or_be_compiled(way):
    import jax

    class Own(keras.Model):
        def train_step(self, state, data):
            return (self.step if way == "each row" else self.compiled_step)(state, data)

        @functools.cached_property
        def compiled_step(self):
            return jax.jit(self.step)

        def step(self, state, data):
            def error(values, x, y):
                return ops.mean(ops.square(self.stateless_call(values, state[1], x)[0] - y))

            if way == "each row":
                each_row = jax.vmap(jax.grad(fun=error), (None, 0, 0))
                found = each_row(state[0], *(each[:, None] for each in data))
                gradients = [each.clip(-0.05, 0.05).mean(0) for each in found]
            else:
                gradients = jax.grad(error)(state[0], *data)
            trained, slots = self.optimizer.stateless_apply(state[2], gradients, state[0])
            return {"error": error(state[0], *data)}, (trained, state[1], slots, state[3])

    # The first rank has four rows of either batch, and so two weights for one shape.
    x, y = rows(7 * size() + 1)
    given = {"x": x, "y": y, "batch_size": 4 * size()}
    compare_fits(given.copy, lambda seed: compiled(network(seed, kind=Own)), verbose=0)


@slow
def test_freezing_a_layer_changes_no_prediction():
    model = keras.Sequential([keras.Input([5]), dense(5, 1, "tanh"), dense(5, 2)])
    before = hvd.distribute(model).predict(rows()[0], verbose=0)
    model.layers[0].trainable = False
    assert_close(model.predict(rows()[0], verbose=0), before)


class Largest(keras.metrics.Metric):
    def __init__(self, name="largest", **options):
        super().__init__(name=name, **options)
        self.value = self.add_weight(shape=(), initializer="zeros", name="value")

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.value.assign(ops.maximum(self.value, ops.max(y_pred)))

    def merge_state(self, others):
        for each in others:
            self.value.assign(ops.maximum(self.value, each.value))

    def result(self):
        return self.value + 0


class Latest(keras.metrics.Metric):
    def __init__(self, compute):
        super().__init__(name="latest")
        self.compute, self.value = compute, self.add_weight((), "zeros")

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.value.assign(self.compute(y_pred))

    def result(self):
        return self.value + 0


@slow
def test_a_metric_that_keeps_its_latest_value_is_not_added_up():
    def evaluate(compute):
        model = hvd.distribute(compiled(network(0), metrics=[Latest(compute)]))
        return model.evaluate(*rows(4 * size()), verbose=0, return_dict=True)["latest"]

    assert evaluate(lambda _: 0.5) == 0.5
    with pytest.raises(ValueError, match=r"'latest' keeps only its latest value.*merge_state"):
        evaluate(ops.mean)


@slow
def test_a_metric_may_merge_its_own_state():
    compare_with_batch_logs(arrays(), lambda seed: compiled(network(seed), metrics=[Largest()]))


@slow
@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"jit_compile": True}, marks=only_on_tensorflow),
        pytest.param({"steps_per_execution": 3}, marks=not_on_torch),
        pytest.param({"run_eagerly": True}, marks=not_on_torch),
        pytest.param({"jit_compile": True, "loss": dice}, marks=only_on_tensorflow),
    ],
    ids=["xla", "steps_per_execution", "eager", "xla_scalar_loss"],
)
def test_ways_of_compiling(options):
    def make(seed):
        return compiled(network(seed), metrics=["mae"], **options)

    given = arrays(batch_size=50, validation_data=validation_rows())
    model, reference = compare_with_batch_logs(given, make)
    x = rows()[0]
    assert_close(model.predict(x, verbose=0), reference.predict(x, verbose=0), TOLERANCE)


@slow
@pytest.mark.parametrize(
    "optimizer",
    [
        lambda: keras.optimizers.Adam(0.01, gradient_accumulation_steps=3, global_clipnorm=0.1),
        lambda: keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.1), 2.0**10, 3),
        lambda: keras.optimizers.SGD(0.1, use_ema=True, ema_momentum=0.5),
    ],
    ids=["accumulation", "loss_scale", "ema"],
)
def test_optimizers(optimizer):
    compare_fits(arrays(), lambda seed: compiled(network(seed), optimizer()))


@slow
def test_mixed_precision_follows_one_process_to_its_rounding():
    keras.mixed_precision.set_global_policy("mixed_float16")
    try:
        model, reference = pair()
    finally:
        keras.mixed_precision.set_global_policy("float32")
    found, expected = (
        fit_seeded(each, **arrays()(), epochs=3, verbose=0) for each in (model, reference)
    )
    assert isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer)
    assert_close(found["loss"], expected["loss"], 3e-3)
    assert_same_bits_everywhere(model.get_weights())


@slow
def test_a_model_that_is_not_built_or_is_compiled_again():
    def make(seed):
        return compiled(keras.Sequential([dense(4, seed, "tanh"), dense(1, seed, "sigmoid")]))

    models = compare_fits(arrays(), make)
    for each in models:
        each.layers[0].trainable = False
        compiled(each, keras.optimizers.Adam(0.01), metrics=["mse"])
    compare_fits(arrays(), models=models)

    x = rows()[0]
    found, expected = (each.predict(x, verbose=0) for each in pair(make))
    assert_close(found, expected, TOLERANCE)


@slow
def test_several_inputs_and_outputs():
    def make(seed):
        inputs = {"left": keras.Input([2], name="left"), "right": keras.Input([3], name="right")}
        both = layers.Concatenate()([inputs["left"], inputs["right"]])
        outputs = {"a": dense(1, seed, name="a")(both), "b": dense(2, seed, name="b")(both)}
        return compiled(keras.Model(inputs, outputs), loss={"a": "mse", "b": "mae"})

    x, y = rows(160)
    inputs = {"left": x[:, :2], "right": x[:, 2:]}
    given = {"x": inputs, "y": {"a": y, "b": x[:, 1:3]}, "batch_size": 32}
    found, expected = (each.predict(inputs, verbose=0) for each in compare_fits(given.copy, make))
    for name in "ab":
        assert_close(found[name], expected[name], TOLERANCE)


@slow
def test_callbacks_that_decide_agree_with_one_process():
    def arguments():
        stop = callbacks.EarlyStopping(patience=2, min_delta=0.05, restore_best_weights=True)
        slow_down = callbacks.ReduceLROnPlateau(patience=1, min_delta=0.05)
        return arrays(validation_data=validation_rows(), callbacks=[slow_down, stop])()

    model, _ = compare_fits(arguments, epochs=30)
    assert len(model.history.epoch) < 30
    assert model.history.history["learning_rate"][-1] < 0.2


@slow
def test_a_callback_on_one_rank_stops_all_and_may_predict():
    class Stopping(callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            if batch == 2:
                assert len(self.model.predict(rows()[0], verbose=0)) == ROWS
                self.model.stop_training = True

    given = iter([[Stopping()] * (rank() == 1), [Stopping()]])
    compare_fits(lambda: arrays(callbacks=next(given))())


@slow
def test_stock_callbacks_write_once(tmp_path, capsys):
    writers = [
        callbacks.ModelCheckpoint(tmp_path / "{epoch}.keras"),
        callbacks.CSVLogger(tmp_path / "log.csv"),
        callbacks.BackupAndRestore(tmp_path / "backup", delete_checkpoint=False),
    ]
    model = hvd.distribute(plain(rank()))
    history = model.fit(**arrays()(), epochs=2, callbacks=writers).history
    printed, files = capsys.readouterr().out, sorted(os.listdir(tmp_path))
    if rank() > 0:
        assert (printed, files) == ("", [])
        return
    assert files == ["1.keras", "2.keras", "backup", "log.csv"]
    assert printed.count("Epoch 2/2") == 1
    assert "7/7" in printed
    with open(tmp_path / "log.csv") as file:
        assert [float(each["loss"]) for each in csv.DictReader(file)] == history["loss"]


class Failing(callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        if epoch == 2:
            raise InterruptedError


@slow
def test_a_backup_on_any_ranks_disk_is_resumed_and_then_removed(tmp_path):
    """The first run is one process's, on the disk that the last rank has afterwards."""
    for folder in tmp_path / "reference", *[tmp_path / "own"] * (rank() == size() - 1):
        with pytest.raises(InterruptedError):
            interrupted = [callbacks.BackupAndRestore(folder), Failing()]
            fit_seeded(plain(0), **arrays()(), epochs=4, verbose=0, callbacks=interrupted)

    folders = iter(["own", "reference"])
    model, _ = compare_fits(
        lambda: arrays(callbacks=[callbacks.BackupAndRestore(tmp_path / next(folders))])(), epochs=4
    )
    assert model.history.epoch == [2, 3]
    assert os.listdir(tmp_path) == []


@slow
def test_every_rank_may_save_to_one_path_and_load_at_once(shared_folder):
    model, reference = compare_fits(arrays(), epochs=1)
    for _ in range(3):
        model.save(shared_folder / "model.keras")
        loaded = keras.models.load_model(shared_folder / "model.keras")
        model.save_weights(shared_folder / "model.weights.h5")
        loaded.load_weights(shared_folder / "model.weights.h5")
    assert_same_weights(loaded, reference)
    assert sorted(os.listdir(shared_folder)) == ["model.keras", "model.weights.h5"]
    compare_fits(arrays(), models=(hvd.distribute(loaded), reference), shuffle=False)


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


@slow
def test_under_one_seed_the_ranks_draw_different_numbers_and_save_the_same():
    class Noisy(keras.Model):
        def build(self, _):
            self.dropout = layers.Dropout(0.5)

        def call(self, x):
            if IS_ON_TORCH:
                import torch

                draws = [torch.rand(x.shape), keras.random.uniform(x.shape)]
            elif IS_ON_JAX:
                draws = []
            else:
                import tensorflow as tf

                draws = [tf.random.uniform(tf.shape(x))]
            return ops.stack([self.dropout(x, training=True), *draws], 1)

    keras.utils.set_random_seed(1)
    model = hvd.distribute(Noisy())
    drawn = model.predict(np.ones((size(), 64), np.float32), verbose=0)
    for kind in drawn.swapaxes(0, 1):
        assert len(np.unique(kind, axis=0)) == size()
    assert_same_bits_everywhere([ops.convert_to_numpy(each) for each in model.variables])


@slow
@only_on_tensorflow
def test_a_custom_step_may_clip_the_gradient_of_each_row():
    import tensorflow as tf

    class Clipping(keras.Model):
        def train_step(self, batch):
            with tf.GradientTape() as tape:
                losses = tf.square(self(batch[0]) - batch[1])[:, 0]
            each_row = tape.jacobian(losses, self.trainable_weights)
            means = [tf.reduce_mean(tf.clip_by_value(each, -0.05, 0.05), 0) for each in each_row]
            self.optimizer.apply(means, self.trainable_weights)
            return {"error": tf.reduce_mean(losses)}

    compare_fits(arrays(), lambda seed: compiled(network(seed, kind=Clipping)))


@slow
def test_train_on_batch_is_a_collective_before_any_fit():
    model, reference = pair()
    x, y = rows(4 * size())
    model.train_on_batch(x[rank() :: size()], y[rank() :: size()])
    reference.train_on_batch(x, y)
    assert_same_weights(model, reference)


@slow
@only_on_tensorflow
def test_an_export_makes_its_folders(tmp_path):
    model, _ = pair()
    model.predict(rows()[0], verbose=0)
    model.export(tmp_path / "new" / "v1.0", verbose=False)
    assert (tmp_path / "new" / "v1.0" / "saved_model.pb").exists()


def test_a_stateful_layer_is_refused_by_name():
    model = keras.Sequential([keras.Input([2, 3], 6), layers.SimpleRNN(1, stateful=True)])
    with pytest.raises(ValueError, match="cannot distribute a stateful"):
        hvd.distribute(model)
