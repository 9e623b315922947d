"""Model.fit() on whichever Keras tf.keras is."""

import json
import subprocess
import sys
import time

import numpy as np
import pytest
import roundel
import roundel.keras as hvd
import tensorflow as tf
from keras_models import (
    BATCH,
    IS_KERAS_3,
    adam,
    assert_matches,
    compare,
    examples,
    fit,
    fit_alone,
    keras,
    new_model,
    sgd,
)
from roundel import rank, size
from samples import assert_close, assert_same_bits_everywhere

pytestmark = pytest.mark.keras_on_tensorflow

# A program finds this before it makes its first DistributedOptimizer.
COMPILE_AT_IMPORT = keras.Model.compile

only_keras_3 = pytest.mark.skipif(not IS_KERAS_3, reason="Keras 2 has no such feature")


def full(*values):
    return pytest.param(*values, marks=pytest.mark.slow_keras)


@pytest.mark.parametrize(
    "optimizer, embedding",
    [
        (sgd, False),
        full(adam, False),
        full(sgd, True),
        pytest.param(adam, True, marks=pytest.mark.tf_keras),
    ],
)
def test_ranks_match_one_process_with_the_global_batch(optimizer, embedding):
    compare(optimizer, embedding)


@pytest.mark.parametrize(
    "options",
    [{"jit_compile": True}, full({"run_eagerly": True}), full({"steps_per_execution": 2})],
    ids=str,
)
def test_each_way_of_running_a_step(options):
    compare(sgd, embedding=True, **options)


@pytest.mark.parametrize("clip", [full("clipnorm"), "global_clipnorm", full("clipvalue")])
def test_clipping_acts_on_the_reduced_gradient(clip):
    compare(lambda: sgd(**{clip: 0.05}))


@pytest.mark.slow_keras
@only_keras_3
def test_keras_own_accumulation_acts_on_the_reduced_gradient():
    compare(lambda: adam(gradient_accumulation_steps=2, clipnorm=0.1))


@pytest.mark.parametrize(
    "options", [full({}), {"jit_compile": True}, {"run_eagerly": True}], ids=str
)
def test_two_backward_passes_a_step_match_twice_the_batch(options):
    distributed = {"backward_passes_per_step": 2, "average_aggregated_gradients": True}
    compare(sgd, True, distributed, passes=2, **options)


def scale_of(optimizer):
    return float((optimizer.dynamic_scale if IS_KERAS_3 else optimizer.loss_scale).numpy())


@pytest.mark.parametrize("wrapping", ["by compile", full("inside"), full("outside")])
def test_all_ranks_skip_the_step_at_which_one_overflows(wrapping):
    def scaled(optimizer):
        return keras.mixed_precision.LossScaleOptimizer(optimizer, initial_scale=64)

    keras.mixed_precision.set_global_policy("mixed_float16")
    try:
        model, reference = new_model(), new_model()
        optimizer = {
            "by compile": lambda: hvd.DistributedOptimizer(sgd()),
            "inside": lambda: scaled(hvd.DistributedOptimizer(sgd())),
            "outside": lambda: hvd.DistributedOptimizer(scaled(sgd())),
        }[wrapping]()
        model.compile(optimizer, "mse")
        reference.compile(scaled(sgd()), "mse")
    finally:
        keras.mixed_precision.set_global_policy("float32")

    x, y = (each / 10 for each in examples(5))
    y[3, 1, 0] = 1e30
    fit(model, (x, y))
    fit_alone(reference, (np.delete(x, 3, 0), np.delete(y, 3, 0)))
    assert scale_of(model.optimizer) == (2**14 if wrapping == "by compile" else 32)
    for found, expected in zip(model.get_weights(), reference.get_weights()):
        assert_close(found, expected, 2e-4)
    assert_same_bits_everywhere(model.get_weights())


