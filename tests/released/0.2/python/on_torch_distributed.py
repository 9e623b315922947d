"""What release 0.2 adds for torch.distributed, as its manual shows it."""

import roundel.torch as hvd
import torch
import torch.distributed as dist


@hvd.elastic.run_distributed
def train(state):
    wrapped = torch.nn.parallel.DistributedDataParallel(state.model)
    wrapped(torch.full((1, 1), float(dist.get_rank()))).sum().backward()
    dist.monitored_barrier()
    state.commit()
    return state.model.weight.grad.item()


assert train(hvd.elastic.TorchState(torch.nn.Linear(1, 1))) == (hvd.size() - 1) / 2
print("all is as released")
