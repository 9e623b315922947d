"""The guide's program for large models in PyTorch, as release 0.2 printed it, and then a check."""

import roundel.torch as hvd
import torch

bags = hvd.ShardedEmbedding(100_000, 16, mode="mean")
model = torch.nn.Sequential(bags, torch.nn.Linear(16, 32))
hvd.broadcast_parameters(model.state_dict(), root_rank=0)
optimizer = hvd.DistributedOptimizer(torch.optim.Adam(model.parameters()), shard_state=True)
for ids in torch.randint(100_000, (10, 64, 5)):  # This rank's batches
    optimizer.zero_grad()
    model(ids).square().mean().backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
hvd.save_checkpoint("torch-checkpoint", model=model, optimizer=optimizer)
plain = bags.to_embedding(root_rank=0)  # An EmbeddingBag on rank 0, and None elsewhere

assert (plain is not None) == (hvd.rank() == 0)
assert len({str(each) for each in hvd.allgather_object(model[1].weight.tolist())}) == 1
print("all is as released")
