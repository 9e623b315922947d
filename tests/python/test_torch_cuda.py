"""Horovod's API on CUDA tensors."""

import copy

import numpy as np
import pytest
import roundel.torch as hvd
import torch
from gpu_streams import (
    counting,
    delay,
    double,
    each_fault,
    held_up,
    late,
    on_a_stream,  # noqa: F401
    on_device,
    own_device,
    without,
)
from roundel import rank, size
from roundel.torch import _cuda
from samples import assert_close, assert_equal, everyones, own, ragged
from torch_models import Net, assert_matches, global_loss, own_loss, train

pytestmark = pytest.mark.torch_cuda

SHAPE = (300, 4)


def allreduce():
    return hvd.allreduce(late(own(SHAPE)), op=hvd.Sum), everyones(SHAPE).sum(0)


def strided_in_place():
    tensor = late(own(SHAPE)).T
    return hvd.allreduce_(tensor, op=hvd.Max), everyones(SHAPE).max(0).T


def grouped():
    results = hvd.grouped_allreduce([late(own(9, seed=i)) for i in range(3)], op=hvd.Sum)
    return torch.stack(results), [everyones(9, seed=i).sum(0) for i in range(3)]


def compressed():
    result = hvd.allreduce(late(own(SHAPE)), compression=hvd.Compression.fp16, op=hvd.Sum)
    return result, everyones(SHAPE).sum(0)


def broadcast():
    return hvd.broadcast_(late(own(SHAPE)), 1), everyones(SHAPE)[1]


def allgather():
    parts = ragged((3,))
    return hvd.allgather(late(parts[rank()])), np.concatenate(parts)


def alltoall():
    return hvd.alltoall(late(own((size(), 7)))), everyones((size(), 7))[:, rank()]


def reducescatter():
    result = hvd.reducescatter(late(own((size(), 7))), op=hvd.Sum)
    return result, everyones((size(), 7)).sum(0)[rank()][None]


COLLECTIVES = [allreduce, strided_in_place, grouped, compressed, broadcast, allgather]
COLLECTIVES += [alltoall, reducescatter]


def check(collective):
    found, expected = collective()
    assert found.device.index == own_device()
    assert_equal(found.cpu(), expected)


@pytest.mark.parametrize("collective", COLLECTIVES)
def test_a_collective_follows_the_stream_and_the_stream_follows_it(collective):
    check(collective)


@each_fault
@pytest.mark.parametrize("collective", [allreduce, broadcast, allgather])
def test_that_fails_without_the_wait(collective, fault):
    with without(fault):
        check(collective)


def test_nothing_fills_a_result_in_deterministic_mode():
    """PyTorch's fill with NaN would race with the collective that writes there."""
    rows = _cuda.DeviceRows(on_device(own((1, 1000))))
    torch.use_deterministic_algorithms(True)
    try:
        rows(50)
        check(allgather)
    finally:
        torch.use_deterministic_algorithms(False)
    torch.cuda.synchronize()
    assert not rows.result.cpu().isnan().all()


def test_sparse_rows_are_merged():
    table = torch.zeros(size() + 1, 2)
    table[rank() : rank() + 2] = torch.from_numpy(own((2, 2)))
    given = table.to_sparse(1).cuda()
    result = hvd.synchronize(hvd.sparse_allreduce_async(given, "rows", hvd.Sum))
    assert result.is_cuda
    assert_equal(result.cpu().to_dense(), hvd.allreduce(table, op=hvd.Sum))


def test_a_group_may_mix_host_and_device_tensors():
    results = hvd.grouped_allreduce([torch.from_numpy(own(5)), late(own(5))], op=hvd.Sum)
    assert_equal([each.cpu() for each in results], 2 * [everyones(5).sum(0)])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_floats_accumulate_in_float32(dtype):
    limits = torch.finfo(dtype)
    extremes = torch.tensor([40000, 65504, limits.tiny * limits.eps], dtype=dtype)
    assert torch.equal(hvd.allreduce(extremes.cuda()).cpu(), extremes)


def test_the_host_does_not_wait_for_the_device():
    tensor, part = on_device(own(SHAPE)), on_device(own((2, 3)))
    # The first use may allocate, which waits for the device.
    hvd.allreduce(tensor), hvd.allgather(part)
    with held_up():
        hvd.allreduce_(tensor, op=hvd.Sum)
        gathered = hvd.allgather(part)
    assert_equal(tensor.cpu(), everyones(SHAPE).sum(0))
    assert_equal(gathered.cpu(), np.concatenate(everyones((2, 3))))


def wait_on_another_stream():
    """The input is freed at once, and its stream hands the memory out again."""
    zeros = on_device(np.zeros(SHAPE, np.float32))
    tensor = on_device(own(SHAPE))
    if rank() == 1:
        delay()
    handle = hvd.allreduce_async(tensor, op=hvd.Sum)
    del tensor
    other = torch.cuda.Stream()
    with torch.cuda.stream(other):
        result = hvd.synchronize(handle)
    reused = [zeros.clone() for _ in range(8)]
    with torch.cuda.stream(other):
        assert_equal(result.cpu(), everyones(SHAPE).sum(0))
    assert not any(each.any() for each in reused)


