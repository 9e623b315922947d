"""A job that loses all its ranks resumes from its state's folder."""

import json
import shutil
import signal
import zipfile

import pytest
from daemons import wait_until
from pythons import SUITES, VARIABLES, figures, plain_python, python_with
from ranks import Job

NOT_IN_THE_JOB = 75
ELASTIC = {"ROUNDEL_MIN_RANKS": 1}


def python_job(size, folder, *arguments, python=None, **variables):
    job = Job(size, "", **VARIABLES | {"TEST_FOLDER": folder} | variables)
    job.command = (*(python or plain_python()), *arguments)
    return job


def outcome(size, folder, *arguments, code=0, **keywords):
    with python_job(size, folder, *arguments, **keywords) as job:
        job.start_all()
        return job.finish(code), [rank.errors() for rank in job.ranks]


def train(size, folder, signal_name="none", framework="numpy", **keywords):
    """Gives the steps from which the ranks began."""
    code = {"none": 0, "SIGTERM": NOT_IN_THE_JOB, "SIGKILL": -signal.SIGKILL}[signal_name]
    program = SUITES / "persistent_jobs.py", framework, signal_name
    outputs, _ = outcome(size, folder, *program, code=code, **keywords)
    assert all(("done:" in each) == (code == 0) for each in outputs)
    return set(figures("from step", "\n".join(outputs)))


def complaints(folder):
    return outcome(3, folder, SUITES / "persistent_jobs.py", "numpy", "none", code=1)[1]


def snippet(size, folder, lines, **keywords):
    start = "import os, roundel, time; roundel.init(); folder = os.environ['TEST_FOLDER']\n"
    return outcome(size, folder, "-c", start + lines, **keywords)


@pytest.mark.parametrize("variables", [ELASTIC, {}], ids=["elastic", "fixed"])
def test_a_job_that_is_preempted_whole_loses_no_step(variables, tmp_path):
    assert train(3, tmp_path, "SIGTERM", **variables) == {0}
    assert train(2, tmp_path, **variables) == {6}
    assert len(list(tmp_path.iterdir())) == 2


def test_a_job_that_is_killed_whole_resumes_from_a_recent_commit(tmp_path):
    train(3, tmp_path, "SIGKILL", **ELASTIC)
    assert train(3, tmp_path, **ELASTIC) in ({4}, {5})
    assert train(3, tmp_path, **ELASTIC) == {9}


def test_the_latest_file_counts_whichever_rank_sees_it(tmp_path):
    train(3, tmp_path / "{rank}", "SIGTERM")
    shutil.rmtree(tmp_path / "0")
    assert train(3, tmp_path / "{rank}") == {6}


@pytest.mark.full
@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "framework, environment",
    [("torch", "torch-newest"), ("torch", "torch-oldest"), ("keras", "newest")],
)
def test_a_framework_resumes_with_its_optimizer(framework, environment, tmp_path):
    keywords = ELASTIC | {"framework": framework, "python": [python_with(environment)]}
    train(1, tmp_path, "SIGTERM", **keywords)
    assert train(3, tmp_path, **keywords) == {6}


def test_a_file_that_cannot_be_used_is_named_on_every_rank_and_kept(tmp_path):
    train(1, tmp_path, "SIGTERM")
    whole, latest = max(tmp_path.iterdir()).read_bytes(), tmp_path / "state-99.zip"
    at = whole.index(b"weights")
    for damaged in whole[:100], whole[:at] + b"W" + whole[at + 1 :]:
        latest.write_bytes(damaged)
        assert all(f"{latest}: it is damaged" in each for each in complaints(tmp_path))
        assert latest.read_bytes() == damaged

    with zipfile.ZipFile(latest, "w") as archive:
        archive.writestr("format.json", json.dumps({"version": 2}))
    assert all("version 2, which needs a later" in each for each in complaints(tmp_path))
    latest.unlink()
    assert train(1, tmp_path) == {6}


def test_the_file_of_another_program_is_refused(tmp_path):
    lines = (
        "s = roundel.elastic.ObjectState(epoch=1); s.persist(folder); roundel.elastic.run(id)(s)"
    )
    snippet(1, tmp_path, lines)
    assert all(
        "it has ['epoch'], and not ['odd', 'step', 'weights']" in e for e in complaints(tmp_path)
    )


def test_a_rank_that_does_not_persist_is_named(tmp_path):
    lines = """state = roundel.elastic.ObjectState()
if roundel.rank() == 0: state.persist(folder)
roundel.elastic.run(id)(state)"""
    assert all("not called on ranks 1, 2" in e for e in snippet(3, tmp_path, lines, code=1)[1])


