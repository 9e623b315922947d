"""Keras programs drawn from seeds. Each runs on all ranks, then alone on the whole batch.

It runs on every Keras and backend. TEST_SEEDS says how many seeds to try. To repeat one, give a
count above it and -k "[seed-17]".
"""

import functools
import os
import random
from types import SimpleNamespace

import numpy as np
import pytest
import roundel
import roundel.keras as hvd
from keras_models import BACKEND, IS_KERAS_3, IS_ON_JAX, keras
from roundel import rank, size
from samples import assert_same_bits_everywhere

# Rank 0 alone builds the references, so afterwards Keras numbers new objects differently there.
pytestmark = [
    pytest.mark.keras_on_tensorflow,
    pytest.mark.keras_on_torch,
    pytest.mark.keras_on_jax,
    pytest.mark.last,
]

if IS_KERAS_3:
    ops, LossScaleOptimizer = keras.ops, keras.optimizers.LossScaleOptimizer
else:
    import tensorflow as ops

    LossScaleOptimizer = keras.mixed_precision.LossScaleOptimizer

# Tracing is slow, so this is the least that has every value.
DEFAULT_SEEDS = 4
SEEDS = int(os.environ.get("TEST_SEEDS", DEFAULT_SEEDS))

ROWS, WORDS, FEATURES, WIDTH, OUTPUTS = 4, 20, 5, 8, 4
UPDATES_AN_EPOCH = 2
EPOCHS, FREEZING_EPOCH, RESUMING_EPOCH = 3, 1, 2

# A large epsilon keeps these sensitive to a gradient's size, and not to the rounding of a tiny one.
OPTIMIZERS = {
    "momentum": functools.partial(keras.optimizers.SGD, momentum=0.5, nesterov=True),
    "adam": functools.partial(keras.optimizers.Adam, epsilon=0.02),
    "adamw": functools.partial(keras.optimizers.AdamW, epsilon=0.02, amsgrad=True),
    "rmsprop": functools.partial(keras.optimizers.RMSprop, epsilon=0.2, momentum=0.5),
}
RATE = 0.05

CLIPS = {"none": None, "clipnorm": 0.1, "global_clipnorm": 0.3, "clipvalue": 0.03}

# The error that a tensor may have, as a share of how far training has moved it. Keras keeps some
# steps in float32 whatever the policy.
TOLERANCES = {"float64": 1e-5, "float32": 2e-4, "mixed_bfloat16": 0.05, "mixed_float16": 0.01}

DIMENSIONS = {
    "optimizer": list(OPTIMIZERS),
    "weight_decay": [0, 0.05],
    "schedule": ["none", "decay", "callback"],
    "sharing": ["none", "tied", "layer-twice", "two-optimizers"],
    "freezing": ["none", "always", "later", "thawed"],
    "accumulation": ["none", "passes-averaged", "passes-summed", *["keras"] * IS_KERAS_3],
    "clipping": list(CLIPS),
    "precision": list(TOLERANCES),
    "scaler": ["inside", "outside"],
    "unused": [False, True],
    "embedding": ["none", "dense", "sparse"],
    "op": ["Average", "Sum"],
    "groups": ["none", "count", "lists"],
    "resume": ["none", "all-load-model", "rank-0-loads-model", "rank-0-loads-weights"],
    # A traced program takes several times as long, so half of them are eager.
    "mode": {
        "torch": ["eager"],
        "jax": ["xla", "eager"],
        "tensorflow": ["eager", "graph", "xla", "eager"],
    }[BACKEND],
}


def draw(seed):
    """Each dimension deals from a shuffled deck of its own, so a few seeds have every value."""

    def deal(name, values):
        deck, place = divmod(seed, len(values))
        return random.Random(f"{name} {deck}").sample(values, len(values))[place]

    return SimpleNamespace(seed=seed, **{n: deal(n, each) for n, each in DIMENSIONS.items()})


@keras.utils.register_keras_serializable("tests")
class TiedDense(keras.layers.Dense):
    def call(self, inputs):
        return ops.matmul(super().call(inputs), ops.transpose(self.kernel))


@keras.utils.register_keras_serializable("tests")
class UnusedWeight(keras.layers.Layer):
    def build(self, input_shape):
        self.unused = self.add_weight(name="unused", shape=(3,), initializer="ones")

    def call(self, inputs):
        return inputs


@pytest.fixture
def program(seed):
    drawn = draw(seed)
    keras.backend.set_floatx("float64" if drawn.precision == "float64" else "float32")
    keras.mixed_precision.set_global_policy(drawn.precision)
    if IS_ON_JAX:
        import jax

        jax.config.update("jax_enable_x64", drawn.precision == "float64")
    yield drawn
    if IS_ON_JAX:
        jax.config.update("jax_enable_x64", False)
    keras.backend.set_floatx("float32")
    keras.mixed_precision.set_global_policy("float32")


