"""Training loops as people write them. Each runs alone on the whole batch, then on all ranks."""

import contextlib
import functools

import pytest
import roundel
import roundel.torch as hvd
import torch
from roundel import rank, size
from samples import assert_same_bits_everywhere
from torch import nn
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.torch

ROWS = 2
SGD = functools.partial(torch.optim.SGD, lr=0.1, momentum=0.5)


class Job:
    """Its losses are sums or means over rows, to go with the op."""

    def __init__(self, is_distributed, op=hvd.Average):
        self.op, self.is_distributed = op, is_distributed
        self.ranks = [rank()] if is_distributed else list(range(size()))
        torch.manual_seed(0)

    def wrap(self, optimizer, **options):
        if not self.is_distributed:
            return optimizer
        return hvd.DistributedOptimizer(optimizer, op=self.op, **options)

    def synchronize(self, optimizer):
        if self.is_distributed:
            optimizer.synchronize()

    def rows(self, seed, of, width=4, dtype=torch.float32):
        random = torch.Generator().manual_seed(100 * seed + of)
        return torch.randn(ROWS, width, generator=random, dtype=dtype)

    def total(self, loss_of, only=None):
        """`loss_of` takes a rank. It is None if none of this process's ranks has a loss."""
        losses = [loss_of(each) for each in self.ranks if only is None or each in only]
        return sum(losses) / (len(self.ranks) if self.op == hvd.Average else 1) if losses else None

    def backward(self, model, seed, only=None, **shape):
        loss = self.total(
            lambda of: model(self.rows(seed, of, **shape)).abs().square().mean(), only
        )
        if loss is not None:
            loss.backward()


def compare(train, op=hvd.Average):
    expected, found = (list(train(Job(each, op)).parameters()) for each in (False, True))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)
    assert [each.grad is None for each in found] == [each.grad is None for each in expected]
    assert_same_bits_everywhere([each.detach().numpy() for each in found])


def net(width=4):
    return nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 2))


each_op = pytest.mark.parametrize("op", [hvd.Average, hvd.Sum], ids=["average", "sum"])

CLIPS = {
    "norm": lambda parameters: nn.utils.clip_grad_norm_(parameters, 0.01),
    "data": lambda parameters: [each.grad.data.clamp_(-1e-3, 1e-3) for each in parameters],
    "numpy": lambda parameters: [
        each.grad.numpy().clip(0, out=each.grad.numpy()) for each in parameters
    ],
    "assigned": lambda parameters: [setattr(each, "grad", each.grad.sign()) for each in parameters],
}


@each_op
@pytest.mark.parametrize("clip", CLIPS)
@pytest.mark.parametrize("synchronizes", [False, True])
def test_clipping_with_or_without_synchronize(op, clip, synchronizes):
    def train(job):
        model = net(200)
        optimizer = job.wrap(SGD(model.parameters(), lr=0.01))
        for step in range(3):
            optimizer.zero_grad()
            job.backward(model, step, width=200)
            if synchronizes:
                job.synchronize(optimizer)
            CLIPS[clip](list(model.parameters()))
            optimizer.step()
        return model

    compare(train, op)


ZEROINGS = {
    "optimizer": lambda model, optimizer: optimizer.zero_grad(),
    "optimizer in place": lambda model, optimizer: optimizer.zero_grad(set_to_none=False),
    "model": lambda model, optimizer: model.zero_grad(),
    "model in place": lambda model, optimizer: model.zero_grad(set_to_none=False),
    "data": lambda model, optimizer: [each.grad.data.zero_() for each in model.parameters()],
    "halved": lambda model, optimizer: [each.grad.mul_(0.5) for each in model.parameters()],
    "never": lambda model, optimizer: None,
}


