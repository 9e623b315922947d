"""Run by test_ray.py, on one node of three CPUs and GPUs and one of two."""

import contextlib
import os
import time

import functions
import numpy as np
import pytest
import ray
import roundel as hvd
from functions import check_failure, check_job, reduce_and_describe
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy
from roundel.ray import RayExecutor

CPUS = 5


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with ray.init():
        yield


@pytest.fixture(autouse=True)
def every_cpu_is_free_before_and_after(cluster):
    wait_until(lambda: ray.available_resources().get("CPU") == CPUS)
    yield
    wait_until(lambda: ray.available_resources().get("CPU") == CPUS)


@pytest.fixture(autouse=True)
def short_grace(monkeypatch):
    monkeypatch.setattr("roundel._clusters.ray_driver.GRACE_SECONDS", 8)


@contextlib.contextmanager
def started(*arguments, settings=None, **shape):
    executor = RayExecutor(settings or RayExecutor.create_settings(timeout_s=600), **shape)
    executor.start(*arguments)
    try:
        yield executor
    finally:
        executor.shutdown()


def test_results_come_in_rank_order_and_the_job_lasts_from_call_to_call():
    with started(num_workers=CPUS) as executor:
        first = executor.run(reduce_and_describe, args=[3])
        check_job(first, CPUS, 3)
        assert {result["host"] for result in first} == {"node0", "node1"}
        assert executor.run(hvd.rank) == list(range(CPUS))

        executor.run(hvd.shutdown)
        second = ray.get(executor.run_remote(reduce_and_describe, kwargs={"scale": 11}))
        check_job(second, CPUS, 11)
        assert [each["pid"] for each in first] == [each["pid"] for each in second]


def test_each_host_gets_as_many_workers_and_they_see_each_others_gpus():
    def devices():
        return [str(each) for each in ray.get_gpu_ids()], os.environ["CUDA_VISIBLE_DEVICES"]

    with started(num_hosts=2, num_workers_per_host=2, use_gpu=True) as executor:
        own, visible = zip(*executor.run(devices))
        results = executor.run(reduce_and_describe, [2])
    check_job(results, 4, 2)
    assert [result["place"][2:] for result in results] == [[0, 2], [1, 2]] * 2
    for rank in range(4):
        first = rank - rank % 2
        assert own[first] != own[first + 1]
        assert visible[rank].split(",") == own[first] + own[first + 1]


def test_options_reach_the_ranks(monkeypatch):
    monkeypatch.setenv("ROUNDEL_TRANSPORT", "tcp")
    monkeypatch.setenv("ROUNDEL_PORTS", "23000-23099")
    settings = RayExecutor.create_settings(timeout_s=77, nics={"eth0"})
    with started(None, None, None, {"COLOUR": 5}, settings=settings, num_workers=4) as executor:
        results = executor.run(reduce_and_describe, [2])
    check_job(results, 4, 2)
    names = ["ROUNDEL_TRANSPORT", "ROUNDEL_IFACE", "ROUNDEL_START_TIMEOUT", "COLOUR"]
    for variables in (result["variables"] for result in results):
        assert [variables[name] for name in names] == ["tcp", "eth0", "77", "5"]
        assert 23000 <= int(variables["MASTER_PORT"]) <= 23099


def test_executables_keep_their_state_until_a_failure_which_takes_another_start():
    class Trainer:
        def __init__(self, base, step):
            hvd.init()
            self.value, self.step = base + np.arange(3) * hvd.rank(), step

        def advance(self):
            self.value = hvd.allreduce(self.value, op=hvd.Sum) + self.step * hvd.rank()
            return self.value.tolist()

    expected = [[3 + 10 * rank, 6 + 10 * rank, 9 + 10 * rank] for rank in range(3)]
    with started(Trainer, [1], {"step": 10}, num_workers=3) as executor:
        assert executor.execute(Trainer.advance) == expected
        with pytest.raises(AttributeError):
            executor.execute_single(lambda trainer: trainer.missing)
        assert executor.execute_single(lambda trainer: trainer.value.tolist()) == expected[0]

        with pytest.raises(AttributeError):
            executor.execute(lambda trainer: trainer.missing)
        with pytest.raises(hvd.RoundelError, match=r"call start\(\) again"):
            executor.execute(Trainer.advance)
        executor.start(Trainer, [1, 10])
        assert executor.execute(Trainer.advance) == expected


def test_a_constructor_that_fails_on_one_rank_fails_start():
    executor = RayExecutor(RayExecutor.create_settings(timeout_s=600), num_workers=3)
    with pytest.raises(KeyError) as caught:
        executor.start(functions.fail_before_init, [functions.raise_key_error])
    check_failure(caught.value, KeyError, "no such shard")


