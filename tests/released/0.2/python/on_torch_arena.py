"""A program of release 0.2: an all-reduce in the arena, and gradients that move there."""

import roundel.torch as hvd
import torch

hvd.init()
values = hvd.arena_zeros((100_000,), torch.float32)
values += torch.arange(100_000) + hvd.rank()
assert torch.equal(hvd.allreduce_(values, op=hvd.Sum), 3.0 * torch.arange(100_000) + 3)

weight = torch.nn.Parameter(torch.zeros(100_000))
optimizer = hvd.DistributedOptimizer(torch.optim.SGD([weight], 1.0), op=hvd.Sum)
for _ in range(3):
    optimizer.zero_grad(set_to_none=False)
    (weight * (torch.arange(100_000) + hvd.rank())).sum().backward()
    optimizer.step()
assert torch.equal(weight, -3 * values)
print("all is as released")
