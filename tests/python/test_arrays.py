"""The collectives on NumPy arrays and DLPack objects."""

import gc
import pickle
import threading
import tracemalloc
import weakref

import numpy as np
import pytest
import roundel
from roundel import rank, size
from samples import assert_close, assert_equal, everyones, own, ragged, sample

pytestmark = [pytest.mark.numpy, pytest.mark.tensorflow]

DTYPES = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
DTYPES += ["float16", "float32", "float64"]


class Foreign:
    """Offers nothing but DLPack, in the version that NumPy has or else in the first."""

    def __init__(self, array, versioned=True):
        self.array = array
        self.versioned = versioned

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        if options and not self.versioned:
            raise TypeError("unexpected keyword")
        return self.array.__dlpack__(**options)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 3), (7, 5)], ids=str)
def test_a_sum_keeps_shape_and_dtype_and_spares_its_input(dtype, shape):
    given = np.asarray(own(shape, dtype))
    result = roundel.allreduce(given, op=roundel.Sum)
    assert result.dtype == dtype
    assert_equal(result, everyones(shape, dtype).sum(0))
    assert_equal(given, own(shape, dtype))


@pytest.mark.parametrize(
    "op, reference",
    [
        (roundel.Average, np.mean),
        (roundel.Min, np.min),
        (roundel.Max, np.max),
        (roundel.Product, np.prod),
    ],
)
def test_each_reduction_with_scales(op, reference):
    result = roundel.allreduce(own(50, "f8"), op=op, prescale_factor=1 / 3, postscale_factor=5)
    assert_close(result, reference(everyones(50, "f8") / 3, axis=0) * 5, 1e-14)


def test_adasum_adds_orthogonal_tensors():
    assert_equal(roundel.allreduce(np.eye(size())[rank()], op=roundel.Adasum), np.ones(size()))


def test_a_wire_dtype_halves_the_traffic():
    sent = []
    for wire in None, np.float16:
        before = roundel.counters()["sent_bytes"]
        result = roundel.allreduce(own(300_000), op=roundel.Sum, wire_dtype=wire)
        sent.append(roundel.counters()["sent_bytes"] - before)
        assert_equal(result, everyones(300_000).sum(0))
    assert sent[1] == pytest.approx(sent[0] / 2, rel=0.01)


@pytest.mark.parametrize("wrap", [np.asarray, Foreign, lambda a: Foreign(a, False)])
def test_work_in_place_copies_nothing(wrap):
    array = own((1000, 1000))
    tensor = wrap(array)
    tracemalloc.start()
    assert roundel.allreduce(tensor, op=roundel.Sum, out=tensor) is tensor
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < array.nbytes / 10
    assert_equal(array, everyones((1000, 1000)).sum(0))


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda a: a.astype(">f4"),
        np.ndarray.tolist,
        Foreign,
        lambda a: Foreign(np.asfortranarray(a)),
    ],
)
def test_any_layout_can_be_read(form):
    assert_equal(roundel.allreduce(form(own((4, 6))), op=roundel.Max), everyones((4, 6)).max(0))


def test_broadcast_and_reduce_go_by_their_root():
    assert_equal(roundel.broadcast(own((3, 4)), 1), sample(1, (3, 4)))
    result = roundel.reduce(own((3, 4)), 2, op=roundel.Sum)
    if rank() == 2:
        assert_equal(result, everyones((3, 4)).sum(0))
    else:
        assert result is None


def test_allgather_takes_any_number_of_rows():
    parts = ragged((2, 3))
    whole = np.concatenate(parts)
    assert_equal(roundel.allgather(parts[rank()]), whole)
    out = np.empty_like(whole)
    assert roundel.allgather(parts[rank()], out=out) is out
    assert_equal(out, whole)
    assert roundel.allgather(np.empty((0, 2))).shape == (0, 2)


def test_reducescatter_gives_the_first_ranks_the_rows_that_are_over():
    shape = (2 * size() + 1, 3)
    expected = np.array_split(everyones(shape).sum(0), size())[rank()]
    assert_equal(roundel.reducescatter(own(shape), op=roundel.Sum), expected)


def test_alltoall_deals_by_splits():
    def dealt(sender, receiver):
        return sample(sender, (sender + 2 * receiver, 2), seed=receiver)

    ranks = range(size())
    hands = [dealt(rank(), each) for each in ranks]
    rows, received = roundel.alltoall(np.concatenate(hands), [len(hand) for hand in hands])
    assert_equal(rows, np.concatenate([dealt(each, rank()) for each in ranks]))
    assert_equal(received, [each + 2 * rank() for each in ranks])
    assert_equal(roundel.alltoall(own(size())), everyones(size())[:, rank()])


