"""Horovod's collectives on PyTorch's tensors."""

import contextlib
import gc
import threading
import time
import weakref

import numpy as np
import pytest
import roundel.torch as hvd
import torch
from roundel import rank, size
from samples import assert_close, assert_equal, everyones, own, ragged

pytestmark = pytest.mark.torch

DTYPES = "uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64"
each_dtype = pytest.mark.parametrize("dtype", [getattr(torch, name) for name in DTYPES.split()])
OPS = {hvd.Sum: np.sum, hvd.Min: np.min, hvd.Max: np.max, hvd.Product: np.prod}


def mine(shape, dtype=torch.float32, seed=0):
    return torch.from_numpy(own(shape, seed=seed)).to(dtype)


def check(tensor, expected):
    assert_equal(tensor.detach().double(), expected)


def finished(handle):
    while not hvd.poll(handle):
        time.sleep(0.0002)
    return hvd.synchronize(handle)


@each_dtype
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 7)], ids=str)
def test_allreduce_in_every_form(dtype, shape):
    for op, reduce in OPS.items():
        expected, given = reduce(everyones(shape), 0), torch.as_tensor(own(shape)).to(dtype)
        results = [hvd.allreduce(given, op=op), finished(hvd.allreduce_async(given, op=op))]
        results += hvd.grouped_allreduce([given, given], op=op)
        results += finished(hvd.grouped_allreduce_async([given], op=op))
        check(given, own(shape))

        copies = [given.clone() for _ in range(4)]
        assert hvd.allreduce_(copies[0], op=op) is copies[0]
        assert finished(hvd.allreduce_async_(copies[1], op=op)) is copies[1]
        assert hvd.grouped_allreduce_(copies[2:3], op=op)[0] is copies[2]
        assert finished(hvd.grouped_allreduce_async_(copies[3:], op=op))[0] is copies[3]
        for each in results + copies:
            assert each.dtype is dtype
            check(each, expected)


def test_averages_scales_and_compression():
    mean = everyones(9).mean(0)
    assert_close(hvd.allreduce(mine(9)), mean)
    assert_close(hvd.allreduce(mine(9), prescale_factor=4, postscale_factor=0.5), 2 * mean)
    with pytest.warns(DeprecationWarning, match="average"):
        assert_close(hvd.allreduce(mine(9), average=False), size() * mean)
    for dtype in torch.float32, torch.float64:
        for compression in hvd.Compression.fp16, hvd.Compression.bf16:
            result = hvd.allreduce(mine(9, dtype) + 1e-4, op=hvd.Sum, compression=compression)
            assert result.dtype is dtype
            check(result, everyones(9).sum(0))
    assert hvd.allreduce(torch.tensor(40000.0).half()) == 40000


@each_dtype
def test_the_collectives_that_move(dtype):
    parts = ragged((2,))
    given = torch.from_numpy(parts[rank()]).to(dtype)
    results = [hvd.allgather(given), finished(hvd.allgather_async(given))]
    results += hvd.grouped_allgather([given, given])
    results += finished(hvd.grouped_allgather_async([given]))
    for each in results:
        check(each, np.concatenate(parts))

    given, copies = mine(4, dtype), [mine(4, dtype), mine(4, dtype)]
    results = [hvd.broadcast(given, 1), finished(hvd.broadcast_async(given, 1))]
    hvd.broadcast_(copies[0], 1)
    finished(hvd.broadcast_async_(copies[1], 1))
    for each in results + copies:
        check(each, everyones(4)[1])
    check(given, own(4))

    check(hvd.alltoall(mine((size(), 2), dtype)), everyones((size(), 2))[:, rank()])


def test_alltoall_with_splits():
    splits = np.arange(size())
    expected = [np.split(each, splits.cumsum())[rank()] for each in everyones((splits.sum(), 2))]
    for given in splits.tolist(), torch.tensor(splits, dtype=torch.int32):
        rows, received = hvd.alltoall(mine((splits.sum(), 2)), given)
        check(rows, np.concatenate(expected))
        assert received.tolist() == [rank()] * size()
    rows, _ = finished(hvd.alltoall_async(mine((splits.sum(), 2)), splits))
    check(rows, np.concatenate(expected))


def test_reducescatter_gives_the_first_ranks_the_extra_rows():
    shape = (size() + 1, 2)
    expected = np.array_split(everyones(shape).sum(0), size())[rank()]
    results = [hvd.reducescatter(mine(shape), op=hvd.Sum)]
    results += [finished(hvd.reducescatter_async(mine(shape), op=hvd.Sum))]
    results += hvd.grouped_reducescatter([mine(shape)] * 2, op=hvd.Sum)
    results += finished(hvd.grouped_reducescatter_async([mine(shape)], op=hvd.Sum))
    for each in results:
        check(each, expected)


