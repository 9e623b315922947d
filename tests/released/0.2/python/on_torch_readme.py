"""The README's program for PyTorch, as release 0.2 printed it, and then a check."""

import roundel.torch as hvd
import torch

hvd.init()
model = torch.nn.Linear(8, 1)
hvd.broadcast_parameters(model.state_dict(), root_rank=0)
optimizer = torch.optim.SGD(model.parameters(), 0.05)
optimizer = hvd.DistributedOptimizer(optimizer, model.named_parameters())
for x in torch.randn(100, 32, 8):  # This rank's batches
    optimizer.zero_grad()
    loss = (model(x) - x.sum(1, keepdim=True)).square().mean()
    loss.backward()
    optimizer.step()
print(f"loss: {loss.item():.6f}")

assert torch.allclose(model.weight, torch.ones(1, 8), atol=0.01)
print("all is as released")
