"""A Python process's start, interruption and exit."""

import re
import signal
import sys
import textwrap

import pytest
from harness import BUILD, run, succeed
from pythons import SUITES, VARIABLES, launch, plain_python, python_with
from ranks import Job

# A shell that starts the tests in the background has them ignore SIGINT.
PREAMBLE = """import os, signal, sys, threading
import numpy as np
import roundel
signal.signal(signal.SIGINT, signal.default_int_handler)
"""


def program(code, tensorflow=False):
    python = [python_with("newest")] if tensorflow else plain_python()
    imports = "import tensorflow as tf\nimport roundel.tensorflow as hvd\n" if tensorflow else ""
    return [*python, "-u", "-c", PREAMBLE + imports + textwrap.dedent(code)]


def job(code, size=3, tensorflow=False):
    return Job(size, *program(code, tensorflow), **VARIABLES)


def test_importing_it_imports_no_framework_and_alone_it_is_a_job_of_one():
    code = """
        roundel.init()
        frameworks = {"tensorflow", "keras", "torch"} & set(sys.modules)
        print(roundel.size(), roundel.allreduce(2.5), frameworks)
    """
    assert succeed(*program(code), **VARIABLES) == "1 2.5 set()\n"


@pytest.mark.parametrize("call", ["rank()", "allreduce(1.0)", "add_process_set([0])", "counters()"])
def test_forgetting_init_is_a_value_error(call):
    errors = run(*program(f"roundel.{call}"), **VARIABLES).stderr
    assert re.search(r"ValueError: roundel: .*call init\(\) first", errors)


def test_it_can_start_again_after_a_shutdown():
    code = """
        pair = roundel.ProcessSet([0, 2])
        for _ in range(3):
            roundel.init(process_sets=[pair])
            roundel.init()
            print(pair.size(), roundel.allreduce(roundel.rank(), op=roundel.Sum))
            roundel.shutdown()
            assert not roundel.is_initialized() and pair.size() is None
    """
    assert launch(3, *program(code)).split("\n") == ["2 3"] * 3


@pytest.mark.parametrize("call", ["allreduce(np.ones(9), name='alone')", "add_process_set([0])"])
def test_ctrl_c_ends_a_wait_and_the_others_hear_of_the_exit(call):
    code = f"""
        roundel.init()
        try:
            print("waiting")
            roundel.{call} if roundel.rank() == 1 else roundel.barrier(name="never")
        except (KeyboardInterrupt, roundel.PeerLostError) as error:
            print(repr(error))
    """
    with job(code) as ranks:
        assert [each.read_line() for each in ranks.start_all()] == ["waiting"] * 3
        ranks.ranks[1].process.send_signal(signal.SIGINT)
        first, interrupted, last = ranks.finish()
    assert interrupted == "KeyboardInterrupt()"
    assert "PeerLostError" in first and "has shut down" in last


def test_ctrl_c_ends_init():
    code = """
        threading.Timer(0.3, os.kill, [os.getpid(), 2]).start()
        roundel.init()
    """
    with job(code) as ranks:
        alone = ranks.start(0)
        alone.finish(-signal.SIGINT)
        assert "KeyboardInterrupt" in alone.errors()


def test_a_program_exits_with_its_own_code_while_operations_are_pending():
    code = """
        roundel.init()
        held = roundel.allreduce_async(np.ones(1 << 20), name=f"mine {roundel.rank()}")
        def wait_in_vain():
            roundel.allgather(np.ones(5), name=f"never {os.getpid()}")
        threading.excepthook = lambda _: None
        threading.Thread(target=wait_in_vain, daemon=True).start()
        roundel.barrier()
        sys.exit(7)
    """
    with job(code) as ranks:
        ranks.start_all()
        assert ranks.finish(7) == [""] * 3


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "framework, environment",
    [
        ("numpy", None),
        pytest.param("the_backend", "torch-newest", marks=pytest.mark.full),
        pytest.param("torch", "torch-newest", marks=pytest.mark.full),
        pytest.param("tensorflow", "newest", marks=pytest.mark.full),
    ],
)
def test_daemon_threads_in_collectives_have_ended_before_python_does(framework, environment):
    python = python_with(environment) if environment else sys.executable
    ended = "reporting" if framework == "tensorflow" else "reporting retrying"
    with Job(3, python, SUITES / "exit_jobs.py", framework, **VARIABLES) as ranks:
        ranks.start_all()
        assert ranks.finish(7) == [ended] * 3


