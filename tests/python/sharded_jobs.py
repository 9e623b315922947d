"""Whole jobs with a table and sharded state. Usage: sharded_jobs.py torch|keras JOB [ARGUMENT...]

A step's batch depends only on its number, so jobs of any size have to end with the same weights.
"""

import os
import signal
import sys

import numpy as np
import roundel
from elastic_jobs import await_ranks, signal_self

ROWS, WIDTH, BATCH = 211, 5, 12


def share_of_batch(step):
    random = np.random.default_rng(step)
    x, y = random.integers(ROWS, size=(BATCH, 4)), random.normal(size=(BATCH, 1))
    own = slice(roundel.rank(), None, roundel.size())
    return x[own], y[own].astype(np.float32)


class OnTorch:
    def __init__(self):
        import roundel.torch as hvd
        import torch

        hvd.init()
        torch.manual_seed(roundel.rank())
        self.hvd, self.torch, nn = hvd, torch, torch.nn
        layers = nn.Flatten(), nn.Linear(4 * WIDTH, 23), nn.Tanh(), nn.Linear(23, 1)
        self.model = nn.Sequential(hvd.ShardedEmbedding(ROWS, WIDTH), *layers)
        if not is_elastic():
            hvd.broadcast_parameters(self.model.state_dict(), 0)
        adam = torch.optim.Adam(self.model.parameters(), 0.01, eps=1e-3)
        self.optimizer = hvd.DistributedOptimizer(adam, shard_state=True)
        self.objects = {"model": self.model, "optimizer": self.optimizer}

    def state(self):
        return self.hvd.elastic.TorchState(self.model, self.optimizer, step=0)

    def train(self, step):
        x, y = map(self.torch.from_numpy, share_of_batch(step))
        self.optimizer.zero_grad()
        (self.model(x) - y).square().mean().backward()
        self.optimizer.step()

    def weights(self):
        every = [self.model[0].to_embedding().weight, *self.model[1:].parameters()]
        return [each.detach().numpy() for each in every]

    def save_and_load_alone(self):
        self.torch.save([each.state_dict() for each in self.objects.values()], "alone.pt")
        self.train(99)
        for each, state in zip(self.objects.values(), self.torch.load("alone.pt")):
            each.load_state_dict(state)


class OnKeras:
    def __init__(self):
        import keras
        import roundel.keras as hvd

        hvd.init()
        keras.utils.set_random_seed(roundel.rank())
        self.hvd, layers = hvd, keras.layers
        table = hvd.ShardedEmbedding(ROWS, WIDTH, "random_normal")
        dense = layers.Flatten(), layers.Dense(23, "tanh"), layers.Dense(1)
        self.model = keras.Sequential([keras.Input([4], dtype="int32"), table, *dense])
        adam = keras.optimizers.Adam(0.01, epsilon=1e-3)
        self.model.compile(hvd.DistributedOptimizer(adam, shard_state=True), "mse")
        self.objects = {"model": self.model}

    def state(self):
        return self.hvd.elastic.KerasState(self.model, step=0)

    def train(self, step):
        self.model.train_on_batch(*share_of_batch(step))

    def weights(self):
        return [*self.model.layers[0].to_embedding().get_weights(), *self.model.get_weights()[1:]]

    def save_and_load_alone(self):
        self.model.save("alone.keras")
        self.model = self.objects["model"] = self.hvd.load_model("alone.keras")
        self.hvd.DistributedOptimizer(self.model.optimizer, shard_state=True)


def is_elastic():
    return sys.argv[2] != "stretch"


def finish(job, path):
    weights = np.concatenate([each.ravel() for each in job.weights()])
    if roundel.rank() == 0:
        np.save(path, weights)
    print(f"done: size={roundel.size()}", flush=True)


def stretch(job, folder, last, path):
    """Goes on from the folder's checkpoint, if there is one."""
    first = job.hvd.load_checkpoint(folder, **job.objects)["step"] if os.path.exists(folder) else 0
    for step in range(first, int(last)):
        job.train(step)
        if roundel.size() == 1 and first > 0:
            job.save_and_load_alone()
    job.hvd.save_checkpoint(folder, **job.objects, step=int(last))
    finish(job, path)


def changes(job, last, path):
    """Of three ranks, one is asked to leave, another is killed, and two join."""
    state = job.state()
    state.persist("commits")

    @job.hvd.elastic.run
    def train(state):
        print(f"from step {state.step}", flush=True)
        while state.step < int(last):
            if state.step == 2:
                signal_self(signal.SIGTERM, 1)
            if state.step == 4:
                signal_self(signal.SIGKILL, 0, epoch=2)
            if state.step == 5:
                await_ranks(state, 3)
            job.train(state.step)
            state.step += 1
            state.commit()

    train(state)
    finish(job, path)


def without_checkpoints(job):
    job.hvd.elastic.run(lambda state: job.train(0))(job.state())


if __name__ == "__main__":
    framework, name, *arguments = sys.argv[1:]
    globals()[name]({"torch": OnTorch, "keras": OnKeras}[framework](), *arguments)
