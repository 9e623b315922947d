"""Shares out a data set among ranks whose number changes."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator, Sized

import torch.utils.data

from .._runtime.place import rank, size


class ElasticSampler(torch.utils.data.Sampler):  # type: ignore[misc]
    """Gives this rank its share of what is left of an epoch. It talks to no other rank.

    Put it in a TorchState, call record_batch() after a step, and set_epoch() after an epoch. Ranks
    take turns along one order, so that what is done is always the start of that order.
    """

    def __init__(self, dataset: Sized, shuffle: bool = True, seed: int = 0) -> None:
        self.dataset = dataset
        self.shuffle = shuffle
        self.seed = seed
        self.set_epoch(0)

    def set_epoch(self, epoch: int) -> None:
        """Starts on the whole data set again, in this epoch's order."""
        self.load_state_dict({"epoch": epoch, "processed_num": 0})

    def record_batch(self, batch_idx: int, batch_size: int) -> None:
        """Notes that every rank has used one more batch."""
        self.processed_num += batch_size * self.num_replicas

    def state_dict(self) -> dict[str, int]:
        """The epoch, and how many examples of it all ranks together have used."""
        return {"epoch": self.epoch, "processed_num": self.processed_num}

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        """Goes on from a state_dict(), which may come from a job of another size."""
        self.epoch: int = state_dict["epoch"]
        self.processed_num: int = state_dict["processed_num"]
        self.reset()

    def reset(self) -> None:
        """Shares out what is left among the ranks that there are now."""
        order = list(range(len(self.dataset)))
        if self.shuffle:
            random.Random(self.seed + self.epoch).shuffle(order)
        self.rank, self.num_replicas = rank(), size()
        self.remaining_indices = order[self.processed_num :]
        self.num_samples = -(-len(self.remaining_indices) // self.num_replicas)
        self.total_size = self.num_samples * self.num_replicas

    def __iter__(self) -> Iterator[int]:
        # All ranks need as many steps. The last turn is filled from itself, since an earlier index
        # may have been committed by then.
        last_turn = self.total_size - self.num_replicas
        left = self.remaining_indices
        filled = itertools.chain(left, itertools.cycle(left[last_turn:]))
        return itertools.islice(filled, self.rank, self.total_size, self.num_replicas)

    def __len__(self) -> int:
        return self.num_samples
