"""Run by test_spark.py, on a Spark with five task slots."""

import contextlib
import os
import signal
import time
from pathlib import Path

import pyspark
import pytest
import roundel as hvd
from elastic_cases import SLOTS, Cases, check_training, planned, train, wait_until
from functions import FOREVER
from roundel.spark import run_elastic


@contextlib.contextmanager
def started(more_settings):
    settings = pyspark.SparkConf().setMaster(os.environ["TEST_SPARK_MASTER"]).setAppName("test")
    settings.set("spark.ui.enabled", "false").set("spark.ui.showConsoleProgress", "false")
    settings.set("spark.executorEnv.ROUNDEL_STORE", "inherited").setAll(more_settings.items())
    with pyspark.SparkContext(conf=settings) as context:
        wait_until(lambda: context.defaultParallelism == SLOTS)
        yield context


def count_ranks(_):
    count = 0
    for process in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            count += b"_clusters.spark_rank" in Path("/proc", process, "cmdline").read_bytes()
    return [count]


def parent_of(process):
    return int(Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[1])


@pytest.fixture(scope="class")
def context():
    with started({}) as context:
        yield context


class TestOnSpark(Cases):
    @pytest.fixture
    def run(self, context):
        def run(function, least, most, timeout=120, **limits):
            shape = {"min_num_proc": least, "num_proc": most, "start_timeout": timeout}
            return run_elastic(function, **shape, **limits)

        yield run
        wait_until(lambda: not context.statusTracker().getActiveJobsIds())
        every_slot = context.parallelize(range(SLOTS), SLOTS).barrier()
        counts = every_slot.mapPartitions(count_ranks).collect()
        assert counts == [0] * SLOTS

    def test_the_job_grows_when_another_gives_up_its_slots(self, context, marks):
        def occupy(number):
            (marks / f"busy {number}").touch()
            wait_until((marks / "formed").exists)

        def function():
            hvd.init()
            (marks / "formed").touch()
            return train(SLOTS)

        other = pyspark.InheritableThread(lambda: context.parallelize([0, 1], 2).foreach(occupy))
        other.start()
        wait_until(lambda: len(list(marks.glob("busy *"))) == 2)
        results = run_elastic(function, num_proc=3, max_num_proc=SLOTS)
        other.join()
        check_training(results, SLOTS, faults=0)
        assert results[0]["sizes"][0] == 3

    def test_a_retry_after_the_death_of_a_python_worker_founds_no_second_job(self, run):
        def kill_worker():
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(FOREVER)

        check_training(run(planned(3, (0, kill_worker)), 2, 3), 3, faults=1)

    def test_the_job_outlives_an_executor(self, run):
        def kill_executor():
            executor = parent_of(parent_of(os.getppid()))
            assert b"ExecutorBackend" in Path(f"/proc/{executor}/cmdline").read_bytes()
            os.kill(executor, signal.SIGKILL)
            time.sleep(FOREVER)

        check_training(run(planned(SLOTS, (0, kill_executor)), 2, SLOTS), SLOTS, faults=1)


def test_a_speculative_attempt_never_calls_the_function(marks):
    def function():
        (marks / f"called {os.environ['RANK']} {os.getpid()}").touch()
        wait_until((marks / "speculated").exists)
        return train(2)

    def note_speculation():
        tracker, store = context.statusTracker(), context._jsc.sc().statusStore()
        wait_until(lambda: any(store.taskCount(s, 0) > 1 for s in tracker.getActiveStageIds()))
        wait_until(lambda: len(list(marks.glob("called *"))) >= 2)
        # Spark does not show when the copy has reached the driver.
        time.sleep(5)
        (marks / "speculated").touch()

    eager = {"spark.speculation": "true", "spark.speculation.task.duration.threshold": "10s"}
    with started(eager) as context:
        watcher = pyspark.InheritableThread(note_speculation)
        watcher.start()
        check_training(run_elastic(function, num_proc=2, reset_limit=0), 2, faults=0)
        watcher.join()
    assert len(list(marks.glob("called *"))) == 2
