"""fit() as one job, whichever callbacks each rank has. It runs on every Keras and backend."""

import json
import zipfile

import numpy as np
import pytest
import roundel
import roundel.keras as hvd
from keras_models import (
    IS_KERAS_3,
    IS_ON_TENSORFLOW,
    IS_ON_TORCH,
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

pytestmark = [pytest.mark.keras_on_tensorflow, pytest.mark.keras_on_torch, pytest.mark.keras_on_jax]

callbacks = keras.callbacks
if IS_KERAS_3:
    OPS, LARGEST = keras.ops, keras.ops.max
else:
    import tensorflow as OPS
    from tensorflow import reduce_max as LARGEST


def pair(make=sgd, seed=0, **options):
    model, reference = new_model(seed), new_model()
    model.compile(hvd.DistributedOptimizer(make(), **options), "mse")
    reference.compile(make(), "mse")
    return model, reference


def fit_bare(model, data, **options):
    x, y = (each[:, rank()].reshape(-1, each.shape[-1]) for each in data)
    return model.fit(x, y, 4, shuffle=False, verbose=0, **options)


def test_a_forgotten_broadcast_is_made_up_for():
    model, reference = pair(adam, 10 * rank())
    fit_bare(model, examples(3))
    fit_alone(reference, examples(3))
    assert_matches(model, reference)


@pytest.mark.slow_keras
@pytest.mark.parametrize("way", ["fit", "train_on_batch"])
def test_an_optimizer_that_is_distributed_after_a_plain_step_reduces(way):
    model, reference, (x, y) = new_model(), new_model(), examples(1)
    for each in model, reference:
        each.compile(sgd(), "mse")
        fit_alone(each, (x[:, :1], y[:, :1]))
        each.train_on_batch(x[0, 0], y[0, 0])
    hvd.DistributedOptimizer(model.optimizer)
    fit_bare(model, (x, y)) if way == "fit" else model.train_on_batch(x[0, rank()], y[0, rank()])
    fit_alone(reference, (x, y))
    assert_matches(model, reference)


def test_a_model_without_an_input_shape_starts_from_rank_0s_weights():
    def unbuilt(seed):
        return keras.Sequential(
            [keras.layers.Dense(2, kernel_initializer=keras.initializers.GlorotUniform(seed))]
        )

    model, reference = unbuilt(1 + rank()), unbuilt(1)
    model.compile(hvd.DistributedOptimizer(sgd()), "mse")
    reference.compile(sgd(), "mse")
    fit_bare(model, examples(3))
    fit_alone(reference, examples(3))
    assert_same_bits_everywhere(model.get_weights())
    assert_close(model.get_weights()[0], reference.get_weights()[0])


@pytest.mark.slow_keras
def test_adam_counts_updates_under_accumulation():
    compare(
        adam,
        distributed={"backward_passes_per_step": 2, "average_aggregated_gradients": True},
        passes=2,
    )


@pytest.mark.slow_keras
@pytest.mark.skipif(not IS_KERAS_3, reason="Keras 2 has no such feature")
def test_a_schedule_counts_passes_as_under_keras_own_accumulation():
    def make(**options):
        return keras.optimizers.Adam(
            keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.7), **options
        )

    model, reference = pair(make, backward_passes_per_step=2, average_aggregated_gradients=True)
    reference.compile(make(gradient_accumulation_steps=2), "mse")
    fit(model, examples(6))
    fit_alone(reference, examples(6))
    assert_matches(model, reference)
    with pytest.raises(ValueError, match="not both"):
        hvd.DistributedOptimizer(make(gradient_accumulation_steps=2), backward_passes_per_step=2)


def test_a_rate_that_one_ranks_callback_sets_is_named():
    model, _ = pair()
    own = [callbacks.LearningRateScheduler(lambda epoch, rate: rate / (1 + epoch))] * (rank() == 1)
    with pytest.raises(Exception, match=r"roundel: .*learning_rate is .* on rank 1"):
        fit(model, examples(2), epochs=2, callbacks=own)