def test_sparse_tensors():
    def table(of):
        rows = torch.tensor([[of, 5, 5, 9 - of]])
        return torch.sparse_coo_tensor(rows, torch.arange(8.0).view(4, 2) + of, (10, 2))

    expected = sum(table(each).to_dense() for each in range(size()))
    result = hvd.sparse_allreduce_async(table(rank()), "table", hvd.Sum)()
    assert result.is_sparse and result.is_coalesced()
    check(result.to_dense(), expected)
    points = table(rank()).to_dense().to_sparse()
    check(hvd.sparse_allreduce_async(points, "points", hvd.Sum)().to_dense(), expected)


def test_tensors_whose_elements_are_not_side_by_side():
    total = everyones((4, 6)).sum(0)
    check(hvd.allreduce(mine((4, 6)).t(), op=hvd.Sum), total.T)
    # Ranks may lay out the same tensor differently.
    given = mine((4, 6)).t().contiguous().t() if rank() == 1 else mine((4, 6))
    check(hvd.allreduce_(given, op=hvd.Sum), total)

    whole, expected = mine((4, 6)), own((4, 6))
    hvd.allreduce_(whole[:, ::2], op=hvd.Sum)
    expected[:, ::2] = total[:, ::2]
    check(whole, expected)

    handle = hvd.allreduce_async_(whole[:, ::2])
    hvd.synchronize(handle).zero_()
    assert not hvd.synchronize(handle).any()

    negated = torch.complex(mine(1), mine(1)).conj().imag
    check(hvd.allreduce(negated, op=hvd.Sum), -everyones(1).sum(0))


@pytest.mark.parametrize(
    "make, error, words",
    [
        (lambda: np.ones(3), TypeError, "is a ndarray, not a tensor"),
        (lambda: torch.ones(3, device="meta"), ValueError, "is on meta"),
        (lambda: torch.ones(3).to_sparse(), ValueError, "sparse_allreduce_async"),
        (lambda: torch.ones(3, 3).to_sparse_csr(), ValueError, "sparse_csr"),
        (lambda: torch.ones(3).to_mkldnn(), ValueError, "mkldnn"),
        (lambda: torch.nested.nested_tensor([torch.ones(2)]), ValueError, "nested"),
        (lambda: torch.quantize_per_tensor(torch.ones(3), 1, 0, torch.qint8), TypeError, "qint8"),
    ],
)
def test_a_tensor_that_cannot_be_handled_says_why(make, error, words):
    for function in hvd.allreduce, hvd.allreduce_, hvd.allgather:
        with pytest.raises(error, match=f"'odd'.*{words}"):
            function(make(), name="odd")


def test_an_expanded_tensor_can_be_read_but_not_written():
    expanded = mine(1).expand(4)
    check(hvd.allreduce(expanded, op=hvd.Sum), everyones(1).sum(0).repeat(4))
    with pytest.raises(ValueError, match="share memory"):
        hvd.allreduce_(expanded)


def test_a_tensor_whose_memory_was_freed_is_refused():
    tensor = torch.ones(8)
    tensor.untyped_storage().resize_(0)
    with pytest.raises((ValueError, hvd.RoundelError)):
        hvd.allreduce_(tensor)


def test_ranks_that_disagree_get_horovods_exception():
    with pytest.raises(hvd.HorovodInternalError, match=r'"x".*rank 1.*float64'):
        hvd.allreduce(mine(2, torch.float64 if rank() == 1 else torch.float32), name="x")


def test_memory_stays_while_it_is_in_flight_and_goes_afterwards():
    if rank() == 0:
        hvd.barrier()
    array = own(1 << 18)
    is_alive = weakref.ref(array)
    tensor = torch.from_numpy(array)
    handle = hvd.allreduce_async(tensor, name="kept", op=hvd.Sum)
    tensor.set_(torch.zeros(1))
    del array, tensor
    gc.collect()
    if rank() != 0:
        assert is_alive() is not None
        hvd.barrier()
    check(hvd.synchronize(handle), everyones(1 << 18).sum(0))
    del handle
    assert is_alive() is None


def test_a_process_set(ends):
    if ends.included():
        check(hvd.allreduce(mine(3), op=hvd.Sum, process_set=ends), everyones(3)[[0, -1]].sum(0))
        check(hvd.allgather(mine((1, 3)), process_set=ends), everyones((1, 3))[[0, -1], 0])
        check(hvd.broadcast(mine(3), size() - 1, process_set=ends), everyones(3)[-1])
        hvd.barrier(ends)


def test_a_rank_that_has_joined_counts_as_zeros():
    for step in range(rank()):
        check(hvd.allreduce(mine(3), op=hvd.Sum, name="step"), everyones(3)[step + 1 :].sum(0))
    assert hvd.join() == size() - 1


def gradient_by(function, shape):
    """Of the sum over ranks of the result times each rank's own weights."""
    given = mine(shape, torch.float64).requires_grad_()
    result = function(given)
    (result * mine(tuple(result.shape), torch.float64, seed=1)).sum().backward()
    return given.grad


