"""ShardedEmbedding, shard_state and their checkpoints, in PyTorch."""

import copy
import io
import json
import pickle

import numpy as np
import pytest
import roundel
import roundel.torch as hvd
import torch
from roundel import rank, size
from samples import assert_close, assert_same_bits_everywhere
from torch.nn.utils import clip_grad_norm_, clip_grad_value_

pytestmark = [pytest.mark.torch, pytest.mark.two_ranks]

ROWS, WIDTH, BATCH = 101, 6, 4
optim = torch.optim
OPTIMIZERS = {
    "SGD": lambda p: optim.SGD(p, 0.1, momentum=0.5, weight_decay=0.01),
    "Adam": lambda p: optim.Adam(p, 0.01, amsgrad=True),
    "AdamW": lambda p: optim.AdamW(p, 0.01, weight_decay=0.1, foreach=True),
    "Adagrad": lambda p: optim.Adagrad(p, 0.1, initial_accumulator_value=0.1),
    "RMSprop": lambda p: optim.RMSprop(p, 0.01, momentum=0.5, centered=True),
    "Rprop": lambda p: optim.Rprop(p, 0.01),
    "NAdam": lambda p: optim.NAdam(p, 0.01),
}
adam = OPTIMIZERS["Adam"]


@pytest.fixture
def folder(tmp_path):
    return roundel.broadcast_object(tmp_path) / "checkpoint"


