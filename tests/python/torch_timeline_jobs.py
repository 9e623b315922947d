"""PyTorch loops without marks, for tests/integration/trace/test_torch_marks.py.

The arguments are a folder and the names of loops. Each is recorded into NAME.json there. Those
whose names begin with "ddp" use only torch.distributed, and come first.
"""

import io
import os
import sys
import time
import warnings

import roundel.torch as hvd
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

STEPS = 7
# In seconds.
DELAY = 0.05


def rank():
    return int(os.environ["RANK"])


def batches(count=STEPS, delay=DELAY):
    generator = torch.Generator().manual_seed(rank())
    for _ in range(count):
        time.sleep(delay)
        yield torch.randn(4, 8, generator=generator)


class Rows(torch.utils.data.Dataset):
    def __init__(self, count, delay):
        self.rows, self.delay = list(batches(count, 0)), delay
        self.transform = nn.Linear(8, 8).requires_grad_(False)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        row = self.transform(self.rows[index])
        time.sleep(self.delay)
        return row


def loader(count=STEPS, delay=DELAY):
    return DataLoader(Rows(count, delay), batch_size=None)


class Pause(nn.Module):
    """Stands for compute."""

    def __init__(self, forward=0.0, backward=0.0):
        super().__init__()
        self.delays = forward, backward

    def forward(self, rows):
        time.sleep(self.delays[0])
        rows = rows.clone()
        if rows.requires_grad:
            rows.register_hook(lambda _: time.sleep(self.delays[1]))
        return rows


def network(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), *middle, nn.Linear(16, 1))


def sgd(model):
    return torch.optim.SGD(model.parameters(), 0.01)


def distributed(model, **options):
    return hvd.DistributedOptimizer(sgd(model), **options)


def train(model, optimizers, data, passes=1, after_step=lambda: None):
    for number, rows in enumerate(data, 1):
        model(rows).square().mean().backward()
        if number % passes == 0:
            for each in optimizers:
                each.step()
                each.zero_grad()
            after_step()


def validate(model, data):
    model.eval()
    for rows in data:
        with torch.no_grad():
            model(rows)
    model.train()


def ddp_generator():
    model = DistributedDataParallel(network())
    train(model, [sgd(model)], batches())


def ddp_late_rank_2():
    model = DistributedDataParallel(network(Pause(2 * DELAY * (rank() == 2))))
    train(model, [sgd(model)], loader(delay=0))


def ddp_overlap():
    """Rank 1 is late with its first bucket, and all ranks are busy until it has caught up."""
    late = rank() == 1
    # The first bucket is full at a megabyte.
    wide = nn.Linear(16, 20_000), nn.Linear(20_000, 16)
    middle = Pause(0, DELAY * (2 - late)), *wide, Pause(0, DELAY * late)
    model = DistributedDataParallel(network(*middle))
    train(model, [sgd(model)], batches(delay=0))


def generator():
    model = network()
    optimizer = distributed(model)
    hvd.broadcast_parameters(model.state_dict(), 0)
    train(model, [optimizer], batches())


def data_loader():
    model = network()
    train(model, [distributed(model)], loader())


def accumulation_from_a_generator():
    model = network()
    train(model, [distributed(model, backward_passes_per_step=2)], batches(8, DELAY / 2), 2)


def accumulation_from_a_loader():
    model = network()
    train(model, [distributed(model, backward_passes_per_step=2)], loader(8, DELAY / 2), 2)


def two_optimizers():
    model = network()
    train(model, [distributed(model[0]), distributed(model[1])], batches())


def without_modules():
    weights = torch.ones(8, requires_grad=True)
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD([weights], 0.01))
    train(lambda rows: rows @ weights, [optimizer], loader())


def frozen_model_first():
    teacher, model = network(Pause(DELAY)).eval(), network()
    optimizer = distributed(model)
    for rows in loader(delay=0):
        with torch.no_grad():
            wanted = teacher(rows)
        (model(rows) - wanted).square().mean().backward()
        optimizer.step()


def epochs(source):
    model = network()
    optimizer = distributed(model)
    for _ in range(3):
        train(model, [optimizer], source(2, 0))
        validate(model, source(3, DELAY))


def validation_from_a_loader():
    epochs(loader)


def validation_from_a_generator():
    epochs(batches)