# Keras 2 itself refuses a data set that is empty.
@pytest.mark.parametrize("steps", [(3, 5, 1), (0 if IS_KERAS_3 else 1, 2, 3)], ids=str)
@pytest.mark.parametrize("steps_per_execution", [1, 4])
def test_uneven_shards_finish_with_the_same_weights(steps, steps_per_execution):
    steps = [*steps, *[1] * (size() - 3)]
    x, y = examples(max(steps))
    model = new_model()
    model.compile(hvd.DistributedOptimizer(adam()), "mse", steps_per_execution=steps_per_execution)
    data = tf.data.Dataset.from_tensor_slices((x[:, rank()], y[:, rank()]))
    callbacks = [
        hvd.callbacks.BroadcastGlobalVariablesCallback(0),
        hvd.callbacks.MetricAverageCallback(),
        hvd.callbacks.DriftCheckCallback(),
        keras.callbacks.TerminateOnNaN(),
    ]
    arguments = {
        "epochs": 2,
        "verbose": 0,
        "callbacks": callbacks,
        "validation_data": (x[0, 0], y[0, 0]),
    }
    history = model.fit(data.take(steps[rank()]), **arguments)

    # A rank that has run out gives a gradient of zero.
    weights = np.array([[[step < count] * BATCH for count in steps] for step in range(max(steps))])
    reference = new_model()
    reference.compile(adam(), "mse")
    fit_alone(reference, (x, y), epochs=2, sample_weight=weights.reshape(-1).astype(np.float32))
    assert_matches(model, reference)
    assert_close(history.history["val_loss"][-1], reference.evaluate(x[0, 0], y[0, 0], verbose=0))


class Unbuilt(keras.Model):
    def __init__(self):
        super().__init__(name="unbuilt")
        self.layer = keras.layers.Dense(2, name="layer")

    def call(self, x):
        return self.layer(x)


def test_a_model_that_its_first_batch_builds_is_broadcast_then():
    model = Unbuilt()
    model.compile(hvd.DistributedOptimizer(adam()), "mse")
    fit(model, examples(3))
    assert_same_bits_everywhere(model.get_weights())


def test_local_layers_stay_each_ranks_own():
    model = new_model(10 * rank())
    model.compile(hvd.PartialDistributedOptimizer(adam(), local_layers=model.layers[-1]), "mse")
    fit(model, examples(3), callbacks=[hvd.callbacks.DriftCheckCallback()])
    assert_same_bits_everywhere(model.layers[0].get_weights())
    kernels = roundel.allgather(model.layers[-1].get_weights()[0][None])
    assert np.abs(kernels[0] - kernels[1]).max() > 0.1


def test_drift_is_noticed_on_every_rank():
    model = new_model()
    model.compile(sgd(), "mse")
    with pytest.raises(hvd.RoundelError, match=r"after epoch 1, '.*d1/kernel' on ranks 1, 2"):
        fit(model, examples(2), callbacks=[hvd.callbacks.DriftCheckCallback()])
    with pytest.warns(UserWarning, match="DistributedOptimizer"):
        fit(model, examples(2), callbacks=[hvd.callbacks.DriftCheckCallback(fatal=False)])


@pytest.mark.slow_keras
def test_metrics_are_averaged():
    model, reference = new_model(), new_model()
    model.compile(hvd.DistributedOptimizer(sgd()), "mse", metrics=["mae"])
    reference.compile(sgd(), "mse", metrics=["mae"])
    found = fit(model, examples(3), callbacks=[hvd.callbacks.MetricAverageCallback()]).history
    for name, expected in fit_alone(reference, examples(3)).history.items():
        assert_close(found[name], expected)


def rates_under(callback, epochs, optimizer):
    rates = []
    note = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_, **__: rates.append(
            float(model.optimizer.learning_rate.numpy())
        )
    )
    model = new_model()
    model.compile(hvd.DistributedOptimizer(optimizer), "mse")
    fit(model, examples(2), epochs=epochs, callbacks=[callback, note])
    return rates, model


def test_warm_up_and_schedule():
    start = 0.06 / size()
    rates, _ = rates_under(hvd.callbacks.LearningRateWarmupCallback(0.06, 2), 3, sgd())
    assert_close(rates, [*np.linspace(start, 0.06, 5)[1:], 0.06, 0.06], 1e-7)

    rates, _ = rates_under(hvd.callbacks.LearningRateScheduleCallback(0.02, 0.5, 1, 3), 4, sgd())
    assert_close(rates, [0.05, 0.05, 0.02, 0.02, 0.01, 0.01, 0.01, 0.01], 1e-7)


