"""Whole programs for the backend. None imports Roundel, unless it has to."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

ROWS = torch.randn(48, 8, generator=torch.Generator().manual_seed(1))


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 8))


def loss_on(model, rows):
    return (model(rows) - rows.flip(1)).square().mean()


def report(model, **more):
    """Every rank prints which backend it had, and what it has learned."""
    state = [getattr(each, "full_tensor", each.detach)() for each in model.state_dict().values()]
    weights = torch.cat([each.flatten() for each in state]).tolist()
    backend = dist.group.WORLD.name() if dist.is_initialized() else None
    print(json.dumps({"backend": backend, "weights": weights, **more}), flush=True)


def step_on(model, optimizer, step):
    rank, size = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    optimizer.zero_grad()
    loss_on(model, ROWS.roll(5 * step, 0)[:12][rank::size]).backward()
    optimizer.step()


def sgd(model):
    return torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)


def train(model):
    optimizer = sgd(model)
    for step in range(12):
        step_on(model, optimizer, step)
    return model


def alone():
    report(train(network()))


def data_parallel(backend):
    assert "roundel.torch" not in sys.modules
    dist.init_process_group(backend or None)
    others = [dist.new_group(), dist.new_group(backend=backend or None)]
    assert {each.name() for each in others} == {dist.group.WORLD.name()}
    dist.monitored_barrier() if backend == "gloo" else dist.barrier()
    report(train(DistributedDataParallel(network())), asked=dist.get_backend())
    is_ours = dist.group.WORLD.name() == "roundel"
    dist.destroy_process_group()
    if is_ours:
        import pytest

        os.environ["ROUNDEL_SERVERS"] = "2"
        with pytest.raises(ValueError, match=r"ROUNDEL_SERVERS.* hvd\.init\(\) before"):
            dist.init_process_group(backend or None, store=dist.HashStore(), rank=0, world_size=1)


def hybrid(backend):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    dist.init_process_group(backend)
    mesh, model = init_device_mesh("cpu", (2, 2), mesh_dim_names=("copies", "shards")), network()
    for each in model[0], model[2], model:
        fully_shard(each, mesh=mesh)
    report(train(model))
    dist.destroy_process_group()


def elastic(folder, *deaths):
    """Each death is RANK:STEP, and happens once, in the middle of a backward pass."""
    import roundel.torch as hvd

    pauses, last = [], [time.monotonic()]

    def die_once(death):
        mark = Path(folder, death)
        if not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    @hvd.elastic.run_distributed
    def run(state):
        wrapped, pair = DistributedDataParallel(state.model), dist.new_group([0, 1])
        while state.step < 12:
            if (death := f"{dist.get_rank()}:{state.step}") in deaths:
                state.model[0].weight.register_hook(lambda _, death=death: die_once(death))
            step_on(wrapped, state.optimizer, state.step)
            if dist.get_rank() < 2:
                dist.barrier(pair)
            state.step += 1
            state.commit()
            pauses.append(time.monotonic() - last[0])
            last[0] = time.monotonic()
        report(state.model, size=dist.get_world_size(), longest_step=max(pauses[1:]))

    model = network()
    run(hvd.elastic.TorchState(model, sgd(model), step=0))


def accelerate():
    from accelerate import Accelerator

    accelerator, model = Accelerator(cpu=True), network()
    loader = torch.utils.data.DataLoader(ROWS, 4)
    wrapped, optimizer, loader = accelerator.prepare(model, sgd(model), loader)
    for rows in loader:
        optimizer.zero_grad()
        accelerator.backward(loss_on(wrapped, rows))
        optimizer.step()
    assert len(accelerator.gather_for_metrics(rows)) == 12
    report(model)


def trainer(folder):
    import transformers

    class Task(nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network()

        def forward(self, rows):
            return {"loss": loss_on(self.network, rows)}

    settings = transformers.TrainingArguments(
        folder, use_cpu=True, ddp_backend="gloo", per_device_train_batch_size=4, learning_rate=0.01,
        save_strategy="epoch", report_to="none", disable_tqdm=True,
    )  # fmt: skip
    model = Task()
    transformers.Trainer(model, settings, train_dataset=[{"rows": each} for each in ROWS]).train()
    report(model)


def lightning(folder, backend):
    import lightning

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = network()

        def training_step(self, rows):
            loss = loss_on(self.network, rows)
            self.log("loss", loss, sync_dist=True)
            return loss

        def configure_optimizers(self):
            return sgd(self)

        def on_train_end(self):
            report(self)

    strategy = lightning.pytorch.strategies.DDPStrategy(process_group_backend=backend)
    lightning.Trainer(
        accelerator="cpu", devices=3, strategy=strategy, max_epochs=2, default_root_dir=folder,
        enable_progress_bar=False, logger=False,
    ).fit(Task(), torch.utils.data.DataLoader(ROWS, 4))  # fmt: skip


globals()[sys.argv[1]](*sys.argv[2:])