@pytest.mark.full
@pytest.mark.unsanitized
def test_a_rank_that_looks_on_hears_heartbeats_throughout_a_large_adasum():
    """Ranks that are all busy at once would not notice each other's silence."""
    code = """
        pair = roundel.ProcessSet([0, 1])
        roundel.init(process_sets=[pair])
        if pair.included():
            tensor = np.full(100 << 20, roundel.rank() + 1, np.float16)
            print(roundel.allreduce(tensor, op=roundel.Adasum, process_set=pair)[-1])
        roundel.barrier()
    """
    assert launch(3, *program(code), ROUNDEL_TIMEOUT="400ms") == "1.5"


@pytest.mark.unsanitized
def test_a_forked_child_that_exits_leaves_the_job_alone():
    code = """
        roundel.init()
        if os.fork() == 0:
            sys.exit(roundel.rank() + 10)
        print(os.waitstatus_to_exitcode(os.wait()[1]), roundel.allreduce(1, op=roundel.Sum))
    """
    assert launch(3, *program(code)) == "10 3"


@pytest.mark.unsanitized
def test_tensorflow_without_init_with_a_dead_rank_and_at_exit():
    code = """
        def complaint(call):
            try:
                call()
            except tf.errors.OpError as error:
                print(type(error).__name__, repr(error.message))

        complaint(lambda: hvd.allreduce(1.0, name="early"))
        hvd.init()
        if hvd.rank() == 2:
            os._exit(0)
        complaint(tf.function(lambda: hvd.allreduce(1.0, name="late")))
        hvd.shutdown()

        del os.environ["RANK"], os.environ["WORLD_SIZE"]
        hvd.init()
        step = tf.function(lambda: hvd.allreduce(tf.ones(100_000)))
        started = threading.Event()
        def work():
            while True:
                step()
                started.set()
        threading.excepthook = lambda _: None
        threading.Thread(target=work).start()
        started.wait()
        hvd.shutdown()
    """
    with job(code, tensorflow=True) as ranks:
        ranks.start_all()
        for output in ranks.finish()[:2]:
            early, late = output.split("\n")
            assert re.match(r'FailedPreconditionError.*call init\(\) first.*"early"', early)
            assert re.match(r'UnknownError.*"late".*rank 2', late)


@pytest.mark.unsanitized
@pytest.mark.skipif(not (BUILD / "lib" / "roundel" / "mpi.so").exists(), reason="there is no MPI")
def test_mpi4py_hands_in_its_communicators():
    code = """
        from mpi4py import MPI
        world = MPI.COMM_WORLD
        halves = world.Split(world.rank % 2)
        sums = []
        for options in {"comm": halves}, {"comm": [r for r in range(5) if r % 2 == world.rank % 2]}:
            roundel.init(**options)
            sums.append(int(roundel.allreduce(world.rank, op=roundel.Sum)))
            roundel.shutdown()

        half = roundel.ProcessSet(halves)
        roundel.init(world, [half])
        sums.append(int(roundel.allreduce(world.rank, op=roundel.Sum, process_set=half)))
        roundel.barrier()
        roundel.shutdown()
        everyones = world.gather(sums)
        if world.rank == 0:
            print(everyones)
    """
    python = [python_with("newest"), *program(code)[-3:]]
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader"]
    output = succeed(*mpirun, "--mca", "oob_tcp_if_include", "lo", "-np", 5, *python, **VARIABLES)
    assert output == f"{[[6 - rank % 2 * 2] * 3 for rank in range(5)]}\n"