@pytest.mark.parametrize("corrected", [full(False), True])
def test_momentum_correction_stops_the_velocity_when_the_rate_falls(corrected):
    callback = hvd.callbacks.LearningRateScheduleCallback(1e-9, 1, 1, momentum_correction=corrected)
    _, longer = rates_under(callback, 2, sgd())
    _, shorter = rates_under(callback, 1, sgd())
    assert np.allclose(longer.get_weights()[0], shorter.get_weights()[0], atol=1e-6) == corrected


@pytest.mark.slow_keras
def test_momentum_correction_leaves_adam_alone():
    def weights(corrected):
        callback = hvd.callbacks.LearningRateScheduleCallback(
            0.1, 1, 1, momentum_correction=corrected
        )
        return rates_under(callback, 2, adam())[1].get_weights()[0]

    assert np.array_equal(weights(True), weights(False))


@pytest.mark.parametrize("passes", [1, 4])
def test_warm_up_and_accumulation_stay_in_step_over_uneven_shards(passes):
    x, y = examples(5)
    model = new_model()
    model.compile(hvd.DistributedOptimizer(sgd(), backward_passes_per_step=passes), "mse")
    data = tf.data.Dataset.from_tensor_slices((x[:, rank()], y[:, rank()])).take(4 + (rank() == 1))
    callbacks = [
        hvd.callbacks.LearningRateWarmupCallback(0.05, 2),
        hvd.callbacks.DriftCheckCallback(),
    ]
    model.fit(data, epochs=2, verbose=0, callbacks=callbacks)
    assert_same_bits_everywhere(
        [model.optimizer.learning_rate.numpy(), model.optimizer.iterations.numpy()]
    )


class OwnStep(keras.Model):
    """Keeps its optimizer in a dict, and reduces with that or with the tape."""

    def __init__(self, with_tape):
        super().__init__()
        self.net = new_model(10 * rank())
        self.with_tape = with_tape
        self.optimizers = {"net": adam() if with_tape else hvd.DistributedOptimizer(adam())}

    def train_step(self, batch):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((self.net(batch[0]) - batch[1]) ** 2)
        tape = roundel.tensorflow.DistributedGradientTape(tape) if self.with_tape else tape
        variables = self.net.trainable_variables
        self.optimizers["net"].apply_gradients(zip(tape.gradient(loss, variables), variables))
        return {"loss": loss}


@pytest.mark.parametrize("with_tape", [False, True])
def test_a_training_step_of_ones_own_over_uneven_shards(with_tape):
    x, y = examples(size())
    model = OwnStep(with_tape)
    model.compile()
    data = tf.data.Dataset.from_tensor_slices((x[:, rank()], y[:, rank()])).take(1 + rank())
    callbacks = [
        hvd.callbacks.MetricAverageCallback(),
        hvd.callbacks.BroadcastGlobalVariablesCallback(0),
        hvd.callbacks.LearningRateScheduleCallback(0.25, 1),
    ]
    model.fit(data, epochs=2, verbose=0, callbacks=callbacks)
    optimizer = model.optimizers["net"]
    assert (optimizer.iterations.numpy(), optimizer.learning_rate.numpy()) == (2 * size(), 0.25)
    assert_same_bits_everywhere(model.net.get_weights())


def test_ranks_may_have_other_paths_and_numbers_for_the_same_layers():
    for _ in range(rank()):
        keras.layers.Dense(1)
    inner = keras.Sequential([keras.layers.Dense(3), keras.layers.Dense(2)], name=f"r{rank()}x")
    model = keras.Sequential([keras.Input((5,)), inner])
    model.compile(hvd.DistributedOptimizer(sgd()), "mse")
    fit(model, examples(2))
    assert_same_bits_everywhere(model.get_weights())