@pytest.mark.slow_keras
def test_a_change_in_the_last_batch_is_named():
    model, _ = pair()

    class Corrupting(callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            bias = self.model.layers[-1].bias
            if (batch, rank()) == (1, 2):
                bias.assign(bias + 0.01)

    with pytest.raises(hvd.MismatchError, match=r"after epoch 1, '.*d2/bias' on rank 2"):
        fit(model, examples(2), callbacks=[Corrupting()])


@pytest.mark.slow_keras
def test_rank_0_alone_stops_early_and_restores_the_best_weights():
    model, reference = pair()
    x = examples(1)[0][0, 0]
    options = {"epochs": 6, "validation_data": (x, model.predict(x, verbose=0))}

    def stopping():
        return [callbacks.EarlyStopping(restore_best_weights=True, patience=1)]

    found = fit(model, examples(3), callbacks=stopping() * (rank() == 0), **options)
    expected = fit_alone(reference, examples(3), callbacks=stopping(), **options)
    assert found.epoch == expected.epoch and len(found.epoch) < 6
    assert_matches(model, reference)


def test_one_rank_stops_all_within_an_epoch():
    class Stopping(callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            self.model.stop_training = batch == 1

    model, reference = pair()
    fit(model, examples(5), epochs=2, callbacks=[Stopping()] * (rank() == 2))
    fit_alone(reference, examples(5), epochs=2, callbacks=[Stopping()])
    assert_matches(model, reference)


class Crashing(callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        if epoch == 2:
            raise InterruptedError


@pytest.mark.slow_keras
@pytest.mark.parametrize("backup_rank", [0, 1])
def test_a_backup_that_one_rank_keeps_is_resumed_by_all_or_refused(tmp_path, backup_rank):
    def backup():
        return [callbacks.BackupAndRestore(str(tmp_path))] * (rank() == backup_rank)

    model, reference = pair(adam)
    with pytest.raises(InterruptedError):
        fit(model, examples(2), epochs=4, callbacks=[*backup(), Crashing()])
    model, _ = pair(adam, 5)
    if backup_rank != 0:
        with pytest.raises(hvd.MismatchError, match="restored on rank 1, but not on rank 0"):
            fit(model, examples(2), epochs=4, callbacks=backup())
        return
    assert fit(model, examples(2), epochs=4, callbacks=backup()).epoch == [2, 3]
    fit_alone(reference, examples(2), epochs=4)
    assert_matches(model, reference)


def test_ranks_that_begin_at_different_epochs_are_refused():
    with pytest.raises(
        hvd.MismatchError, match=r"rank 0 begins epoch 3 of 4, but rank 1 .* 1 of 4"
    ):
        fit(pair()[0], examples(2), epochs=4, initial_epoch=0 if rank() else 2)


def classifier(optimizer):
    # These number the names of the metrics below differently on each rank.
    for _ in range(rank()):
        keras.metrics.AUC()
    initializer = keras.initializers.GlorotUniform(3)
    model = keras.Sequential(
        [keras.Input((5,)), keras.layers.Dense(1, "sigmoid", kernel_initializer=initializer)]
    )
    metrics = [keras.metrics.AUC(), keras.metrics.TruePositives(), keras.metrics.Precision()]
    model.compile(optimizer, "binary_crossentropy", metrics=metrics, weighted_metrics=["mae"])
    return model


def labelled_rows(lengths):
    """Sorted by class, so that no shard is like the whole."""
    random = np.random.default_rng(2)
    x = random.normal(size=(sum(lengths), 5)).astype(np.float32)
    y = np.float32(np.arange(len(x)) > len(x) / 2)[:, None]
    whole = x, y, random.random(len(x), np.float32)
    start = sum(lengths[: rank()])
    return whole, tuple(each[start : start + lengths[rank()]] for each in whole)


def test_evaluate_merges_the_state_of_uneven_shards_only_when_asked():
    whole, shard = labelled_rows([100] + [10] * (size() - 1))
    model, merging = classifier("sgd"), [hvd.callbacks.MetricAverageCallback()]

    def evaluate(rows, **options):
        return model.evaluate(*rows[:2], sample_weight=rows[2], batch_size=10, verbose=0, **options)

    expected = evaluate(whole, return_dict=True)
    assert evaluate(shard, return_dict=True, callbacks=merging) == pytest.approx(expected, 1e-5)
    assert evaluate(shard, callbacks=merging) == pytest.approx(evaluate(whole), 1e-5)
    assert evaluate(whole, callbacks=merging) == pytest.approx(evaluate(whole), 1e-5)
    assert evaluate(shard) != pytest.approx(evaluate(whole), 1e-3)


@pytest.mark.slow_keras
@pytest.mark.parametrize("validators", ["all", "rank 1"])
def test_every_callback_sees_the_logs_of_one_process(validators):
    whole, shard = labelled_rows([100] + [10] * (size() - 1))
    x, y = examples(3)
    data = x, np.float32(y[..., :1] > 0)
    seen = []
    watching = callbacks.LambdaCallback(on_epoch_end=lambda _, logs: seen.append(dict(logs)))
    model = classifier(hvd.DistributedOptimizer(sgd()))
    own = shard if validators == "all" else whole if rank() == 1 else None
    options = {"epochs": 2, "validation_batch_size": 10}
    fit_bare(
        model,
        data,
        validation_data=own,
        callbacks=[watching, hvd.callbacks.MetricAverageCallback()],
        **options,
    )
    fit_alone(classifier(sgd()), data, validation_data=whole, callbacks=[watching], **options)

    def plain(logs):
        named = {name.rstrip("_0123456789"): value for name, value in logs.items()}
        # There Keras itself logs a view of this count, which validation overwrites.
        return named | ({"true_positives": 0} if IS_ON_TORCH else {})

    for found, expected in zip(seen[:2], seen[2:]):
        assert plain(found) == pytest.approx(plain(expected), 1e-4)


@pytest.mark.skipif(not IS_ON_TENSORFLOW, reason="the lookup needs TensorFlow")
def test_what_rank_0_has_adapted_reaches_the_others_and_their_traces():
    layers = keras.layers
    adapted = [layers.Normalization(), layers.Discretization(num_bins=3), layers.IntegerLookup()]
    x = np.float32(examples(1)[0][0, 0] * 3).round()
    adapted[0].adapt(x + rank())
    adapted[1].adapt(x + rank())
    adapted[2].adapt(np.int64(x) + rank())
    numbers, whole = keras.Input((5,)), keras.Input((5,), dtype="int64")
    parts = [adapted[0](numbers), adapted[1](numbers), adapted[2](whole)]
    parts = [layers.Rescaling(1.0)(each) for each in parts]
    model = keras.Model([numbers, whole], layers.Dense(1)(layers.Concatenate()(parts)))
    model.compile(hvd.DistributedOptimizer(sgd()), "mse")
    inputs = [x, np.int64(x)]
    model.predict(inputs, verbose=0)
    model.fit(inputs, x[:, :1] + rank(), verbose=0)
    assert_same_bits_everywhere([model.predict(inputs, verbose=0)])


def shared_path(folder, name):
    return roundel.broadcast_object(str(folder / name))


def save(model, path):
    if rank() == 0:
        model.save(path)
    roundel.barrier()


@pytest.mark.parametrize(
    "name", ["model.keras", pytest.param("model.h5", marks=pytest.mark.slow_keras)]
)
def test_a_loaded_model_has_the_arguments_that_it_was_saved_with(tmp_path, name):
    options = {"op": hvd.Sum, "backward_passes_per_step": 2, "compression": hvd.Compression.bf16}
    path, (model, _) = shared_path(tmp_path, name), pair(lambda: keras.optimizers.SGD(0.01))
    # Keras 3 builds the optimizer of an HDF5 file for no variables, and cannot train with it.
    is_usable = not (name.endswith("h5") and IS_KERAS_3)
    options["groups"] = [model.trainable_weights[::2]] if is_usable else 2
    model.compile(
        hvd.DistributedOptimizer(keras.optimizers.SGD(0.01), **options),
        keras.losses.MeanSquaredError(),
    )
    fit(model, examples(2))
    save(model, path)
    loaded = hvd.load_model(path)
    # Keras numbers the optimizers of a process, and rank 0 has made more of them than the others.
    arguments = [each.optimizer.get_config()["name"].split("__", 1)[1] for each in (loaded, model)]
    assert arguments[0] == arguments[1]
    if not is_usable:
        return
    for each in model, loaded:
        fit(each, examples(4))
    assert all(map(np.array_equal, loaded.get_weights(), model.get_weights()))


@pytest.mark.slow_keras
def test_a_loaded_model_keeps_its_local_layers_and_its_process_set(tmp_path, ends):
    model, path = new_model(rank()), str(tmp_path / "own.keras")
    optimizer = hvd.PartialDistributedOptimizer(
        adam(), local_layers=model.layers[-1], process_set=ends
    )
    model.compile(optimizer, "mse")
    if not ends.included():
        return
    fit(model, examples(2))
    model.save(path)
    loaded = hvd.load_model(path)
    for each in model, loaded:
        fit(each, examples(2))
    assert all(map(np.array_equal, loaded.get_weights(), model.get_weights()))


@pytest.mark.slow_keras
def test_a_model_that_keras_has_loaded_does_not_train_apart_in_silence(tmp_path):
    path, (model, reference) = shared_path(tmp_path, "model.keras"), pair()
    save(model, path)
    loaded = keras.models.load_model(path)
    assert type(loaded.optimizer) is type(reference.optimizer)
    x, y = examples(1)
    bias = loaded.layers[-1].bias
    for train in (
        lambda: fit_bare(loaded, (x, y)),
        lambda: loaded.train_on_batch(x[0, 0], y[0, 0]),
        lambda: loaded.optimizer.apply_gradients([(bias + 1, bias)]),
    ):
        with pytest.raises(ValueError, match=r"Use hvd.load_model\(\)"):
            train()

    save(reference, path)
    with pytest.raises(hvd.MismatchError, match="has to be a DistributedOptimizer"):
        fit(keras.models.load_model(path), examples(2))


@keras.utils.register_keras_serializable("tests")
class OwnOptimizer(keras.optimizers.SGD):
    pass


@pytest.mark.parametrize("kind", [keras.optimizers.AdamW, OwnOptimizer])
def test_the_file_names_the_plain_class(tmp_path, kind):
    def stored(optimizer):
        model = new_model()
        model.compile(optimizer, "mse")
        model.save(tmp_path / "model.keras")
        with zipfile.ZipFile(tmp_path / "model.keras") as archive:
            found = json.loads(archive.read("config.json"))["compile_config"]["optimizer"]
        assert type(keras.models.load_model(tmp_path / "model.keras").optimizer) is type(kind())
        return found["module"], found["class_name"].rpartition(">")[2], found["config"]["name"]

    module, name, _ = stored(kind(name="own"))
    assert stored(hvd.DistributedOptimizer(kind(name="own"))) == (module, name, "own__roundel1")


def test_a_later_format_is_refused(tmp_path):
    model = new_model()
    model.compile(sgd(name="sgd__roundel2__op-9"), "mse")
    model.save(tmp_path / "model.keras")
    with pytest.raises(ValueError, match="a later release"):
        hvd.load_model(tmp_path / "model.keras")


@pytest.mark.skipif(IS_ON_TENSORFLOW, reason="Keras refuses it on TensorFlow")
def test_stateless_apply_reduces_before_a_scaler_checks():
    weight = keras.Variable(np.zeros(2, np.float32))
    optimizer = keras.optimizers.LossScaleOptimizer(
        hvd.DistributedOptimizer(keras.optimizers.SGD(1.0)), 1.0
    )
    optimizer.build([weight])
    state = [each.value for each in optimizer.variables]
    for own, expected in (np.inf if rank() == 1 else 1, 0), (rank(), (1 - size()) / 2):
        gradient = keras.ops.full((2,), float(own))
        [found], _ = optimizer.stateless_apply(state, [gradient], [weight.value])
        assert_close(keras.ops.convert_to_numpy(found), [expected] * 2)


@pytest.mark.slow_keras
@pytest.mark.parametrize("when", ["before", "after", "after, around it"])
def test_an_update_that_a_library_replaces_still_reduces_or_is_refused(when):
    optimizer, (model, reference) = sgd(), pair()
    entry = "apply" if IS_KERAS_3 else "apply_gradients"
    plain = getattr(optimizer, entry)
    if when == "before":
        setattr(optimizer, entry, lambda *arguments, **options: plain(*arguments, **options))
    hvd.DistributedOptimizer(optimizer)
    if when != "before":
        setattr(optimizer, entry, plain if when == "after" else getattr(optimizer, entry))
    model.compile(optimizer, "mse")
    if when == "after":
        with pytest.raises(ValueError, match="leaves the gradients unreduced"):
            fit(model, examples(3))
        return
    fit(model, examples(3))
    fit_alone(reference, examples(3))
    assert_matches(model, reference)


@pytest.mark.tf_keras
@pytest.mark.skipif(IS_KERAS_3, reason="Keras 3 has no legacy optimizers")
def test_a_legacy_optimizer_with_accumulation_a_local_layer_and_a_schedule_callback():
    legacy = keras.optimizers.legacy
    options = {"backward_passes_per_step": 2, "average_aggregated_gradients": True}
    compare(lambda: legacy.Adam(0.01), distributed=options, passes=2)

    model = new_model(10 * rank())
    optimizer = hvd.PartialDistributedOptimizer(legacy.SGD(0.1, 0.5), local_layers=model.layers[-1])
    model.compile(optimizer, "mse")
    for _ in range(2):
        fit(model, examples(2), callbacks=[hvd.callbacks.LearningRateWarmupCallback(0.1, 1)])
    slots = [optimizer.get_slot(each.kernel, "momentum").numpy() for each in model.layers]
    assert_same_bits_everywhere(slots[:1])
    assert len({each.tobytes() for each in roundel.allgather_object(slots[1])}) == size()


@pytest.mark.parametrize("order", [1, -1])
def test_what_a_callback_logs_is_averaged_wherever_it_stands(order):
    logging = callbacks.LambdaCallback(on_epoch_end=lambda _, logs: logs.update(own=rank()))
    listed = [logging, hvd.callbacks.MetricAverageCallback()][::order]
    history = fit(pair()[0], examples(1), callbacks=listed).history
    assert history["own"] == [(size() - 1) / 2]


class Largest(keras.metrics.Metric):
    def __init__(self, name="largest", **options):
        super().__init__(name=name, **options)
        self.value = self.add_weight(name="value", shape=(), initializer="zeros")

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.value.assign(OPS.maximum(self.value, LARGEST(y_true)))

    def result(self):
        return self.value + 0


class MergingLargest(Largest):
    def merge_state(self, metrics):
        for each in metrics:
            self.value.assign(OPS.maximum(self.value, each.value))


@pytest.mark.slow_keras
def test_a_metric_that_keeps_a_maximum_merges_by_its_own_method_or_is_refused():
    model, data = new_model(), examples(2)
    model.compile(hvd.DistributedOptimizer(sgd()), "mse", metrics=[MergingLargest()])
    assert fit(model, data).history["largest"] == pytest.approx([data[1].max()])
    model.compile(hvd.DistributedOptimizer(sgd()), "mse", metrics=[Largest()])
    with pytest.raises(ValueError, match=r"'largest'.*merge_state"):
        fit(model, data)


@pytest.mark.slow_keras
def test_a_frozen_layer_is_shared_before_the_first_batch_and_compared_later():
    model, reference = new_model(rank()), new_model()
    for each, wrap in (model, hvd.DistributedOptimizer), (reference, lambda it: it):
        each.layers[0].trainable = False
        each.compile(wrap(sgd()), "mse")
    x, y = examples(1)
    model.train_on_batch(x[0, rank()], y[0, rank()])
    fit_alone(reference, (x, y))
    for found, expected in zip(model.get_weights(), reference.get_weights()):
        assert_close(found, expected)

    bias = model.layers[0].bias
    bias.assign(bias + float(rank() == 0))
    with pytest.raises(hvd.MismatchError, match="d1/bias"):
        fit_bare(model, (x, y))


@pytest.mark.slow_keras
def test_a_callback_list_stops_all_ranks_too():
    def stop(batch, logs):
        model.stop_training = batch == 1

    model, _ = pair()
    own = [callbacks.LambdaCallback(on_train_batch_end=stop)] * (rank() == 0)
    listed = callbacks.CallbackList(own, add_history=True, model=model, epochs=2, steps=4)
    assert fit_bare(model, examples(4), epochs=2, callbacks=listed).epoch == [0]
    assert int(model.optimizer.iterations.numpy()) == 2


def test_another_optimizer_of_the_same_class_is_plain_and_can_be_distributed():
    first = hvd.DistributedOptimizer(sgd())
    second = type(first).from_config(first.get_config())
    assert type(second) is type(sgd())
    assert hvd.DistributedOptimizer(second).get_config() == first.get_config()


@pytest.mark.slow_keras
@pytest.mark.skipif(not IS_KERAS_3, reason="Keras 2 counts a step that it skips")
def test_a_step_that_the_scaler_skips_leaves_none_of_its_passes_counted():
    model, reference = pair(adam)
    scaled = keras.optimizers.LossScaleOptimizer(adam(), 64)
    options = {"backward_passes_per_step": 2, "average_aggregated_gradients": True}
    model.compile(hvd.DistributedOptimizer(scaled, **options), "mse")
    x, y = examples(6)
    y[2, 1, 0] = 3e38
    fit(model, (x, y))
    fit_alone(reference, (np.delete(x, [2, 3], 0), np.delete(y, [2, 3], 0)), passes=2)
    assert_matches(model, reference)


def test_a_barrier():
    before = hvd.counters()["operations"]
    hvd.barrier()
    assert hvd.counters()["operations"] == before + 1
