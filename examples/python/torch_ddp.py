"""Fashion-MNIST with DistributedDataParallel: torchrun --nproc-per-node 3 torch_ddp.py"""

import roundel.torch  # noqa: F401
import torch
import torch.distributed as dist
from torch_classifier import batches, new_model, report

dist.init_process_group("roundel")
model = torch.nn.parallel.DistributedDataParallel(new_model())
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

for images, labels in batches(dist.get_rank(), dist.get_world_size()):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(images), labels).backward()
    optimizer.step()

if dist.get_rank() == 0:
    report(model.module)
dist.destroy_process_group()
