"""The backend of torch.distributed, beside a real Gloo group of the same ranks."""

import datetime

import pytest
import roundel
import roundel.torch
import torch
import torch.distributed as dist
from roundel import rank, size
from samples import assert_close, everyones, own
from torch.distributed import ReduceOp
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.nn.parallel import DistributedDataParallel
from torch_models import Net, assert_matches, batches, global_loss, own_loss, train

pytestmark = [pytest.mark.usefixtures("gloo"), pytest.mark.torch]


def mine(shape, dtype=torch.float32, seed=0):
    return torch.from_numpy(own(shape, seed=seed)).to(dtype)


def one_each(shape, dtype):
    return [mine(shape, dtype, seed) for seed in range(1, size() + 1)]


def all_reduce(dtype, **how):
    tensor = mine((3, 5), dtype)
    return dist.all_reduce(tensor, **how), tensor


def broadcast(dtype, **how):
    tensor = mine((3, 5), dtype)
    return dist.broadcast(tensor, 1, **how), tensor


def reduce(dtype, **how):
    tensor = mine((3, 5), dtype)
    # Gloo leaves scraps in the others' tensors.
    return dist.reduce(tensor, 1, **how), tensor if rank() == 1 else []


def all_gather(dtype, **how):
    outs = one_each((3, 5), dtype)
    return dist.all_gather(outs, mine((3, 5), dtype), **how), outs


def all_gather_into_tensor(dtype, **how):
    out = mine((3 * size(), 5), dtype)
    return dist.all_gather_into_tensor(out, mine((3, 5), dtype), **how), out


def gather(dtype, **how):
    outs = one_each((3, 5), dtype) if rank() == 1 else []
    return dist.gather(mine((3, 5), dtype), outs or None, 1, **how), outs


def scatter(dtype, **how):
    out = mine((3, 5), dtype)
    return dist.scatter(out, one_each((3, 5), dtype) if rank() == 1 else None, 1, **how), out


def reduce_scatter(dtype, **how):
    out = mine((3, 5), dtype)
    return dist.reduce_scatter(out, one_each((3, 5), dtype), **how), out


def reduce_scatter_tensor(dtype, **how):
    out = mine((3, 5), dtype)
    return dist.reduce_scatter_tensor(out, mine((3 * size(), 5), dtype), **how), out


def all_to_all(dtype, **how):
    outs = one_each((3, 5), dtype)
    return dist.all_to_all(outs, one_each((3, 5), dtype), **how), outs


def all_to_all_single(dtype, **how):
    out = mine((2 * size(), 5), dtype, 1)
    return dist.all_to_all_single(out, mine((2 * size(), 5), dtype), **how), out


def ragged_all_to_all(dtype, **how):
    out, splits = mine((rank() * size(), 5), dtype, 1), list(range(size()))
    given = mine((sum(splits), 5), dtype)
    return dist.all_to_all_single(out, given, [rank()] * size(), splits, **how), out


def all_reduce_coalesced(dtype, **how):
    tensors = one_each(4, dtype)
    return dist.all_reduce_coalesced(tensors, **how), tensors


MOVES = [broadcast, all_gather, all_gather_into_tensor, gather, scatter]
MOVES += [all_to_all, all_to_all_single, ragged_all_to_all]
REDUCTIONS = [all_reduce, reduce, reduce_scatter, reduce_scatter_tensor, all_reduce_coalesced]


def compare(collective, dtype, gloo, **how):
    _, found = collective(dtype, **how)
    work, later = collective(dtype, async_op=True, **how)
    work.wait()
    try:
        _, expected = collective(dtype, group=gloo, **how)
    except RuntimeError as error:
        pytest.skip(f"this Gloo lacks it: {str(error)[:60]}")
    torch.testing.assert_close([found, later], [expected, expected], rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int64, torch.uint8])
@pytest.mark.parametrize("collective", MOVES + REDUCTIONS)
def test_results_are_gloos(collective, dtype, gloo):
    compare(collective, dtype, gloo)


@pytest.mark.parametrize("op", ["MIN", "MAX", "PRODUCT", "BAND", "BOR", "BXOR"])
@pytest.mark.parametrize("collective", REDUCTIONS)
def test_operators_are_gloos(collective, op, gloo):
    compare(collective, torch.int32, gloo, op=getattr(ReduceOp, op))


@pytest.mark.parametrize("dtype", [torch.bool, torch.complex64, torch.bfloat16])
@pytest.mark.parametrize("collective", [all_reduce, broadcast, all_gather])
def test_further_dtypes(collective, dtype, gloo):
    compare(collective, dtype, gloo)


def test_average_sparse_and_strided(gloo):
    assert_close(all_reduce(torch.float32, op=ReduceOp.AVG)[1], everyones((3, 5)).mean(0))

    found, expected = ((mine((6, 2)) - 1).to_sparse(1) for _ in range(2))
    dist.all_reduce(found)
    dist.all_reduce(expected, group=gloo)
    assert torch.equal(found.to_dense(), expected.to_dense())

    whole = mine((4, 6))
    dist.all_reduce(whole[:, 1])
    assert_close(whole[:, 1], everyones((4, 6)).sum(0)[:, 1])
    assert_close(whole[:, 2], own((4, 6))[:, 2])


def test_objects():
    gathered, roots, dealt = [None] * size(), [rank(), "x" * rank()], [None]
    dist.all_gather_object(gathered, "x" * rank())
    assert gathered == ["x" * each for each in range(size())]
    dist.broadcast_object_list(roots, 2)
    assert roots == [2, "xx"]
    dist.scatter_object_list(dealt, gathered[::-1], 1)
    assert dealt == [gathered[-1 - rank()]]
    dist.gather_object({rank()}, gathered if rank() == 1 else None, 1)
    assert rank() != 1 or gathered == [{each} for each in range(size())]


