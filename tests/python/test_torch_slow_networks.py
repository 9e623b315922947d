"""Compression.int8, DDP's hook and local steps on PyTorch."""

import copy

import pytest
import roundel.torch as hvd
import torch
from roundel import rank, size
from samples import (
    assert_close,
    assert_descended_by_lopsided,
    assert_same_bits_everywhere,
    lopsided,
)
from torch.nn.parallel import DistributedDataParallel

pytestmark = pytest.mark.torch

INT8 = hvd.Compression.int8


def zeros(dtype=torch.float32):
    model = torch.nn.Linear(200, 1, bias=False, dtype=dtype)
    torch.nn.init.zeros_(model.weight)
    return model, torch.optim.SGD(model.parameters(), 1)


def descend(model, optimizer, steps=40):
    [weight] = model.parameters()
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.from_numpy(lopsided(rank())).to(weight.dtype)).sum().backward()
        optimizer.step()
    assert_descended_by_lopsided(weight.detach(), steps)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_optimizer_carries_the_rounding_error(dtype):
    model, optimizer = zeros(dtype)
    descend(model, hvd.DistributedOptimizer(optimizer, compression=INT8))


def test_so_does_one_with_sharded_state():
    weight = torch.nn.Parameter(torch.zeros(3 * 64, 200))
    optimizer = torch.optim.SGD([weight], 1)
    hvd.DistributedOptimizer(optimizer, compression=INT8, shard_state=True)
    gradient = torch.from_numpy(lopsided(rank(), weight.numel())).view_as(weight)
    for _ in range(40):
        optimizer.zero_grad()
        (weight * gradient).sum().backward()
        optimizer.step()
    assert float(weight.detach()[gradient < 1].mean()) == pytest.approx(-40 * 0.2, rel=0.03)


