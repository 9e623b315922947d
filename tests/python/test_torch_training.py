"""DistributedOptimizer and what goes with it."""

import copy
import pickle
import warnings

import pytest
import roundel
import roundel.torch as hvd
import torch
from roundel import rank, size
from samples import assert_close, assert_same_bits_everywhere, everyones, own
from torch_models import Net, assert_matches, batches, global_loss, own_loss, train, weights

pytestmark = pytest.mark.torch


def sgd(model):
    return torch.optim.SGD(model.parameters(), 0.1, momentum=0.5)


def adam(model):
    return torch.optim.Adam(model.parameters(), 0.01)


def pair(make=sgd, sparse=False, **options):
    """A model and an optimizer for the ranks, and the same for one process."""
    model, reference = Net(10 * rank(), sparse), Net()
    hvd.broadcast_parameters(model.state_dict(), root_rank=0)
    optimizer = hvd.DistributedOptimizer(make(model), model.named_parameters(), **options)
    return model, optimizer, reference, make(reference)


def compare(make=sgd, tolerance=1e-5, **options):
    model, optimizer, reference, plain = pair(make, **options)
    train(model, optimizer, own_loss)
    train(reference, plain, global_loss)
    assert_matches(model, reference, tolerance)
    return model


@pytest.mark.parametrize("make", [sgd, adam])
@pytest.mark.parametrize("options", [{}, {"groups": 2}, {"gradient_predivide_factor": 2}], ids=str)
def test_ranks_match_one_process_with_the_global_batch(make, options):
    compare(make, **options)


@pytest.mark.parametrize("compression", [hvd.Compression.fp16, hvd.Compression.bf16])
def test_compression(compression):
    model = compare(tolerance=2e-3, compression=compression)
    assert (weights(model)[1] != weights(compare())[1]).any()


@pytest.mark.parametrize("as_dense", [False, True])
def test_sparse_gradients(as_dense):
    model = compare(sparse=True, sparse_as_dense=as_dense)
    assert model.table.weight.grad.is_sparse != as_dense


def test_listed_groups_and_no_names():
    model, reference = Net(), Net()
    groups = [[model.last.bias, model.table.weight]]
    train(model, hvd.DistributedOptimizer(sgd(model), groups=groups), own_loss)
    train(reference, sgd(reference), global_loss)
    assert_matches(model, reference)


def test_reduction_starts_in_the_backward_pass():
    model, optimizer, reference, _ = pair()
    [batch], seen = batches(1), []

    def look(_):
        # It comes after what was submitted before it.
        hvd.barrier()
        seen.append(model.last.bias.grad.clone())

    model.table.weight.register_hook(look)
    own_loss(model, batch).backward()
    global_loss(reference, batch).backward()
    assert_close(seen[0], reference.last.bias.grad)
    optimizer.step()


def test_two_backward_passes_a_step():
    model, optimizer, reference, plain = pair(backward_passes_per_step=2)
    for each, stepper, loss in (model, optimizer, own_loss), (reference, plain, global_loss):
        for place, batch in enumerate(batches(5)):
            loss(each, batch).backward()
            if place in (1, 3, 4):
                stepper.step()
                stepper.zero_grad()
    assert_matches(model, reference)


def test_clipping_between_synchronize_and_step():
    model, optimizer, reference, plain = pair()
    for batch in batches(4):
        optimizer.zero_grad()
        own_loss(model, batch).backward()
        optimizer.synchronize()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        with optimizer.skip_synchronize():
            optimizer.step()

        plain.zero_grad()
        global_loss(reference, batch).backward()
        torch.nn.utils.clip_grad_norm_(reference.parameters(), 0.1)
        plain.step()
    assert_matches(model, reference)


@pytest.mark.parametrize("way", ["assigned", "in place", "on one rank"])
def test_gradients_that_are_set_by_hand_after_synchronize_are_reduced(way):
    weight = torch.nn.Parameter(torch.zeros(3))
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD([weight], 1.0))
    (0 * weight.sum()).backward()
    optimizer.synchronize()
    if way == "in place":
        weight.grad.data.add_(torch.from_numpy(own(3)))
    elif way == "assigned" or rank() == 1:
        weight.grad = torch.from_numpy(own(3))
    optimizer.step()
    expected = everyones(3)[1] / size() if way == "on one rank" else everyones(3).mean(0)
    assert_close(weight.detach(), -expected)


