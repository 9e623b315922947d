"""Training programs drawn from seeds. Each runs alone on the whole batch, then on all ranks.

TEST_SEEDS says how many seeds to try. To repeat one, give a count above it and -k "[seed-17]".
"""

import contextlib
import functools
import os
import random
from types import SimpleNamespace

import pytest
import roundel.torch as hvd
import torch
from roundel import rank, size
from samples import assert_same_bits_everywhere
from torch import nn, optim

pytestmark = pytest.mark.torch

DEFAULT_SEEDS = 14
SEEDS = int(os.environ.get("TEST_SEEDS", DEFAULT_SEEDS))

ROWS, WORDS, FEATURES = 4, 20, 5
STEPS, OVERFLOW_STEP, FREEZING_STEP, RESUMING_STEP = 6, 1, 2, 4

# A large eps keeps these sensitive to a gradient's size, and not to the rounding of a tiny one.
OPTIMIZERS = {
    "sgd": functools.partial(optim.SGD, lr=0.1),
    "momentum": functools.partial(optim.SGD, lr=0.05, momentum=0.8),
    "nesterov": functools.partial(optim.SGD, lr=0.05, momentum=0.5, nesterov=True),
    "adam": functools.partial(optim.Adam, lr=0.01, eps=0.05, amsgrad=True),
    "adamw": functools.partial(optim.AdamW, lr=0.01, eps=0.05),
    "rmsprop": functools.partial(optim.RMSprop, lr=0.005, eps=0.05, momentum=0.5, centered=True),
    "adagrad": functools.partial(optim.Adagrad, lr=0.02, eps=0.05),
}
TAKE_SPARSE_GRADIENTS = {"sgd", "momentum", "nesterov", "adagrad"}

SCHEDULERS = {
    "none": None,
    "step": functools.partial(optim.lr_scheduler.StepLR, step_size=3, gamma=0.5),
    "cosine": functools.partial(optim.lr_scheduler.CosineAnnealingLR, T_max=2 * STEPS),
}

CLIPS = {
    "none": lambda weights: None,
    "norm": lambda weights: nn.utils.clip_grad_norm_(weights, 0.3),
    "value": lambda weights: nn.utils.clip_grad_value_(weights, 0.05),
    "data": lambda weights: [each.grad.data.clamp_(-0.05, 0.05) for each in weights],
}

# The passes that a step has, and those that backward_passes_per_step declares.
ACCUMULATIONS = {
    "none": (1, 1),
    "undeclared": (2, 1),
    "declared": (3, 3),
    "fewer-declared": (3, 2),
    "more-declared": (2, 3),
}

# The error that a tensor may have, as a share of how far training has moved it.
TOLERANCES = {"float64": 1e-10, "float32": 2e-4, "autocast": 0.04, "scaler": 2e-4}

DIMENSIONS = {
    "optimizer": list(OPTIMIZERS),
    "second_optimizer": ["none", "momentum", "adamw"],
    "weight_decay": [0, 0.05],
    "scheduler": list(SCHEDULERS),
    "sharing": ["none", "tied-layers", "tied-table", "layer-twice", "two-optimizers"],
    "freezing": ["none", "always", "later", "thawed"],
    "accumulation": list(ACCUMULATIONS),
    "clipping": list(CLIPS),
    "synchronize": ["no", "yes", "and-skip"],
    "zeroing": ["optimizer", "optimizer-in-place", "model", "model-in-place"],
    "precision": list(TOLERANCES),
    "unused": ["none", "by-all", "by-some", "by-some-or-all"],
    "embedding": ["none", "dense", "sparse", "sparse-as-dense"],
    "op": ["Average", "Sum"],
    "groups": ["none", "count", "lists"],
    "resume": ["none", "rank-0-loads", "all-load"],
    "wrapping": ["first", "last"],
    # Small and large tensors go different ways.
    "width": [8, 96],
}


def draw(seed):
    """Each dimension deals from a shuffled deck of its own, so a few seeds have every value."""

    def deal(name, values):
        deck, place = divmod(seed, len(values))
        return random.Random(f"{name} {deck}").sample(values, len(values))[place]

    program = SimpleNamespace(seed=seed, **{n: deal(n, each) for n, each in DIMENSIONS.items()})
    passes, declared = ACCUMULATIONS[program.accumulation]
    # Clipping what is still accumulating is refused, which test_torch_loops.py checks.
    if passes % declared and program.clipping != "none" and program.synchronize == "no":
        program.synchronize = "yes"
    if program.sharing == "tied-table" and program.embedding == "none":
        program.embedding = "dense"
    return program