@pytest.mark.skipif(not hasattr(torch.amp, "GradScaler"), reason="it scales only on GPUs")
def test_loss_scaling_sees_one_ranks_overflow():
    model, optimizer = zeros()
    hvd.DistributedOptimizer(optimizer, compression=INT8)
    scaler = torch.amp.GradScaler("cpu")
    inputs = torch.from_numpy(lopsided(rank())) * (1e35 if rank() == 1 else 1)
    scaler.scale(model(inputs).sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    assert not model.weight.any() and scaler.get_scale() == 2**15


def test_adasum_is_refused():
    with pytest.raises(ValueError, match="only for op=Average or op=Sum"):
        hvd.DistributedOptimizer(zeros()[1], compression=INT8, op=hvd.Adasum)


@pytest.mark.parametrize("backend", ["roundel", "gloo"])
def test_ddps_hook_carries_it_too(gloo, backend):
    model, optimizer = zeros()
    ddp = DistributedDataParallel(model, process_group=gloo if backend == "gloo" else None)
    hvd.register_comm_hook(ddp, INT8)
    descend(ddp, optimizer)


def network(seed):
    torch.manual_seed(seed)
    layers = [torch.nn.Linear(5, 70), torch.nn.BatchNorm1d(70), torch.nn.Tanh()]
    return torch.nn.Sequential(*layers, torch.nn.Linear(70, 1))


def loss_of(model, of_rank, step):
    """The first step ends with rank 0's statistics on all ranks, so its batch is everyone's."""
    seed = 100 * step + of_rank * (step > 0)
    x = torch.randn(8, 5, generator=torch.Generator().manual_seed(seed))
    return (model(x) - x.sum(1, keepdim=True)).square().mean()


def test_without_compression_the_hook_gives_ddps_own_gradients_in_many_buckets(gloo):
    plain, hooked = (DistributedDataParallel(network(0), bucket_cap_mb=1e-4) for _ in range(2))
    hvd.register_comm_hook(hooked)
    for step in range(3):
        for model in plain, hooked:
            loss_of(model, rank(), step).backward()
    for ours, its in zip(hooked.parameters(), plain.parameters()):
        assert_close(ours.grad, its.grad)


def test_the_hook_refuses_a_process_set_of_other_ranks(gloo, ends):
    with pytest.raises(ValueError, match=r"has the ranks \[0, 1, 2\]"):
        hvd.register_comm_hook(DistributedDataParallel(network(0)), process_set=ends)


def test_the_hook_refuses_to_skip_buckets(gloo):
    model = DistributedDataParallel(network(0))
    model.skip_all_reduce_unused_params = True
    with pytest.raises(ValueError, match="skip_all_reduce_unused_params"):
        hvd.register_comm_hook(model)


def train(model, optimizer, of_rank, steps):
    for step in steps:
        optimizer.zero_grad()
        loss_of(model, of_rank, step).backward()
        optimizer.step()


def inner(model):
    return torch.optim.SGD(model.parameters(), 0.02, momentum=0.5)


def one_process(rounds):
    """It plays every rank in turn, and the outer optimizer is PyTorch's own."""
    shared = network(0)
    outer = torch.optim.SGD(shared.parameters(), 0.7, momentum=0.9, nesterov=True)
    models = [copy.deepcopy(shared) for _ in range(size())]
    optimizers = list(map(inner, models))
    for steps in rounds:
        for of_rank, (model, optimizer) in enumerate(zip(models, optimizers)):
            model.load_state_dict(shared.state_dict())
            train(model, optimizer, of_rank, steps)
        for own, *others in zip(shared.parameters(), *(each.parameters() for each in models)):
            own.grad = (own - torch.stack(others).mean(0)).detach()
        for own, *others in zip(shared.buffers(), *(each.buffers() for each in models)):
            own.copy_(torch.stack(others).double().mean(0))
        (outer if len(steps) == 4 else torch.optim.SGD(shared.parameters(), 1)).step()
    return shared


@pytest.mark.parametrize("compression, tolerance", [(hvd.Compression.none, 1e-5), (INT8, 1e-2)])
def test_local_steps_match_one_process(compression, tolerance):
    model = network(0)
    local = hvd.LocalSteps(model, optimizer := inner(model), 4, compression=compression)
    train(model, optimizer, rank(), range(10))
    assert len(set(hvd.allgather_object(model[0].weight.sum().item()))) == size()
    local.synchronize()
    local.synchronize()
    expected = one_process([range(4), range(4, 8), range(8, 10)]).state_dict()
    for name, found in model.state_dict().items():
        assert_close(found, expected[name], tolerance)
    assert_same_bits_everywhere(model.state_dict().values())


def test_local_steps_resume_from_rank_0s_checkpoint():
    first, second = network(0), network(rank() + 1)
    optimizers = [torch.optim.SGD(each.parameters(), 0.02) for each in (first, second)]
    before, after = map(hvd.LocalSteps, (first, second), optimizers, (2, 2))
    train(first, optimizers[0], rank(), range(4))
    second.load_state_dict(first.state_dict())
    if rank() == 0:
        after.load_state_dict(before.state_dict())
    for model, optimizer in zip((first, second), optimizers):
        train(model, optimizer, rank(), range(4, 8))
    assert all(map(torch.equal, first.parameters(), second.parameters()))


def test_local_steps_start_again_from_weights_that_are_loaded():
    model = network(0)
    local = hvd.LocalSteps(model, optimizer := torch.optim.SGD(model.parameters(), 0), 2)
    train(model, optimizer, rank(), range(3))
    model.load_state_dict(network(7).state_dict())
    train(model, optimizer, rank(), range(2))
    assert all(map(torch.equal, model.parameters(), network(7).parameters()))
    with pytest.raises(ValueError, match="weights of other shapes"):
        local.load_state_dict({"velocities": [torch.zeros(2)]})


def test_local_steps_start_from_rank_0s_frozen_weights_and_keep_constants():
    model = network(rank())
    model.register_buffer("mask", torch.tensor([torch.finfo().min, 0.1]))
    hvd.LocalSteps(model, optimizer := inner(model[3]), 2)
    train(model, optimizer, rank(), range(2))
    assert torch.equal(model[0].weight, network(0)[0].weight)
    assert torch.equal(model.mask, torch.tensor([torch.finfo().min, 0.1]))


@pytest.mark.skipif(not hasattr(torch.amp, "GradScaler"), reason="it scales only on GPUs")
def test_local_steps_count_the_steps_that_one_ranks_scaler_skips():
    model, scaler = network(rank()), torch.amp.GradScaler("cpu", init_scale=8)
    hvd.LocalSteps(model, optimizer := inner(model), 3, scaler=scaler)
    for step in range(6):
        optimizer.zero_grad()
        loss = loss_of(model, rank(), step)
        scaler.scale(loss * (torch.inf if step == 2 * rank() else 1)).backward()
        scaler.step(optimizer)
        scaler.update()
        hvd.allreduce(loss.detach(), name="loss")
    assert scaler.get_scale() == 4
    assert_same_bits_everywhere(model.state_dict().values())


def test_local_steps_go_around_an_optimizer_that_reduces_within_a_site(ends):
    model = network(0)
    optimizer = inner(model)
    if ends.included():
        hvd.DistributedOptimizer(optimizer, process_set=ends)
    hvd.LocalSteps(model, optimizer, 3)
    train(model, optimizer, rank(), range(5))
    assert len(set(hvd.allgather_object(model[0].weight.sum().item()))) == size() - 1
    train(model, optimizer, rank(), range(5, 6))
    assert_same_bits_everywhere(model.state_dict().values())


def test_local_steps_with_other_settings_are_a_mismatch():
    model = network(0)
    hvd.LocalSteps(model, optimizer := inner(model), 2, momentum=0.1 * rank())
    with pytest.raises(hvd.MismatchError, match="settings of their local steps"):
        train(model, optimizer, rank(), range(1))


@pytest.mark.parametrize("wrong", [{"every": 0}, {"momentum": 1}, {"learning_rate": 0}], ids=str)
def test_local_steps_refuse_a_bad_setting(wrong):
    model = network(0)
    with pytest.raises(ValueError, match=next(iter(wrong))):
        hvd.LocalSteps(model, inner(model), **{"every": 2} | wrong)