def test_the_stream_of_the_wait_waits_and_the_allocator_knows():
    wait_on_another_stream()


def test_that_fails_if_the_allocator_is_not_told(monkeypatch):
    monkeypatch.setattr(_cuda, "record_use", lambda *_: None)
    with without(None):
        wait_on_another_stream()


def test_a_dropped_handle_keeps_its_tensors_from_reuse():
    zeros = on_device(np.zeros(SHAPE, np.float32))
    tensor = on_device(own(SHAPE))
    if rank() == 1:
        delay()
    hvd.allreduce_async_(tensor, name="dropped")
    del tensor
    hvd.allreduce(torch.ones(1))
    hvd.allreduce(torch.ones(1))
    reused = [zeros.clone() for _ in range(8)]
    torch.cuda.synchronize()
    assert not any(each.any() for each in reused)


def test_a_result_that_does_not_fit_raises_pytorchs_error_on_that_rank_alone(monkeypatch):
    def refuse(*_):
        raise torch.cuda.OutOfMemoryError("CUDA out of memory")

    part = on_device(own((2, 3)))
    hvd.allgather(part)
    if rank() != 1:
        assert_equal(hvd.allgather(part).cpu(), np.concatenate(everyones((2, 3))))
        return
    monkeypatch.setattr(_cuda, "_allocate_unused", refuse)
    with pytest.raises(torch.cuda.OutOfMemoryError):
        hvd.allgather(part)


def test_a_tensor_within_an_object_comes_to_the_ranks_own_device():
    found = hvd.broadcast_object({"weights": late(own(5))}, 1)["weights"]
    assert found.device.index == own_device()
    assert_equal(found.cpu(), everyones(5)[1])


def loss_on_device(model, batch):
    return own_loss(model, [each.cuda() for each in batch])


def distributed(model):
    optimizer = torch.optim.SGD(model.parameters(), 0.1, 0.9)
    hvd.broadcast_parameters(model.state_dict(), 0)
    return hvd.DistributedOptimizer(optimizer, model.named_parameters())


def test_training_gives_what_one_process_does():
    model, reference = Net(seed=rank()).cuda(), Net()
    train(model, distributed(model), loss_on_device)
    train(reference, torch.optim.SGD(reference.parameters(), 0.1, 0.9), global_loss)
    assert_matches(model.cpu(), reference)


def step(model, optimizer, given):
    optimizer.zero_grad()
    model(given).square().mean().backward()
    optimizer.step()


def convolution(layout=torch.channels_last):
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(3, 3, 3), hvd.SyncBatchNorm(3)
    return torch.nn.Sequential(*layers).to("cuda", memory_format=layout)


def images():
    return on_device(own((2, 3, 5, 5))).contiguous(memory_format=torch.channels_last)


def test_a_step_allocates_nothing_and_waits_only_for_the_step_before():
    model, given = convolution(), images()
    optimizer = distributed(model)
    for _ in range(4):
        step(model, optimizer, given)
    with counting() as counts, pytest.MonkeyPatch.context() as patch:
        events = []
        patch.setattr(torch.cuda.Event, "synchronize", lambda self: events.append(self.query()))
        step(model, optimizer, given)
    assert (counts["allocations"], counts["host waits"]) == (0, 0)
    assert events and all(events)


def test_channels_last_gradients_are_reduced_where_they_are(monkeypatch):
    model, given = convolution(), images()
    reference = copy.deepcopy(model)
    step(reference, torch.optim.SGD(reference.parameters(), 0), given)
    expected = hvd.allreduce(reference[0].weight.grad)

    optimizer, addresses = distributed(model), []
    submit = _cuda.Submitter.submit

    def note(self, group, plan, will_wait):
        addresses.extend(each.output for each in plan.operations)
        return submit(self, group, plan, will_wait)

    monkeypatch.setattr(_cuda.Submitter, "submit", note)
    step(model, optimizer, given)
    assert not model[0].weight.grad.is_contiguous()
    assert model[0].weight.grad.data_ptr() in addresses
    assert_close(model[0].weight.grad.cpu(), expected.cpu())


def test_ranks_whose_layouts_differ_are_a_mismatch():
    """The weight is 3 x 3 x 3 x 3, so its shape is the same in either order."""
    model = convolution(torch.contiguous_format if rank() == 1 else torch.channels_last)
    optimizer = distributed(model)
    with pytest.raises(hvd.MismatchError, match="weight"):
        step(model, optimizer, images())


def test_replicas_that_drift_are_found_a_step_later():
    model, given = convolution(), images()
    optimizer = distributed(model)
    for _ in range(2):
        step(model, optimizer, given)
    model[0].weight.data.add_(rank())
    step(model, optimizer, given)
    with pytest.raises(hvd.MismatchError, match=r"before step 4, '0\.weight"):
        step(model, optimizer, given)


@pytest.mark.last
def test_no_context_was_made_on_another_device():
    devices = range(torch.cuda.device_count())
    assert [each for each in devices if double().double_has_context(each)] == [own_device()]
