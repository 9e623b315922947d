"""Holds PyTorch's streams up, on a GPU and on the double alike."""

import contextlib
import ctypes

import pytest
import roundel
import torch

LIBC = ctypes.CDLL(None)
# From tests/doubles/double.h.
COUNTERS = {"allocations": 4, "host waits": 5}


def driver():
    return ctypes.CDLL("libcuda.so.1")


def own_device():
    """Ranks share a GPU where there are too few. No rank has the first if there are enough."""
    return (roundel.local_rank() + 1) % torch.cuda.device_count()


def _enqueue(function, argument):
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    assert driver().cuLaunchHostFunc(stream, function, argument) == 0


def delay(seconds=0.1):
    _enqueue(LIBC.usleep, ctypes.c_void_p(int(seconds * 1e6)))


def on_device(array):
    return torch.as_tensor(array).cuda()


def late(array, seconds=0.1):
    """Its values come only when the current stream has done some long work."""
    source = on_device(array)
    result = torch.zeros_like(source)
    delay(seconds)
    return result.copy_(source)


def require_a_device_each():
    if torch.cuda.device_count() < roundel.local_size():
        pytest.skip("ranks that share a GPU wait for it on the host")


@contextlib.contextmanager
def held_up(only_on=None):
    """The current stream stands still in the block, so whatever waits for it there hangs."""
    require_a_device_each()
    semaphore, stream = (ctypes.c_int64 * 8)(), torch.cuda.current_stream()
    assert LIBC.sem_init(semaphore, 0, 0) == 0
    if only_on in (None, roundel.rank()):
        _enqueue(LIBC.sem_wait, semaphore)
    try:
        yield
    finally:
        LIBC.sem_post(semaphore)
        stream.synchronize()


def double():
    if not hasattr(driver(), "double_count"):
        pytest.skip("only the double can tell")
    return driver()


@contextlib.contextmanager
def counting():
    """Gives a dict that afterwards holds what the block added to the double's counters."""
    read = double().double_count
    counts = {name: read(place) for name, place in COUNTERS.items()}
    yield counts
    counts.update({name: read(place) - counts[name] for name, place in COUNTERS.items()})


each_fault = pytest.mark.parametrize("fault", ["fences", "holds"])


@contextlib.contextmanager
def without(waits):
    """The block has to find a wrong result on some rank. The double leaves out those waits."""
    double()
    require_a_device_each()
    has_failed = False
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DOUBLE_DROP", waits or "")
        try:
            yield
        except AssertionError:
            has_failed = True
        torch.cuda.synchronize()
    assert any(roundel.allgather_object(has_failed))


@pytest.fixture(autouse=True)
def on_a_stream(in_step):
    """The default stream would hide mistakes, since other threads share it."""
    torch.cuda.set_device(own_device())
    with torch.cuda.stream(torch.cuda.Stream()):
        yield
    torch.cuda.synchronize()