@each_op
@pytest.mark.parametrize("zeroing", ZEROINGS)
@pytest.mark.parametrize("declared", [1, 2, 3, 4])
def test_three_passes_a_step_whatever_number_was_declared(op, zeroing, declared):
    def train(job):
        model = net()
        optimizer = job.wrap(SGD(model.parameters(), lr=0.01), backward_passes_per_step=declared)
        for step in range(9):
            job.backward(model, step)
            if step % 3 == 2:
                optimizer.step()
                ZEROINGS[zeroing](model, optimizer)
        return model

    compare(train, op)


def test_declared_passes_are_reduced_once():
    model, job = net(), Job(True)
    optimizer = job.wrap(SGD(model.parameters()), backward_passes_per_step=3)
    for step in range(6):
        before = hvd.counters()["operations"]
        job.backward(model, step)
        assert (hvd.counters()["operations"] > before) == (step % 3 == 2)
        if step % 3 == 2:
            optimizer.step()
            model.zero_grad(set_to_none=False)


@each_op
@pytest.mark.parametrize("declared", [1, 2])
def test_ranks_run_different_numbers_of_passes(op, declared):
    def train(job):
        model = net()
        optimizer = job.wrap(SGD(model.parameters()), backward_passes_per_step=declared)
        for step in range(3):
            optimizer.zero_grad()
            for fewest in range(1, size()):
                job.backward(model, 10 * step + fewest, only=range(fewest, size()))
            job.synchronize(optimizer)
            CLIPS["norm"](model.parameters())
            optimizer.step()
        return model

    compare(train, op)


@each_op
@pytest.mark.parametrize("passes", [1, 2])
@pytest.mark.parametrize("zeroes_first", [False, True])
def test_a_generator_and_its_critic(op, passes, zeroes_first):
    def train(job):
        models = nn.ModuleList([nn.Linear(4, 4), net()])
        generator, critic = models
        optimizers = [job.wrap(SGD(generator.parameters()))]
        optimizers += [job.wrap(SGD(critic.parameters()), backward_passes_per_step=passes)]
        for step in range(3):
            if zeroes_first:
                models.zero_grad()
            optimizers[1].zero_grad()
            job.backward(critic, step)
            job.backward(lambda x: 1 - critic(generator(x).detach()), 10 + step)
            optimizers[1].step()
            optimizers[0].zero_grad()
            job.backward(lambda x: critic(generator(x)), 20 + step)
            CLIPS["norm"](generator.parameters())
            optimizers[0].step()
        return models

    compare(train, op)


@each_op
def test_a_gradient_penalty_and_a_gradient_that_one_rank_looks_at(op):
    def train(job):
        model = net()
        optimizer = job.wrap(SGD(model.parameters()))

        def penalty(x):
            [slope] = torch.autograd.grad(model(x.requires_grad_()).sum(), x, create_graph=True)
            return slope + model(x).sum()

        for step in range(3):
            optimizer.zero_grad()
            job.backward(penalty, step)
            if rank() == 0:
                torch.autograd.grad(model(job.rows(9, 0)).sum(), list(model.parameters()))
            optimizer.step()
        return model

    compare(train, op)


@each_op
def test_a_weight_in_two_optimizers(op):
    def train(job):
        model = net(300)
        first, second = (job.wrap(SGD(each.parameters(), lr=0.01)) for each in (model, model[0]))
        for step in range(4):
            model.zero_grad()
            job.backward(model, step, width=300)
            first.step()
            CLIPS["norm"](model[0].parameters())
            second.step()
        return model

    compare(train, op)


def test_a_weight_in_two_optimizers_with_different_ops_is_refused():
    model = net()
    first = hvd.DistributedOptimizer(SGD(model.parameters()), model.named_parameters())
    second = hvd.DistributedOptimizer(SGD(model.parameters()), op=hvd.Sum)
    with pytest.raises(ValueError, match=r"'0.weight.*also in a later"):
        first.step()
    del second
    first.step()


