"""CUDA tensors. Ranks share a GPU where there are too few."""

import pytest
import roundel
import roundel.torch as hvd
import torch
from samples import assert_equal, everyones, own, ragged

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def on_a_stream():
    torch.cuda.set_device(roundel.local_rank() % torch.cuda.device_count())
    with torch.cuda.stream(torch.cuda.Stream()):
        yield


def late(array):
    """Its values come only when the current stream has done some long work."""
    source = torch.from_numpy(array).cuda()
    result = torch.zeros_like(source)
    torch.cuda._sleep(10**8)
    return result.copy_(source)


def test_a_reduction_follows_the_stream_and_the_stream_follows_it():
    assert_equal((2 * hvd.allreduce_(late(own(999)), op=hvd.Sum)).cpu(), 2 * everyones(999).sum(0))


def test_a_result_of_unknown_length_is_on_the_device():
    parts = ragged((3,))
    result = hvd.allgather(late(parts[roundel.rank()]))
    assert result.is_cuda
    assert_equal(result.cpu(), [row for part in parts for row in part])