@pytest.mark.parametrize(
    "op, reduce",
    [
        (hvd.Sum, torch.sum),
        (hvd.Average, torch.mean),
        (hvd.Min, torch.amin),
        (hvd.Max, torch.amax),
        (hvd.Product, torch.prod),
    ],
)
def test_the_gradient_of_allreduce_is_that_of_one_process(op, reduce):
    whole = torch.from_numpy(everyones(20, np.float64)).requires_grad_()
    (reduce(whole - 1, 0) * torch.from_numpy(everyones(20, seed=1).sum(0))).sum().backward()
    assert_close(gradient_by(lambda x: hvd.allreduce(x - 1, op=op), 20), whole.grad[rank()])
    grouped = gradient_by(lambda x: hvd.grouped_allreduce([x - 1, x], op=op)[0], 20)
    assert_close(grouped, whole.grad[rank()])


def test_the_other_gradients_have_horovods_scales():
    n = size()
    assert_close(gradient_by(hvd.allgather, (1, 2)), everyones((n, 2), seed=1).mean(0)[[rank()]])
    expected = everyones(3, seed=1).mean(0) * (rank() == 1)
    assert_close(gradient_by(lambda x: hvd.broadcast(x, 1), 3), expected)
    assert_close(gradient_by(hvd.alltoall, (n, 2)), everyones((n, 2), seed=1)[:, rank()])
    assert_close(gradient_by(hvd.reducescatter, (n, 2)), everyones((1, 2), seed=1)[:, 0])


def test_complex_tensors_are_added_and_moved_but_not_compared():
    whole = torch.complex(*(torch.from_numpy(everyones((2, 3), seed=seed)) for seed in (0, 1)))
    tensor = whole[rank()].clone().requires_grad_()
    total = hvd.allreduce(tensor, op=hvd.Sum)
    total.backward(tensor.detach())
    for found in total, tensor.grad, hvd.allreduce_(tensor.detach().T.clone(), op=hvd.Sum).T:
        assert torch.equal(found, whole.sum(0))
    assert torch.equal(hvd.allgather(tensor.detach().conj()), whole.flatten(0, 1).conj())
    assert torch.equal(hvd.broadcast(tensor.detach()[0, 0], 1), whole[1, 0, 0])
    with pytest.raises(TypeError, match="'odd' is complex"):
        hvd.allreduce(tensor, op=hvd.Max, name="odd")


@pytest.mark.parametrize("op", [hvd.Sum, hvd.Max, hvd.Product])
def test_each_output_of_a_group_has_a_backward_pass_of_its_own(op):
    together, apart = ([mine(4).requires_grad_(), (-mine(2)).requires_grad_()] for _ in range(2))
    for result in hvd.grouped_allreduce(together, op=op):
        result.sum().backward()
    for found, alone in zip(together, apart):
        hvd.allreduce(alone, op=op).sum().backward()
        assert alone.grad is not None and torch.equal(found.grad, alone.grad)


def test_a_group_has_the_same_names_whichever_way_a_rank_submits_it():
    """Rank 1's has a tensor with gaps, and so goes through a plan."""
    tensors = [mine((2, 3), seed=i) for i in range(101)]
    if rank() == 1:
        tensors[50] = tensors[50].T.contiguous().T
    for i, each in enumerate(hvd.grouped_allreduce_(tuple(tensors), name="é", op=hvd.Sum)):
        assert each is tensors[i]
        check(each, everyones((2, 3), seed=i).sum(0))

    tensors[100] = mine(3 + (rank() == 2))
    with pytest.raises(hvd.MismatchError, match="é/100"):
        hvd.grouped_allreduce_(tensors, name="é")


def test_a_negated_view_is_reduced_in_place_by_its_values():
    given = torch.complex(mine(1), -mine(1)).conj().imag if rank() == 1 else mine(1)
    check(hvd.allreduce_(given, op=hvd.Sum), everyones(1).sum(0))


@each_dtype
def test_tensors_in_the_arena(dtype):
    tensor = hvd.arena_zeros((300, 70), dtype)
    assert tensor.dtype == dtype and not tensor.any()
    before = hvd.counters()["sent_bytes"]
    hvd.allreduce_(tensor.copy_(mine((300, 70))), op=hvd.Sum)
    check(tensor, everyones((300, 70)).sum(0))
    assert hvd.counters()["sent_bytes"] - before < 1000


def test_a_blocking_call_holds_the_memory_that_another_thread_takes_from_its_tensor():
    """It is so large that freeing it would unmap it. If the swap comes first, the shapes differ."""
    tensor = torch.ones(9 << 20)
    swap = threading.Timer(0.03, setattr, (tensor, "data", torch.ones(3)))
    hvd.barrier()
    if rank() == 0:
        swap.start()
    else:
        time.sleep(0.15)
    with contextlib.suppress(hvd.MismatchError):
        hvd.allreduce_(tensor, name="taken", op=hvd.Sum)
        assert rank() == 0 or (tensor == size()).all()
