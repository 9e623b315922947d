"""The backend's operations take effect in the order of their issue, whether or not anyone waits."""

import datetime
import gc
import random
import threading
import time
import weakref

import pytest
import roundel
import torch
import torch.distributed as dist
from roundel import rank, size
from samples import assert_close, everyones
from test_torch_backend import MOVES, REDUCTIONS, all_reduce, mine

pytestmark = [pytest.mark.usefixtures("gloo"), pytest.mark.torch]
each_collective = pytest.mark.parametrize("collective", MOVES + REDUCTIONS)


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def soon(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def as_list(tensors):
    return tensors if isinstance(tensors, list) else [tensors]


@each_collective
@pytest.mark.parametrize(
    "later", [dist.barrier, lambda: all_reduce(torch.int32), dist.monitored_barrier]
)
def test_a_later_operation_shows_an_earlier_ones_result(collective, later):
    _, expected = collective(torch.float32)
    _, found = collective(torch.float32, async_op=True)
    later()
    assert_same(found, expected)


@each_collective
def test_a_result_comes_unasked_and_a_late_wait_overwrites_nothing(collective):
    _, expected = collective(torch.float32)
    work, found = collective(torch.float32, async_op=True)
    soon(lambda: all(map(torch.equal, as_list(found), as_list(expected))))
    roundel.barrier()
    for each in as_list(found):
        each.fill_(-1)
    work.wait()
    assert all((each == -1).all() for each in as_list(found))


@pytest.mark.parametrize("collective", MOVES + REDUCTIONS[:-1])
def test_a_future_is_done_after_the_wait(collective):
    work, _ = collective(torch.float32, async_op=True)
    future = work.get_future()
    work.wait()
    assert future.done()
    assert collective(torch.float32, async_op=True)[0].get_future().wait() is not None


def random_step(choose, tensors, **how):
    """It reads what earlier ones have written, through views with and without gaps."""
    first, second = choose.sample(tensors, 2)
    row, root = choose.randrange(size()), choose.randrange(size())
    steps = [
        lambda: dist.all_reduce(first, **how),
        lambda: dist.all_reduce(first[:, row], dist.ReduceOp.MAX, **how),
        lambda: dist.broadcast(first[row], root, **how),
        lambda: dist.all_gather(list(first), second[row], **how),
        lambda: dist.all_gather_into_tensor(first.view(-1), second[row], **how),
        lambda: dist.reduce_scatter_tensor(first[row], second.view(-1), **how),
        lambda: dist.all_to_all_single(first, second, **how),
        lambda: dist.all_reduce(first, dist.ReduceOp.BXOR, **how),
    ]
    return choose.choice(steps)()


def random_program(seed, tensors, **how):
    choose = random.Random(seed)
    return [random_step(choose, tensors, **how) for _ in range(25)]


@pytest.mark.parametrize("seed", range(10))
def test_operations_on_the_same_memory_give_what_blocking_calls_do(seed):
    def tensors():
        return [mine((size(), 6), torch.int64, seed=each) for each in range(3)]

    found, expected = tensors(), tensors()
    random_program(seed, expected)
    # The others issue all of theirs before this rank issues any, so no call may block.
    if rank() == seed % size():
        roundel.barrier()
    works = random_program(seed, found, async_op=True)
    if rank() != seed % size():
        roundel.barrier()
    works[-1].wait()
    assert_same(found, expected)


def test_messages_follow_collectives_and_each_other_on_the_same_memory():
    after, before = (rank() + 1) % size(), (rank() - 1) % size()
    own, passed, last = mine(5), torch.zeros(5), torch.zeros(5)
    dist.broadcast(own[:2], 1, async_op=True)
    works = [dist.isend(own, after), dist.irecv(passed, before)]
    works += [dist.isend(passed, after), dist.irecv(last, before)]
    dist.all_reduce(passed)
    for each in works:
        each.wait()
    given = everyones(5)
    given[:, :2] = given[1, :2]
    assert_close(last, given[(rank() - 2) % size()])
    assert_close(passed, given.sum(0))


def test_a_receive_into_a_view_with_gaps_needs_no_wait():
    whole = torch.zeros(4, 2)
    work = dist.irecv(whole[:, 1], (rank() - 1) % size())
    dist.send(mine(4) + 100, (rank() + 1) % size())
    soon(lambda: bool(whole[:, 1].all()))
    work.wait()


def test_a_failure_that_nobody_waits_for_comes_from_the_next_wait():
    dist.all_reduce(mine(4 + (rank() == 1)), async_op=True)
    dist.all_reduce(mine(4 + (rank() == 2)), async_op=True)
    with pytest.raises(roundel.MismatchError, match=r"rank 1.*earlier operation"):
        dist.barrier()
    with pytest.raises(roundel.MismatchError, match=r"rank 2.*earlier operation"):
        dist.barrier()
    dist.barrier()


def test_receives_from_any_rank_take_messages_in_their_order():
    count = 20
    got = torch.zeros(count * (size() - 1), 2)
    works = [dist.irecv(each) for each in got] if rank() == 0 else []
    for number in range(count * (rank() != 0)):
        dist.send(torch.tensor([rank(), number], dtype=torch.float32), 0)
    for work in reversed(works):
        work.wait()
    if rank() == 0:
        assert [each._source_rank() for each in works] == got[:, 0].tolist()
        for sender in range(1, size()):
            assert got[got[:, 0] == sender, 1].tolist() == list(range(count))


def test_a_receive_from_a_named_rank_does_not_overtake_one_from_any():
    got = torch.zeros(3, 1)
    if rank() == 0:
        works = [dist.irecv(each, source) for each, source in zip(got, [1, None, 1])]
    dist.barrier()
    for number in range(3 * (rank() == 1)):
        dist.send(torch.tensor([1.0 + number]), 0)
    if rank() == 0:
        for work in reversed(works):
            work.wait()
        assert got.flatten().tolist() == [1, 2, 3]


@pytest.mark.parametrize("source", [rank, lambda: None], ids=["named", "any"])
@pytest.mark.parametrize("receives_first", [False, True])
def test_a_rank_sends_to_itself(source, receives_first):
    group, tag = dist.group.WORLD, 100 + 2 * (source() is None) + receives_first
    sent, got = mine((2, 4)), torch.zeros(4, 2)

    def receive(column):
        if source() is None:
            return group.recv_anysource([column], tag)
        return group.recv([column], rank(), tag)

    works = list(map(receive, got.T)) if receives_first else []
    for each in sent:
        group.send([each], rank(), tag).wait()
    sent.zero_()
    for work in works or list(map(receive, got.T)):
        assert work.wait() and work._source_rank() == rank()
    assert_close(got.T, everyones((2, 4))[rank()])


def test_the_collectives_of_callbacks_match_whenever_they_run():
    """Rank 0's callbacks run at once, and the others' between later collectives."""

    def again(done):
        return dist.all_reduce(done.value()[0], async_op=True).get_future().wait()

    def chained(work):
        return work.get_future().then(again).then(again)

    tensors = [mine(3 + each, seed=each) for each in range(4)]
    works = [dist.all_reduce(each, async_op=True) for each in tensors[:2]]
    if rank() == 0:
        works[-1].wait()
    futures = [chained(each) for each in works]
    futures += [chained(dist.all_reduce(each, async_op=True)) for each in tensors[2:]]
    for seed, future in enumerate(futures):
        assert_close(future.wait()[0], size() ** 2 * everyones(3 + seed, seed=seed).sum(0))


def test_a_thread_that_waits_in_the_background_is_no_divergence(capfd):
    """All ranks wait for different things, for longer than it takes to report that."""
    group = dist.new_group(timeout=datetime.timedelta(seconds=3))
    sent, got = mine(3), torch.zeros(3)
    waiter = threading.Thread(target=dist.recv, args=(got, (rank() - 1) % size(), group))
    waiter.start()
    time.sleep(2.2)
    dist.send(sent, (rank() + 1) % size(), group)
    waiter.join()
    dist.destroy_process_group(group)
    assert "diverged" not in capfd.readouterr().err


@pytest.mark.skipif(torch.__version__ < "2.3", reason="this PyTorch has no function for it")
def test_a_timeout_can_be_changed_on_a_live_group_by_any_rank():
    group = dist.new_group(timeout=datetime.timedelta(seconds=0.5 + 60 * (rank() != 0)))
    if rank() == 2:
        dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=60), group)
    dist.barrier()
    time.sleep(1.0 * (rank() == 1))
    dist.barrier(group)

    group.set_timeout(datetime.timedelta(seconds=0.2))
    if rank() != 1:
        with pytest.raises(roundel.PeerLostError, match=r"rank 1.*the limit is 0\.2 s"):
            dist.barrier(group)
    dist.barrier()
    dist.destroy_process_group(group)


