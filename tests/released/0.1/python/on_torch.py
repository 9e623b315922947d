"""A program for three ranks, written against roundel.torch 0.1. Later releases run it unchanged.

Release 0.1 saved checkpoint.pt on PyTorch 2.1. It has a SyncBatchNorm and a Linear after one step
of a DistributedOptimizer, that optimizer and its state_dict(), an ElasticSampler of range(12) in
epoch 1 after six examples and its state_dict(), and some settings.
"""

import copy
from pathlib import Path

import roundel.torch as hvd
import torch
import torch.distributed as dist
from torch.testing import assert_close

hvd.init()
rank = hvd.rank()
assert hvd.size() == 3

everyones = torch.randint(1, 9, (3, 6, 2), generator=torch.Generator().manual_seed(0)).float()
own, total = everyones[rank], everyones.sum(0)
stored = torch.load(Path(__file__).with_name("checkpoint.pt"), weights_only=False)


def collectives():
    assert_close(hvd.allreduce(own), total / 3)
    assert_close(hvd.allreduce(own, op=stored["op"], compression=stored["compression"]), total)
    assert stored["compression"] is hvd.Compression.fp16

    target = own.clone()
    handle = hvd.allreduce_async_(target, name="in place", op=hvd.Max)
    assert isinstance(handle, hvd.Handle)
    assert hvd.synchronize(handle) is target and hvd.poll(handle)
    assert_close(target, everyones.amax(0))

    assert_close(hvd.grouped_allreduce(list(own), op=hvd.Sum), list(total))
    assert_close(hvd.broadcast_(own.clone(), root_rank=2), everyones[2])
    assert_close(hvd.allgather(own[:rank]), torch.cat([everyones[1, :1], everyones[2, :2]]))
    assert_close(hvd.reducescatter(own, op=hvd.Sum), total.chunk(3)[rank])
    rows, received = hvd.alltoall(own, torch.tensor([1, 2, 3]))
    assert_close(rows, everyones.split([1, 2, 3], 1)[rank].flatten(0, 1))
    assert received.tolist() == [rank + 1] * 3
    assert_close(hvd.sparse_allreduce_async(own.to_sparse(1), "rows", hvd.Sum)().to_dense(), total)
    assert hvd.allgather_object(rank) == [0, 1, 2] and hvd.broadcast_object(rank, 1) == 1

    leaf = own.clone().requires_grad_()
    hvd.allreduce(leaf, op=hvd.Sum).backward(own)
    assert_close(leaf.grad, total)

    try:
        hvd.allreduce(own[: 1 + rank], name="ragged")
    except hvd.MismatchError:
        return
    raise AssertionError("the mismatch went unnoticed")


def sgd(model):
    optimizer = torch.optim.SGD(model.parameters(), 1.0)
    optimizer.load_state_dict(copy.deepcopy(stored["optimizer_state"]))
    return optimizer


def the_stored_model_trains_on_like_one_process():
    model, optimizer = stored["model"], stored["optimizer"]
    assert isinstance(model[0], hvd.SyncBatchNorm) and type(optimizer) is torch.optim.SGD
    alone = torch.nn.Sequential(torch.nn.BatchNorm1d(2), torch.nn.Linear(2, 1))
    alone.load_state_dict(model.state_dict())
    plain = sgd(alone)
    if rank != 0:
        torch.nn.init.zeros_(model[1].weight)
        optimizer = torch.optim.SGD(model.parameters(), 1.0)
    optimizer = hvd.DistributedOptimizer(optimizer, model.named_parameters(), groups=2)
    hvd.broadcast_parameters(model.state_dict(), root_rank=0)
    hvd.broadcast_optimizer_state(optimizer, root_rank=0)

    @hvd.elastic.run
    def train(state):
        for state.step in range(2):
            optimizer.zero_grad()
            model(own).square().mean().backward()
            optimizer.synchronize()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.25)
            with optimizer.skip_synchronize():
                optimizer.step()
            state.commit()

    state = hvd.elastic.TorchState(model, optimizer, step=0)
    train(state)
    torch.nn.init.zeros_(model[1].weight)
    state.restore()

    for _ in range(2):
        plain.zero_grad()
        alone(everyones.flatten(0, 1)).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(alone.parameters(), 0.25)
        plain.step()
    assert_close(model.state_dict(), alone.state_dict())


def the_stored_sampler_goes_on_where_it_was():
    fresh = hvd.elastic.ElasticSampler(range(12), seed=7)
    fresh.load_state_dict(stored["sampler_state"])
    stored["sampler"].reset()
    for sampler in fresh, stored["sampler"]:
        assert (sampler.epoch, len(sampler)) == (1, 2)
        left = [index for share in hvd.allgather_object(list(sampler)) for index in share]
        assert sorted(left + stored["used"]) == list(range(12))


def the_backend():
    store = Path("store").resolve().as_uri()
    dist.init_process_group("roundel", store, rank=rank, world_size=3)
    tensor = own.clone()
    dist.all_reduce(tensor, async_op=True).wait()
    assert_close(tensor, total)
    sending = dist.isend(own, (rank + 1) % 3)
    dist.recv(tensor, (rank - 1) % 3)
    sending.wait()
    assert_close(tensor, everyones[rank - 1])

    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
    model(own).sum().backward()
    assert_close(model.module.weight.grad[0], total.sum(0) / 3)
    dist.destroy_process_group()


collectives()
the_stored_model_trains_on_like_one_process()
the_stored_sampler_goes_on_where_it_was()
the_backend()
assert 0 <= hvd.join() < 3
print("all is as released")