class Script:
    """One process takes the declared passes of an update as one batch."""

    def __init__(self, program, is_distributed, folder):
        self.program, self.is_distributed, self.folder = program, is_distributed, folder
        self.is_root = rank() == 0 or not is_distributed
        self.passes = 1 if program.accumulation == "none" else 2
        self.declared = self.passes if program.accumulation.startswith("passes") else 1

        # A loss is divided by the number of gradients that are summed instead of averaged.
        over_ranks = size() if program.op == "Sum" else 1
        over_passes = self.passes if program.accumulation == "passes-summed" else 1
        self.divisor = over_ranks * over_passes if is_distributed else 1
        self.history = {}

    def new_table(self, initializer):
        program = self.program
        # These reduce the whole table, so the reference's gradient has to be dense too.
        is_reduced_whole = program.mode == "xla" or self.declared > 1
        is_dense = program.embedding == "dense" or (is_reduced_whole and not self.is_distributed)
        # It is too small to change a sum, but gives every row a gradient.
        penalty = keras.regularizers.L2(1e-20) if is_dense else None
        return keras.layers.Embedding(WORDS, WIDTH, initializer, penalty, name="table")

    def new_model(self, epoch):
        program, layers = self.program, keras.layers
        seeds = iter(range(1000 * epoch + 10 * rank() * self.is_distributed + 1, 10**6))

        def initializer():
            return keras.initializers.GlorotUniform(next(seeds))

        def dense(kind, name, units=WIDTH, activation="tanh", **options):
            return kind(units, activation, kernel_initializer=initializer(), name=name, **options)

        inputs = [keras.Input((FEATURES,))]
        hidden = dense(layers.Dense, "first")(inputs[0])
        if program.embedding != "none":
            inputs.append(keras.Input((3,), dtype="int32"))
            rows = layers.Flatten()(self.new_table(initializer())(inputs[1]))
            hidden = layers.Concatenate()([hidden, rows])
        hidden = dense(layers.Dense, "second")(hidden)
        if program.unused:
            hidden = UnusedWeight(name="spare")(hidden)
        third = dense(TiedDense if program.sharing == "tied" else layers.Dense, "third")
        for _ in range(2 if program.sharing == "layer-twice" else 1):
            hidden = third(hidden)
        head = dense(layers.Dense, "head", OUTPUTS, None, dtype=keras.backend.floatx())
        model = keras.Model(inputs, head(hidden))
        self.freeze(model, epoch)
        return self.compile(model, program.optimizer)

    def freeze(self, model, epoch):
        is_late = epoch >= FREEZING_EPOCH
        frozen = {"none": False, "always": True, "later": is_late, "thawed": not is_late}
        model.get_layer("first").trainable = not frozen[self.program.freezing]

    def new_optimizer(self, name):
        program, rate = self.program, RATE
        if program.schedule == "decay":
            # A schedule counts passes.
            passes = self.passes if self.is_distributed else self.passes // self.declared
            rate = keras.optimizers.schedules.ExponentialDecay(RATE, passes, 0.8, staircase=True)
        options = {"weight_decay": program.weight_decay}
        if program.clipping != "none":
            options[program.clipping] = CLIPS[program.clipping]
        if program.accumulation == "keras":
            options["gradient_accumulation_steps"] = self.passes
        return OPTIMIZERS[name](rate, **options)

    def compile(self, model, name):
        program = self.program

        def scaled(optimizer):
            if program.precision != "mixed_float16":
                return optimizer
            # A shard's gradients are larger than the batch's, so they stay far from overflowing.
            return LossScaleOptimizer(optimizer, initial_scale=64.0, dynamic_growth_steps=3)

        def distributed(optimizer):
            if not self.is_distributed:
                return optimizer
            groups = {"none": None, "count": 2, "lists": [model.trainable_weights[::2]]}
            return hvd.DistributedOptimizer(
                optimizer,
                op=getattr(hvd, program.op),
                backward_passes_per_step=self.declared,
                average_aggregated_gradients=program.accumulation == "passes-averaged",
                groups=groups[program.groups],
            )

        inner, outer = (
            (scaled, distributed) if program.scaler == "inside" else (distributed, scaled)
        )
        model.compile(
            outer(inner(self.new_optimizer(name))),
            "mse",
            loss_weights=[1 / self.divisor],
            metrics=["mae"],
            jit_compile=program.mode == "xla" and self.is_distributed,
            # The reference is spared the tracing.
            run_eagerly=program.mode == "eager" or not self.is_distributed,
        )
        return model

    def examples(self, epoch):
        generator = np.random.default_rng([self.program.seed, epoch])
        shape = UPDATES_AN_EPOCH * self.passes, size(), ROWS
        x = generator.normal(size=(*shape, FEATURES))
        words = generator.integers(WORDS, size=(*shape, 3), dtype=np.int32)
        y = generator.normal(size=(*shape, OUTPUTS)) + x[..., :OUTPUTS] + 1
        if self.program.precision == "mixed_float16" and epoch == FREEZING_EPOCH:
            # One rank's gradient overflows, in the first pass of an update.
            y[0, 1, 0] = 1e7
        own = rank() if self.is_distributed else slice(None)
        x, words, y = (each[:, own].reshape(-1, each.shape[-1]) for each in (x, words, y))
        return [x] if self.program.embedding == "none" else [x, words], y

    def fit(self, model, epoch):
        callbacks, batch = [], ROWS * size() * self.declared
        if self.is_distributed:
            batch = ROWS
            callbacks.append(hvd.callbacks.BroadcastGlobalVariablesCallback(0))
            callbacks.append(hvd.callbacks.MetricAverageCallback())
        if self.program.schedule == "callback":
            callbacks.append(keras.callbacks.LearningRateScheduler(lambda _, rate: 0.8 * rate))
        options = {"initial_epoch": epoch, "epochs": epoch + 1, "shuffle": False, "verbose": 0}
        logs = model.fit(*self.examples(epoch), batch, callbacks=callbacks, **options).history
        for name, [value] in logs.items():
            self.history[f"{name} in epoch {epoch}"] = value * (
                self.divisor if name == "loss" else 1
            )

    def resume(self, model, epoch):
        how = self.program.resume
        name = "model.weights.h5" if how == "rank-0-loads-weights" else "model.keras"
        path = str(self.folder / name)
        if self.is_root:
            model.save_weights(path) if how == "rank-0-loads-weights" else model.save(path)
        if self.is_distributed:
            hvd.barrier()

        if how == "all-load-model" or (how == "rank-0-loads-model" and self.is_root):
            return (hvd.load_model if self.is_distributed else keras.models.load_model)(path)
        model = self.new_model(epoch)
        if self.is_root:
            optimizer = model.optimizer if IS_KERAS_3 else inner_of(model.optimizer)
            optimizer.build(model.trainable_weights)
            model.load_weights(path)
        return model

    def train(self):
        program = self.program
        model = self.new_model(0)
        start = weights_of(model)
        for epoch in range(EPOCHS):
            if epoch == FREEZING_EPOCH and program.sharing == "two-optimizers":
                self.fit(self.compile(keras.Model(model.inputs, model.output), "momentum"), EPOCHS)
            if epoch == FREEZING_EPOCH and program.freezing in ("later", "thawed"):
                self.freeze(model, epoch)
                self.compile(model, program.optimizer)
            if epoch == RESUMING_EPOCH and program.resume != "none":
                model = self.resume(model, epoch)
            self.fit(model, epoch)
        return SimpleNamespace(
            start=start, weights=weights_of(model), state=state_of(model), history=self.history
        )


