"""The backend of torch.distributed on CUDA tensors. The reference is the same on the host."""

import time

import numpy as np
import pytest
import roundel
import roundel.torch as hvd
import test_torch_backend as on_the_host
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from gpu_streams import (
    delay,
    each_fault,
    held_up,
    late,
    on_a_stream,  # noqa: F401
    on_device,
    own_device,
    without,
)
from roundel import rank, size
from roundel.torch import _launch_order
from roundel.torch._backend import _work
from samples import assert_equal, everyones, own
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.nn.parallel import DistributedDataParallel
from torch.utils._pytree import tree_map
from torch_models import Net, assert_matches, global_loss, own_loss, train

SHAPE = (300, 4)


@pytest.fixture(scope="module")
def second():
    """Another group of all ranks."""
    roundel.init()
    dist.init_process_group("roundel", device_id=torch.device("cuda", own_device()))
    yield dist.new_group()
    dist.destroy_process_group()


pytestmark = [pytest.mark.usefixtures("second"), pytest.mark.torch_cuda]


def by_wait(work):
    work.wait()


def by_future(work):
    work.get_future().wait()


def by_callback(work):
    work.get_future().then(lambda done: done.value()).wait()


def by_polling(work):
    while not work.is_completed():
        time.sleep(0.001)


def after_another_streams_wait(work):
    with torch.cuda.stream(torch.cuda.Stream()):
        work.wait()
    work.wait()


WAITS = [by_wait, by_future, by_callback, by_polling, after_another_streams_wait]


def check(collective, wait):
    _, expected = collective(torch.float32)
    on_host = on_the_host.mine
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(on_the_host, "mine", lambda *given: late(on_host(*given), 0.02))
        work, found = collective(torch.float32, async_op=True)
    wait(work)
    torch.testing.assert_close(tree_map(torch.Tensor.cpu, found), expected, rtol=0, atol=0)


@pytest.mark.parametrize("collective", on_the_host.MOVES + on_the_host.REDUCTIONS[:-1])
def test_a_collective_follows_the_stream_and_the_stream_follows_it(collective):
    check(collective, by_wait)


def gather_into_a_list(wait):
    """Its result is copied out after the collective, and one rank's input comes late."""
    outs = [on_device(np.zeros(SHAPE, np.float32)) for _ in range(size())]
    given = late(own(SHAPE)) if rank() == 1 else on_device(own(SHAPE))
    wait(dist.all_gather(outs, given, async_op=True))
    assert_equal([each.cpu() for each in outs], everyones(SHAPE))


@pytest.mark.parametrize("wait", WAITS)
def test_each_way_to_wait_holds_the_current_stream(wait):
    gather_into_a_list(wait)


@each_fault
@pytest.mark.parametrize("wait", [by_wait, by_future])
def test_that_fails_without_the_wait(wait, fault):
    with without(fault):
        gather_into_a_list(wait)


@pytest.mark.parametrize("wait", [by_future, after_another_streams_wait])
def test_that_fails_without_the_works_event(wait, monkeypatch):
    monkeypatch.setattr(_work.Work, "_hold_current_stream", lambda _: None)
    with without(None):
        gather_into_a_list(wait)


def test_wait_and_futures_return_while_the_device_is_held_up():
    first, second = on_device(own(SHAPE)), on_device(own(SHAPE))
    dist.all_reduce(first.clone())
    with held_up():
        dist.all_reduce(first)
        work = dist.all_reduce(second, async_op=True)
        work.get_future().wait()
        assert not work.is_completed()
    assert work.is_completed()
    assert_equal([first.cpu(), second.cpu()], 2 * [everyones(SHAPE).sum(0)])


@pytest.mark.parametrize("ask", [_work.Work.get_future, _work.Work.is_completed])
def test_work_that_follows_the_call_overlaps_the_collective(ask):
    """Rank 1's part cannot begin until the others' streams have gone on."""
    given, out = on_device(own(5)), on_device(np.zeros(5 * size(), np.float32))
    dist.all_gather_into_tensor(out, given)
    with held_up(only_on=1):
        work = dist.all_gather_into_tensor(out, given, async_op=True)
        while not work.is_launched():
            time.sleep(0.001)
        ask(work)
        if rank() != 1:
            torch.cuda.current_stream().synchronize()
            torch.cuda.default_stream().synchronize()
        roundel.barrier()
    work.wait()
    assert_equal(out.cpu(), everyones(5).ravel())