def test_sparse_rows_merge():
    table = np.zeros((9, 4))
    for each in range(size()):
        np.add.at(table, 2 * sample(each, 6, int), sample(each, (6, 4)))
    values, indices = roundel.sparse_allreduce(own((6, 4)), 2 * own(6, int), 9, op=roundel.Sum)
    assert_equal(indices, np.flatnonzero(table.any(axis=1)))
    assert_equal(values, table[indices])


def test_a_ring_of_sends():
    before = (rank() - 1) % size()
    sending = roundel.send_async(own((2, 5)), (rank() + 1) % size(), name="ring")
    assert_equal(
        roundel.recv(np.empty((2, 5), np.float32), before, name="ring"), sample(before, (2, 5))
    )
    assert roundel.synchronize(sending) is None


def test_a_group_is_one_batch_with_a_result_for_each_tensor():
    before = roundel.counters()["batches"]
    results = roundel.grouped_allreduce([own(n) for n in range(1, 40)], op=roundel.Sum, name="g")
    assert roundel.counters()["batches"] - before == 1
    for n, result in enumerate(results, 1):
        assert_equal(result, everyones(n).sum(0))

    parts = [ragged((n,), dtype) for n, dtype in enumerate(["i2", "f8", "f4"], 1)]
    outs = [None, np.empty_like(np.concatenate(parts[1])), None]
    for each, result in zip(parts, roundel.grouped_allgather([p[rank()] for p in parts], out=outs)):
        assert_equal(result, np.concatenate(each))
    assert roundel.grouped_reducescatter([]) == []


def test_named_operations_may_start_in_any_order():
    order = np.random.default_rng(rank()).permutation(20)
    handles = {
        i: roundel.allreduce_async(own(9, seed=i), name=f"t{i}", op=roundel.Sum) for i in order
    }
    for i, handle in handles.items():
        assert_equal(roundel.synchronize(handle), everyones(9, seed=i).sum(0))
        assert roundel.poll(handle)


def test_other_threads_run_during_a_wait():
    """The other ranks come only after a second thread of rank 0 has let them."""
    if rank() == 0:
        letting = threading.Timer(0.05, lambda: roundel.barrier(name="come"))
        letting.start()
    else:
        roundel.barrier(name="come")
    assert_equal(roundel.allreduce(own(3), name="late", op=roundel.Sum), everyones(3).sum(0))
    if rank() == 0:
        letting.join()


def test_a_dropped_handle_keeps_its_tensors_until_they_are_done_with():
    if rank() == 0:
        array = own(100_000)
        alive = weakref.ref(array)
        handle = roundel.allreduce_async(array, name="dropped", op=roundel.Sum)
        assert not roundel.poll(handle)
        del array, handle
        gc.collect()
        assert alive() is not None
    roundel.barrier()
    if rank() != 0:
        result = roundel.allreduce(own(100_000), name="dropped", op=roundel.Sum)
        assert_equal(result, everyones(100_000).sum(0))
    roundel.barrier()
    roundel.barrier()
    assert rank() != 0 or alive() is None


def test_many_dropped_handles_are_let_go_past_one_that_stays_pending():
    arrays = [own(2, seed=i) for i in range(2000)]
    alive = [weakref.ref(each) for each in arrays]
    if rank() == 0:
        roundel.barrier_async(name="stays")
    else:
        roundel.barrier(name="rank 0 has dropped them")
    while arrays:
        roundel.allreduce_async(arrays.pop(), name=f"dropped {len(arrays)}")
    if rank() == 0:
        assert all(each() is not None for each in alive)
        roundel.barrier(name="rank 0 has dropped them")
    for _ in range(3):
        roundel.barrier()
    assert all(each() is None for each in alive)
    if rank() != 0:
        roundel.barrier(name="stays")


def test_a_process_set(ends):
    assert (ends.ranks, ends.size()) == ([0, size() - 1], 2)
    with pytest.raises(ValueError, match="already"):
        roundel.add_process_set([0, size() - 1])
    assert ends.included() == (rank() in ends.ranks)
    if ends.included():
        assert ends.rank() == (rank() > 0)
        result = roundel.allreduce(own(5), op=roundel.Sum, process_set=ends)
        assert_equal(result, everyones(5)[[0, -1]].sum(0))
    else:
        with pytest.raises(ValueError, match="not in"):
            ends.rank()
        with pytest.raises(ValueError, match="not in that set"):
            roundel.allreduce(own(5), process_set=ends)


