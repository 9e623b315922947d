"""Usage: ignite_job.py [RANKS]

Trains with Ignite's `horovod` backend. Given RANKS it starts them, and otherwise it is one of them.
Nothing here names Roundel.
"""

import sys

import ignite.distributed as idist
import torch
from ignite.engine import create_supervised_evaluator, create_supervised_trainer
from ignite.metrics import MeanSquaredError
from torch.nn.functional import mse_loss
from torch.utils.data import DataLoader, TensorDataset

SIZE, BATCH, EPOCHS = 3, 12, 2


def make_model(seed):
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(5, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    return model, torch.optim.SGD(model.parameters(), lr=0.05 * (seed + 1), momentum=0.9)


def train_alone(data):
    model, optimizer = make_model(0)
    for _ in range(EPOCHS):
        for inputs, targets in DataLoader(data, BATCH):
            optimizer.zero_grad()
            mse_loss(model(inputs), targets).backward()
            optimizer.step()
    return model


def check_training(rank):
    random = torch.Generator().manual_seed(1)
    inputs, targets = (torch.randn(4 * BATCH, width, generator=random) for width in (5, 1))
    data = TensorDataset(inputs, targets)

    # The weights and the learning rate differ by rank, until Ignite broadcasts them.
    model, optimizer = make_model(rank)
    model, optimizer = idist.auto_model(model), idist.auto_optim(optimizer)
    loader = idist.auto_dataloader(data, batch_size=BATCH, shuffle=False)
    assert torch.equal(next(iter(loader))[0], inputs[rank:BATCH:SIZE])
    create_supervised_trainer(model, optimizer, mse_loss).run(loader, EPOCHS)
    state = create_supervised_evaluator(model, {"error": MeanSquaredError()}).run(loader)

    alone = train_alone(data)
    torch.testing.assert_close(model.state_dict(), alone.state_dict())
    error = mse_loss(alone(inputs), targets).item()
    torch.testing.assert_close(state.metrics["error"], error, rtol=1e-5, atol=0)


def check_collectives(rank):
    rows = torch.tensor([[2.0, 7.0], [5.0, 1.0], [3.0, 4.0]])
    reductions = {"SUM": [10, 12], "MIN": [2, 1], "MAX": [5, 7], "PRODUCT": [30, 28]}
    for op, expected in reductions.items():
        assert idist.all_reduce(rows[rank].clone(), op).tolist() == expected
    assert idist.all_reduce(3.0 * rank, "AVERAGE") == 3
    assert torch.equal(idist.all_gather(rows[rank]), rows.flatten())
    assert idist.all_gather("x" * (rank + 1)) == ["x", "xx", "xxx"]
    assert idist.all_gather({"rank": rank}) == [{"rank": each} for each in range(SIZE)]
    assert torch.equal(idist.broadcast(rows[rank].clone(), src=2), rows[2])
    assert idist.broadcast("one" if rank == 1 else None, src=1, safe_mode=True) == "one"
    ends = idist.all_gather(rows[rank], group=idist.new_group([0, 2]))
    assert torch.equal(ends, rows[1] if rank == 1 else rows[::2].flatten())
    idist.barrier()


def main(local_rank):
    assert (idist.backend(), idist.get_world_size()) == ("horovod", SIZE)
    check_training(idist.get_rank())
    check_collectives(idist.get_rank())
    print(f"local rank {local_rank} agrees")


if __name__ == "__main__":
    ranks = int(sys.argv[1]) if sys.argv[1:] else None
    with idist.Parallel(backend="horovod", nproc_per_node=ranks) as parallel:
        parallel.run(main)