def test_each_evaluation_of_a_closure_is_reduced_once():
    weight, seen = torch.nn.Parameter(torch.zeros(3)), []

    class Probing(torch.optim.SGD):
        def step(self, closure):
            for _ in range(3):
                closure()
                seen.append(weight.grad.clone())

    def closure():
        weight.grad = torch.from_numpy(own(3))
        if len(seen) == 1:
            optimizer.synchronize()

    optimizer = hvd.DistributedOptimizer(Probing([weight], 1.0), op=hvd.Sum)
    optimizer.step(closure)
    assert_close(torch.stack(seen), [everyones(3).sum(0)] * 3)


@pytest.mark.skipif(not hasattr(torch.amp, "GradScaler"), reason="its GradScaler needs CUDA")
@pytest.mark.parametrize("calls", ["unscale", "synchronize unscale", "unscale synchronize"])
def test_gradients_that_a_scaler_has_checked_are_not_summed_again(calls):
    weight, scaler = torch.nn.Parameter(torch.zeros(3)), torch.amp.GradScaler("cpu")
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD([weight], 1.0), op=hvd.Sum)
    scaler.scale((weight * torch.from_numpy(own(3))).sum()).backward()
    for call in calls.split():
        scaler.unscale_(optimizer) if call == "unscale" else optimizer.synchronize()
    scaler.step(optimizer)
    assert_close(weight.detach(), -everyones(3).sum(0))


def test_bad_arguments():
    model = Net()
    named = list(model.named_parameters())
    for options, words in [
        ({"named_parameters": model.parameters()}, "must be like"),
        ({"named_parameters": named + named}, "more than once"),
        ({"named_parameters": named[1:]}, "lacks"),
        ({"op": hvd.Sum, "gradient_predivide_factor": 2}, "only for op=Average"),
        ({"backward_passes_per_step": 0}, "1 or more"),
        ({"groups": [["weight"]]}, "lists of parameters"),
    ]:
        with pytest.raises(ValueError, match=words):
            hvd.DistributedOptimizer(sgd(model), **options)


def test_a_parameter_that_only_one_rank_uses():
    weight = torch.nn.Parameter(torch.zeros(3))
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD([weight], 1.0))
    if rank() == 1:
        (weight * torch.from_numpy(own(3))).sum().backward()
    optimizer.step()
    assert_close(weight.detach(), -everyones(3)[1] / size())


def test_a_layer_that_is_thawed_later():
    model, reference = Net(), Net()
    for each, wrap, loss in (model, hvd.DistributedOptimizer, own_loss), (reference, None, None):
        each.hidden.requires_grad_(False)
        optimizer = wrap(sgd(each)) if wrap else sgd(each)
        train(each, optimizer, loss or global_loss)
        each.hidden.requires_grad_(True)
        train(each, optimizer, loss or global_loss)
    assert_matches(model, reference)


def test_an_optimizer_that_is_replaced_lets_go():
    model, optimizer, reference, _ = pair()
    optimizer = hvd.DistributedOptimizer(adam(model), model.named_parameters())
    train(model, optimizer, own_loss)
    train(reference, adam(reference), global_loss)
    assert_matches(model, reference)


@pytest.mark.parametrize("scheduler_comes_first", [False, True])
def test_schedulers_and_step_hooks(scheduler_comes_first):
    model, steps = Net(), []
    optimizer = sgd(model)
    if not scheduler_comes_first:
        optimizer = hvd.DistributedOptimizer(optimizer)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    if scheduler_comes_first:
        optimizer = hvd.DistributedOptimizer(optimizer)
    optimizer.register_step_post_hook(lambda *_: steps.append(None))
    optimizer.load_state_dict(optimizer.state_dict())
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        train(model, optimizer, own_loss, 2)
        scheduler.step()
    assert (optimizer.param_groups[0]["lr"], len(steps)) == (0.05, 2)
    assert_same_bits_everywhere(weights(model))


def test_a_distributed_optimizer_is_pickled_as_the_plain_one():
    model, optimizer, _, _ = pair(adam)
    train(model, optimizer, own_loss, 2)
    for twin in pickle.loads(pickle.dumps(optimizer)), copy.deepcopy(optimizer):
        assert type(twin) is torch.optim.Adam
        assert twin.state_dict()["state"][0]["step"] == 2


def test_lbfgs_searches_alike_on_all_ranks():
    def lbfgs(model):
        return torch.optim.LBFGS(model.parameters(), max_iter=4, line_search_fn="strong_wolfe")

    def step(model, optimizer, loss):
        def closure():
            optimizer.zero_grad()
            value = loss(model, batches(1)[0])
            value.backward()
            return value

        optimizer.step(closure)

    model, optimizer, reference, plain = pair(lbfgs)
    step(model, optimizer, own_loss)
    step(reference, plain, global_loss)
    assert_matches(model, reference, 1e-3)


