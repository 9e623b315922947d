"""What PyTorch builds on a backend gives the same values on Roundel as on Gloo."""

import datetime

import pytest
import roundel
import torch
import torch.distributed as dist
from roundel import rank, size
from samples import assert_close, everyones
from test_torch_backend import REDUCTIONS, mine
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import (
    default_hooks,
    post_localSGD_hook,
    powerSGD_hook,
)
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

pytestmark = [pytest.mark.usefixtures("gloo"), pytest.mark.torch]
recent = pytest.mark.skipif(torch.__version__ < "2.6", reason="this PyTorch lacks it on the CPU")
WIDTH = 12


def network():
    torch.manual_seed(0)
    return nn.Sequential(*[each for _ in range(3) for each in (nn.Linear(WIDTH, WIDTH), nn.Tanh())])


def rows(step, of_rank=None):
    seed = 100 * step + (rank() if of_rank is None else of_rank)
    return torch.randn(6, WIDTH, generator=torch.Generator().manual_seed(seed))


def train(model, optimizer=None, steps=range(4), of_rank=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 0.5, momentum=0.5)
    losses = []
    for step in steps:
        optimizer.zero_grad()
        loss = (model(rows(step, of_rank)) - 1).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] != losses[0]
    return losses


def assert_as_on_gloo(program, gloo, tolerance=1e-5):
    assert dist.group.WORLD.name() == "roundel" and gloo.name() == "gloo"
    found, expected = program(dist.group.WORLD), program(gloo)
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)


def mesh_of(group):
    from torch.distributed.device_mesh import DeviceMesh

    return DeviceMesh.from_group(group, "cpu")


def whole(state):
    return {
        name: each.full_tensor() if hasattr(each, "full_tensor") else each
        for name, each in state.items()
    }


def power_sgd(group):
    return powerSGD_hook.PowerSGDState(group, 2, start_powerSGD_iter=2, min_compression_rate=1)


# In PyTorch 2.13 the quantizing hooks and the batched PowerSGD fail on Gloo too.
HOOKS = {
    "allreduce": lambda group: (group, default_hooks.allreduce_hook),
    "fp16": lambda group: (group, default_hooks.fp16_compress_hook),
    "wrapped": lambda group: (
        group,
        default_hooks.fp16_compress_wrapper(default_hooks.allreduce_hook),
    ),
    "powerSGD": lambda group: (power_sgd(group), powerSGD_hook.powerSGD_hook),
    "local SGD": lambda group: (
        post_localSGD_hook.PostLocalSGDState(group, group, 2),
        post_localSGD_hook.post_localSGD_hook,
    ),
}


@pytest.mark.parametrize("hook", HOOKS)
def test_the_built_in_hooks(hook, gloo):
    def program(group):
        model = DistributedDataParallel(network(), process_group=group)
        model.register_comm_hook(*HOOKS[hook](group))
        return train(model), model.state_dict()

    assert_as_on_gloo(program, gloo, 1e-3 if hook in ("fp16", "wrapped") else 1e-4)


@recent
def test_power_sgd_with_several_buckets(gloo):
    """Gloo mixes up their collectives, so there each bucket finishes before the next starts."""

    def program(group):
        buckets = set()

        def hook(state, bucket):
            buckets.add(bucket.index())
            future = powerSGD_hook.powerSGD_hook(state, bucket)
            if group is gloo:
                future.wait()
            return future

        model = DistributedDataParallel(network(), process_group=group, bucket_cap_mb=0.0005)
        model.register_comm_hook(power_sgd(group), hook)
        losses = train(model, steps=range(12))
        assert len(buckets) > 1
        return losses, model.state_dict()

    assert_as_on_gloo(program, gloo, 1e-4)


@pytest.mark.parametrize(
    "options", [{}, {"static_graph": True}, {"find_unused_parameters": True}], ids=str
)
def test_data_parallel_with_uneven_inputs_or_unused_parameters(options, gloo):
    def program(group):
        plain = network()
        if options:
            plain.unused = nn.Parameter(torch.ones(3))
        model = DistributedDataParallel(plain, process_group=group, **options)
        with model.join(enable="static_graph" not in options):
            losses = train(model, steps=range(3 + rank() * ("static_graph" not in options)))
        return losses, model.state_dict()

    assert_as_on_gloo(program, gloo)