def start_on_both_groups(second):
    """Rank 1 is late, and keeps the order by itself so that the double has no complaint."""
    tensor = on_device(own(SHAPE))
    if rank() == 1:
        time.sleep(1)
        dist.all_reduce(tensor)
        roundel.barrier()
        dist.all_reduce(tensor, group=second)
        return
    earlier = dist.all_reduce(tensor, async_op=True)
    later = dist.all_reduce(tensor.new_empty(SHAPE), group=second, async_op=True)
    was_launched = earlier.is_launched()
    earlier.wait()
    roundel.barrier()
    later.wait()
    assert was_launched


def test_a_group_waits_for_anothers_launch(second):
    start_on_both_groups(second)


def test_that_fails_without_taking_turns(second, monkeypatch):
    monkeypatch.setattr(_launch_order, "wait_for_turn", lambda _: None)
    with without(None):
        start_on_both_groups(second)


def test_groups_launch_in_the_programs_order(second):
    """The double ends a rank whose order differs from another's."""
    tensors = [on_device(own(9, seed=i)) for i in range(40)]
    works = [
        dist.all_reduce(each, group=second if i % 2 else None, async_op=True)
        for i, each in enumerate(tensors)
    ]
    for work in reversed(works):
        work.wait()
    assert_equal([t.cpu() for t in tensors], [everyones(9, seed=i).sum(0) for i in range(40)])


def test_horovods_calls_take_their_turn_too():
    first, second = on_device(own(9)), on_device(own(9))
    for _ in range(50):
        work = dist.all_reduce(first, dist.ReduceOp.MAX, async_op=True)
        hvd.allreduce_(second, op=hvd.Max)
        assert work.is_launched()
        work.wait()
    assert_equal([first.cpu(), second.cpu()], 2 * [everyones(9).max(0)])


def test_a_barrier_waits_for_the_current_stream():
    fresh = dist.new_group(device_id=torch.device("cuda", own_device()))
    delay()
    dist.barrier(fresh)
    assert torch.cuda.current_stream().query()


def test_messages_go_round_a_ring():
    after, before = (rank() + 1) % size(), (rank() - 1) % size()
    got = [on_device(np.zeros(SHAPE, np.float32)) for _ in range(2)]
    both = [dist.P2POp(dist.isend, late(own(SHAPE)), after), dist.P2POp(dist.irecv, got[0], before)]
    for work in dist.batch_isend_irecv(both):
        work.wait()
    sending = dist.isend(late(own(SHAPE)), after)
    assert dist.recv(got[1]) == before
    sending.wait()
    assert_equal([each.cpu() for each in got], 2 * [everyones(SHAPE)[before]])


def test_functional_collectives():
    found = functional.all_reduce(late(own(SHAPE)), "sum", dist.group.WORLD)
    assert_equal(functional.wait_tensor(found).cpu(), everyones(SHAPE).sum(0))


def test_objects():
    gathered = [None] * size()
    dist.all_gather_object(gathered, "x" * rank())
    assert gathered == ["x" * each for each in range(size())]


@pytest.mark.parametrize(("hook", "tolerance"), [(None, 1e-5), (fp16_compress_hook, 2e-3)])
def test_ddp_gives_what_one_process_does(hook, tolerance):
    model, reference = Net(seed=rank()).cuda(), Net()
    wrapped = DistributedDataParallel(model, [own_device()], bucket_cap_mb=1e-4)
    if hook is not None:
        wrapped.register_comm_hook(None, hook)

    def loss(_, batch):
        return own_loss(wrapped, [each.cuda() for each in batch])

    train(model, torch.optim.SGD(model.parameters(), 0.1), loss)
    train(reference, torch.optim.SGD(reference.parameters(), 0.1), global_loss)
    assert_matches(model.cpu(), reference, tolerance)


def test_fsdp_gives_what_one_process_does():
    fsdp = pytest.importorskip("torch.distributed.fsdp")
    if not hasattr(fsdp, "fully_shard"):
        pytest.skip("this PyTorch has no fully_shard")
    model, reference, whole = Net().cuda(), Net(), Net()
    for each in model.hidden, model:
        fsdp.fully_shard(each)

    def loss(_, batch):
        return own_loss(model, [each.cuda() for each in batch])

    train(model, torch.optim.SGD(model.parameters(), 0.1), loss)
    train(reference, torch.optim.SGD(reference.parameters(), 0.1), global_loss)
    whole.load_state_dict({name: it.full_tensor().cpu() for name, it in model.state_dict().items()})
    assert_matches(whole, reference)