@pytest.mark.parametrize(
    "function, fault, kind, words",
    [*functions.FAILURES, (functions.return_unpicklable, None, hvd.RoundelError, "pickle its")],
)
def test_the_first_cause_is_raised(function, fault, kind, words):
    with started(num_workers=4) as executor, pytest.raises(kind) as caught:
        executor.run(function, [fault])
    check_failure(caught.value, kind, words)


@pytest.mark.parametrize(
    "fault, kind", [(functions.raise_key_error, KeyError), (functions.die, hvd.RoundelError)]
)
def test_the_other_ranks_have_time_to_save(fault, kind, marks, monkeypatch):
    monkeypatch.undo()
    with started(num_workers=3) as executor, pytest.raises(kind) as caught:
        executor.run(functions.save_after_a_lost_peer, [marks, fault])
    check_failure(caught.value, kind, "")
    assert sorted(each.name for each in marks.iterdir()) == ["checkpoint-0", "checkpoint-2"]


def test_a_lost_peer_is_the_cause_if_that_rank_shut_down_and_never_answers():
    def leave():
        hvd.shutdown()
        time.sleep(functions.FOREVER)

    with started(num_workers=3) as executor, pytest.raises(hvd.PeerLostError, match="rank 1"):
        executor.run(functions.fail_beside_a_collective, [leave])


def test_a_new_job_follows_a_failure_and_every_reference_has_the_first_cause():
    with started(num_workers=3) as executor:
        first = executor.run(reduce_and_describe, [1])
        for each in executor.run_remote(
            functions.fail_beside_sleepers, [functions.raise_key_error]
        ):
            with pytest.raises(KeyError) as caught:
                ray.get(each)
            assert "roundel: rank 1 (node" in str(caught.value)
            assert "in raise_key_error" in str(caught.value)

        with pytest.raises(KeyError):
            executor.run(functions.fail_before_init, [functions.raise_key_error])
        second = executor.run(reduce_and_describe, [5])
    check_job(second, 3, 5)
    assert len({result["variables"]["ROUNDEL_SECRET"] for result in first + second}) == 2


def test_the_current_placement_group_is_used_and_left_alone():
    @ray.remote(num_cpus=0)
    def trial():
        with started(num_workers=4) as executor:
            return executor.run(reduce_and_describe, [6])

    # One CPU is left outside, which would not do for a group of the executor's own.
    group = ray.util.placement_group([{"CPU": 1}] * 4, strategy="SPREAD")
    inside = PlacementGroupSchedulingStrategy(group, placement_group_capture_child_tasks=True)
    check_job(ray.get(trial.options(scheduling_strategy=inside).remote()), 4, 6)
    assert ray.util.placement_group_table(group)["state"] == "CREATED"
    ray.util.remove_placement_group(group)


@pytest.mark.parametrize("shape", [{"num_workers": 3, "cpus_per_worker": 2}, {"num_hosts": 3}])
def test_too_few_resources_is_an_error_within_the_timeout(shape):
    executor = RayExecutor(RayExecutor.create_settings(placement_group_timeout_s=1), **shape)
    with pytest.raises(TimeoutError, match="did not start 3 of 3 workers within 1 s"):
        executor.start()
    wait_until(
        lambda: {g["state"] for g in ray.util.placement_group_table().values()} == {"REMOVED"}
    )


@pytest.mark.parametrize(
    "arguments, words",
    [
        ({}, "either num_workers or num_hosts"),
        ({"num_workers": 2, "num_hosts": 2}, "either num_workers or num_hosts"),
        ({"num_workers": 0}, "num_workers is 0"),
        ({"num_workers": 2, "gpus_per_worker": 1}, "needs use_gpu"),
        ({"num_workers": 2, "max_workers": 4}, "not elastic; leave out max_workers"),
        ({"num_workers": 2, "min_workers": 1}, "elastic, .* leave out num_workers"),
        ({"min_workers": 1, "override_discovery": False}, "leave out override_discovery"),
        ({"min_workers": 3, "max_workers": 2}, "max_workers is 2, less than min_workers, 3"),
        ({"min_workers": 1, "cpus_per_worker": 0}, "need max_workers"),
        ({"min_workers": 1}, r"call start\(\) first"),
        ({"num_workers": 2}, r"call start\(\) first"),
    ],
)
def test_bad_calls_are_refused(arguments, words):
    with pytest.raises(ValueError, match=words):
        RayExecutor(RayExecutor.create_settings(), **arguments).run(int)
