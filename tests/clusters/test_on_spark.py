"""Run by test_spark.py, on a Spark with five task slots."""

import contextlib
import os
import pickle
import signal
import sys
import threading
import time
from pathlib import Path

import functions
import pyspark
import pytest
import roundel as hvd
import roundel.spark
from functions import check_failure, check_job, full_text_of, reduce_and_describe
from roundel.spark import run

HOSTS = int(os.environ["TEST_HOST_COUNT"])
SLOTS = 5

needs_executors = pytest.mark.skipif(HOSTS == 1, reason="a local Spark has no executors")


@pytest.fixture(scope="module", autouse=True)
def context():
    settings = pyspark.SparkConf().setMaster(os.environ["TEST_SPARK_MASTER"]).setAppName("test")
    settings.set("spark.ui.enabled", "false").set("spark.ui.showConsoleProgress", "false")
    settings.set("spark.executorEnv.TORCHELASTIC_USE_AGENT_STORE", "True")
    settings.set("spark.executorEnv.ROUNDEL_STORE", "inherited")
    with pyspark.SparkContext(conf=settings) as context:
        yield context


@pytest.fixture(autouse=True)
def short_grace(monkeypatch):
    monkeypatch.setattr("roundel._clusters.spark_driver.GRACE_SECONDS", 8)


@pytest.fixture(autouse=True)
def no_executor_is_lost_by_accident(context, request):
    def executors():
        return set(
            context._jvm.scala.jdk.javaapi.CollectionConverters.asJava(scala.getExecutorIds())
        )

    scala = context._jsc.sc()
    before = executors() if HOSTS > 1 else set()
    yield
    assert not before or "executor_that_dies" in request.node.name or before <= executors()


def on_every_slot(context, function):
    tasks = context.parallelize(range(SLOTS), SLOTS).barrier()
    return tasks.mapPartitions(lambda _: [function()]).collect()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def test_results_come_in_rank_order_and_each_job_has_its_own_secret():
    first = run(reduce_and_describe, args=(3,), num_proc=SLOTS)
    check_job(first, SLOTS, 3)
    assert len({result["host"] for result in first}) == HOSTS

    second = run(reduce_and_describe, kwargs={"scale": 11})
    check_job(second, SLOTS, 11)
    assert len({result["variables"]["ROUNDEL_SECRET"] for result in first + second}) == 2


def test_options_reach_the_ranks_and_not_the_reused_workers(context, monkeypatch):
    monkeypatch.setenv("ROUNDEL_TRANSPORT", "tcp")
    monkeypatch.setenv("ROUNDEL_PORTS", "23000-23099")
    arguments = {"env": {"COLOUR": 5}, "nics": ["eth0"], "executable": sys.executable}
    results = run(reduce_and_describe, (2,), num_proc=3, start_timeout=77, **arguments)
    check_job(results, 3, 2)
    names = ["ROUNDEL_TRANSPORT", "ROUNDEL_IFACE", "ROUNDEL_START_TIMEOUT", "COLOUR"]
    for variables in (result["variables"] for result in results):
        assert [variables[name] for name in names] == ["tcp", "eth0", "77", "5"]
        assert 23000 <= int(variables["MASTER_PORT"]) <= 23099

    def leftovers():
        return {"RANK", "ROUNDEL_SECRET", "COLOUR"} & set(os.environ), hvd.is_initialized()

    assert on_every_slot(context, leftovers) == [(set(), False)] * SLOTS


def test_ranks_import_what_was_added_to_the_context(context, tmp_path):
    (tmp_path / "added.py").write_text("OFFSET = 40\n")
    context.addPyFile(str(tmp_path / "added.py"))
    results = run(lambda: __import__("added").OFFSET + int(os.environ["RANK"]), num_proc=3)
    assert results == [40, 41, 42]


@pytest.mark.parametrize("function, fault, kind, words", functions.FAILURES)
def test_the_first_cause_is_raised(function, fault, kind, words):
    with pytest.raises(kind) as caught:
        run(function, (fault,), num_proc=3)
    check_failure(caught.value, kind, words)


@pytest.mark.parametrize(
    "fault, kind", [(functions.raise_key_error, KeyError), (functions.die, hvd.RoundelError)]
)
def test_the_other_ranks_have_time_to_save(fault, kind, marks, monkeypatch):
    monkeypatch.undo()
    with pytest.raises(kind) as caught:
        run(functions.save_after_a_lost_peer, (marks, fault), num_proc=3)
    check_failure(caught.value, kind, "")
    assert sorted(each.name for each in marks.iterdir()) == ["checkpoint-0", "checkpoint-2"]


def test_no_rank_outlives_a_failure(context):
    def count_ranks():
        count = 0
        for process in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):
                count += b"_clusters.spark_rank" in Path("/proc", process, "cmdline").read_bytes()
        return count

    with pytest.raises(KeyError):
        run(functions.fail_beside_sleepers, (functions.raise_key_error,), num_proc=SLOTS)
    assert on_every_slot(context, count_ranks) == [0] * SLOTS


