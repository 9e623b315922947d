"""A large embedding whose gradient is dense sends only the rows that a step touched."""

import numpy as np
import pytest
import roundel
import roundel.keras as hvd
from keras_models import IS_KERAS_3, IS_ON_TORCH, keras
from roundel import rank, size
from samples import assert_close, assert_same_bits_everywhere

pytestmark = [pytest.mark.keras_on_tensorflow, pytest.mark.keras_on_torch, pytest.mark.keras_on_jax]

ROWS, WIDTH, LOOKUPS, BATCH, STEPS = 20_000, 16, 5, 4, 4
TABLE_BYTES = ROWS * WIDTH * 4

slow = pytest.mark.slow_keras
with_xla = pytest.mark.skipif(IS_ON_TORCH, reason="PyTorch has no XLA")


def new_model():
    def seeded(seed):
        return keras.initializers.RandomNormal(0, 0.3, seed)

    return keras.Sequential(
        [
            keras.Input((LOOKUPS,), dtype="int32"),
            keras.layers.Embedding(ROWS, WIDTH, embeddings_initializer=seeded(1)),
            keras.layers.Flatten(),
            keras.layers.Dense(2, kernel_initializer=seeded(2)),
        ]
    )


def examples():
    """Indexed by step, rank and place in the rank's batch. All ranks have the table's ends."""
    random = np.random.default_rng(1)
    shape = (STEPS, size(), BATCH)
    x = random.integers(ROWS, size=(*shape, LOOKUPS), dtype=np.int32)
    x[..., 0, :2] = 0, ROWS - 1
    return x, random.normal(size=(*shape, 2)).astype(np.float32)


def flat(arrays):
    return [each.reshape(-1, each.shape[-1]) for each in arrays]


class Traffic(keras.callbacks.Callback):
    """The start of a fit broadcasts the weights, so the first step is left out."""

    def on_train_batch_end(self, batch, logs=None):
        self.last = roundel.counters()["sent_bytes"]
        if batch == 0:
            self.first = self.last


def train(is_one_line=False, passes=1, jit_compile=False, run_eagerly=False, **options):
    """Compares the weights with one process's. Returns the bytes sent after the first step."""
    model, reference, traffic = new_model(), new_model(), Traffic()
    start, optimizer = reference.get_weights(), keras.optimizers.SGD(0.1)
    if passes > 1 or options or not is_one_line:
        optimizer = hvd.DistributedOptimizer(
            optimizer, backward_passes_per_step=passes, average_aggregated_gradients=True, **options
        )
    model.compile(optimizer, "mse", jit_compile=jit_compile, run_eagerly=run_eagerly)
    if is_one_line:
        hvd.distribute(model)
        data, batch = flat(examples()), BATCH * size()
    else:
        data, batch = flat(each[:, rank()] for each in examples()), BATCH
    model.fit(*data, batch, shuffle=False, verbose=0, callbacks=[traffic])

    reference.compile(keras.optimizers.SGD(0.1), "mse", jit_compile=False)
    reference.fit(*flat(examples()), BATCH * size() * passes, shuffle=False, verbose=0)
    tolerance = 1e-3 if "compression" in options else 1e-5
    for found, expected, first in zip(model.get_weights(), reference.get_weights(), start):
        assert_close(found, expected, tolerance)
        assert np.abs(expected - first).max() > 3 * tolerance, "it has not trained"
    assert_same_bits_everywhere(model.get_weights())
    return traffic.last - traffic.first


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({}, marks=slow, id="plain"),
        pytest.param({"passes": 2}, id="passes"),
        pytest.param({"jit_compile": True}, marks=with_xla, id="xla"),
        pytest.param({"jit_compile": True, "passes": 2}, marks=[with_xla, slow], id="xla-passes"),
    ],
)
@pytest.mark.parametrize(
    "is_one_line",
    [
        pytest.param(False, id="optimizer"),
        pytest.param(
            True,
            marks=[slow, pytest.mark.skipif(not IS_KERAS_3, reason="distribute() needs Keras 3")],
            id="distribute",
        ),
    ],
)
def test_only_the_touched_rows_are_sent(is_one_line, options):
    assert 0 < train(is_one_line, **options) < TABLE_BYTES / 10


@slow
@pytest.mark.parametrize(
    "options",
    [
        {"run_eagerly": True},
        {"groups": 1},
        {"compression": hvd.Compression.fp16, "gradient_predivide_factor": 2.0},
    ],
    ids=["eager", "grouped", "compressed"],
)
def test_rows_are_skipped_with_other_options(options):
    assert 0 < train(passes=2, **options) < TABLE_BYTES / 10


@slow
def test_sparse_as_dense_sends_the_whole_table():
    assert train(passes=2, sparse_as_dense=True) > TABLE_BYTES