@pytest.mark.tf_keras
@pytest.mark.skipif(IS_KERAS_3, reason="Keras 3 has no such argument")
def test_gradients_that_are_reduced_already_are_left_alone():
    weight = tf.Variable(0.0)
    optimizer = hvd.DistributedOptimizer(keras.optimizers.SGD(1.0))
    optimizer.apply_gradients(
        [(tf.constant(1.0 + rank()), weight)], skip_gradients_aggregation=True
    )
    assert weight.numpy() == -1 - rank()


def test_a_saved_model_loads_without_roundel_and_resumes_from_rank_0_alone(tmp_path):
    path = roundel.broadcast_object(str(tmp_path / "best.keras"))
    model, reference = new_model(), new_model()
    model.compile(hvd.DistributedOptimizer(adam()), "mse")
    reference.compile(adam(), "mse")
    fit(model, examples(3), callbacks=[hvd.callbacks.BestModelCheckpoint("loss", filepath=path)])

    if rank() == 0:
        code = "import sys, tensorflow as tf; sys.modules['roundel'] = None\n"
        code += "print(int(tf.keras.models.load_model(sys.argv[1]).optimizer.iterations.numpy()))"
        assert subprocess.check_output([sys.executable, "-c", code, path]).split() == [b"3"]
        resumed = hvd.load_model(path)
    else:
        resumed = new_model(5)
        resumed.compile(hvd.DistributedOptimizer(adam()), "mse")
    fit(resumed, examples(3))
    fit_alone(reference, examples(3), epochs=2)
    assert_matches(resumed, reference)


def test_where_xla_cannot_serve_the_default_trains_and_a_request_is_told_what_to_do(monkeypatch):
    """Keras is made to turn XLA on by itself, as it does beside a GPU."""
    monkeypatch.setattr("roundel.tensorflow._xla.unavailable_reason", lambda: "there is a GPU")
    monkeypatch.setattr(keras.Model, "_resolve_auto_jit_compile", lambda _: True, raising=False)
    compare(sgd)
    assert keras.Model.compile is COMPILE_AT_IMPORT
    with pytest.raises(NotImplementedError, match=r"there is a GPU.*jit_compile=False"):
        compare(sgd, jit_compile=True)


def test_the_other_name_and_the_collectives_on_values():
    import roundel.tensorflow.keras as other
    from roundel.tensorflow.keras.callbacks import MetricAverageCallback

    assert other.DistributedOptimizer is hvd.DistributedOptimizer
    assert MetricAverageCallback is hvd.callbacks.MetricAverageCallback
    assert hvd.allreduce(float(rank())) == (size() - 1) / 2 and hvd.broadcast(rank(), 2) == 2
    assert hvd.allgather([rank()]).numpy().tolist() == list(range(size()))


def test_the_timeline_has_each_step_and_its_wait_for_input(tmp_path):
    def slowly(x, y):
        tf.numpy_function(lambda: time.sleep(0.05) or True, [], tf.bool)
        return x, y

    x, y = examples(6)
    data = hvd.timed_input(
        tf.data.Dataset.from_tensor_slices((x[:, rank()], y[:, rank()])).map(slowly)
    )
    assert len(data) == 6
    model = new_model()
    model.compile(hvd.DistributedOptimizer(sgd()), "mse")
    hvd.start_timeline(tmp_path / "trace.json")
    roundel.barrier()
    model.fit(data, epochs=2, verbose=0, callbacks=[hvd.callbacks.TimelineCallback(tmp_path)])
    hvd.stop_timeline()
    if rank() != 0:
        return

    events = json.loads((tmp_path / "trace.json").read_text())
    steps = [each["args"] for each in events if each.get("cat") == "step"]
    assert len(steps) == 12 * size() and all(each["blocked_us"] > 0 for each in steps)
    assert sum(each["input_us"] + each["input_before_us"] for each in steps) > 50_000
    scalars = {
        (event.step, value.tag): value.simple_value
        for file in tmp_path.glob("events.*")
        for event in tf.compat.v1.train.summary_iterator(str(file))
        for value in event.summary.value
    }
    drift_check = scalars[1, "roundel/bytes"] / 6 - 4 * model.count_params()
    assert 4096 < drift_check < 4500
    assert scalars[1, "roundel/fusion_ratio"] >= 1 and scalars[1, "roundel/last_rank"] in range(
        size()
    )
