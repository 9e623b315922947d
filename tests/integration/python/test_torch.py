"""Runs the PyTorch suites of tests/python on three ranks, and whole programs."""

import re

import pytest
from harness import ROUNDEL, run, succeed
from pythons import EXAMPLES, VARIABLES, figures, launch, python_with, run_suites
from ranks import run_job

pytestmark = pytest.mark.unsanitized
each_torch = pytest.mark.parametrize(
    "torch", ["torch-newest", pytest.param("torch-oldest", marks=pytest.mark.full)]
)


@pytest.mark.long
@each_torch
def test_the_suites(torch):
    keras = " or (keras_on_torch and not slow_keras)" * (torch == "torch-newest")
    run_suites([python_with(torch)], "torch" + keras, KERAS_BACKEND="torch")


@pytest.mark.full
def test_the_rest_of_keras():
    markers = "keras_on_torch and slow_keras"
    run_suites([python_with("torch-newest")], markers, KERAS_BACKEND="torch")


def torchrun(python, size):
    return [python, "-m", "torch.distributed.run", "--nproc-per-node", size, "--standalone"]


@each_torch
@pytest.mark.full
def test_the_examples_learn_what_one_process_does_with_the_global_batch(torch, tmp_path):
    python, variables = python_with(torch), VARIABLES | {"HOME": tmp_path}
    horovod, ddp = EXAMPLES / "torch_optimizer.py", EXAMPLES / "torch_ddp.py"
    alone = succeed(python, horovod, **variables)
    assert figures("accuracy", alone)[0] > 0.79
    for output in (
        launch(3, python, horovod),
        launch(3, python, ddp),
        succeed(*torchrun(python, 3), ddp, **variables),
    ):
        assert figures("loss", output) == pytest.approx(figures("loss", alone), abs=1e-3)


START = """import os, torch, torch.distributed as dist, roundel.torch as hvd
dist.init_process_group("roundel")
rank, tensor = dist.get_rank(), torch.ones(1)
"""


@each_torch
def test_a_rank_may_finish_while_others_still_talk(torch):
    program = """hvd.init()
hvd.allreduce_(tensor, op=hvd.Sum)
if rank == 1:
    import time; time.sleep(0.3)
    dist.send(2 * tensor, 2)
if rank == 2:
    dist.recv(tensor, 1)
print(tensor.item())"""
    outputs = run_job(3, python_with(torch), "-c", START + program, **VARIABLES)
    assert [each.split()[-1] for each in outputs] == ["3.0", "3.0", "6.0"]


@pytest.mark.parametrize(
    "leaving, waiting, words",
    [
        ("exit()", "dist.all_reduce(tensor)", "a rank that exits"),
        ("dist.destroy_process_group()", "dist.all_reduce(tensor)", "destroys the group"),
        ("os._exit(0)", "dist.recv(tensor)", "rank 1"),
    ],
)
def test_a_rank_that_leaves_early_is_named(leaving, waiting, words):
    program = f"{START}dist.barrier(dist.new_group())\n{leaving} if rank == 1 else {waiting}"
    command = [ROUNDEL, "run", "-np", 3, python_with("torch-newest"), "-c", program]
    result = run(*command, **VARIABLES)
    assert result.returncode == 1
    assert any("Error: roundel" in line and words in line for line in result.stderr.splitlines())


@pytest.mark.parametrize(
    "waiting",
    ["dist.recv(tensor, 1)", pytest.param("dist.send(tensor, 1)", marks=pytest.mark.full)],
)
def test_a_message_fails_without_a_timeout_if_its_peer_exits(waiting):
    program = f"""import sys
if rank == 1:
    sys.exit(1)
if rank == 2:
    dist.send(tensor, 0)
    sys.exit(1)
dist.recv(tensor, 2)
try:
    {waiting}
except hvd.PeerLostError as error:
    print(error)
    sys.exit(1)"""
    variables = VARIABLES | {"ROUNDEL_STALL_WARNING": 1000}
    outputs = run_job(3, python_with("torch-newest"), "-c", START + program, code=1, **variables)
    assert re.search(r"message 0.*rank 1 .*shut", outputs[0])


SPAWNING = """import sys, torch, torch.distributed as dist, roundel.torch
def work(rank):
    dist.init_process_group("roundel", f"file://{sys.argv[1]}", rank=rank, world_size=2)
    dist.barrier()
    if rank == 1:
        raise KeyError("the cause")
    dist.all_reduce(torch.ones(1))
if __name__ == "__main__":
    torch.multiprocessing.spawn(work, nprocs=2)
"""


@pytest.mark.full
def test_spawn_reports_the_rank_that_raised_first(tmp_path):
    (tmp_path / "program.py").write_text(SPAWNING)
    command = [python_with("torch-newest"), tmp_path / "program.py", tmp_path / "store"]
    assert "KeyError: 'the cause'" in run(*command, **VARIABLES).stderr
