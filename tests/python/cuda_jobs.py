"""PyTorch programs on the double whose last rank dies with a collective on the device."""

import io
import os
import signal
import sys

import cpu_kernels  # noqa: F401
import pytest
import roundel
import roundel.torch as hvd
import torch
import torch.distributed as dist
from gpu_streams import delay, own_device


def reduce_and_die(reduce, tensor):
    """The survivors' calls return, since every rank's device has been given the collective."""
    is_victim = hvd.rank() == 2
    if is_victim:
        delay(60)
    reduce(tensor)
    hvd.barrier()
    if is_victim:
        os.kill(os.getpid(), signal.SIGKILL)


def save(reduce):
    tensor = torch.ones(9).cuda()
    reduce(tensor)
    torch.save(tensor, io.BytesIO())
    reduce_and_die(reduce, tensor)
    with pytest.raises(roundel.PeerLostError):
        torch.save(tensor.cpu(), io.BytesIO())
    try:
        reduce(tensor)
    except roundel.PeerLostError:
        torch.save(tensor, io.BytesIO())
        print("done")


@hvd.elastic.run
def count(state):
    while state.steps < 3:
        if state.steps == 1 and hvd.size() == 3:
            reduce_and_die(hvd.allreduce_, state.value)
        else:
            hvd.allreduce_(state.value.add_(1))
        state.steps += 1
        state.commit()


hvd.init()
torch.cuda.set_device(own_device())
if sys.argv[1] == "horovod":
    save(hvd.allreduce_)
elif sys.argv[1] == "backend":
    dist.init_process_group("roundel")
    save(dist.all_reduce)
else:
    state = hvd.elastic.TorchState(value=torch.zeros(9).cuda(), steps=0)
    count(state)
    assert state.value.tolist() == [3] * 9
    print("done")