@each_op
@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("options", [{}, {"groups": 1}, {"backward_passes_per_step": 2}], ids=str)
def test_a_checkpointed_block_that_ranks_use_different_numbers_of_times(op, reentrant, options):
    def train(job):
        model = nn.ModuleList([nn.Linear(4, 4), nn.Linear(4, 4)])
        optimizer = job.wrap(SGD(model.parameters()), **options)

        def loss(step, of):
            x = model[0](job.rows(step, of))
            for _ in range(1 + of):
                x = checkpoint(model[1], x.tanh(), use_reentrant=reentrant)
            return x.square().mean()

        for step in range(6):
            job.total(functools.partial(loss, step)).backward()
            if step % 2:
                CLIPS["data"](model.parameters())
                optimizer.step()
                optimizer.zero_grad()
        return model

    compare(train, op)


@each_op
@pytest.mark.parametrize("apart", [False, True], ids=["one optimizer", "one each"])
@pytest.mark.parametrize("options", [{}, {"groups": 1}], ids=str)
def test_heads_that_some_ranks_or_none_use(op, apart, options):
    def train(job):
        model = nn.ModuleList([nn.Linear(4, 4), *(nn.Linear(4, 1) for _ in range(3))])
        parts = model if apart else [model]
        optimizers = [
            job.wrap(torch.optim.AdamW(m.parameters(), 0.01, weight_decay=1), **options)
            for m in parts
        ]
        for step in range(4):
            model.zero_grad()

            def loss(of, step=step):
                head = model[2 if step % 2 and of == step // 2 else 1]
                return head(model[0](job.rows(step, of))).square().mean()

            job.total(loss).backward()
            CLIPS["norm"](model.parameters())
            for each in optimizers:
                each.step()
        return model

    compare(train, op)


@each_op
@pytest.mark.parametrize("users", [[], [1], [0, 2]], ids=str)
def test_a_sparse_table_that_some_ranks_or_none_use(op, users):
    def train(job):
        tables = nn.ModuleList(nn.Embedding(9, 3, sparse=True) for _ in range(2))
        optimizer = job.wrap(torch.optim.SparseAdam(list(tables.parameters()), 0.1))

        def loss(of):
            used = tables[: 1 + (of in users)]
            return sum(each(torch.tensor([of, 4, 4])).square().sum() for each in used)

        for step in range(4):
            job.total(loss).backward()
            if step % 2:
                optimizer.step()
                optimizer.zero_grad()
        return tables

    compare(train, op)


def test_a_table_that_is_sparse_on_one_rank_and_dense_on_another():
    def train(job):
        table = nn.Embedding(9, 3, sparse=True)
        optimizer = job.wrap(torch.optim.SGD(table.parameters(), 0.1))
        job.total(
            lambda of: (table(torch.tensor([of])) if of else table.weight).square().sum()
        ).backward()
        optimizer.step()
        return table

    compare(train)


@each_op
@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128, torch.float64])
def test_complex_and_wide_weights(op, dtype):
    def train(job):
        model = nn.Linear(4, 2, dtype=dtype)
        optimizer = job.wrap(torch.optim.Adam(model.parameters(), 0.1))
        for step in range(3):
            optimizer.zero_grad()
            job.backward(model, step, dtype=dtype)
            optimizer.step()
        return model

    compare(train, op)


@each_op
def test_gradients_that_are_set_by_hand_and_share_memory(op):
    def train(job):
        model = nn.ParameterList([torch.ones(ROWS, 4), torch.zeros(ROWS, 4), torch.ones(3)])
        optimizer = job.wrap(SGD(model.parameters()))
        for step in range(3):
            loss = job.total(
                lambda of, step=step: (
                    ((model[0] + model[1]) * job.rows(step, of)).sum() + (of + 1) * model[2].sum()
                )
            )
            for each, gradient in zip(model, torch.autograd.grad(loss, list(model))):
                each.grad = gradient
            optimizer.step()
        return model

    compare(train, op)


