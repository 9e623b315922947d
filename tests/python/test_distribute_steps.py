"""The losses, layers, metrics, optimizers and custom steps of a distributed model."""

import functools

import numpy as np
import pytest
import roundel
import roundel.keras as hvd
from keras_models import IS_KERAS_3, IS_ON_JAX, IS_ON_TENSORFLOW, IS_ON_TORCH, keras
from one_process import (
    ROWS,
    TOLERANCE,
    arrays,
    assert_same_weights,
    compare_fits,
    compare_with_batch_logs,
    compiled,
    dense,
    fit_seeded,
    layers,
    network,
    pair,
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
ops = getattr(keras, "ops", None)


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