@pytest.mark.parametrize(
    "names_all, words", [(False, "Rank 1 failed"), (True, "Ranks 1, 2 failed")]
)
def test_a_monitored_barrier_names_the_late_ranks_to_all(names_all, words):
    if rank() in (1, 2):
        roundel.barrier()
    with pytest.raises(RuntimeError, match=words):
        dist.monitored_barrier(timeout=datetime.timedelta(seconds=0.05), wait_all_ranks=names_all)
    if rank() not in (1, 2):
        roundel.barrier()
    dist.monitored_barrier()


def test_a_future_that_the_program_is_not_waiting_for_is_no_divergence(capfd):
    group, tensor = dist.new_group(timeout=datetime.timedelta(seconds=3)), mine(3)
    if rank() == 0:
        future = dist.all_reduce(tensor, group=group, async_op=True).get_future()
        time.sleep(2.2)
        for each in range(1, size()):
            dist.send(mine(1), each, group)
        future.wait()
    else:
        dist.recv(mine(1), 0, group)
        dist.all_reduce(tensor, group=group)
    dist.destroy_process_group(group)
    assert "diverged" not in capfd.readouterr().err


def test_a_callback_may_wait_for_a_later_future():
    if rank() == 0:
        roundel.barrier()
    first, second = (all_reduce(torch.float32, async_op=True)[0].get_future() for _ in range(2))
    both = first.then(lambda done: done.value()[0] + second.wait()[0])
    if rank() != 0:
        roundel.barrier()
    assert_close(both.wait(), 2 * everyones((3, 5)).sum(0))


@pytest.mark.skipif(
    torch.__version__ < "2.7", reason="there the latest works are kept alive for C++"
)
def test_a_collective_that_a_callback_forgets_lets_go_of_its_tensor():
    kept = []

    def forget(_):
        tensor = mine(3)
        kept.append(weakref.ref(tensor))
        dist.all_reduce(tensor, async_op=True)

    all_reduce(torch.float32, async_op=True)[0].get_future().then(forget).wait()
    soon(lambda: gc.collect() is not None and kept[0]() is None)


def test_groups_that_share_a_tensor_take_turns():
    group, tensor = dist.new_group(), mine(100_000)
    dist.all_reduce(tensor, async_op=True)
    dist.all_reduce(tensor, group=group)
    assert_close(tensor, size() * everyones(100_000).sum(0))
    dist.destroy_process_group(group)
