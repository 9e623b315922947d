"""ShardedEmbedding, shard_state and their checkpoints, in Keras 3."""

import copy
import json
import pickle

import numpy as np
import pytest
import roundel
import roundel.keras as hvd
from keras_models import IS_ON_JAX, IS_ON_TENSORFLOW, keras
from roundel import rank, size
from samples import assert_close, assert_same_bits_everywhere

if not hasattr(keras, "ops"):
    pytest.skip("it needs Keras 3", allow_module_level=True)

pytestmark = [
    pytest.mark.keras_on_tensorflow,
    pytest.mark.keras_on_torch,
    pytest.mark.keras_on_jax,
    pytest.mark.two_ranks,
]
slow = pytest.mark.slow_keras
with_tables = pytest.mark.skipif(IS_ON_JAX, reason="JAX has no ShardedEmbedding")
ROWS, WIDTH, BATCH = 101, 6, 12
layers, optimizers = keras.layers, keras.optimizers


@pytest.fixture
def folder(tmp_path):
    return roundel.broadcast_object(tmp_path) / "checkpoint"


class Whole(layers.Embedding):
    """On TensorFlow, Keras would give its optimizer each repeat of a row apart."""

    def call(self, inputs):
        return keras.ops.take(self.embeddings * 1, keras.ops.cast(inputs, "int32"), axis=0)


# Where there are no sharded tables, the same tests shard the optimizer's state alone.
TABLE = Whole if IS_ON_JAX else hvd.ShardedEmbedding


def network(kind, seed=0, model_kind=keras.Model):
    keras.utils.set_random_seed(seed)
    table = kind(ROWS, WIDTH, keras.initializers.RandomNormal(0, 1), name="table")
    ids = keras.Input([3], dtype="int32")
    # The table is used twice, and its ids have two dimensions and one.
    rows = layers.Concatenate()([layers.Flatten()(table(ids[:, :2])), table(ids[:, 2])])
    hidden = layers.Dense(19, "tanh")(layers.Dense(17, "tanh")(rows))
    return model_kind(ids, layers.Dense(2)(hidden))


def whole_weights(model):
    def of(layer):
        return layer.to_embedding() if isinstance(layer, hvd.ShardedEmbedding) else layer

    return [each for layer in model.layers for each in of(layer).get_weights()]


def assert_matches(model, reference, tolerance=5e-5):
    found = whole_weights(model)
    for own, expected in zip(found, reference.get_weights(), strict=True):
        assert_close(own, expected, tolerance)
    assert_same_bits_everywhere(found)


def data(count, seed=1):
    random = np.random.default_rng(seed)
    ids = (random.random((count, 3)) ** 2 * ROWS).astype(np.int32)
    return ids, random.normal(size=(count, 2)).astype(np.float32)


def train_alone(reference, x, y, lazily, passes=1):
    """After each update, the rows that had no lookup are put back with their state."""
    reference.optimizer.built or reference.optimizer.build(reference.trainable_variables)
    every = [*reference.weights, *reference.optimizer.variables]
    tables = [each for each in every if lazily and not IS_ON_JAX and each.shape == (ROWS, WIDTH)]
    for start in range(0, len(x), BATCH * passes):
        before = [each.numpy().copy() for each in tables]
        for first in range(start, min(start + BATCH * passes, len(x)), BATCH):
            reference.train_on_batch(x[first : first + BATCH], y[first : first + BATCH])
        is_touched = np.isin(np.arange(ROWS), x[start : start + BATCH * passes])[:, None]
        for each, old in zip(tables, before):
            each.assign(np.where(is_touched, each.numpy(), old))


def train(model, x, y):
    for start in range(0, len(x), BATCH):
        own = slice(start + rank(), start + BATCH, size())
        model.train_on_batch(x[own], y[own])


def adam(**options):
    return lambda: optimizers.Adam(0.01, epsilon=1e-3, **options)


def sgd(**options):
    return lambda: optimizers.SGD(0.1, momentum=0.5, **options)


def pair(make, kind=TABLE, compiling=None, plain=None, **options):
    """Only rank 0's model starts from the seed of the reference."""
    model, reference = network(kind, 10 * rank()), network(Whole)
    reference.set_weights(whole_weights(network(kind)))
    model.compile(hvd.DistributedOptimizer(make(), **options), "mse", **compiling or {})
    reference.compile((plain or make)(), "mse", run_eagerly=True)
    return model, reference