class Net(nn.Module):
    def __init__(self, program, is_sparse):
        super().__init__()
        self.program, width = program, program.width
        self.first = nn.Linear(FEATURES, width)
        self.second, self.third = nn.Linear(width, width), nn.Linear(width, width)
        self.head = nn.Linear(width, WORDS)
        if program.embedding != "none":
            self.table = nn.Embedding(WORDS, width, sparse=is_sparse)
            nn.init.normal_(self.table.weight, std=width**-0.5)
        if program.unused != "none":
            self.side = nn.Linear(width, WORDS)
        if program.sharing == "tied-layers":
            self.third.weight = self.second.weight
        if program.sharing == "tied-table":
            self.head.weight = self.table.weight

    def forward(self, x, words, takes_side):
        hidden = self.first(x)
        if self.program.embedding != "none":
            hidden = hidden + self.table(words).sum(1)
        again = [self.second] * (self.program.sharing == "layer-twice")
        for layer in self.second, self.third, *again:
            hidden = hidden + layer(hidden.tanh())
        output = self.head(hidden.tanh())
        if takes_side.any():
            output = output + takes_side[:, None] * self.side(hidden.tanh())
        return output


def shard(program, step, number, of):
    generator = torch.Generator().manual_seed(hash((program.seed, step, number, of)) % 2**31)
    x = torch.randn(ROWS, FEATURES, generator=generator, dtype=dtype_of(program))
    words = torch.randint(WORDS, (ROWS, 3), generator=generator)
    labels = torch.randint(WORDS, (ROWS,), generator=generator)
    takes_side = {
        "by-some": of == (step + number) % size(),
        "by-some-or-all": step % 2 == 1 and number == 0 and of != step % size(),
    }.get(program.unused, False)
    overflows = program.precision == "scaler" and (step, number, of) == (OVERFLOW_STEP, 0, 1)
    importance = torch.full((ROWS,), torch.inf if overflows else 1.0)
    return x, words, torch.full((ROWS,), takes_side), labels, importance


def dtype_of(program):
    return torch.float64 if program.precision == "float64" else torch.float32


def new_scaler(program):
    # Old releases scale only on a GPU.
    if not hasattr(torch.amp, "GradScaler"):
        return torch.cuda.amp.GradScaler(enabled=False)
    return torch.amp.GradScaler(
        "cpu", 4.0, growth_interval=2, enabled=program.precision == "scaler"
    )


class Script:
    """What a program holds between its start, or a resumption, and its end."""

    def __init__(self, program, is_distributed, first_step=0, checkpoint=None):
        self.program, self.is_distributed = program, is_distributed
        torch.manual_seed(1000 * first_step + (rank() if is_distributed else 0))
        is_sparse = program.embedding == "sparse" or (
            program.embedding == "sparse-as-dense" and is_distributed
        )
        self.model = Net(program, is_sparse).to(dtype_of(program))
        self.freeze(first_step)
        self.optimizers = self.new_optimizers()
        self.scaler = new_scaler(program)

        if is_distributed and program.wrapping == "first":
            self.wrap()
        schedule = SCHEDULERS[program.scheduler]
        self.schedulers = [schedule(each) for each in self.optimizers if schedule]
        if checkpoint is not None:
            for part, state in zip(self.parts(), torch.load(checkpoint, weights_only=False)):
                part.load_state_dict(state)
        if is_distributed and program.wrapping == "last":
            self.wrap()
        if is_distributed and (checkpoint is None or program.resume != "all-load"):
            self.broadcast()

    def parts(self):
        return self.model, *self.optimizers, *self.schedulers, self.scaler

    def freeze(self, step):
        is_late = step >= FREEZING_STEP
        frozen = {"none": False, "always": True, "later": is_late, "thawed": not is_late}
        self.model.first.requires_grad_(not frozen[self.program.freezing])

    def new_optimizers(self):
        program, model = self.program, self.model
        has_sparse_gradient = program.embedding == "sparse" and program.sharing != "tied-table"
        sparse = [model.table.weight] if has_sparse_gradient else []
        apart = [*model.head.parameters()] if program.second_optimizer != "none" else []
        both = [*model.second.parameters()] if program.sharing == "two-optimizers" else []
        main = [each for each in model.parameters() if each not in {*sparse, *apart}]

        def make(name, weights):
            return OPTIMIZERS[name](weights, weight_decay=program.weight_decay)

        optimizers = [make(program.optimizer, main)]
        if apart or both:
            optimizers.append(make(program.second_optimizer if apart else "sgd", apart + both))
        if sparse and program.optimizer in TAKE_SPARSE_GRADIENTS:
            groups = [{"params": main}, {"params": sparse, "weight_decay": 0}]
            optimizers[0] = make(program.optimizer, groups)
        elif sparse:
            optimizers.append(optim.SparseAdam(sparse, 0.01, eps=0.05))
        return optimizers

    def wrap(self):
        program = self.program
        for place, optimizer in enumerate(self.optimizers):
            weights = [each for group in optimizer.param_groups for each in group["params"]]
            groups = {"none": None, "count": 2, "lists": [weights[::2]]}[program.groups]
            self.optimizers[place] = hvd.DistributedOptimizer(
                optimizer,
                self.model.named_parameters(),
                backward_passes_per_step=ACCUMULATIONS[program.accumulation][1],
                op=getattr(hvd, program.op),
                groups=groups,
                sparse_as_dense=program.embedding == "sparse-as-dense",
            )

    def broadcast(self):
        hvd.broadcast_parameters(self.model.state_dict(), 0)
        for each in self.optimizers:
            hvd.broadcast_optimizer_state(each, 0)
        for each in *self.schedulers, self.scaler:
            each.load_state_dict(hvd.broadcast_object(each.state_dict(), 0))

    def backward(self, step, number):
        program = self.program
        ranks = [rank()] if self.is_distributed else range(size())
        shards = [shard(program, step, number, of) for of in ranks]
        *inputs, labels, importance = map(torch.cat, zip(*shards))
        with torch.autocast("cpu", torch.bfloat16, enabled=program.precision == "autocast"):
            losses = nn.functional.cross_entropy(self.model(*inputs), labels, reduction="none")
        if self.scaler.is_enabled():
            losses = losses * importance
        rows = len(losses) if program.op == "Average" else ROWS * size()
        self.scaler.scale(losses.sum() / rows).backward()

    def step(self, step):
        program, optimizers = self.program, self.optimizers
        self.freeze(step)
        for each in optimizers if program.zeroing.startswith("optimizer") else [self.model]:
            each.zero_grad(set_to_none=not program.zeroing.endswith("in-place"))
        for number in range(ACCUMULATIONS[program.accumulation][0]):
            self.backward(step, number)

        if self.is_distributed and program.synchronize != "no":
            for each in optimizers:
                each.synchronize()
        if program.clipping != "none":
            for each in optimizers:
                self.scaler.unscale_(each)
            # PyTorch cannot clip a sparse gradient.
            weights = [each for each in self.model.parameters() if each.grad is not None]
            CLIPS[program.clipping]([each for each in weights if not each.grad.is_sparse])

        skips = self.is_distributed and program.synchronize == "and-skip"
        for each in optimizers:
            with each.skip_synchronize() if skips else contextlib.nullcontext():
                self.scaler.step(each)
        self.scaler.update()
        for each in self.schedulers:
            each.step()

    def weights(self):
        return {name: each.detach().clone() for name, each in self.model.named_parameters()}

    def state(self):
        found = {"scale": torch.tensor(self.scaler.get_scale())}
        for place, optimizer in enumerate(self.optimizers):
            found[f"{place}/lr"] = torch.tensor([each["lr"] for each in optimizer.param_groups])
            for name, weight in self.model.named_parameters():
                for key, value in sorted(optimizer.state.get(weight, {}).items()):
                    if value is not None:
                        found[f"{place}/{name}/{key}"] = torch.as_tensor(value).to_dense()
        return found