def test_a_class_that_was_sent_by_value_comes_back_as_itself_and_nothing_runs_twice(context):
    class LocalError(Exception):
        pass

    def fault():
        raise LocalError("only here")

    with pytest.raises(LocalError, match="only here"):
        run(functions.fail_beside_a_collective, (fault,), num_proc=3)
    jobs = context._jsc.sc().statusStore().jobsList(None)
    stage = context.statusTracker().getStageInfo(jobs.head().stageIds().head())
    assert (stage.numTasks, stage.currentAttemptId) == (3, 0)


def test_a_result_that_cannot_be_pickled_is_its_ranks_failure():
    with pytest.raises(pickle.PicklingError) as caught:
        run(functions.return_unpicklable, (None,), num_proc=3)
    check_failure(caught.value, pickle.PicklingError, "the result cannot be pickled")


def test_a_lost_peer_is_the_cause_if_that_rank_simply_returned():
    with pytest.raises(hvd.PeerLostError, match="rank 1"):
        run(functions.fail_beside_a_collective, (int,), num_proc=3)


def test_a_failure_to_reserve_the_port_names_the_option():
    with pytest.raises(ValueError, match='ROUNDEL_PORTS="9-1": expected') as caught:
        run(reduce_and_describe, (1,), num_proc=3, env={"ROUNDEL_PORTS": "9-1"})
    assert "rank 0 (node" in full_text_of(caught.value)


def test_too_few_slots_is_an_error_within_the_start_timeout():
    began = time.monotonic()
    with pytest.raises(TimeoutError, match="6 ranks need as many task slots, but Spark has 5"):
        run(reduce_and_describe, (1,), num_proc=SLOTS + 1, start_timeout=2)
    assert time.monotonic() - began < 10


def test_a_job_that_finds_the_slots_busy_gives_up_and_is_withdrawn(context):
    def occupy():
        context.setJobGroup("other", "holds a slot", interruptOnCancel=True)
        with pytest.raises(Exception, match="cancelled"):
            context.parallelize([functions.FOREVER], 1).foreach(time.sleep)

    tracker = context.statusTracker()
    other = pyspark.InheritableThread(occupy)
    other.start()
    wait_until(lambda: tracker.getJobIdsForGroup("other"))
    try:
        with pytest.raises(TimeoutError, match="did not have 5 task slots free at once within 2 s"):
            run(reduce_and_describe, (1,), num_proc=SLOTS, start_timeout=2)
        wait_until(
            lambda: list(tracker.getActiveJobsIds()) == list(tracker.getJobIdsForGroup("other"))
        )
    finally:
        context.cancelJobGroup("other")
    other.join()
    check_job(run(reduce_and_describe, (4,), num_proc=SLOTS), SLOTS, 4)


def test_the_start_timeout_does_not_limit_a_job_that_has_started():
    results = run(lambda: time.sleep(4) or os.environ["RANK"], num_proc=3, start_timeout=1)
    assert results == ["0", "1", "2"]


def test_arguments_without_meaning_get_one_warning():
    with pytest.warns(UserWarning, match="ignores use_mpi, stdout$") as warnings:
        assert run(int, num_proc=1, use_mpi=True, use_gloo=True, stdout=sys.stdout) == [0]
    assert sum("roundel" in str(each.message) for each in warnings) == 1


def test_bad_calls_are_refused_on_the_driver():
    with pytest.raises(ValueError, match="num_proc is 0"):
        run(int, num_proc=0)
    with pytest.raises(pickle.PicklingError, match="its arguments cannot be pickled"):
        run(id, (threading.Lock(),))
    with pytest.raises(ValueError, match="num_proc is 2, less than min_num_proc, 3"):
        roundel.spark.run_elastic(int, num_proc=2, min_np=3)


def test_a_worker_of_spark_that_dies_ends_the_job_and_another_can_follow():
    def kill_worker():
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(functions.FOREVER)

    with pytest.raises(hvd.RoundelError, match=r"(?s)Spark ended the job: .*exited unexpectedly"):
        run(functions.fail_beside_a_collective, (kill_worker,), num_proc=3)
    check_job(run(reduce_and_describe, (9,), num_proc=SLOTS), SLOTS, 9)


@needs_executors
def test_dynamic_allocation_is_refused(context, monkeypatch):
    settings = context.getConf().set("spark.dynamicAllocation.enabled", "true")
    monkeypatch.setattr(context, "getConf", lambda: settings)
    with pytest.raises(hvd.RoundelError, match=r"needs spark\.dynamicAllocation\.enabled=false"):
        run(int, num_proc=3)


@needs_executors
def test_an_executor_that_dies_ends_the_job_and_another_can_follow():
    def parent_of(process):
        return int(Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[1])

    def kill_executor():
        executor = parent_of(parent_of(os.getppid()))
        assert b"ExecutorBackend" in Path(f"/proc/{executor}/cmdline").read_bytes()
        os.kill(executor, signal.SIGKILL)
        time.sleep(functions.FOREVER)

    with pytest.raises(hvd.RoundelError, match=r"(?s)Spark ended the job: .*ExecutorLostFailure"):
        run(functions.fail_beside_a_collective, (kill_executor,), num_proc=SLOTS)
    check_job(run(reduce_and_describe, (8,), num_proc=SLOTS), SLOTS, 8)