@recent
def test_data_parallel_under_torch_compile(gloo):
    def program(group):
        model = DistributedDataParallel(network(), process_group=group)
        return train(torch.compile(model, backend="aot_eager")), model.state_dict()

    assert_as_on_gloo(program, gloo)


def test_zero_redundancy_optimizer(gloo):
    def program(group):
        model = DistributedDataParallel(network(), process_group=group)
        optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, group, lr=0.01)
        losses = train(model, optimizer)
        optimizer.consolidate_state_dict(1)
        return losses, model.state_dict(), optimizer.state_dict()["state"] if rank() == 1 else {}

    assert_as_on_gloo(program, gloo)


@recent
def test_fsdp_and_its_state_dicts(gloo):
    from torch.distributed.fsdp import FullyShardedDataParallel
    from torch.distributed.fsdp.wrap import ModuleWrapPolicy

    def program(group):
        model = FullyShardedDataParallel(
            network(),
            group,
            auto_wrap_policy=ModuleWrapPolicy({nn.Linear}),
            device_id=torch.device("cpu"),
        )
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        losses, norm = train(model, optimizer), model.clip_grad_norm_(1)
        moments = FullyShardedDataParallel.optim_state_dict(model, optimizer, group=group)["state"]
        return losses, norm, model.state_dict(), moments

    assert_as_on_gloo(program, gloo)


def sharded(mesh):
    from torch.distributed.fsdp import fully_shard

    model = network()
    for each in *model[::2], model:
        fully_shard(each, mesh=mesh)
    return model


@recent
def test_fully_shard_and_its_state_dicts(gloo):
    from torch.distributed.checkpoint.state_dict import get_state_dict

    def program(group):
        model = sharded(mesh_of(group))
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        losses = train(model, optimizer)
        weights, moments = get_state_dict(model, optimizer)
        return losses, whole(weights), [whole(each) for each in moments["state"].values()]

    assert_as_on_gloo(program, gloo)


@recent
def test_fully_shard_with_a_divide_factor_and_a_state_dict_from_rank_0():
    from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict

    model, reference = sharded(mesh_of(dist.group.WORLD)), DistributedDataParallel(network())
    given = {name: 2 * each for name, each in reference.module.state_dict().items()}
    reference.module.load_state_dict(given)
    options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    set_model_state_dict(model, given if rank() == 0 else {}, options=options)
    for each in model[::2]:
        each.set_gradient_divide_factor(2 * size())
    train(model, torch.optim.SGD(model.parameters(), 1))
    train(reference, torch.optim.SGD(reference.parameters(), 0.5))
    torch.testing.assert_close(whole(model.state_dict()), reference.module.state_dict())


@recent
def test_tensor_parallelism(gloo):
    from torch.distributed.tensor.parallel import (
        ColwiseParallel,
        RowwiseParallel,
        parallelize_module,
    )

    def program(group):
        model = parallelize_module(
            network(), mesh_of(group), {"0": ColwiseParallel(), "2": RowwiseParallel()}
        )
        optimizer = torch.optim.SGD(model.parameters(), 0.5, foreach=False)
        return train(model, optimizer, of_rank=0), whole(model.state_dict())

    assert_as_on_gloo(program, gloo)


@recent
@pytest.mark.parametrize("schedule", ["ScheduleGPipe", "Schedule1F1B"])
def test_pipelining(schedule, gloo):
    from torch.distributed import pipelining

    def program(group):
        part, losses = network()[2 * (rank() % 3) :][:2], []
        stage = pipelining.PipelineStage(part, rank(), size(), torch.device("cpu"), group=group)
        steps = getattr(pipelining, schedule)(stage, 6, loss_fn=nn.functional.mse_loss)
        optimizer = torch.optim.SGD(part.parameters(), 0.5)
        for step in range(3):
            optimizer.zero_grad()
            if rank() == 0:
                steps.step(rows(step))
            else:
                steps.step(**{"target": rows(step), "losses": losses} if stage.is_last else {})
            optimizer.step()
        return losses, part.state_dict(), [each.grad for each in part.parameters()]

    assert_as_on_gloo(program, gloo)


