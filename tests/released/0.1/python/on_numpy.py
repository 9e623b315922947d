"""A program for three ranks, written against roundel 0.1. Later releases run it unchanged."""

import json
import pickle
from pathlib import Path

import numpy as np
import roundel
from numpy.testing import assert_allclose, assert_array_equal

roundel.init()
rank = roundel.rank()
assert roundel.is_initialized() and roundel.size() == roundel.local_size() == 3
assert (roundel.local_rank(), roundel.cross_rank(), roundel.cross_size()) == (rank, 0, 1)
assert isinstance(roundel.__version__, str)

everyones = np.random.default_rng(0).integers(1, 9, (3, 6, 2)).astype(np.float32)
own, total = everyones[rank].copy(), everyones.sum(0)


def raises(kind, function, *arguments, **options):
    try:
        function(*arguments, **options)
    except kind:
        return True
    return False


def reductions():
    assert_allclose(roundel.allreduce(own), total / 3, 1e-6)
    for op, fold in (roundel.Min, np.min), (roundel.Max, np.max), (roundel.Product, np.prod):
        assert_array_equal(roundel.allreduce(own, op=op), fold(everyones, 0))
    options = {"prescale_factor": 2, "postscale_factor": 4, "wire_dtype": "float16", "priority": 1}
    assert_array_equal(roundel.allreduce(own, op=roundel.Sum, **options), 8 * total)
    assert_array_equal(own, everyones[rank])

    copy = own.copy()
    handle = roundel.allreduce_async(copy, op=roundel.Sum, name="in place", out=copy)
    assert isinstance(handle, roundel.Handle)
    assert roundel.synchronize(handle) is copy and roundel.poll(handle)
    assert_array_equal(copy, total)

    at_root = roundel.reduce(own, 1, op=roundel.Sum)
    assert np.array_equal(at_root, total) if rank == 1 else at_root is None
    assert_array_equal(roundel.reducescatter(own, op=roundel.Sum), np.split(total, 3)[rank])
    first, rest = roundel.grouped_allreduce([own[0], own[1:].astype(np.int64)], op=roundel.Sum)
    assert_array_equal([first, *rest], total)
    assert (first.dtype, rest.dtype) == (np.float32, np.int64)

    rows, indices = roundel.sparse_allreduce(own[:2], [9, rank], 10, op=roundel.Sum)
    assert_array_equal(indices, [0, 1, 2, 9])
    assert_array_equal(rows, [*everyones[:, 1], total[0]])


def moves():
    assert_array_equal(roundel.broadcast(own, 2), everyones[2])
    assert_array_equal(roundel.grouped_broadcast(list(own), 1), everyones[1])
    assert_array_equal(roundel.allgather(own[:rank]), [everyones[1, 0], *everyones[2, :2]])
    rows, received = roundel.alltoall(own, [1, 2, 3])
    assert_array_equal(rows, np.concatenate(np.split(everyones, [1, 3], 1)[rank]))
    assert_array_equal(received, [rank + 1] * 3)

    sending = roundel.send_async(own, (rank + 1) % 3, name="round")
    got = roundel.recv(np.empty_like(own), (rank - 1) % 3, name="round")
    assert_array_equal(got, everyones[rank - 1])
    assert roundel.synchronize(sending) is None

    assert roundel.broadcast_object({"from": rank}, root_rank=1) == {"from": 1}
    assert roundel.allgather_object("x" * rank) == ["", "x", "xx"]


def stored_settings_and_a_process_set():
    stored = pickle.loads(Path(__file__).with_name("settings.pickle").read_bytes())
    assert isinstance(stored["error"], roundel.MismatchError)
    ends = roundel.add_process_set(stored["members"])
    assert (ends.ranks, ends.size(), ends.included()) == ([0, 2], 2, rank != 1)
    if ends.included():
        assert ends.rank() == rank // 2
        found = roundel.allreduce(own, op=stored["op"], process_set=ends)
        assert_array_equal(found, everyones[0] + everyones[2])
    roundel.barrier()
    assert roundel.remove_process_set(ends) and ends.size() is None


def uneven_steps():
    for step in range(rank):
        assert_array_equal(roundel.allreduce(own, op=roundel.Sum), everyones[step + 1 :].sum(0))
    assert roundel.join() == 2


def failures():
    assert raises(roundel.MismatchError, roundel.allreduce, own[: 1 + rank], name="ragged")
    assert raises(TypeError, roundel.allreduce, own.astype(np.complex64))
    assert raises(ValueError, roundel.allreduce, own, out=own[:1])
    assert roundel.HorovodInternalError is roundel.RoundelError


def elastic_state():
    @roundel.elastic.run
    def train(state, steps):
        while state.step < steps:
            state.weights += roundel.allreduce(own, op=roundel.Sum)
            state.step += 1
            state.commit()
        return state.step

    state = roundel.elastic.ObjectState(weights=own.copy(), step=0)
    assert train(state, 2) == 2
    state.weights += 1
    state.restore()
    assert_array_equal(state.weights, everyones[0] + 2 * total)


def timeline():
    before = roundel.counters()
    roundel.start_timeline("trace.json")
    roundel.barrier()
    for batch in roundel.timed_input(everyones):
        with roundel.step(), roundel.span("the work"):
            roundel.allreduce(batch)
    roundel.barrier()
    roundel.stop_timeline()
    after = roundel.counters()
    assert all(after[each] > before[each] for each in ("operations", "batches", "bytes"))
    assert rank != 0 or "the work" in json.dumps(json.loads(Path("trace.json").read_text()))


reductions()
moves()
stored_settings_and_a_process_set()
uneven_steps()
failures()
elastic_state()
timeline()
roundel.barrier()
print("all is as released")