def test_a_subclass_cannot_persist_only_a_part_of_itself(tmp_path):
    lines = """class Mine(roundel.elastic.ObjectState):
    def save(self): pass
Mine().persist(folder)"""
    assert "Mine has a save() of its own" in snippet(1, tmp_path, lines, code=1)[1][0]


def test_training_goes_on_while_a_write_blocks_and_after_one_fails(tmp_path):
    lines = """import threading
began, may_end = threading.Event(), threading.Event()
class Slow:
    def __deepcopy__(self, _): return self
    def __reduce__(self):
        began.set(); may_end.wait()
        raise OSError(28, "No space left on device")
state = roundel.elastic.ObjectState(slow=None)
state.persist(folder)
def train(state):
    state.slow = Slow(); state.commit(); began.wait()
    for _ in range(100): state.commit()
    print("trained"); may_end.set()
roundel.elastic.run(train)(state)"""
    (output,), (errors,) = snippet(1, tmp_path, lines, code=1)
    assert output == "trained"
    assert errors.startswith(f"roundel: cannot write the state to {tmp_path}: [Errno 28]")
    assert errors.splitlines()[-1].startswith("OSError: roundel: cannot write")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.full
def test_ranks_that_wait_for_newcomers_store_their_commit_and_leave_on_notice(tmp_path):
    lines = """import os, roundel
roundel.init()
state = roundel.elastic.ObjectState(step=0)
state.persist(os.environ["TEST_FOLDER"])
@roundel.elastic.run
def train(state):
    print("from step", state.step)
    while state.step < 50:
        state.step += 1
        state.commit()
    if roundel.rank() == 0 and "TEST_DIES" in os.environ: os._exit(1)
    roundel.barrier()
train(state)"""
    with python_job(3, tmp_path, "-c", lines, ROUNDEL_MIN_RANKS=3, TEST_DIES=1) as job:
        _, *survivors = job.start_all()
        wait_until(lambda: any("waits for more" in each.errors() for each in survivors), [])
        for each in survivors:
            each.process.terminate()
        for each in survivors:
            each.finish(NOT_IN_THE_JOB)
    assert outcome(3, tmp_path, "-c", lines)[0] == ["from step 50"] * 3


def test_a_write_keeps_nothing_of_the_state_and_takes_classes_that_a_sync_has_copied(tmp_path):
    lines = """import dataclasses, gc, pathlib, weakref, numpy as np
from roundel._elastic import files
gc.disable()
@dataclasses.dataclass
class Config: rate: float
saved = {"config": roundel.broadcast_object(Config(0.5)), "weights": np.arange(9.0)}
Config = dataclasses.make_dataclass("Config", ["rate"])
weights = weakref.ref(saved["weights"])
files.write(pathlib.Path(folder), 1, saved, files.Codec())
saved = files.read(files.latest(pathlib.Path(folder))[1], files.Codec())
print(weights(), saved["config"].rate)
weights = weakref.ref(saved.pop("weights"))
print(weights())"""
    assert snippet(1, tmp_path, lines)[0] == ["None 0.5\nNone"]


@pytest.mark.parametrize("variables", [ELASTIC, {}], ids=["elastic", "fixed"])
def test_no_rank_of_a_preempted_job_exits_before_the_state_is_on_disk(variables, tmp_path):
    lines = """import glob, multiprocessing, signal, threading
class Slow:
    def __reduce__(self):
        if threading.current_thread().name == "roundel-writer": time.sleep(0.5)
        return Slow, ()
state = roundel.elastic.ObjectState(slow=Slow())
state.persist(folder)
@roundel.elastic.run
def train(state):
    # A worker that took SIGTERM as a notice would never end.
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply(int); pool.apply_async(time.sleep, [600]); time.sleep(0.1)
    os.kill(os.getpid(), signal.SIGTERM)
    state.commit()
try:
    train(state)
finally:
    print(max(glob.glob(folder + "/state-*"), default=None))"""
    outputs, _ = snippet(3, tmp_path, lines, code=NOT_IN_THE_JOB, **variables)
    assert outputs == [str(max(tmp_path.iterdir()))] * 3


def test_a_fixed_job_stores_its_last_commit_when_rank_0_is_lost(tmp_path):
    lines = """state = roundel.elastic.ObjectState(step=0)
state.persist(folder)
@roundel.elastic.run
def train(state):
    print(state.step)
    while state.step < 50:
        state.step += 1
        state.commit()
    if roundel.rank() == 0: os._exit(1)
    roundel.barrier()
train(state)"""
    snippet(3, tmp_path, lines, code=1)
    assert snippet(3, tmp_path, lines, code=1)[0][1:] == ["50", "50"]
