"""The guide's program for DDP with 8-bit gradients, as release 0.2 printed it, and then a check."""

import roundel.torch as hvd
import torch
import torch.distributed as dist

hvd.init()
dist.init_process_group("roundel")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1000, 1))
hvd.register_comm_hook(model, hvd.Compression.int8)
model(torch.randn(8, 1000)).square().mean().backward()
dist.destroy_process_group()

assert len({str(each) for each in hvd.allgather_object(model.module.weight.grad.tolist())}) == 1
print("all is as released")