def test_adasum_adds_steps_that_are_orthogonal_and_averages_those_that_are_alike():
    apart, alike = (torch.nn.Parameter(torch.zeros(size())) for _ in range(2))
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD([apart, alike], 1.0), op=hvd.Adasum)
    (apart[rank()] * (1 + rank()) + 2 * alike.sum()).backward()
    optimizer.step()
    assert_close(apart.detach(), -torch.arange(1.0, size() + 1))
    assert_close(alike.detach(), [-2] * size())


def test_a_process_set(ends):
    weight = torch.nn.Parameter(torch.zeros(3))
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD([weight], 1.0), process_set=ends)
    (weight * torch.from_numpy(own(3))).sum().backward()
    optimizer.step()
    assert_close(weight.detach(), -everyones(3)[[0, -1]].mean(0) if ends.included() else -own(3))


def test_bfloat16_weights_and_autocast():
    model, reference = Net().bfloat16(), Net()
    train(model, hvd.DistributedOptimizer(sgd(model)), own_loss, 16)
    train(reference, sgd(reference), global_loss, 16)
    assert_matches(model, reference, 2e-2)

    model, optimizer, _, _ = pair()
    train(model, optimizer, torch.autocast("cpu", torch.bfloat16)(own_loss), 16)
    assert_matches(model, reference, 1e-2)


@pytest.mark.skipif(not hasattr(torch.amp, "GradScaler"), reason="its GradScaler needs CUDA")
@pytest.mark.parametrize("way", ["plain", "horovod's", "fused"])
def test_all_ranks_skip_the_step_at_which_one_overflows(way):
    def make(model):
        return torch.optim.Adam(model.parameters(), 0.01, fused=way == "fused")

    model, optimizer, reference, plain = pair(make)
    scaler = torch.amp.GradScaler("cpu", init_scale=64)
    for place, batch in enumerate(batches(4)):
        optimizer.zero_grad()
        overflow = float("inf") if (place, rank()) == (2, 1) else 1
        scaler.scale(own_loss(model, batch) * overflow).backward()
        if way == "horovod's":
            optimizer.synchronize()
            scaler.unscale_(optimizer)
            with optimizer.skip_synchronize():
                scaler.step(optimizer)
        else:
            scaler.step(optimizer)
        scaler.update()
        if place != 2:
            plain.zero_grad()
            global_loss(reference, batch).backward()
            plain.step()
    assert scaler.get_scale() == 32
    assert_matches(model, reference)


def test_the_workers_of_a_loader_come_and_go():
    model, optimizer, reference, plain = pair()
    for _ in range(2):
        for batch in torch.utils.data.DataLoader(batches(4), None, num_workers=2):
            optimizer.zero_grad()
            own_loss(model, batch).backward()
            optimizer.step()
        train(reference, plain, global_loss)
    assert_matches(model, reference)


def test_the_roots_optimizer_state_reaches_ranks_that_have_none():
    model, reference = Net(), Net()
    optimizer, plain = torch.optim.Adam(model.parameters(), 0.01 * (1 + rank())), adam(reference)
    train(reference, plain, global_loss)
    if rank() == 0:
        train(model, optimizer, global_loss)
    optimizer = hvd.DistributedOptimizer(optimizer)
    hvd.broadcast_parameters(model.named_parameters(), 0)
    hvd.broadcast_optimizer_state(optimizer, 0)
    train(model, optimizer, own_loss)
    train(reference, plain, global_loss)
    assert_matches(model, reference)


def test_parameters_of_any_dtype_are_broadcast():
    state = {"complex": torch.tensor([rank() + 2j]), "flag": torch.tensor(rank() == 1)}
    hvd.broadcast_parameters(state, 1)
    assert (state["complex"].item(), state["flag"].item()) == (1 + 2j, True)


