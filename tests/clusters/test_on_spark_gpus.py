"""Run by test_spark.py, on two hosts whose workers offer pretend GPUs."""

import os

import pyspark
import pytest
from functions import check_job, reduce_and_describe
from roundel.spark import run

# The second worker offers 1 and 0, of the two that its CUDA_VISIBLE_DEVICES lists.
OFFERED = {"node0": {"2", "5", "7"}, "node1": {"GPU-a", "GPU-b"}}


@pytest.fixture(scope="module", autouse=True)
def context():
    settings = pyspark.SparkConf().setMaster(os.environ["TEST_SPARK_MASTER"]).setAppName("test")
    settings.set("spark.ui.enabled", "false").set("spark.ui.showConsoleProgress", "false")
    settings.set("spark.executor.memory", "480m").set("spark.executor.cores", "2")
    settings.set("spark.executor.resource.gpu.amount", "2")
    settings.set("spark.task.resource.gpu.amount", "1")
    with pyspark.SparkContext(conf=settings) as context:
        yield context


def visible_to(result):
    return result["variables"]["CUDA_VISIBLE_DEVICES"].split(",")


@pytest.mark.parametrize("size", [4, 3])
def test_the_local_rank_leads_to_a_gpu_that_spark_gave_to_the_job(size):
    results = run(reduce_and_describe, (3,), num_proc=size)
    check_job(results, size, 3)
    for result in results:
        assert len(visible_to(result)) == result["place"][3]
        assert set(visible_to(result)) <= OFFERED[result["host"]]
    assert len({visible_to(result)[result["place"][2]] for result in results}) == size


def test_the_callers_own_choice_stands():
    results = run(reduce_and_describe, (3,), num_proc=3, env={"CUDA_VISIBLE_DEVICES": "9"})
    assert [visible_to(result) for result in results] == [["9"]] * 3
