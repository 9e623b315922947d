"""Run by test_engines.py: the elastic driver, with forked processes in place of an engine."""

import contextlib
import functools
import multiprocessing
import os
import pickle
import socket
import time

import cloudpickle
import pytest
import roundel as hvd
from elastic_cases import (
    SLOTS,
    Cases,
    check_training,
    fail_in_every_group,
    hold_back_newcomers,
    lose_one_of_three,
    planned,
    train,
    wait_until,
)
from functions import FOREVER, die, full_text_of, raise_key_error
from proxy import FROM_CALLER, TO_CALLER, flip
from roundel._clusters.elastic import cooldowns, limits
from roundel._clusters.elastic.driver import elastic_variables, run_job
from roundel._clusters.elastic.protocol import Departure
from roundel._clusters.failures import Failure

# Its processes start in milliseconds, and hold none of the driver's sockets.
FORK = multiprocessing.get_context("forkserver")
FORK.set_forkserver_preload(["cloudpickle", "pytest", "roundel._clusters.elastic.driver"])


def attempt(work, gpu, answer):
    os.environ["TEST_OWN_GPU"] = gpu
    answer.send(pickle.loads(work)([gpu], cloudpickle.dumps))
    time.sleep(FOREVER)


class Task:
    def __init__(self, engine, work):
        self.engine, self.work = engine, cloudpickle.dumps(work)
        self.gpu = self.process = self.answer = None

    def is_done(self):
        if self.process is None and self.engine.free_gpus():
            self.gpu = self.engine.free_gpus()[-1]
            self.answer, end = FORK.Pipe(duplex=False)
            self.process = FORK.Process(target=attempt, args=(self.work, self.gpu, end))
            with end:
                self.process.start()
        return self.process is not None and self.answer.poll()

    def ending(self):
        with contextlib.suppress(EOFError):
            return self.answer.recv()
        return Failure("a worker", "died")

    def cancel(self):
        self.engine.tasks.remove(self)
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.answer.close()


class Engine:
    driver_address = "127.0.0.1"

    def __init__(self):
        self.tasks = []
        self.count_slots = lambda: SLOTS

    def free_gpus(self):
        gpus = [f"GPU-{i}" for i in range(self.count_slots())]
        return [gpu for gpu in gpus if gpu not in {task.gpu for task in self.tasks}]

    def start(self, work):
        self.tasks.append(Task(self, work))
        return self.tasks[-1]


@pytest.fixture
def engine():
    engine = Engine()
    yield engine
    assert not engine.tasks and not multiprocessing.active_children()


@pytest.fixture
def run(engine, monkeypatch):
    def run(function, least, most, reset_limit=None, timeout=120, elastic_timeout=120):
        bounds = limits.Limits(least, least, most, reset_limit, (0, 0), timeout, elastic_timeout)
        return run_job(engine, bounds, elastic_variables(bounds, None, None), function)

    monkeypatch.setattr(cooldowns, "PAUSE_AFTER_LEAVING_SECONDS", 0.1)
    return run


class TestOnProcesses(Cases):
    pass


def test_the_job_grows_with_the_cluster_and_local_ranks_lead_to_own_gpus(run, engine, marks):
    def function():
        hvd.init()
        (marks / "formed").touch()
        return train(4, (1, die))

    engine.count_slots = lambda: 4 if (marks / "formed").exists() else 2
    results = run(function, 2, None)
    check_training(results, 4, faults=1)
    assert results[0]["sizes"][0] == 2
    for each in results:
        visible = each["variables"]["CUDA_VISIBLE_DEVICES"].split(",")
        assert visible[each["local"][1]] == each["variables"]["TEST_OWN_GPU"]


def test_a_worker_whose_report_was_altered_is_named_and_replaced(run, proxy, capfd):
    proxy.spoil(FROM_CALLER, 0, flip)
    check_training(run(planned(3), 3, 3), 3, faults=0)
    assert "lost the worker at 127.0.0.1: a record from it is not" in capfd.readouterr().err
    captured = b"".join(record for records in proxy.captured for record in records)
    assert b"GPU-" not in captured and len(captured) > 1000


def test_a_worker_refuses_an_assignment_that_was_altered(run, proxy):
    proxy.spoil(TO_CALLER, 0, flip)
    with pytest.raises(hvd.RoundelError, match=r"lost the driver at .*: a record from it is not"):
        run(planned(3), 3, 3)