@pytest.mark.parametrize("momentum", [0.1, None])
def test_sync_batch_norm_is_batch_norm_of_the_global_batch(momentum):
    lengths = list(range(size()))
    random = torch.Generator().manual_seed(2)
    whole, upstream = torch.randn((2, sum(lengths), 4, 5), generator=random)
    whole = (whole + 100).requires_grad_()
    part = whole.detach().split(lengths)[rank()].requires_grad_()
    layer, reference = (
        hvd.SyncBatchNorm(4, momentum=momentum),
        torch.nn.BatchNorm1d(4, 1e-5, momentum),
    )

    found, expected = layer(part), reference(whole)
    found.backward(upstream.split(lengths)[rank()])
    expected.backward(upstream)
    assert_close(found.detach(), expected.detach().split(lengths)[rank()], 1e-4)
    assert_close(part.grad, whole.grad.split(lengths)[rank()], 1e-4)
    assert_close(
        roundel.allreduce(layer.weight.grad.numpy(), op=hvd.Sum), reference.weight.grad, 1e-4
    )
    assert_close(layer.running_var, reference.running_var, 1e-4)
    assert_close(layer.eval()(whole).detach(), reference.eval()(whole).detach(), 1e-4)


def test_sync_batch_norm_of_no_rows_at_all_is_batch_norm_of_none():
    layer, reference = hvd.SyncBatchNorm(4), torch.nn.BatchNorm1d(4)
    for each in layer, reference:
        nothing = torch.zeros(0, 4, 5, requires_grad=True)
        each(nothing).sum().backward()
        assert nothing.grad.shape == (0, 4, 5)
    torch.testing.assert_close(layer.state_dict(), reference.state_dict())
    assert not layer.weight.grad.any()


def test_a_parameter_that_is_frozen_later_stays_put_in_a_group():
    model, optimizer, reference, plain = pair(groups=1)
    for each, its, loss in (model, optimizer, own_loss), (reference, plain, global_loss):
        train(each, its, loss)
        each.last.bias.requires_grad_(False)
        train(each, its, loss)
    assert_matches(model, reference)


@pytest.mark.skipif(not hasattr(torch.amp, "GradScaler"), reason="it needs CUDA in this version")
def test_a_rank_may_have_no_gradient_after_a_skipped_step():
    model, scaler = torch.nn.Linear(1, 1, bias=False), torch.amp.GradScaler("cpu")
    torch.nn.init.zeros_(model.weight)
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), 1), op=hvd.Sum)
    for factor in float("inf"), 1.0:
        model.zero_grad()
        if rank() != 0 or factor != 1:
            scaler.scale(factor * model.weight.sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    assert model.weight.item() == 1 - size()


def test_a_timed_loader_is_still_a_loader(tmp_path):
    loader = hvd.timed_input(torch.utils.data.DataLoader(range(6), 2))
    assert (len(loader), loader.batch_size) == (3, 2)
    hvd.start_timeline(tmp_path / "trace.json")
    hvd.barrier()
    assert [torch.cat(list(loader)).tolist() for _ in range(2)] == [list(range(6))] * 2
    hvd.barrier()
    hvd.stop_timeline()
    if rank() == 0:
        # Each pass also has its start and its end.
        assert (tmp_path / "trace.json").read_text().count('"cat":"input"') == 10 * size()


def test_a_gradient_that_zero_grad_keeps_is_moved_with_its_values():
    class Keeping(torch.optim.SGD):
        def zero_grad(self, set_to_none=True):
            pass

    weight = torch.nn.Parameter(torch.zeros(600, 500))
    optimizer = hvd.DistributedOptimizer(Keeping([weight], 1))
    (weight * torch.from_numpy(own((600, 500)))).sum().backward()
    optimizer.step()
    address = weight.grad.data_ptr()
    optimizer.zero_grad()
    assert weight.grad.data_ptr() != address
    assert_close(weight.grad, everyones((600, 500)).mean(0))


def test_gradients_that_outlive_a_step_move_to_the_arena_unless_something_views_them():
    kept, viewed = (torch.nn.Parameter(torch.zeros(600, 500)) for _ in range(2))
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD([kept, viewed], 1))
    sent = []
    for step in range(3):
        before = hvd.counters()["sent_bytes"]
        optimizer.zero_grad(set_to_none=False)
        ((kept + 2 * viewed) * torch.from_numpy(own((600, 500), seed=step))).sum().backward()
        if step == 0:
            gradient, view = kept.grad, viewed.grad[3].numpy()
        optimizer.step()
        sent.append(hvd.counters()["sent_bytes"] - before)

    total = sum(everyones((600, 500), seed=step).mean(0) for step in range(3))
    assert_close(kept.detach(), -total)
    assert_close(viewed.detach(), -2 * total)
    assert kept.grad is gradient and (view == viewed.grad[3].numpy()).all() and view.any()
    assert 0.45 < sent[2] / sent[0] < 0.55
