"""A program of release 0.2: it loads a checkpoint that two ranks of the release wrote."""

from pathlib import Path

import roundel.torch as hvd
import torch

table = hvd.ShardedEmbedding(5, 2)
optimizer = torch.optim.SGD(table.parameters(), 0.1, momentum=0.5)
folder = Path(__file__).parent / "torch-checkpoint"
assert hvd.load_checkpoint(folder, table=table, optimizer=optimizer) == {"shape": (5, 2)}
assert table.to_embedding().weight.tolist() == [[0, 1], [2, 3], [4, 5], [5, 6], [8, 9]]
# Only row 3 has momentum, and a rate of 1 was saved.
(table(torch.tensor([3, 4])) * 0).sum().backward()
optimizer.step()
assert table.to_embedding().weight.tolist()[3:] == [[4.5, 5.5], [8, 9]]
print("all is as released")