@recent
def test_async_save_on_the_group_that_goes_on_training(tmp_path):
    from torch.distributed import checkpoint

    folder, mesh = roundel.broadcast_object(tmp_path), mesh_of(dist.group.WORLD)
    model, loaded = sharded(mesh), sharded(mesh)
    for attempt in range(3):
        train(model)
        saved = {name: each.clone() for name, each in whole(model.state_dict()).items()}
        future = checkpoint.async_save(model.state_dict(), checkpoint_id=folder / str(attempt))
        train(model, steps=range(8))
        future.result()
        state = loaded.state_dict()
        checkpoint.load(state, checkpoint_id=folder / str(attempt))
        torch.testing.assert_close(whole(state), saved, rtol=0, atol=0)


DIFFERENTIABLE = {
    "broadcast": lambda f, x, group: f.broadcast(x, 1, group),
    "all_reduce": lambda f, x, group: f.all_reduce(x, group=group),
    "all_gather": lambda f, x, group: torch.cat(f.all_gather(x, group)),
    "scatter": lambda f, x, group: f.scatter(list(x), 1, group),
    "all_to_all": lambda f, x, group: torch.cat(
        f.all_to_all(list(torch.empty_like(x)), list(x), group)
    ),
    "all_to_all_single": lambda f, x, group: f.all_to_all_single(
        torch.empty_like(x), x, group=group
    ),
    "reduce_scatter": lambda f, x, group: f.reduce_scatter(torch.empty(4), list(x), group=group),
    "gather": lambda f, x, group: torch.cat(f.gather(x, 1, group)),
    "reduce": lambda f, x, group: f.reduce(x, 1, group=group) * (rank() == 1),
}


@recent
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_differentiable_collectives(name, gloo):
    from torch.distributed.nn import functional

    def program(group):
        given = mine((size(), 4)).requires_grad_()
        result = DIFFERENTIABLE[name](functional, given * 1, group)
        (result.sin() * (1 + rank())).sum().backward()
        return result, given.grad

    assert_as_on_gloo(program, gloo)


def gathered_into(f, x, group):
    out = torch.empty(size() ** 2, 4)
    ops = torch.ops._c10d_functional
    return ops.wait_tensor(ops.all_gather_into_tensor_out(x, size(), group.group_name, out=out))


def shifted(f, x, group):
    ops, name = torch.ops._c10d_functional, group.group_name
    sent = ops.isend(x, (rank() + 1) % size(), 0, name)
    received = ops.wait_tensor(ops.irecv(torch.empty_like(x), (rank() - 1) % size(), 0, name))
    ops.wait_tensor(sent)
    return received


FUNCTIONAL = {
    "messages": shifted,
    "broadcast": lambda f, x, group: f.broadcast(x, 1, group),
    "all_reduce": lambda f, x, group: f.all_reduce(x, "max", group),
    "all_gather": lambda f, x, group: f.all_gather_tensor(x, 1, group),
    "all_gather_out": gathered_into,
    "reduce_scatter": lambda f, x, group: f.reduce_scatter_tensor(x, "sum", 0, group),
    "all_to_all": lambda f, x, group: f.all_to_all_single(x, None, None, group),
    "permute": lambda f, x, group: f.permute_tensor(x.view(-1), [*range(1, size()), 0], group),
    "all_reduce_coalesced": lambda f, x, group: torch.cat(
        f.all_reduce_coalesced([x, 2 * x], "sum", group)
    ),
    "all_gather_coalesced": lambda f, x, group: torch.cat(
        f.all_gather_into_tensor_coalesced([x, 2 * x], group)
    ),
    "reduce_scatter_coalesced": lambda f, x, group: torch.cat(
        f.reduce_scatter_tensor_coalesced([x, 2 * x], "sum", [0, 0], group)
    ),
}


@recent
@pytest.mark.parametrize("name", FUNCTIONAL)
def test_functional_collectives(name, gloo):
    from torch.distributed import _functional_collectives

    assert_as_on_gloo(
        lambda group: FUNCTIONAL[name](_functional_collectives, mine((size(), 4)), group) + 1,
        gloo,
        0,
    )


class Pair(torch.Tensor):
    """It stands for two tensors, and every operator goes to both."""

    @staticmethod
    def __new__(cls, *parts):
        made = torch.Tensor._make_wrapper_subclass(cls, parts[0].shape, dtype=parts[0].dtype)
        made.parts = parts
        return made

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments, keywords):
        for side in range(2):
            unwrapped = torch.utils._pytree.tree_map_only(
                cls, lambda pair, i=side: pair.parts[i], arguments
            )
            function(*unwrapped, **keywords)

    __torch_function__ = torch._C._disabled_torch_function_impl