@each_op
def test_gradients_that_are_views_of_one_buffer(op):
    def train(job):
        model = net()
        optimizer = job.wrap(SGD(model.parameters()))
        lengths = [each.numel() for each in model.parameters()]
        buffer = torch.zeros(sum(lengths))
        for each, view in zip(model.parameters(), buffer.split(lengths)):
            each.grad = view.view_as(each)
        for step in range(3):
            buffer.zero_()
            job.backward(model, step)
            job.backward(model, 10 + step)
            buffer.clamp_(-0.05, 0.05)
            optimizer.step()
        return model

    compare(train, op)


def test_layers_that_are_thawed_or_added_are_clipped_in_their_first_step():
    def train(job):
        model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 2))
        model[:2].requires_grad_(False)
        optimizer = job.wrap(SGD(model[1:].parameters()))
        for step in range(4):
            if step == 2:
                model.requires_grad_(True)
                optimizer.add_param_group({"params": model[0].parameters()})
            optimizer.zero_grad()
            job.backward(model, step)
            CLIPS["norm"](model.parameters())
            optimizer.step()
        return model

    compare(train)


def test_an_optimizer_for_each_weight_that_steps_in_its_hook():
    def train(job):
        model = net()
        optimizers = {each: job.wrap(SGD([each])) for each in model.parameters()}

        def step(parameter):
            optimizers[parameter].step()
            optimizers[parameter].zero_grad()

        for each in model.parameters():
            each.register_post_accumulate_grad_hook(step)
        for seed in range(3):
            job.backward(model, seed)
        optimizers.clear()
        return model

    compare(train)


@pytest.mark.parametrize("zeroing", ["optimizer", "optimizer in place", "model", "never"])
def test_a_pass_that_fails_half_way_is_dropped_or_named(zeroing):
    def fail(_):
        raise MemoryError

    def train(job):
        model = net()
        optimizer = job.wrap(SGD(model.parameters()))
        with model[0].weight.register_hook(fail), pytest.raises(MemoryError):
            job.backward(model, 0)
        if zeroing == "never" and job.is_distributed:
            with pytest.raises(RuntimeError, match=r"failed.*optimizer.zero_grad"):
                optimizer.step()
        ZEROINGS["optimizer" if zeroing == "never" else zeroing](model, optimizer)
        job.backward(model, 1)
        optimizer.step()
        return model

    compare(train)


@contextlib.contextmanager
def refused(words, op=hvd.Average, error=hvd.MismatchError, **options):
    job = Job(True, op)
    model = net()
    optimizer = job.wrap(
        SGD(model.parameters()), named_parameters=model.named_parameters(), **options
    )
    with pytest.raises(error, match=words):
        yield job, model, optimizer


@pytest.mark.parametrize("clip", CLIPS)
@pytest.mark.parametrize("goes_on", [False, True])
def test_clipping_what_is_still_accumulating_is_refused(clip, goes_on):
    words = r"changed before it was reduced.*synchronize\(\)"
    with refused(words, error=RuntimeError, backward_passes_per_step=2) as (job, model, optimizer):
        job.backward(model, 0)
        CLIPS[clip](list(model.parameters()))
        job.backward(model, 1) if goes_on else optimizer.step()


def test_clipping_on_a_rank_that_had_no_pass_is_refused():
    with refused(r"fewer backward passes on rank 0.*synchronize\(\)") as (job, model, optimizer):
        job.backward(model, 0, only=range(1, size()))
        CLIPS["norm"](model.parameters())
        optimizer.step()


def test_a_pass_that_one_rank_runs_and_drops_is_refused():
    with refused(r"different backward passes.*autograd.grad") as (job, model, optimizer):
        job.backward(model, 0, only=[0])
        optimizer.zero_grad()
        job.backward(model, 1)
        optimizer.step()


