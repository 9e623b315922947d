"""The guide's program for local steps, as release 0.2 printed it, and then a check."""

import roundel.torch as hvd
import torch

hvd.init()
model = torch.nn.Linear(100, 1)
hvd.broadcast_parameters(model.state_dict(), root_rank=0)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.001)
local = hvd.LocalSteps(model, optimizer, every=50, compression=hvd.Compression.int8)
for _ in range(120):
    optimizer.zero_grad()
    model(torch.randn(8, 100)).square().mean().backward()
    optimizer.step()
local.synchronize()  # The last 20 steps

assert len({str(each) for each in hvd.allgather_object(model.weight.tolist())}) == 1
print("all is as released")
