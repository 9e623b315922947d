"""What the two PyTorch examples share: a network, its batches and its test."""

from collections.abc import Iterator
from typing import Any

import fashion_mnist
import torch

GLOBAL_BATCH = 240


def new_model() -> Any:
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(784, 64), torch.nn.Tanh(), torch.nn.Linear(64, 10))


def batches(rank: int, size: int) -> Iterator[tuple[Any, Any]]:
    """One epoch. Whatever the number of ranks, they share out the same global batches."""
    images, labels = map(torch.from_numpy, fashion_mnist.load("train"))
    order = torch.randperm(len(images), generator=torch.Generator().manual_seed(0))
    for batch in order.split(GLOBAL_BATCH):
        yield images[batch[rank::size]], labels[batch[rank::size]].long()


def report(model: Any) -> None:
    images, labels = map(torch.from_numpy, fashion_mnist.load("t10k"))
    with torch.no_grad():
        logits = model(images)
    loss = torch.nn.functional.cross_entropy(logits, labels.long())
    print(f"loss: {loss:.4f}, accuracy: {(logits.argmax(1) == labels).float().mean():.4f}")
