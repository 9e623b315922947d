"""An elastic job on PyTorch. Rank 0 is killed within a step, and the job ends with the argument's
number of ranks."""

import signal
import sys

import roundel.torch as hvd
import torch
from elastic_jobs import await_ranks, report, signal_self

EXAMPLES, BATCH, PASSES = 61, 2, 2

hvd.init()
torch.manual_seed(hvd.rank())
data = torch.linspace(-1, 1, EXAMPLES * 4).reshape(EXAMPLES, 4)
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
optimizer = hvd.DistributedOptimizer(
    torch.optim.Adam(model.parameters(), 0.01), backward_passes_per_step=PASSES
)
scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
sampler = hvd.elastic.ElasticSampler(data)
state = hvd.elastic.TorchState(model, optimizer, scheduler=scheduler, sampler=sampler, seen=[])


@hvd.elastic.run
def train(state):
    print(f"from step {len(state.seen)}", flush=True)
    assert all(each.grad is None for each in model.parameters())
    for number, batch in enumerate(torch.utils.data.BatchSampler(sampler, BATCH, False)):
        if len(state.seen) == 5:
            await_ranks(state, int(sys.argv[1]))
        for _ in range(PASSES):
            if len(state.seen) == 3:
                signal_self(signal.SIGKILL, 0)
            model(data[batch]).square().mean().backward()
        state.seen.append(sorted(set(hvd.allgather(torch.tensor(batch)).tolist())))
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
        sampler.record_batch(number, BATCH)
        if len(state.seen) % 2 == 0:
            state.commit()


train(state)
steps = len(state.seen)
assert sorted(index for step in state.seen for index in step) == list(range(EXAMPLES))
assert [int(each["step"]) for each in optimizer.state.values()] == [steps] * 4
assert scheduler.last_epoch == steps
assert optimizer.param_groups[0]["lr"] == 0.01 / 2**steps
moments = [each["exp_avg"] for each in optimizer.state.values()]
report([*model.state_dict().values(), *moments], size=hvd.size())
