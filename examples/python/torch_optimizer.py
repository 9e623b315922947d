"""Fashion-MNIST with Horovod's API: roundel run -np 3 python torch_optimizer.py"""

import roundel.torch as hvd
import torch
from torch_classifier import batches, new_model, report

hvd.init()
model = new_model()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
optimizer = hvd.DistributedOptimizer(optimizer, model.named_parameters())
hvd.broadcast_parameters(model.state_dict(), root_rank=0)

for images, labels in batches(hvd.rank(), hvd.size()):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(images), labels).backward()
    optimizer.step()

if hvd.rank() == 0:
    report(model)