def test_a_set_that_was_not_added_is_refused():
    unregistered = roundel.ProcessSet([0, 1])
    assert unregistered.size() is None and not roundel.remove_process_set(unregistered)
    assert not roundel.remove_process_set(roundel.global_process_set)
    with pytest.raises(ValueError, match="add_process_set"):
        roundel.barrier(process_set=unregistered)
    with pytest.raises(ValueError, match="rank 99"):
        roundel.add_process_set([0, 99])


def test_join_stands_in_for_ranks_with_fewer_steps():
    for step in range(rank()):
        result = roundel.allreduce(own(4, seed=step), op=roundel.Sum)
        assert_equal(result, everyones(4, seed=step)[step + 1 :].sum(0))
    assert roundel.join() == size() - 1


def test_objects():
    assert roundel.broadcast_object({"from": rank()}, 2) == {"from": 2}
    assert roundel.allgather_object("x" * rank()) == ["x" * each for each in range(size())]


@pytest.mark.parametrize(
    "share", [roundel.allgather_object, lambda it: roundel.broadcast_object(it, 1)]
)
def test_an_object_that_cannot_be_pickled_fails_on_every_rank(share):
    with pytest.raises(pickle.PicklingError, match="rank 1 cannot pickle"):
        share(threading.Lock() if rank() == 1 else None)


def test_a_mismatch_names_the_tensor_and_the_rank():
    handle = roundel.allreduce_async(own(3 + (rank() == 1)), name="w")
    for _ in range(2):
        with pytest.raises(roundel.MismatchError, match=r'"w": rank 1 .* shape \[4\]'):
            roundel.synchronize(handle)
    assert issubclass(roundel.MismatchError, roundel.HorovodInternalError)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "error, words, call",
    [
        (TypeError, "'z' has dtype complex64", lambda: roundel.allreduce(own(2, "c8"), name="z")),
        (TypeError, "dtype object", lambda: roundel.allreduce([None])),
        (TypeError, "complex128", lambda: roundel.allreduce(Foreign(own(2, "c16")))),
        (TypeError, "into a list", lambda: roundel.allreduce(own(1), out=[0.0])),
        (ValueError, "read-only", lambda: roundel.allreduce(own(2), out=read_only(own(2)))),
        (ValueError, "not contiguous", lambda: roundel.allreduce(own(2), out=own(4)[::2])),
        (ValueError, r"out has \(3,\)", lambda: roundel.allreduce(own(2), out=own(3))),
        (ValueError, "out has int32", lambda: roundel.allreduce(own(2), out=own(2, "i4"))),
        (ValueError, "out has 8 bytes", lambda: roundel.allgather(own(2), out=own(2))),
        (ValueError, "op is 'sum'", lambda: roundel.allreduce(own(2), op="sum")),
        (ValueError, "cannot be 0", lambda: roundel.allreduce(own(2), prescale_factor=0)),
        (ValueError, "wire_dtype", lambda: roundel.allreduce(own(2), wire_dtype="int16")),
        (ValueError, "root 77", lambda: roundel.broadcast(own(2), 77)),
        (ValueError, "scalar has no rows", lambda: roundel.allgather(1.0)),
        (ValueError, "list of integers", lambda: roundel.alltoall(own(3), [1.5] * size())),
        (ValueError, "splits", lambda: roundel.alltoall(own(3), [])),
        (ValueError, "2 indices", lambda: roundel.sparse_allreduce(own((3, 2)), [0, 1], 5)),
        (ValueError, "null character", lambda: roundel.barrier(name="a\0b")),
    ],
)
def test_a_bad_argument_is_named(error, words, call):
    with pytest.raises(error, match=words):
        call()


def test_the_ranks_of_one_host():
    assert (roundel.local_rank(), roundel.local_size()) == (rank(), size())
    assert (roundel.cross_rank(), roundel.cross_size(), roundel.is_homogeneous()) == (0, 1, True)
    assert roundel.gloo_enabled() and not roundel.mpi_enabled() and not roundel.rocm_built()


def test_arrays_in_the_arena():
    array = roundel.arena_zeros((300, 70), np.int32)
    view = array[100:]
    del array
    view += own((200, 70), np.int32)
    assert_equal(roundel.allreduce(view, op=roundel.Sum, out=view), everyones((200, 70)).sum(0))
    assert roundel.arena_zeros(0).shape == (0,)
    with pytest.raises(ValueError, match="negative"):
        roundel.arena_zeros(-1)
    with pytest.raises(ValueError, match="the limit of 1 TiB"):
        roundel.arena_zeros(1 << 50)
