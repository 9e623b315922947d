"""Local steps with 8-bit changes in an elastic job. Rank 0 is killed between two outer steps."""

import signal
import sys

import roundel.torch as hvd
import torch
from elastic_jobs import await_ranks, report, signal_self

EVERY, ROUNDS = 4, 8

hvd.init()
torch.manual_seed(hvd.rank())
model = torch.nn.Linear(70, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.05)
local = hvd.LocalSteps(model, optimizer, EVERY, momentum=0.5, compression=hvd.Compression.int8)
state = hvd.elastic.TorchState(model, optimizer, local_steps=local, step=0)


def loss_on(x):
    return (model(x) - x.mean(1, keepdim=True)).square().mean()


@hvd.elastic.run
def train(state):
    print(f"from step {state.step}", flush=True)
    while state.step < EVERY * ROUNDS:
        if state.step == 2 * EVERY + 1:
            signal_self(signal.SIGKILL, 0)
        if state.step == 4 * EVERY:
            await_ranks(state, int(sys.argv[1]))
        optimizer.zero_grad()
        loss_on(torch.randn(64, 70)).backward()
        optimizer.step()
        state.step += 1
        if state.step % EVERY == 0:
            state.commit()


train(state)
assert loss_on(torch.randn(1000, 70)) < 0.02
report([*model.state_dict().values(), *local.state_dict()["velocities"]], size=hvd.size())
