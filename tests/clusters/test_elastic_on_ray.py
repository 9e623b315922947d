"""Run by test_ray.py, on one node of three CPUs and GPUs and one of two."""

import os
import signal
import subprocess
import threading
from pathlib import Path

import pytest
import ray
from elastic_cases import SLOTS, Cases, check_training, planned, train, wait_until
from functions import die
from roundel.ray import ElasticRayExecutor, RayExecutor


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with ray.init():
        yield


@pytest.fixture(autouse=True)
def every_cpu_is_free_before_and_after(cluster):
    wait_until(lambda: ray.available_resources().get("CPU") == SLOTS)
    yield
    wait_until(lambda: ray.available_resources().get("CPU") == SLOTS)


@pytest.fixture
def run():
    def run(function, least, most, timeout=120, **limits):
        shape = {"min_workers": least, "max_workers": most, "elastic_timeout": timeout}
        executor = RayExecutor(RayExecutor.create_settings(), **shape, **limits)
        executor.start()
        return executor.run(function)

    return run


class TestOnRay(Cases):
    pass


def test_a_newcomer_makes_its_own_executable_and_its_local_rank_leads_to_its_gpu():
    class Trainer:
        def __init__(self, stored, size):
            self.plan, self.size = ray.get(stored), size

        def train(self):
            return train(self.size, *self.plan, before_end=ray.get_gpu_ids)

    executor = RayExecutor(RayExecutor.create_settings(), min_workers=4, use_gpu=True)
    executor.start(Trainer, [ray.put([("node0", die)])], {"size": SLOTS}, {"COLOUR": 5})
    with pytest.raises(NotImplementedError, match="come and go"):
        executor.run_remote(int)
    results = executor.execute(Trainer.train)
    check_training(results, SLOTS, faults=1)
    for each in results:
        visible = each["variables"]["CUDA_VISIBLE_DEVICES"].split(",")
        assert [visible[each["local"][1]]] == [str(gpu) for gpu in each["before_end"]]
        assert each["variables"]["COLOUR"] == "5"


def test_the_job_outlives_a_node_and_grows_onto_a_new_one():
    """The cluster is not the same afterwards, so this comes last."""

    def kill_node():
        assert b"raylet" in Path(f"/proc/{os.getppid()}/cmdline").read_bytes()
        os.kill(os.getppid(), signal.SIGKILL)
        die()

    def add_node_after_the_loss():
        wait_until(lambda: not all(node["Alive"] for node in ray.nodes()))
        flags = ["--address", os.environ["RAY_ADDRESS"], "--object-store-memory", "100000000"]
        subprocess.run(["ray", "start", "--num-cpus", "2", *flags], check=True)

    executor = ElasticRayExecutor(ElasticRayExecutor.create_settings(min_np=2))
    executor.start()
    adding = threading.Thread(target=add_node_after_the_loss)
    adding.start()
    results = executor.run(planned(SLOTS, ("node1", kill_node)))
    adding.join()
    check_training(results, SLOTS, faults=1)
    assert {each["local"][0] for each in results} == {"node0"}