class Net(torch.nn.Module):
    def __init__(self, table=None, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.hidden = torch.nn.Linear(3 * WIDTH, 17)
        self.middle = torch.nn.Conv2d(17, 19, 1).to(memory_format=torch.channels_last)
        self.last = torch.nn.Linear(19, 2)
        self.table = table() if table else torch.nn.Embedding(ROWS, WIDTH)

    def forward(self, ids):
        # The table is used twice, and its ids have two dimensions and one.
        rows = torch.cat([self.table(ids[:, :2]).flatten(1), self.table(ids[:, 2])], 1)
        return self.last(self.middle(self.hidden(rows).tanh()[..., None, None]).flatten(1).tanh())


def sharded(**options):
    return lambda: hvd.ShardedEmbedding(ROWS, WIDTH, **options)


def plain_copy(model):
    reference = copy.deepcopy(model)
    if isinstance(model.table, hvd.ShardedEmbedding):
        reference.table = model.table.to_embedding()
    return reference


def batches(steps, seed=1):
    random = torch.Generator().manual_seed(seed)
    ids = (torch.rand((steps, size(), BATCH, 3), generator=random) ** 2 * ROWS).long()
    return list(zip(ids, torch.randn((steps, size(), BATCH, 2), generator=random)))


def own_loss(model, batch):
    return ((model(batch[0][rank()]) - batch[1][rank()]) ** 2).mean()


def global_loss(model, batch):
    return ((model(batch[0].flatten(0, 1)) - batch[1].flatten(0, 1)) ** 2).mean()


def step_lazily(optimizer, weight, ids):
    """A dense step, after which the rows that had no lookup are put back with their state."""
    kept = torch.ones(len(weight), dtype=torch.bool).index_fill_(0, ids.flatten(), False)
    state = optimizer.state[weight]
    tensors = [weight, *(each for each in state.values() if each.shape == weight.shape)]
    before = [each.detach().clone() for each in tensors]
    is_first = len(tensors) == 1
    if is_first:
        # Their state starts as it would for a weight of zero.
        weight.data[kept] = 0
    optimizer.step()
    for each, old in zip(tensors, before):
        each.data[kept] = old[kept]


def train(model, optimizer, loss, lazily=False, steps=5, passes=1, between=None, seed=1):
    data = batches(steps * passes, seed)
    for step in range(steps):
        optimizer.zero_grad(set_to_none=step != 2)
        own = data[step * passes :][:passes]
        for batch in own:
            loss(model, batch).backward()
        if between:
            between(model)
        if lazily:
            step_lazily(optimizer, model.table.weight, torch.stack([ids for ids, _ in own]))
        else:
            optimizer.step()


def assert_matches(model, reference, tolerance=2e-5):
    found = {name: each.numpy() for name, each in plain_copy(model).state_dict().items()}
    for name, expected in reference.state_dict().items():
        assert_close(found[name], expected.numpy(), tolerance)
    assert_same_bits_everywhere(found.values())


def pair(make=adam, table=None, **options):
    model = Net(table, seed=10 * rank())
    hvd.broadcast_parameters(model.state_dict(), 0)
    reference = plain_copy(model)
    optimizer = hvd.DistributedOptimizer(
        make(model.parameters()), model.named_parameters(), **options
    )
    hvd.broadcast_optimizer_state(optimizer, 0)
    return model, optimizer, reference, make(reference.parameters())


def compare(make=adam, table=None, loop=None, **options):
    model, optimizer, reference, plain = pair(make, table, **options)
    start = reference.table.weight.detach().clone()
    train(model, optimizer, own_loss, **loop or {})
    train(reference, plain, global_loss, table is not None, **loop or {})
    assert (reference.table.weight - start).abs().max() > 1e-3, "it has not trained"
    assert_matches(model, reference)
    return model, optimizer, reference, plain


# Tables


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize(
    "table, shard_state", [(sharded(), False), (None, True), (sharded(), True)]
)
def test_it_trains_as_one_process_does(name, table, shard_state):
    compare(OPTIMIZERS[name], table, shard_state=shard_state)


def test_a_table_under_sparse_adam_equals_pytorchs_own():
    table = hvd.ShardedEmbedding(ROWS, WIDTH, seed=3)
    reference = table.to_embedding()
    reference.sparse = True
    optimizers = [optim.SparseAdam(list(each.parameters()), 0.1) for each in (table, reference)]
    for ids, _ in batches(4):
        table(ids[rank()]).sin().mean().backward()
        reference(ids).sin().mean().backward()
        for each in optimizers:
            each.step()
            each.zero_grad()
    assert_close(table.to_embedding().weight.detach(), reference.weight.detach())


def test_a_table_trains_under_ddp(gloo):
    model = Net(sharded(), seed=10 * rank())
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    reference = plain_copy(model)
    assert_matches(reference, plain_copy(Net(sharded())), 0)
    optimizer = adam(parallel.parameters())
    scheduler = optim.lr_scheduler.StepLR(optimizer, 100)

    def clip(its):
        clip_grad_norm_(its.parameters(), 0.1)

    train(parallel, optimizer, own_loss, between=clip)
    scheduler.step()
    train(reference, adam(reference.parameters()), global_loss, True, between=clip)
    assert_matches(model, reference)


def test_a_rank_holds_its_share_of_the_rows_and_of_their_state():
    model, optimizer, *_ = compare(table=sharded())
    share = (-(-ROWS // size()), WIDTH)
    assert model.table.weight.shape == share
    assert optimizer.state[model.table.weight]["exp_avg"].shape == share


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_bags(mode):
    table = hvd.ShardedEmbedding(ROWS, WIDTH, mode=mode, padding_idx=-1, seed=2)
    reference = table.to_embedding()
    assert isinstance(reference, torch.nn.EmbeddingBag) and not reference.weight[-1].any()

    def bags(member):
        ids = torch.tensor([5, 100, 7, 5, 9 + member, 100, 1][: 4 + member % 3], dtype=torch.int32)
        weights = torch.linspace(1, 2 + member, len(ids)) if mode == "sum" else None
        return ids, torch.tensor([0, 1, 1, 3], dtype=torch.int32), weights

    found = table(*bags(rank()))
    assert_close(found.detach(), reference(*bags(rank())).detach())
    found.sin().sum().backward()
    sum(reference(*bags(each)).sin().sum() / size() for each in range(size())).backward()
    for each in table, reference:
        optim.SGD(each.parameters(), 1).step()
    assert_close(table.to_embedding().weight.detach(), reference.weight.detach())


def test_ids_of_any_shape_and_none_at_all():
    table = hvd.ShardedEmbedding(ROWS, WIDTH, padding_idx=0, seed=1, dtype=torch.bfloat16)
    reference = table.to_embedding()
    shapes = [(), (0, 3), (2, 1, 3)]
    for turn in range(3):
        ids = torch.randint(ROWS, shapes[(rank() + turn) % 3])
        found = table(ids)
        assert torch.equal(found, reference(ids))
        found.sum().backward()


@pytest.mark.parametrize("bad", [ROWS, -1, 2**62])
def test_a_bad_id_on_one_rank_is_named_on_all(bad):
    table = hvd.ShardedEmbedding(ROWS, WIDTH, seed=0)
    with pytest.raises(ValueError, match=rf"\(101 x 6\) was given the id {bad}, but .* 0 to 100"):
        table(torch.tensor([1, bad if rank() == 1 else 2]))
    assert table(torch.tensor([ROWS - 1])).shape == (1, WIDTH)


def test_each_distinct_id_travels_once():
    table = hvd.ShardedEmbedding(1000, 256, seed=0)
    before = hvd.counters()["sent_bytes"]
    table(torch.arange(12).repeat(500)).sum().backward()
    assert 0 < hvd.counters()["sent_bytes"] - before < 3 * 12 * 256 * 4


@pytest.mark.parametrize("stride", [1, 2, 3, 12, 1024])
def test_frequent_ids_are_spread_evenly(stride):
    table = hvd.ShardedEmbedding(600 * stride, 1, seed=0)
    table(torch.arange(600) * stride).sum().backward()
    assert abs(len(table.weight.grad.part.rows) * size() / 600 - 1) < (0.2 if stride > 1 else 0.01)


def test_first_values_are_normal_and_follow_the_seed():
    def values(seed):
        torch.manual_seed(seed)
        return hvd.ShardedEmbedding(5000, 8, std=0.5).to_embedding().weight.detach()

    found = values(1)
    assert torch.equal(found, values(1)) and not torch.equal(found, values(2))
    assert abs(found.mean()) < 0.01 and abs(found.std() - 0.5) < 0.01
    assert abs((found.abs() < 0.5).float().mean() - 0.6827) < 0.01
    assert (torch.corrcoef(found.T) - torch.eye(8)).abs().max() < 0.06


def test_a_broadcast_keeps_rows_that_the_program_has_written():
    table = hvd.ShardedEmbedding(ROWS, WIDTH, seed=rank())
    torch.nn.init.constant_(table.weight, 3)
    hvd.broadcast_parameters(table.named_parameters(), 0)
    assert (table.weight == 3).all()


def test_a_table_that_was_widened_still_takes_the_roots_seed():
    model = Net(sharded(), seed=rank()).double()
    hvd.broadcast_parameters(model.state_dict(), 0)
    assert_matches(model, plain_copy(Net(sharded()).double()), 1e-6)


def test_shares_that_one_seed_has_filled_alike_are_an_error():
    table = hvd.ShardedEmbedding(ROWS, WIDTH)
    torch.manual_seed(0)
    torch.nn.init.uniform_(table.weight, -1, 1)
    with pytest.raises(ValueError, match=f"every {size()} ids would start as one"):
        hvd.broadcast_parameters(table.state_dict(), 0)


def test_a_table_that_only_the_root_has_loaded_is_an_error():
    table = hvd.ShardedEmbedding(ROWS, WIDTH, seed=0)
    if rank() == 0:
        table.load_state_dict({"weight": torch.ones(ROWS, WIDTH)})
    with pytest.raises(roundel.MismatchError, match="not loaded alike"):
        hvd.broadcast_parameters(table.state_dict(), 0)


def test_a_table_takes_its_rows_from_a_mapped_file(tmp_path):
    whole = np.arange(ROWS * WIDTH, dtype=np.float32).reshape(ROWS, WIDTH)
    np.save(tmp_path / "table.npy", whole)
    table = hvd.ShardedEmbedding(ROWS, WIDTH)
    table.assign(np.load(tmp_path / "table.npy", mmap_mode="r"))
    plain = table.to_embedding(root_rank=1)
    assert plain is None if rank() != 1 else np.array_equal(plain.weight.detach(), whole)
    with pytest.raises(ValueError, match=r"shape \(100, 6\)"):
        table.assign(whole[1:])
    with pytest.raises(ValueError, match=f"root_rank is {size()}"):
        table.to_embedding(root_rank=size())


def test_a_tables_weight_serves_no_other_layer():
    table = hvd.ShardedEmbedding(ROWS, WIDTH)
    optimizer = optim.SGD(table.parameters(), 0.1)
    table.weight.square().sum().backward()
    with pytest.raises(ValueError, match="came from no lookup"):
        optimizer.step()


def test_a_table_from_the_meta_device_gets_its_values():
    def on_meta():
        with torch.device("meta"):
            return hvd.ShardedEmbedding(ROWS, WIDTH, seed=4)

    expected = hvd.ShardedEmbedding(ROWS, WIDTH, seed=4).to_embedding().weight.detach()
    assert torch.equal(on_meta().to_empty(device="cpu")(torch.arange(ROWS)), expected)
    table = on_meta()
    table.load_state_dict({"weight": -expected}, assign=True)
    assert torch.equal(table(torch.arange(ROWS)), -expected)
    table.reset_parameters()
    assert torch.equal(table(torch.arange(ROWS)), expected)


@pytest.mark.parametrize("options", [{}, {"allow_unused": True}, {"create_graph": True}])
def test_autograd_grad_gives_a_tables_gradient(options):
    model, optimizer, reference, plain = pair(OPTIMIZERS["SGD"], sharded())
    [batch] = batches(1)
    [found] = torch.autograd.grad(own_loss(model, batch), [model.table.weight], **options)
    [expected] = torch.autograd.grad(global_loss(reference, batch), [reference.table.weight])
    assert model.table.weight.grad is None
    with torch.no_grad():
        assert_close(found.norm(), expected.norm())
    model.table.weight.grad, reference.table.weight.grad = found, expected
    optimizer.step()
    step_lazily(plain, reference.table.weight, batch[0])
    assert_matches(model, reference)


def test_a_rank_with_a_share_cannot_join():
    table = hvd.ShardedEmbedding(ROWS, WIDTH)
    with pytest.raises(ValueError, match=r"cannot join\(\)"):
        hvd.join()
    del table


# Optimizers


def test_state_is_shared_out_and_the_bytes_are_those_of_an_allreduce():
    def measure(shard_state):
        torch.manual_seed(0)
        model = torch.nn.Linear(300, 400)
        optimizer = hvd.DistributedOptimizer(adam(model.parameters()), shard_state=shard_state)
        before = hvd.counters()["sent_bytes"]
        model(torch.ones(300) * rank()).sum().backward()
        optimizer.step()
        sent = hvd.counters()["sent_bytes"] - before
        kept = sum(each.numel() for its in optimizer.state.values() for each in its.values())
        return roundel.allreduce(np.array([sent, kept], float))

    (sent, kept), (plain_sent, plain_kept) = measure(True), measure(False)
    assert sent < 1.02 * plain_sent and kept < 1.01 * plain_kept / size()


def test_sharded_state_under_ddp_is_refused_in_either_order(gloo):
    parallel = torch.nn.parallel.DistributedDataParallel(Net())
    with pytest.raises(ValueError, match=r"'hidden.weight'.* leave out DistributedDataParallel"):
        hvd.DistributedOptimizer(adam(parallel.parameters()), shard_state=True)
    model, _optimizer, *_ = pair(shard_state=True)
    with pytest.raises(ValueError, match="leave out DistributedDataParallel"):
        torch.nn.parallel.DistributedDataParallel(model)


def clip_by_hand(model):
    gradients = [each.grad.data for each in model.parameters()]
    norm = sum(each.norm().item() ** 2 for each in gradients) ** 0.5
    for each in gradients:
        each.mul_(0.1 / norm)


CLIPS = {
    "norm": lambda model: clip_grad_norm_(model.parameters(), 0.1),
    "one at a time": lambda model: clip_grad_norm_(model.parameters(), 0.1, 1, foreach=False),
    "largest": lambda model: clip_grad_norm_(model.parameters(), 0.01, float("inf")),
    "value": lambda model: clip_grad_value_(model.parameters(), 0.01),
    "by hand": clip_by_hand,
}


@pytest.mark.parametrize("clip", CLIPS)
def test_clipping_sees_the_whole_gradients(clip):
    compare(OPTIMIZERS["SGD"], sharded(), {"between": CLIPS[clip]}, shard_state=True)


@pytest.mark.parametrize("declared", [1, 3])
def test_accumulation(declared):
    loop = {"passes": 3, "between": CLIPS["norm"]}
    compare(adam, sharded(), loop, shard_state=True, backward_passes_per_step=declared)


def test_sums_and_groups():
    model, optimizer, reference, plain = pair(
        OPTIMIZERS["SGD"], sharded(), shard_state=True, op=hvd.Sum, groups=2
    )
    train(model, optimizer, own_loss)
    train(reference, plain, lambda *its: global_loss(*its) * size(), True)
    assert_matches(model, reference)


def test_a_closure_and_a_scheduler_that_came_first():
    model = Net(sharded(seed=0))
    reference = plain_copy(model)
    own, plain = adam(model.parameters()), adam(reference.parameters())
    schedulers = [optim.lr_scheduler.ExponentialLR(each, 0.5) for each in (own, plain)]
    optimizer = hvd.DistributedOptimizer(own, shard_state=True)
    for batch in batches(3):

        def closure(batch=batch):
            optimizer.zero_grad()
            loss = own_loss(model, batch)
            loss.backward()
            return loss

        assert optimizer.step(closure) > 0
        plain.zero_grad()
        global_loss(reference, batch).backward()
        step_lazily(plain, reference.table.weight, batch[0])
        for each in schedulers:
            each.step()
    assert_matches(model, reference)


@pytest.mark.skipif(torch.__version__ < "2.3", reason="this GradScaler is only for CUDA")
@pytest.mark.parametrize("overflowing", ["table", "hidden"])
def test_an_overflow_in_one_share_skips_the_step_on_all_ranks(overflowing):
    model, optimizer, reference, plain = pair(adam, sharded(), shard_state=True)
    scaler = torch.amp.GradScaler("cpu", init_scale=1024)
    for step, batch in enumerate(batches(4)):
        optimizer.zero_grad()
        scaler.scale(own_loss(model, batch)).backward()
        if step == 1 and rank() == 1:
            getattr(model, overflowing).weight.grad.part.values.view(-1)[0] = float("inf")
        scaler.unscale_(optimizer)
        CLIPS["norm"](model)
        scaler.step(optimizer)
        scaler.update()
        if step != 1:
            plain.zero_grad()
            global_loss(reference, batch).backward()
            CLIPS["norm"](reference)
            step_lazily(plain, reference.table.weight, batch[0])
    assert scaler.get_scale() == 512
    assert_matches(model, reference)


@pytest.mark.skipif(torch.__version__ < "2.3", reason="this GradScaler is only for CUDA")
def test_clipping_by_a_norm_that_is_not_a_number_only_skips_the_step():
    model, optimizer, reference, _ = pair(adam, sharded(), shard_state=True)
    scaler = torch.amp.GradScaler("cpu", init_scale=1024)
    scaler.scale(own_loss(model, batches(1)[0]) * (float("inf") if rank() == 1 else 1)).backward()
    scaler.unscale_(optimizer)
    assert CLIPS["norm"](model).isnan()
    scaler.step(optimizer)
    scaler.update()
    assert scaler.get_scale() == 512
    assert_matches(model, reference, 0)


def test_a_weight_that_only_some_ranks_use():
    def run(shard_state):
        weights = [torch.nn.Parameter(torch.linspace(0, n, 300)) for n in (1, 2, 3)]
        optimizer = hvd.DistributedOptimizer(adam(weights), shard_state=shard_state)
        for step in range(3):
            optimizer.zero_grad()
            (weights[0].sin() + (weights[1].cos() if rank() == step else 0)).sum().backward()
            optimizer.step()
        assert weights[2].grad is None
        return torch.cat(weights).detach()

    assert torch.equal(run(True), run(False))


def test_whatever_needs_a_whole_gradient_says_so():
    model, optimizer, *_ = pair(shard_state=True)
    own_loss(model, batches(1)[0]).backward()
    gradient = model.hidden.weight.grad
    for use in gradient.sum, gradient.clone, lambda: gradient.mul_(model.hidden.weight.data):
        with pytest.raises(RuntimeError, match="needs a whole gradient"):
            use()
    with pytest.raises(RuntimeError, match=r"Call zero_grad\(\) before you move or cast"):
        gradient.double()
    gradient.data.mul_(1 + rank())
    with pytest.raises(roundel.MismatchError, match=r"'hidden\.weight.* scale it alike"):
        optimizer.step()


def test_an_optimizer_that_may_need_whole_tensors_is_refused_by_name():
    class Lamb(optim.SGD):
        def step(self, closure=None):
            return super().step(closure)

    for kind in Lamb, optim.LBFGS, *filter(None, [getattr(optim, "Adafactor", None)]):
        with pytest.raises(ValueError, match=f"{kind.__name__} cannot be used with shard_state"):
            hvd.DistributedOptimizer(kind(Net().parameters(), lr=0.1), shard_state=True)
        with pytest.raises(ValueError, match=f"{kind.__name__} .* a ShardedEmbedding"):
            kind(Net(sharded()).parameters(), lr=0.1)
    Lamb.is_elementwise = True
    compare(lambda its: Lamb(its, lr=0.1), sharded(), shard_state=True)


def test_a_step_that_fails_leaves_the_weights_whole():
    model, optimizer, *_ = compare(table=sharded(), shard_state=True)
    shapes = [each.shape for each in model.parameters()]
    optimizer.param_groups[0]["betas"] = None
    with pytest.raises(TypeError):
        optimizer.step()
    assert [each.shape for each in model.parameters()] == shapes
    assert optimizer.state[model.table.weight]["exp_avg"].shape == model.table.weight.shape


# Checkpoints


def test_one_share_is_never_saved_as_the_whole():
    model, optimizer, *_ = compare(table=sharded(), shard_state=True)
    only_state = compare(shard_state=True)[1]
    for each in (
        model,
        model.state_dict(),
        optimizer.state_dict(),
        only_state,
        only_state.state_dict(),
    ):
        with pytest.raises(ValueError, match=r"only a share of .* hvd.save_checkpoint"):
            torch.save(each, io.BytesIO())
    with pytest.raises(ValueError, match="only a share"):
        pickle.dumps(model.table.weight)
    with pytest.raises(ValueError, match="the optimizer cannot be copied"):
        copy.deepcopy(adam(model.parameters()))


def test_plain_values_come_back_whole(folder):
    table, swapped = hvd.ShardedEmbedding(ROWS, WIDTH, seed=1), np.arange(5, dtype=">i4")
    hvd.save_checkpoint(folder, named=dict(table.named_parameters()), swapped=swapped)
    found = hvd.load_checkpoint(folder)
    assert torch.equal(found["named"]["weight"], table.to_embedding().weight)
    assert found["swapped"].tolist() == [0, 1, 2, 3, 4]


def test_a_copy_of_a_state_dict_can_be_loaded_again():
    model, optimizer, reference, plain = compare(table=sharded(), shard_state=True)
    copies = copy.deepcopy([model.state_dict(), optimizer.state_dict()])
    train(model, optimizer, own_loss, seed=5)
    model.load_state_dict(copies[0])
    optimizer.load_state_dict(copies[1])
    hvd.broadcast_optimizer_state(optimizer, 0)
    train(model, optimizer, own_loss, seed=2)
    train(reference, plain, global_loss, True, seed=2)
    assert_matches(model, reference)


def test_a_plain_models_state_dicts_load_into_sharded_ones():
    *_, reference, plain = compare(table=sharded())
    model, optimizer, *_ = pair(table=sharded(), shard_state=True)
    model.load_state_dict(reference.state_dict())
    optimizer.load_state_dict(copy.deepcopy(plain.state_dict()))
    train(model, optimizer, own_loss, seed=2)
    train(reference, plain, global_loss, True, seed=2)
    assert_matches(model, reference)


def test_a_checkpoint_loads_into_sharded_and_plain_objects(folder):
    model, optimizer, reference, plain = compare(table=sharded(), shard_state=True)
    values = {"epoch": 3, "best": float("inf"), "seen": {(1, "é")}, "order": np.arange(3)}
    scheduler = optim.lr_scheduler.MultiStepLR(optimizer, [4])
    hvd.save_checkpoint(folder, model=model, optimizer=optimizer, scheduler=scheduler, **values)

    whole = Net(seed=7)
    whole_optimizer = adam(whole.parameters())
    found = hvd.load_checkpoint(folder, model=whole, optimizer=whole_optimizer)
    assert found.pop("order").tolist() == [0, 1, 2] and found == {k: values[k] for k in found}
    assert len(found) == 3
    again, its_optimizer, *_ = pair(table=sharded(), shard_state=True)
    hvd.load_checkpoint(folder, optimizer=its_optimizer, model=again, scheduler=scheduler)

    train(reference, plain, global_loss, True, seed=2)
    train(whole, whole_optimizer, global_loss, True, seed=2)
    train(again, its_optimizer, own_loss, seed=2)
    assert_matches(whole, reference)
    assert_matches(again, reference)


def files_of(folder):
    manifest = json.loads((folder / "checkpoint.json").read_text())
    return [folder / manifest["data"] / each["name"] for each in manifest["files"]]


def test_a_save_that_fails_on_one_rank_keeps_the_checkpoint_before(folder, monkeypatch):
    table = hvd.ShardedEmbedding(ROWS, WIDTH, seed=1)
    for step in 1, 2:
        hvd.save_checkpoint(folder, table=table, step=step)

    def fail(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"rank 1 cannot .* No space"):
        if rank() == 1:
            patch.setattr("os.fsync", fail)
        hvd.save_checkpoint(folder, table=table, step=3)
    assert hvd.load_checkpoint(folder, table=table) == {"step": 2}
    assert len(list(folder.iterdir())) == 2


def test_shares_from_a_larger_group_do_not_replace_a_checkpoint(folder):
    weight = torch.nn.Parameter(torch.linspace(0, 1, 300))
    optimizer = hvd.DistributedOptimizer(optim.Adagrad([weight]), shard_state=True)
    hvd.save_checkpoint(folder, step=1)
    state = optimizer.state_dict()
    share = state["state"][0]["sum"]
    share.span, share.values = range(10 * rank(), 10 * rank() + 10), share.values[:10]
    with pytest.raises(ValueError, match="parts of 'state/state/0/sum' are missing"):
        hvd.save_checkpoint(folder, state=state, step=2)
    assert hvd.load_checkpoint(folder) == {"step": 1}


def test_another_dtype_or_optimizer_is_refused_before_any_weight_changes(folder):
    model, optimizer, *_ = compare(table=sharded(), shard_state=True)
    hvd.save_checkpoint(folder, model=model, optimizer=optimizer)
    same, wide = Net(sharded(seed=2), 2), Net(sharded(seed=2), 2).double()
    for other, parameters, complaint in (
        (wide, wide.parameters(), "is float32 .* and not float64"),
        (same, same.table.parameters(), r"have \[7\] parameters, and not \[1\]"),
        (same, list(same.parameters())[::-1], r"exp_avg' is float32 \(17, 18\)"),
    ):
        before = plain_copy(other)
        with pytest.raises(ValueError, match=complaint):
            hvd.load_checkpoint(folder, model=other, optimizer=adam(parameters))
        assert_matches(other, before, 0)


def test_hosts_that_do_not_share_the_folder_are_told(tmp_path):
    with pytest.raises(OSError, match="all hosts have to share the folder"):
        hvd.save_checkpoint(tmp_path / "own", table=hvd.ShardedEmbedding(ROWS, WIDTH))


def test_a_bad_checkpoint_changes_nothing(folder):
    model = Net(sharded(seed=1))
    with pytest.raises(FileNotFoundError, match=r"checkpoint.json"):
        hvd.load_checkpoint(folder, model=model)
    with pytest.raises(TypeError, match="cannot hold 'f', which is a function"):
        hvd.save_checkpoint(folder, f=batches)
    hvd.save_checkpoint(folder, model=Net(sharded(seed=2), seed=2))
    before = plain_copy(model)
    with pytest.raises(ValueError, match="has no 'net'"):
        hvd.load_checkpoint(folder, net=model)
    with pytest.raises(ValueError, match=r"\(101, 6\), and not float32 \(102, 6\)"):
        hvd.load_checkpoint(folder, model=Net(lambda: hvd.ShardedEmbedding(ROWS + 1, WIDTH)))
    roundel.barrier()
    if rank() == 0:
        damaged = bytearray(files_of(folder)[-1].read_bytes())
        damaged[-1] ^= 1
        files_of(folder)[-1].write_bytes(damaged)
    with pytest.raises(ValueError, match="is damaged"):
        hvd.load_checkpoint(folder, model=model)
    assert_matches(model, before, 0)
