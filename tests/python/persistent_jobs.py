"""Jobs whose state persists in the working directory. The arguments are the framework, and the
signal that all ranks get at step 5, or "none". Each job checks itself against one process."""

import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import roundel
from elastic_jobs import report

STEPS, EXAMPLES, HARMED_STEP = 9, 6, 5
FOLDER = Path(os.environ.get("TEST_FOLDER", "state").format(rank=os.environ.get("RANK")))


def batch(step, rank=0, size=1):
    inputs = np.random.default_rng(step).normal(size=(EXAMPLES, 4)).astype(np.float32)
    return inputs[rank::size], inputs[rank::size, :1] * 3


def on_numpy(is_alone):
    weights, odd = np.zeros(4), [np.zeros((2, 3), ">i2").T, np.zeros(()), np.zeros((0, 2))]
    state = roundel.elastic.ObjectState(weights=weights, step=0, odd=[weights, *odd])

    def step(inputs, targets):
        gradient = inputs.T @ (inputs @ state.weights - targets[:, 0]) / len(inputs)
        state.weights -= 0.1 * (gradient if is_alone else roundel.allreduce(gradient))
        for each in state.odd[1:]:
            each += np.arange(each.size, dtype=each.dtype).reshape(each.shape) + 1

    return state, step, lambda: [state.weights, *state.odd]


def on_torch(is_alone):
    import roundel.torch as hvd
    import torch

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    optimizer = optimizer if is_alone else hvd.DistributedOptimizer(optimizer)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    odd = [torch.zeros(3, 2, dtype=torch.bfloat16).T, torch.zeros(4)[::2], torch.zeros(0, 2)]
    odd += [torch.tensor(0), torch.zeros(2, dtype=torch.complex64).conj(), torch.eye(2).to_sparse()]
    state = hvd.elastic.TorchState(model, optimizer, scheduler=scheduler, odd=odd, step=0)

    def step(inputs, targets):
        optimizer.zero_grad()
        (model(torch.tensor(inputs)) - torch.tensor(targets)).square().mean().backward()
        optimizer.step()
        scheduler.step()
        for each in state.odd[:-1]:
            each += torch.arange(each.numel()).reshape(each.shape) + 1

    def results():
        tensors = [*model.parameters(), *state.odd]
        return [each.detach().to_dense().to(torch.complex64).resolve_conj() for each in tensors]

    return state, step, results


def on_keras(is_alone):
    import keras
    import roundel.keras as hvd

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input([4]), keras.layers.Dense(8), keras.layers.Dense(1)])
    optimizer = keras.optimizers.Adam(0.01)
    model.compile(optimizer if is_alone else hvd.DistributedOptimizer(optimizer), "mse")
    return hvd.elastic.KerasState(model, step=0), model.train_on_batch, model.get_weights


def await_file(commit):
    while not any(int(each.stem[6:]) >= commit for each in FOLDER.glob("state-*.zip")):
        time.sleep(0.01)


def harm(name):
    if name == "SIGKILL":
        if roundel.rank() == 0:
            await_file(HARMED_STEP)
        roundel.barrier()
    os.kill(os.getpid(), getattr(signal, name))


def main(framework, signal_name):
    roundel.init()
    make = globals()[f"on_{framework}"]
    state, step, results = make(is_alone=False)
    state.persist(FOLDER)

    @roundel.elastic.run
    def train(state):
        print(f"from step {state.step}", flush=True)
        while state.step < STEPS:
            if state.step == HARMED_STEP and signal_name != "none":
                harm(signal_name)
            step(*batch(state.step, roundel.rank(), roundel.size()))
            state.step += 1
            # Only a planned leave can keep the step that follows the signal.
            state.commit() if state.step != HARMED_STEP + 1 else state.check_host_updates()

    train(state)
    _, step, expected = make(is_alone=True)
    for number in range(STEPS):
        step(*batch(number))
    for found, wanted in zip(results(), expected()):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-6)
    report(results(), size=roundel.size())


if __name__ == "__main__":
    main(*sys.argv[1:])