class Labelled(torch.Tensor):
    pass


@recent
def test_tensor_subclasses():
    from torch.distributed import _functional_collectives

    pair, labelled = Pair(mine(4), mine(4, seed=1)), mine(4).as_subclass(Labelled)
    pending = _functional_collectives.all_reduce(mine(4), "sum", dist.group.WORLD)
    gathered = torch.zeros(size(), 4)
    dist.all_reduce(pair, async_op=True)
    dist.all_reduce(labelled)
    dist.all_gather_into_tensor(gathered, pending)
    assert_close(torch.stack(pair.parts), [everyones(4, seed=each).sum(0) for each in range(2)])
    assert_close(labelled, everyones(4).sum(0))
    assert_close(gathered, size() * [everyones(4).sum(0)])


@pytest.mark.parametrize("collective", REDUCTIONS)
@pytest.mark.parametrize(
    "kind", [float, lambda factor: torch.tensor([factor])], ids=["number", "tensor"]
)
def test_a_premultiplied_sum(collective, kind):
    _, found = collective(torch.float32, op=dist._make_nccl_premul_sum(kind(0.25)))
    _, plain = collective(torch.float32)
    torch.testing.assert_close(found, torch.utils._pytree.tree_map(lambda each: each / 4, plain))


def test_each_rank_premultiplies_by_its_own_factor():
    tensor = mine(4)
    dist.all_reduce(tensor, dist._make_nccl_premul_sum(float(rank())))
    assert_close(tensor, sum(each * given for each, given in enumerate(everyones(4))))


@pytest.mark.parametrize(
    "backend, is_ours",
    [
        ("cpu:roundel,cuda:nccl", True),
        ("cuda:nccl,cpu:roundel", True),
        ("cpu:gloo,cuda:roundel", False),
    ],
)
def test_each_device_has_the_backend_that_was_named(backend, is_ours):
    group = dist.new_group(backend=backend, timeout=datetime.timedelta(seconds=60))
    assert dist.get_backend(group) == backend
    assert {each.type for each in group._device_types} == {"cpu", "cuda"}
    before = roundel._core.counters(group._group)["operations"]
    model = DistributedDataParallel(network(), process_group=group)
    torch.testing.assert_close(train(model), train(DistributedDataParallel(network())))
    assert (roundel._core.counters(group._group)["operations"] > before) == is_ours
    dist.destroy_process_group(group)


@recent
def test_operations_show_in_pytorchs_profiler():
    with torch.profiler.profile(record_shapes=True) as profile:
        work = dist.all_gather_into_tensor(torch.empty(2 * size(), 5), mine((2, 5)), async_op=True)
        dist.barrier()
        work.wait()
    found = [each for each in profile.events() if each.name.startswith("roundel:")]
    assert [(each.name, each.input_shapes, each.is_async) for each in found] == [
        ("roundel:all_gather", [[2, 5]], True),
        ("roundel:barrier", [], True),
    ]


@recent
def test_a_barrier_has_its_own_timeout():
    options = dist.BarrierOptions()
    options.timeout = datetime.timedelta(milliseconds=10)
    if rank() != 1:
        with pytest.raises(RuntimeError, match="timed out"):
            dist.group.WORLD.barrier(options).wait()
    roundel.barrier()
    if rank() == 1:
        dist.barrier()
    dist.barrier()


@pytest.mark.parametrize("kind", ["ALLREDUCE", "FP16_COMPRESS"])
def test_the_hooks_that_are_built_into_the_reducer(kind, gloo):
    def program(group):
        model = DistributedDataParallel(network(), process_group=group)
        model._register_builtin_comm_hook(getattr(dist.BuiltinCommHookType, kind))
        return train(model), model.state_dict()

    assert_as_on_gloo(program, gloo, 1e-3)


def test_the_short_forms_of_a_groups_methods(gloo):
    def program(group):
        tensors, outs = [mine(3, seed=each) for each in range(3)], list(torch.zeros(size(), 3))
        group.allreduce([tensors[0]], op=dist.ReduceOp.MAX).wait()
        group.allreduce(tensors[1]).wait()
        group.broadcast(tensors[2], root=1).wait()
        group.allgather(outs, mine(3)).wait()
        return tensors, outs

    assert_as_on_gloo(program, gloo)