def test_messages_match_by_tag_and_then_by_order():
    after, before = (rank() + 1) % size(), (rank() - 1) % size()
    sent, got = [mine(3, seed=i) for i in range(3)], [torch.zeros(3) for _ in range(3)]
    works = [dist.isend(each, after, tag=tag) for each, tag in zip(sent, [7, 7, 8])]
    for place, tag in (2, 8), (0, 7), (1, 7):
        assert dist.recv(got[place], before, tag=tag) == before
    for work in works:
        work.wait()
    assert_close(torch.stack(got), [everyones(3, seed=i)[before] for i in range(3)])

    both = [dist.P2POp(dist.isend, sent[0], before), dist.P2POp(dist.irecv, got[0], after)]
    for work in dist.batch_isend_irecv(both):
        work.wait()
    assert_close(got[0], everyones(3)[after])


def test_a_receive_from_any_rank():
    for seed in range(2 * (rank() != 0)):
        dist.send(mine(3, seed=seed), 0)
    got, senders = torch.zeros(3), []
    for _ in range(2 * (size() - 1) * (rank() == 0)):
        sender = dist.recv(got)
        assert_close(got, everyones(3, seed=senders.count(sender))[sender])
        senders.append(sender)


def test_a_new_group_and_its_end():
    group = dist.new_group([0, size() - 1])
    if rank() in (0, size() - 1):
        assert dist.get_backend(group) == "roundel"
        assert_close(all_reduce(torch.float32, group=group)[1], everyones((3, 5))[[0, -1]].sum(0))
        tensor = mine(3)
        dist.broadcast(tensor, size() - 1, group)
        assert_close(tensor, everyones(3)[-1])
        dist.destroy_process_group(group)
    assert_close(all_reduce(torch.float32)[1], everyones((3, 5)).sum(0))


def test_work_can_be_polled_timed_and_chained():
    if rank() == 0:
        roundel.barrier()
    work, tensor = all_reduce(torch.float32, async_op=True)
    doubled = work.get_future().then(lambda done: 2 * done.value()[0])
    if rank() != 0:
        assert not work.is_completed()
        with pytest.raises(RuntimeError, match="still in flight"):
            work.wait(datetime.timedelta(milliseconds=5))
        roundel.barrier()
    assert_close(doubled.wait(), 2 * everyones((3, 5)).sum(0))
    assert work.is_completed() and work.result()[0] is tensor


def test_a_callback_may_wait_for_another_future():
    """PowerSGD's hook does."""

    def again(done):
        return dist.all_reduce(done.value()[0], async_op=True).get_future().wait()[0]

    work, _ = all_reduce(torch.float32, async_op=True)
    assert_close(work.get_future().then(again).wait(), size() * everyones((3, 5)).sum(0))


def test_a_store_that_is_used_again_serves_the_next_group():
    store = dist.PrefixStore("again", dist.distributed_c10d._get_default_store())
    for sender in 1, 2:
        group = type(dist.group.WORLD)(store, rank(), size(), datetime.timedelta(seconds=30))
        if rank() == sender:
            group.send([mine(3)], 0, 0).wait()
        if rank() == 0:
            work = group.recv_anysource([torch.zeros(3)], 0)
            assert work.wait() and work.source_rank() == sender
        group.shutdown()


@pytest.mark.parametrize(
    "odd, words",
    [
        (lambda: dist.all_reduce(mine(4, torch.int32)), "int32"),
        (lambda: dist.all_reduce(mine(4), ReduceOp.MAX), "max"),
        (lambda: dist.all_reduce(mine(5)), r"\[5\]"),
        (lambda: dist.broadcast(mine(4), 0), "broadcast"),
    ],
)
def test_ranks_that_disagree_raise_and_go_on(odd, words):
    with pytest.raises(RuntimeError, match=f"rank 1 .*{words}"):
        odd() if rank() == 1 else dist.all_reduce(mine(4))
    assert_close(all_reduce(torch.float32)[1], everyones((3, 5)).sum(0))


def test_bitwise_operators_that_differ_raise():
    with pytest.raises(RuntimeError, match="rank 1"):
        dist.all_reduce(mine(4, torch.int32), ReduceOp.BOR if rank() == 1 else ReduceOp.BAND)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"gradient_as_bucket_view": True},
        {"find_unused_parameters": True},
        {"static_graph": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("sparse", [False, True])
def test_data_parallel_matches_one_process(options, sparse):
    model, reference = DistributedDataParallel(Net(10 * rank(), sparse), **options), Net()
    train(model, torch.optim.SGD(model.parameters(), 0.1), own_loss)
    train(reference, torch.optim.SGD(reference.parameters(), 0.1), global_loss)
    assert_matches(model, reference)


def test_data_parallel_with_a_hook_and_uneven_inputs(gloo):
    def trained(group):
        model = DistributedDataParallel(Net(), process_group=group)
        model.register_comm_hook(group, fp16_compress_hook)
        with model.join():
            train(model, torch.optim.SGD(model.parameters(), 0.1), own_loss, 2 + rank())
        return model

    assert_matches(trained(None), trained(gloo), 1e-3)


def test_a_failure_in_the_backward_pass_is_raised():
    group = dist.new_group()
    model = DistributedDataParallel(Net(), process_group=group)
    loss = own_loss(model, batches(1)[0])
    with pytest.raises(RuntimeError, match="rank 1"):
        dist.all_reduce(mine(1), group=group) if rank() == 1 else loss.backward()
