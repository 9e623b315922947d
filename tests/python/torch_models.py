"""A small model and its data, for comparing N ranks with one process."""

import torch
from roundel import rank, size
from samples import assert_close, assert_same_bits_everywhere

BATCH, WORDS = 4, 30


class Net(torch.nn.Module):
    def __init__(self, seed=0, sparse=False):
        super().__init__()
        torch.manual_seed(seed)
        self.table = torch.nn.Embedding(WORDS, 3, sparse=sparse)
        self.hidden = torch.nn.Linear(15, 8)
        self.last = torch.nn.Linear(8, 2)

    def forward(self, words):
        return self.last(self.hidden(self.table(words).flatten(1)).tanh())


def batches(steps):
    """Each is indexed by rank, and by place in the rank's batch."""
    random = torch.Generator().manual_seed(1)
    shape = (steps, size(), BATCH)
    words = torch.randint(WORDS, (*shape, 5), generator=random)
    return list(zip(words, torch.randn((*shape, 2), generator=random)))


def own_loss(model, batch):
    return ((model(batch[0][rank()]).float() - batch[1][rank()]) ** 2).mean()


def global_loss(model, batch):
    return ((model(batch[0].flatten(0, 1)).float() - batch[1].flatten(0, 1)) ** 2).mean()


def train(model, optimizer, loss, steps=4):
    for batch in batches(steps):
        optimizer.zero_grad()
        loss(model, batch).backward()
        optimizer.step()


def weights(model):
    return [each.detach().double().numpy() for each in model.parameters()]


def assert_matches(model, reference, tolerance=1e-5):
    for found, expected in zip(weights(model), weights(reference)):
        assert_close(found, expected, tolerance)
    moved = [abs(end - start).max() for end, start in zip(weights(reference), weights(Net()))]
    assert max(moved) > 10 * tolerance, "it has not trained"
    assert_same_bits_everywhere(weights(model))