def train(program, is_distributed, checkpoint):
    """Gives the first weights, the last ones and the optimizers' state."""
    is_root = rank() == 0 or not is_distributed
    script = Script(program, is_distributed)
    start = script.weights()
    for step in range(STEPS):
        if step == RESUMING_STEP and program.resume != "none":
            if is_root:
                torch.save([each.state_dict() for each in script.parts()], checkpoint)
            if is_distributed:
                hvd.barrier()
            loads = is_root or program.resume == "all-load"
            script = Script(program, is_distributed, step, checkpoint if loads else None)
        script.step(step)
    return start, script.weights(), script.state()


def assert_near(found, expected, origins, tolerance):
    assert list(found) == list(expected)
    for name, each in expected.items():
        error = (found[name] - each).double().norm().item()
        allowed = tolerance * (each - origins.get(name, 0)).double().norm().item()
        assert error <= allowed, f"{name} is off by {error:.3g}, where {allowed:.3g} is allowed"


def compare(program, folder):
    start, expected, expected_state = train(program, False, folder / "alone.pt")
    _, found, state = train(program, True, hvd.broadcast_object(folder / "shared.pt"))
    assert_same_bits_everywhere([each.numpy() for each in (*found.values(), *state.values())])
    assert_near(found, expected, start, TOLERANCES[program.precision])
    assert_near(state, expected_state, {}, TOLERANCES[program.precision])

    idle = {"first": program.freezing == "always", "side": program.unused == "by-all"}
    for name, each in expected.items():
        if not idle.get(name.partition(".")[0]):
            assert (each - start[name]).abs().max() > 1e-4, f"{name} has not trained"


@pytest.mark.parametrize("seed", range(SEEDS), ids="seed-{}".format)
def test_a_drawn_program_gives_what_one_process_gives(seed, tmp_path):
    program = draw(seed)
    try:
        compare(program, tmp_path)
    except Exception as error:
        line = " ".join(f"{name}={value}" for name, value in vars(program).items())
        raise AssertionError(line) from error


def test_the_default_seeds_have_every_value_of_every_dimension():
    programs = [vars(draw(seed)) for seed in range(DEFAULT_SEEDS)]
    for name, values in DIMENSIONS.items():
        assert {each[name] for each in programs} == set(values), name
