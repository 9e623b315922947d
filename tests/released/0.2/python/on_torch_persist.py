"""A program of release 0.2: it resumes from a PyTorch state that the release stored."""

import shutil
from pathlib import Path

import roundel.torch as hvd
import torch

hvd.init()
if hvd.rank() == 0:
    shutil.copytree(Path(__file__).parent / "torch-state", "torch-state")
hvd.barrier()
model = torch.nn.Linear(2, 1, bias=False)
optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
state = hvd.elastic.TorchState(model, optimizer, step=0)
state.persist("torch-state")
hvd.elastic.run(lambda state: None)(state)
assert (model.weight.tolist(), state.step) == ([[0.5, 1.0]], 1)
assert optimizer.state[model.weight]["momentum_buffer"].tolist() == [[1.0, 2.0]]
assert optimizer.param_groups[0]["lr"] == 0.5
print("all is as released")