def test_too_few_workers_for_too_long_is_a_timeout_that_names_the_loss(run, marks):
    function = functools.partial(hold_back_newcomers, marks, planned(3, (1, die)))
    with pytest.raises(TimeoutError, match=r"needs 3 workers, .* for 1 s, and has 2") as caught:
        run(function, 3, 3, elastic_timeout=1)
    assert f"rank 1 ({socket.gethostname()}) died" in full_text_of(caught.value)


def test_one_failure_more_than_the_reset_limit_ends_the_job(run):
    with pytest.raises(hvd.RoundelError, match=r"rank 2 .* more failures than reset_limit=1"):
        run(planned(3, (0, die), (2, die)), 2, 3, reset_limit=1)


def test_a_job_whose_workers_all_die_is_not_founded_again(run):
    with pytest.raises(hvd.RoundelError, match="no worker that has the job's state is left: rank"):
        run(functools.partial(fail_in_every_group, None, die), 2, 3)


def test_an_exception_before_the_first_group_is_not_retried(run, marks):
    def function():
        if os.environ["RANK"] == "1":
            (marks / str(os.getpid())).touch()
            raise_key_error()
        hvd.init()

    with pytest.raises(KeyError):
        run(function, 3, 3)
    assert len(list(marks.iterdir())) == 1


def test_workers_that_always_die_at_the_start_end_the_job(run):
    with pytest.raises(hvd.RoundelError, match=r"\) died"):
        run(die, 3, 3)


def test_newcomers_that_fail_end_the_job_only_if_it_needs_them(run, marks):
    def function():
        if os.environ["ROUNDEL_JOIN_HOSTS"]:
            (marks / str(os.getpid())).touch()
            raise_key_error()
        result = lose_one_of_three()
        wait_until(lambda: len(list(marks.iterdir())) > 3)
        return result

    assert run(function, 2, 3) == [[0, 2], [1, 2]]
    with pytest.raises(KeyError):
        run(function, 3, 3)


@pytest.mark.parametrize(
    "fault, kind, words",
    [(raise_key_error, KeyError, "no such shard"), (die, hvd.RoundelError, "as the job ended")],
)
def test_a_failure_of_rank_0_after_the_training_is_the_jobs(run, fault, kind, words):
    def function():
        if train(3)["place"][0] == 0:
            fault()

    with pytest.raises(kind, match=words):
        run(function, 2, 3)


def test_a_second_attempt_at_a_task_gets_no_place_and_outlasts_the_first(run, engine, marks):
    def two_attempts(work, gpus, dumps):
        if os.fork() == 0:
            wait_until((marks / "formed").exists)
            (marks / f"second {os.getpid()}").touch()
            if work(gpus, dumps) is Departure.UNASSIGNED:
                (marks / f"refused {os.getpid()}").touch()
            os._exit(0)
        return work(gpus, dumps)

    def function():
        (marks / f"called {os.getpid()}").touch()
        hvd.init()
        (marks / "formed").touch()
        wait_until(lambda: count("second") == 3)
        return train(3, before_end=lambda: count("refused"))

    def count(word):
        return len(list(marks.glob(f"{word} *")))

    start = engine.start
    engine.start = lambda work: start(functools.partial(two_attempts, work))
    results = run(function, 3, 3)
    check_training(results, 3, faults=0)
    assert [each["before_end"] for each in results] == [0, 0, 0]
    wait_until(lambda: count("refused") == 3)
    assert count("called") == 3


def test_a_hosts_cooldown_doubles_up_to_the_limit_until_a_worker_has_lasted():
    table = cooldowns.Cooldowns(2, 10)
    waits = []
    for now, age in [(0, 1), (1, 1), (100, 1), (200, 1), (300, 1), (400, 61), (500, 1)]:
        table.note_failure("a", age, now)
        waits.append(table.remaining("a", now))
    assert waits == [2, 1, 4, 8, 10, 2, 4]
    assert table.remaining("b", 500) == 0


@pytest.mark.parametrize(
    "read, value, words",
    [
        (limits.read_cooldown_range, (5, 1), r"cooldown_range is \(5, 1\)"),
        (limits.read_cooldown_range, "12", "cooldown_range is '12'"),
        (limits.read_reset_limit, -1, "reset_limit is -1"),
        (limits.read_elastic_timeout, 0, "elastic_timeout is 0"),
        (limits.read_elastic_timeout, None, "HOROVOD_ELASTIC_TIMEOUT is soon"),
        (lambda most: limits.require_rising(most=most), 1025, "at most 1024"),
    ],
)
def test_bad_limits_are_named(read, value, words, monkeypatch):
    monkeypatch.setenv("HOROVOD_ELASTIC_TIMEOUT", "soon")
    with pytest.raises(ValueError, match=words):
        read(value)