def inner_of(optimizer):
    return getattr(optimizer, "inner_optimizer", optimizer)


def weights_of(model):
    return {
        f"{layer.name}/{weight.name.rpartition('/')[2]}": weight.numpy().copy()
        for layer in model.layers
        for weight in layer.weights
    }


def state_of(model):
    """The first variable is left out, since it counts passes where the reference counts updates."""
    optimizer = model.optimizer
    variables = list(inner_of(optimizer).variables)[1:]
    # On JAX the sums of passes are among them.
    variables = [each for each in variables if not each.name.startswith("accumulated_")]
    found = {f"state {place}": each.numpy().copy() for place, each in enumerate(variables)}
    if inner_of(optimizer) is not optimizer:
        found["scale"] = (optimizer.dynamic_scale if IS_KERAS_3 else optimizer.loss_scale).numpy()
    return found


def assert_near(found, expected, origins, tolerance):
    assert list(found) == list(expected)
    for name, each in expected.items():
        error = np.linalg.norm(np.float64(found[name]) - each)
        allowed = tolerance * np.linalg.norm(np.float64(each) - origins.get(name, 0))
        assert error <= allowed, f"{name} is off by {error:.3g}, where {allowed:.3g} is allowed"


def compare(program, folder):
    found = Script(program, True, roundel.broadcast_object(folder)).train()
    assert_same_bits_everywhere([*found.weights.values(), *found.state.values()])
    assert_same_bits_everywhere(found.history.values())
    # One rank runs the reference for all, since the ranks may be sharing a few cores.
    expected = Script(program, False, folder).train() if rank() == 0 else None
    expected, tolerance = roundel.broadcast_object(expected), TOLERANCES[program.precision]
    assert_near(found.weights, expected.weights, expected.start, tolerance)
    assert_near(found.state, expected.state, {}, tolerance)
    assert_near(found.history, expected.history, {}, tolerance)
    for name, each in expected.weights.items():
        is_idle = "unused" in name or (program.freezing == "always" and name.startswith("first"))
        assert is_idle or np.abs(each - expected.start[name]).max() > 1e-4, (
            f"{name} has not trained"
        )


# TensorFlow takes ten times as long over a program as PyTorch does.
@pytest.mark.parametrize(
    "seed",
    [0, *(pytest.param(seed, marks=pytest.mark.slow_keras) for seed in range(1, SEEDS))],
    ids="seed-{}".format,
)
def test_a_drawn_program_gives_what_one_process_gives(program, tmp_path):
    try:
        compare(program, tmp_path)
    except Exception as error:
        line = " ".join(f"{name}={value}" for name, value in vars(program).items())
        raise AssertionError(line) from error


def test_the_default_seeds_have_every_value_of_every_dimension():
    programs = [vars(draw(seed)) for seed in range(DEFAULT_SEEDS)]
    for name, values in DIMENSIONS.items():
        assert {each[name] for each in programs} == set(values), name