def compare(make, kind=TABLE, passes=1, **options):
    model, reference = pair(make, kind, **options)
    start = reference.get_weights()[0].copy()
    train(model, *data(3 * passes * BATCH))
    train_alone(reference, *data(3 * passes * BATCH), kind is hvd.ShardedEmbedding, passes)
    assert abs(reference.get_weights()[0] - start).max() > 1e-3, "it has not trained"
    assert_matches(model, reference)
    return model, reference


OTHERS = {
    "AdamW": lambda: optimizers.AdamW(0.01, 0.1, epsilon=1e-3, amsgrad=True),
    "Adadelta": lambda: optimizers.Adadelta(5.0),
    "Adagrad": lambda: optimizers.Adagrad(0.1),
    "Adamax": lambda: optimizers.Adamax(0.01, epsilon=1e-3),
    "Ftrl": lambda: optimizers.Ftrl(0.1),
    "Lion": lambda: optimizers.Lion(0.01),
    "Nadam": lambda: optimizers.Nadam(0.01, epsilon=1e-3),
    "RMSprop": lambda: optimizers.RMSprop(0.01, momentum=0.5, epsilon=1e-3, centered=True),
    "clipnorm": sgd(clipnorm=0.05),
    "clipvalue": sgd(clipvalue=0.01),
}


@slow
@pytest.mark.parametrize("name", OTHERS)
def test_each_optimizer_trains_as_one_process_does(name):
    compare(OTHERS[name], shard_state=True)


@pytest.mark.skipif(not IS_ON_TENSORFLOW, reason="the order of updates is that of its graphs")
@pytest.mark.parametrize(
    "name", ["Adamax", *(pytest.param(each, marks=slow) for each in ("Nadam", "AdamW", "Ftrl"))]
)
@pytest.mark.parametrize("shard_state", [False, True])
def test_large_variables_train_as_in_one_process(name, shard_state):
    def wide():
        keras.utils.set_random_seed(0)
        hidden = [layers.Dense(width, "tanh") for width in (401, 403, 97)]
        return keras.Sequential([keras.Input([99]), *hidden])

    model, reference = wide(), wide()
    model.compile(hvd.DistributedOptimizer(OTHERS[name](), shard_state=shard_state), "mse")
    reference.compile(OTHERS[name](), "mse", run_eagerly=True)
    random = np.random.default_rng(1)
    x, y = (random.normal(size=(3 * BATCH, width)).astype(np.float32) for width in (99, 97))
    train(model, x, y)
    train_alone(reference, x, y, False)
    assert_matches(model, reference)