def checkpoints_on_rank_0():
    class SlowFile(io.BytesIO):
        def flush(self):
            time.sleep(2 * DELAY)

    def save():
        if rank() == 0:
            torch.save(model.state_dict(), SlowFile())

    model = network()
    train(model, [distributed(model)], batches(delay=0), after_step=save)


def own_input():
    model = network()
    train(model, [distributed(model)], hvd.timed_input(loader()))


def own_steps():
    model = network()
    optimizer = distributed(model)
    for rows in loader():
        with hvd.step("own"):
            train(model, [optimizer], [rows, rows])


def compiled():
    graphs = []

    def count_graphs(graph, _):
        graphs.append(graph)
        return graph.forward

    model = torch.compile(network(), backend=count_graphs, fullgraph=True)
    optimizer = distributed(model)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*global hooks")
        train(model, [optimizer], batches(), after_step=lambda: validate(model, []))
        validate(model, batches(2, 0))
    assert len(graphs) == 2


def queued_kernels():
    """For the double of CUDA. Each step leaves work on the stream, and the loop waits for it."""
    import cpu_kernels  # noqa: F401
    from gpu_streams import delay, own_device

    torch.cuda.set_device(own_device())
    model = network().cuda()
    optimizer = distributed(model)
    optimizer.register_step_post_hook(lambda *_: delay(DELAY))
    rows = (each.cuda() for each in batches(delay=0))
    train(model, [optimizer], rows, after_step=torch.cuda.synchronize)


def hugging_face():
    import transformers

    class Texts(Rows):
        def __getitem__(self, index):
            time.sleep(self.delay)
            tokens = torch.randint(50, (8,), generator=torch.Generator().manual_seed(index))
            return {"input_ids": tokens, "labels": tokens}

    torch.manual_seed(0)
    shape = {"vocab_size": 50, "n_positions": 8, "n_embd": 8, "n_layer": 1, "n_head": 1}
    settings = transformers.TrainingArguments(
        os.path.join(sys.argv[1], "trainer"),
        use_cpu=True,
        per_device_train_batch_size=1,
        per_device_eval_batch_size=1,
        gradient_accumulation_steps=2,
        num_train_epochs=2,
        eval_strategy="epoch",
        save_strategy="epoch",
        report_to="none",
        disable_tqdm=True,
    )
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**shape))
    data = {"train_dataset": Texts(3 * 2 * 8, DELAY), "eval_dataset": Texts(3 * 4, DELAY)}
    trainer = transformers.Trainer(model, settings, **data)
    trainer.train()
    assert isinstance(trainer.model_wrapped, DistributedDataParallel)


def lightning():
    import lightning

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = network()

        def training_step(self, rows):
            return self.network(rows).square().mean()

        validation_step = training_step

        def configure_optimizers(self):
            return sgd(self)

    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=3,
        strategy=lightning.pytorch.strategies.DDPStrategy(process_group_backend="roundel"),
        max_epochs=2,
        default_root_dir=sys.argv[1],
        enable_progress_bar=False,
        logger=False,
    )
    trainer.fit(Task(), loader(3 * 8), loader(3 * 4))


def assert_that_nothing_is_wrapped_without_a_timeline():
    def watched():
        return torch.save, torch.autograd.backward, DataLoader.__iter__, nn.Module.state_dict

    before, model = watched(), network()
    train(model, [sgd(model)], loader(2, 0))
    assert watched() == before and not nn.modules.module._global_forward_pre_hooks


def record(name, barrier):
    barrier()
    hvd.start_timeline(os.path.join(sys.argv[1], f"{name}.json"))
    barrier()
    globals()[name]()
    barrier()
    hvd.stop_timeline()
    barrier()
    # The marks end with the first step that has no timeline.
    model = network()
    train(model, [sgd(model)], batches(1, 0))
    assert not nn.modules.module._global_forward_pre_hooks


if __name__ == "__main__":
    dist.init_process_group("roundel")
    if "ROUNDEL_TIMELINE" in os.environ:
        globals()[sys.argv[2]]()
        sys.exit()
    assert_that_nothing_is_wrapped_without_a_timeline()
    for name in sys.argv[2:]:
        if not name.startswith("ddp"):
            hvd.init()
        record(name, hvd.barrier if hvd.is_initialized() else dist.barrier)