def test_a_term_of_each_ranks_own_on_top_of_a_sum_is_refused():
    with refused(r"'2.bias.*on ranks 1, 2.*Only op=Average", hvd.Sum) as (job, model, optimizer):
        job.backward(model, 0)
        model[2].bias.grad += rank()
        optimizer.step()


def test_ranks_that_step_different_optimizers_are_refused():
    with refused("different optimizers") as (job, _, optimizer):
        other = job.wrap(SGD(net().parameters()))
        (other if rank() else optimizer).step()


def test_a_rank_that_has_joined_gives_zeros():
    weight = nn.Parameter(torch.zeros(2))
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD([weight], 1.0), op=hvd.Sum)
    for _ in range(2):
        for _ in range(rank()):
            optimizer.zero_grad()
            for _ in range(2):
                weight.sum().backward()
            optimizer.step()
        hvd.join()
        hvd.broadcast_parameters([weight], size() - 1)
    assert weight.tolist() == [-4 * sum(range(size()))] * 2
    assert roundel.allgather_object(weight.tolist()) == [weight.tolist()] * size()


def test_clipping_by_a_norm_that_has_unreduced_gradients_in_it_is_refused():
    job, model = Job(True), net()
    optimizer = job.wrap(SGD(model[2].parameters()))
    job.backward(model, 0)
    CLIPS["norm"](model.parameters())
    with pytest.raises(hvd.MismatchError, match="a factor of its own"):
        optimizer.step()


def test_a_term_that_each_rank_adds_after_the_pass_is_averaged():
    def train(job):
        model = net()
        optimizer = job.wrap(SGD(model.parameters()))
        job.backward(model, 0)
        model[2].weight.grad += job.total(lambda of: job.rows(1, of))
        optimizer.step()
        return model

    compare(train)


@each_op
def test_master_weights_whose_gradients_are_refilled_through_data(op):
    def train(job):
        model = net()
        masters = nn.ParameterList(each.detach().clone() for each in model.parameters())
        optimizer = job.wrap(SGD(masters.parameters()))
        for step in range(3):
            model.zero_grad()
            job.backward(model, step)
            for master, each in zip(masters, model.parameters()):
                master.grad = torch.empty_like(each) if master.grad is None else master.grad
                master.grad.data.copy_(each.grad)
            optimizer.step()
            torch.nn.utils.vector_to_parameters(
                torch.cat([each.detach().flatten() for each in masters]), model.parameters()
            )
        return masters

    compare(train, op)


@each_op
def test_a_gradient_that_is_clipped_between_two_steps(op):
    def train(job):
        model = net()
        optimizer = job.wrap(SGD(model.parameters()))
        job.backward(model, 0)
        optimizer.step()
        CLIPS["norm"](model.parameters())
        optimizer.step()
        return model

    compare(train, op)


@pytest.mark.parametrize("order", [1, -1], ids=["trunk first", "expert first"])
def test_a_pass_that_reaches_another_process_set_on_only_some_of_its_members(ends, order):
    trunk, expert = (nn.Parameter(torch.ones(1)) for _ in range(2))
    optimizers = [
        hvd.DistributedOptimizer(torch.optim.SGD([each], 1.0), op=hvd.Sum, process_set=members)
        for each, members in ((trunk, hvd.global_process_set), (expert, ends))
    ]
    (trunk * 2 * expert if rank() == 0 else trunk).backward()
    for each in optimizers[::order]:
        each.step()
    assert (trunk.item(), expert.item()) == (-size(), -1 if ends.included() else 1)


# PyTorch 2.1 drops all step hooks once anything is compiled.
@pytest.mark.last
def test_a_compiled_step():
    def train(job):
        model = net()
        optimizer = job.wrap(torch.optim.SGD(model.parameters(), 0.1))
        step = torch.compile(lambda: optimizer.step(), backend="eager")
        for seed in range(2):
            optimizer.zero_grad()
            job.backward(model, seed)
            step()
        return model

    compare(train)