@slow
def test_a_rank_holds_its_shares_and_clips_by_the_global_norm():
    model, reference = compare(adam(global_clipnorm=0.1, weight_decay=0.1), shard_state=True)
    rows = ROWS if IS_ON_JAX else -(-ROWS // size())
    assert model.get_layer("table").embeddings.shape == (rows, WIDTH)
    kept, whole = (sum(v.numpy().size for v in m.optimizer.variables) for m in (model, reference))
    assert kept < (whole + 2 * 76 * size()) / size() + 20


@slow
@pytest.mark.parametrize("compiling", [{}, {"run_eagerly": True}])
@with_tables
def test_a_table_without_sharded_state(compiling):
    compare(adam(), compiling=compiling)


@slow
@pytest.mark.parametrize("xla", [False, True] if IS_ON_TENSORFLOW or IS_ON_JAX else [False])
def test_sharded_state_without_a_table(xla):
    make = adam(global_clipnorm=0.1, use_ema=True, ema_overwrite_frequency=2)
    compare(make, Whole, shard_state=True, compiling={"jit_compile": xla})


@slow
def test_accumulation():
    accumulating = adam(gradient_accumulation_steps=2, global_clipnorm=0.1)
    compare(accumulating, passes=2, shard_state=True)
    ours = {"backward_passes_per_step": 2, "average_aggregated_gradients": True}
    compare(adam(global_clipnorm=0.1), passes=2, plain=accumulating, shard_state=True, **ours)


@slow
def test_sums():
    compare(sgd(), plain=lambda: optimizers.SGD(0.1 * size(), 0.5), shard_state=True, op=hvd.Sum)


@slow
def test_an_overflow_on_one_rank_skips_the_step_on_all():
    def scaled():
        return optimizers.LossScaleOptimizer(adam(global_clipnorm=0.1)(), 1024)

    model, reference = pair(scaled, shard_state=True)
    x, y = data(3 * BATCH)
    y[BATCH + 1] = 1e38
    train(model, x, y)
    train_alone(reference, x, y, True)
    assert float(model.optimizer.dynamic_scale) == 512
    assert_matches(model, reference)


def test_distribute_with_a_last_batch_that_leaves_ranks_without_rows():
    model, reference = pair(adam(global_clipnorm=0.1), shard_state=True)
    x, y = data(2 * BATCH + 1)
    hvd.distribute(model).fit(x, y, BATCH, shuffle=False, verbose=0)
    train_alone(reference, x, y, True)
    assert_matches(model, reference)
    assert_close(model.predict(x, BATCH, verbose=0), keras.ops.convert_to_numpy(reference(x)), 1e-4)


@slow
@with_tables
def test_a_plain_optimizer_becomes_a_distributed_one():
    _, reference = pair(lambda: optimizers.Adam())
    model = network(hvd.ShardedEmbedding, 10 * rank())
    model.compile("adam", "mse")
    x, y = data(2 * BATCH)
    model.fit(x[rank() :: size()], y[rank() :: size()], BATCH // size(), shuffle=False, verbose=0)
    train_alone(reference, x, y, True)
    assert_matches(model, reference, 1e-3)


@slow
@with_tables
def test_a_frozen_table_stays_as_it_is():
    model = network(hvd.ShardedEmbedding)
    model.get_layer("table").trainable = False
    before = whole_weights(model)[0]
    model.compile("adam", "mse")
    hvd.distribute(model).fit(*data(BATCH), verbose=0)
    assert np.array_equal(whole_weights(model)[0], before)


class OwnStep(keras.Model):
    def change(self, gradients):
        return gradients

    def train_step(self, batch):
        x, y = batch
        if IS_ON_TENSORFLOW:
            import tensorflow as tf

            with tf.GradientTape() as tape:
                loss = self.compute_loss(x, y, self(x))
            gradients = tape.gradient(loss, self.trainable_weights)
        else:
            self.zero_grad()
            (loss := self.compute_loss(x, y, self(x))).backward()
            gradients = [each.value.grad for each in self.trainable_weights]
        self.optimizer.apply(self.change(gradients), self.trainable_weights)
        return {"loss": loss}


@slow
@with_tables
def test_distribute_with_a_step_of_ones_own():
    _, reference = pair(adam())
    model = network(hvd.ShardedEmbedding, model_kind=OwnStep)
    model.compile(hvd.DistributedOptimizer(adam()(), shard_state=True), "mse")
    x, y = data(BATCH + 5)
    hvd.distribute(model).fit(x, y, BATCH, shuffle=False, verbose=0)
    train_alone(reference, x, y, True)
    assert_matches(model, reference)


@slow
@with_tables
def test_a_model_of_tables_alone_still_compares_its_settings():
    model = keras.Sequential([keras.Input([], dtype="int32"), hvd.ShardedEmbedding(ROWS, 2)])
    model.compile("sgd", "mse")
    x, y = data(BATCH)
    model.train_on_batch(x[:, 0], y)
    model.optimizer.learning_rate = 0.1 * (1 + rank())
    with pytest.raises(Exception, match="learning_rate"):
        model.train_on_batch(x[:, 0], y)


@with_tables
def test_masks_and_mixed_precision():
    table = hvd.ShardedEmbedding(ROWS, WIDTH, mask_zero=True, dtype="mixed_bfloat16")
    plain, ids = table.to_embedding(), np.array([[3 + rank(), 0, 0], [7, 100, 3]], np.float32)
    found, expected = (layers.GlobalAveragePooling1D()(each(ids)) for each in (table, plain))
    assert np.array_equal(*map(keras.ops.convert_to_numpy, (found, expected)))
    assert keras.backend.standardize_dtype(table(ids).dtype) == "bfloat16"
    values = plain.get_weights()[0]
    assert values.dtype == np.float32 and 0.045 < abs(values).max() <= 0.05


@with_tables
def test_a_bad_id_on_one_rank_is_named_on_all():
    model = network(hvd.ShardedEmbedding)
    ids = np.array([[1, 2, ROWS if rank() == 1 else 3]])
    with pytest.raises(Exception, match=r"\(101 x 6\) was given the id 101"):
        model.predict_on_batch(ids)
    assert model.predict_on_batch(ids % ROWS).shape == (1, 2)


def test_what_cannot_be_sharded_is_refused_by_name():
    for kind in optimizers.Lamb, optimizers.Adafactor, optimizers.Muon:
        with pytest.raises(ValueError, match=f"{kind.__name__} cannot be used with shard_state"):
            hvd.DistributedOptimizer(kind(), shard_state=True)
    if IS_ON_JAX:
        with pytest.raises(ValueError, match="needs Keras on TensorFlow or PyTorch"):
            hvd.ShardedEmbedding(ROWS, WIDTH)
        return
    with pytest.raises(ValueError, match="cannot start from GlorotUniform"):
        hvd.ShardedEmbedding(ROWS, WIDTH, "glorot_uniform")
    with pytest.raises(ValueError, match="rows is 0"):
        hvd.ShardedEmbedding(0, WIDTH)
    model = network(hvd.ShardedEmbedding)
    model.compile(optimizers.Lamb(), "mse")
    with pytest.raises(ValueError, match="Lamb cannot be used with a ShardedEmbedding"):
        model.optimizer.build(model.trainable_variables)


@pytest.mark.parametrize("kind", [pytest.param(hvd.ShardedEmbedding, marks=with_tables), Whole])
def test_one_share_is_never_saved_as_the_whole(kind, tmp_path):
    model, _ = pair(adam(), kind, shard_state=kind is Whole)
    path = tmp_path / "model.keras"
    path.write_text("an earlier one")
    for save in (
        lambda: model.save(path),
        lambda: keras.models.save_model(model, path),
        lambda: keras.models.save_model(model, tmp_path / "model.h5"),
        lambda: model.save_weights(tmp_path / "model.weights.h5"),
    ):
        with pytest.raises(ValueError, match=r"only a share of .* hvd.save_checkpoint"):
            save()
    assert path.read_text() == "an earlier one"
    # Orbax itself need not be installed.
    orbax = getattr(keras.callbacks, "OrbaxCheckpoint", keras.callbacks.BackupAndRestore)
    for each in keras.callbacks.ModelCheckpoint(path), object.__new__(orbax):
        with pytest.raises(ValueError, match=r"ModelCheckpoint .* only one rank's share"):
            model.fit(*data(BATCH), callbacks=[each] if rank() == 0 else [])
    if IS_ON_TENSORFLOW:
        import tensorflow as tf

        with pytest.raises(ValueError, match="only a share"):
            tf.train.Checkpoint(model=model, optimizer=model.optimizer).save(tmp_path / "own")
        model.optimizer.build(model.trainable_variables)
        bare = model.weights if kind is hvd.ShardedEmbedding else model.optimizer.variables
        with pytest.raises(ValueError, match="only a share"):
            tf.train.Checkpoint(variables=list(bare)).save(tmp_path / "own")
    elif kind is hvd.ShardedEmbedding:
        with pytest.raises(ValueError, match="only a share"):
            model.state_dict()
    elif not IS_ON_JAX:
        assert model.state_dict()


@with_tables
def test_get_weights_gives_no_share_for_the_whole(tmp_path):
    model, plain = network(hvd.ShardedEmbedding), network(Whole, 1)
    assert model.count_params() == plain.count_params()
    before, weights = whole_weights(model), copy.deepcopy(model.get_weights())
    for use in (
        lambda: np.savez(tmp_path / "weights", *weights),
        lambda: pickle.dumps(weights),
        lambda: plain.set_weights(weights),
        model.get_state_tree,
    ):
        with pytest.raises(ValueError, match=r"only a share of .*hvd.save_checkpoint"):
            use()
    with pytest.raises(ValueError, match=r"has shape \(101, 6\), and set_weights"):
        model.set_weights([each.numpy() for each in model.weights])

    stopping = keras.callbacks.EarlyStopping("loss", mode="min", restore_best_weights=True)
    stopping.set_model(model)
    stopping.on_epoch_end(0, {"loss": 1.0})
    model.set_weights(plain.get_weights())
    assert_matches(model, plain, 0)
    stopping.on_train_end()
    assert all(map(np.array_equal, whole_weights(model), before))


@with_tables
def test_a_plain_optimizer_that_has_only_been_built_saves_and_loads_its_shares(folder):
    def built(kind):
        table, optimizer = kind(ROWS, WIDTH), optimizers.Adagrad()
        table.built or table.build()
        optimizer.build(table.weights)
        return optimizer

    plain, whole = built(layers.Embedding), np.random.default_rng(0).random((ROWS, WIDTH), "f4")
    plain.variables[-1].assign(whole)
    hvd.save_checkpoint(folder, optimizer=plain, scale=keras.ops.arange(3))
    own = built(hvd.ShardedEmbedding)
    assert hvd.load_checkpoint(folder, optimizer=own)["scale"].tolist() == [0, 1, 2]
    for optimizer, expected in (own, whole), (built(hvd.ShardedEmbedding), whole * 0 + 0.1):
        hvd.save_checkpoint(folder, optimizer=optimizer)
        plain.variables[-1].assign(-whole)
        hvd.load_checkpoint(folder, optimizer=plain)
        assert_close(plain.variables[-1].numpy(), expected)


@slow
def test_a_checkpoint_loads_into_sharded_and_plain_models(folder):
    model, reference = compare(adam(), shard_state=True)
    hvd.save_checkpoint(folder, model=model, epoch=np.int64(2))
    again, whole = pair(adam(), shard_state=True)
    for each in again, whole:
        assert hvd.load_checkpoint(folder, model=each) == {"epoch": 2}
    train(again, *data(BATCH, 2))
    for each in whole, reference:
        train_alone(each, *data(BATCH, 2), True)
    assert_matches(again, reference)
    assert_matches(whole, reference)

    other = keras.Sequential([keras.Input([1]), TABLE(ROWS, WIDTH)])
    with pytest.raises(ValueError, match="has 7 weights for model, and not 1"):
        hvd.load_checkpoint(folder, model=other)


@slow
def test_a_plain_optimizers_state_is_cut_into_shares(tmp_path):
    _, reference = pair(adam(), Whole)
    train_alone(reference, *data(BATCH), False)
    reference.save(tmp_path / "model.keras")
    model = keras.models.load_model(tmp_path / "model.keras", {"Whole": Whole})
    hvd.DistributedOptimizer(model.optimizer, shard_state=True)
    train(model, *data(BATCH, 2))
    train_alone(reference, *data(BATCH, 2), False)
    assert_matches(model, reference)


if IS_ON_TENSORFLOW:

    def test_the_safetensors_library_reads_a_table_in_the_order_of_its_ids(folder):
        import safetensors.numpy

        table = hvd.ShardedEmbedding(120_001, 8)
        whole = np.random.default_rng(0).random((120_001, 8), np.float32)
        table.assign(whole)
        hvd.save_checkpoint(folder, table=table)
        manifest = json.loads((folder / "checkpoint.json").read_text())
        paths = [folder / manifest["data"] / each["name"] for each in manifest["files"]]
        parts = [safetensors.numpy.load_file(each)["table/weights/0"] for each in paths]
        assert np.array_equal(np.concatenate(parts), whole)

    @pytest.mark.parametrize(
        "on_tape, on_optimizer", [("Average", None), ("Sum", None), ("Sum", "Sum")]
    )
    def test_ragged_ids_and_a_tape(on_tape, on_optimizer):
        import roundel.tensorflow
        import tensorflow as tf

        table = hvd.ShardedEmbedding(ROWS, WIDTH, keras.initializers.RandomNormal(0, 1, seed=1))
        whole = tf.Variable(table.to_embedding().get_weights()[0])
        ids = [tf.ragged.constant([[1, 5 + each], [], [5] * each]) for each in range(size())]
        with tf.GradientTape(persistent=True) as tape:
            loss = tf.reduce_sum(tf.sin(table(ids[rank()])))
            total = sum(tf.reduce_sum(tf.sin(tf.gather(whole, each))) for each in ids)
        divisor = size() if on_tape == "Average" else 1
        whole.assign_sub(tf.convert_to_tensor(tape.gradient(total, whole)) / divisor)
        tape = roundel.tensorflow.DistributedGradientTape(tape, op=getattr(hvd, on_tape))
        optimizer = optimizers.SGD(1.0)
        if on_optimizer:
            hvd.DistributedOptimizer(optimizer, op=getattr(hvd, on_optimizer))
        optimizer.apply(tape.gradient(loss, table.weights), table.weights)
        assert_close(table.to_embedding().get_weights()[0], whole.numpy())

    def test_a_checkpoint_has_the_vocabulary_that_leads_to_a_tables_rows(folder):
        def model_for(words):
            lookup, table = layers.StringLookup(vocabulary=words), hvd.ShardedEmbedding(4, 2)
            return keras.Sequential([keras.Input([], dtype="string"), lookup, table])

        hvd.save_checkpoint(folder, model=model_for(["a", "b", "é"]))
        hvd.load_checkpoint(folder, model=(model := model_for(["b", "é", "a"])))
        assert model.layers[0].get_vocabulary()[1:] == ["a", "b", "é"]

        saved, loaded = (
            layers.StringLookup(vocabulary=["a", "b"], idf_weights=each, output_mode="tf_idf")
            for each in ([2.0, 3.0], [5.0, 7.0])
        )
        hvd.save_checkpoint(folder, layer=saved)
        hvd.load_checkpoint(folder, layer=loaded)
        assert_close(loaded([["a", "b", "b", "c"]]), [[2.5, 2, 6]])

    def test_norms_of_a_tapes_gradients_are_those_of_the_whole():
        import roundel.tensorflow
        import tensorflow as tf

        table = hvd.ShardedEmbedding(ROWS, WIDTH, keras.initializers.RandomNormal(0, 1, seed=1))
        whole, scale = tf.Variable(table.to_embedding().get_weights()[0]), tf.Variable(2.0)
        ids = data(size() * 4)[0].reshape(size(), 4, 3)

        def gradients(look_up, own, weight, wrap):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.sin(scale * look_up(own)) * look_up(own[..., :1]))
            return wrap(tape).gradient(loss, [weight, scale])

        def found(wrap=roundel.tensorflow.DistributedGradientTape):
            return gradients(table, ids[rank()], table.embeddings, wrap)

        expected = gradients(lambda own: tf.gather(whole * 1, own), ids, whole, lambda tape: tape)
        norm = tf.linalg.global_norm(expected)
        assert_close(tf.function(tf.linalg.global_norm)(tf.function(found)()), norm)
        clipped, used = tf.clip_by_global_norm((*found(), None), norm / 2)
        assert_close(used, norm)
        assert_close(tf.linalg.global_norm(clipped), norm / 2)
        optimizers.SGD(1.0).apply([tf.clip_by_norm(clipped[0], 0.01)], table.weights)
        after = whole - tf.clip_by_norm(expected[0], 0.01)
        assert_close(table.to_embedding().get_weights()[0], after)

        with pytest.raises(RuntimeError, match="cannot become a dense tensor"):
            tf.norm(clipped[0])
        with pytest.raises(ValueError, match=r"Use hvd\.DistributedGradientTape"):
            tf.clip_by_global_norm(found(lambda tape: tape), 1.0)
        assert tf.linalg.global_norm([tf.IndexedSlices(tf.ones([1, 4]), [rank()])]) == 2

    @slow
    def test_a_step_that_clips_a_tables_gradient_itself_is_refused():
        import tensorflow as tf

        class Clipping(OwnStep):
            def change(self, gradients):
                return tf.clip_by_global_norm(gradients, 0.1)[0]

        model = network(hvd.ShardedEmbedding, model_kind=Clipping)
        model.compile("adam", "mse")
        with pytest.raises(ValueError, match="leave clipping to the optimizer"):
            hvd.distribute(model).fit(*data(BATCH), verbose=0)
