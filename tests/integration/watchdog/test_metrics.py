"""`roundel status --prometheus`, against what each test has made the ranks do."""

import contextlib
import json
import os
import re
import shutil
import signal
import sys
import time

import pytest
from harness import ROUNDEL, SOURCE, run, succeed
from metrics import Scrape, scrape_until
from namespaces import SpreadJob, network
from pythons import VARIABLES, python_with
from ranks import HOST, Job
from status import ranks_of

pytestmark = pytest.mark.no_tsan

PAGE = (SOURCE / "docs/guide/monitoring.md").read_text()
SCRIPTED = "scenario", "scripted"
HOSTILE_HOST = r'a"} 1\n,b="\\'
HOSTILE_NAME = 'caf\u00e9"} 7 \\ #'


def tell(ranks, line):
    for rank in ranks:
        rank.process.stdin.write(f"{line}\n".encode())


def hear(ranks, answer="done"):
    assert [rank.read_line() for rank in ranks] == [answer] * len(ranks)


def do(ranks, *lines):
    for line in lines:
        tell(ranks, line)
        hear(ranks)


def start(job):
    hear(job.start_all())
    return job.ranks[0].process.pid


def freeze(rank):
    rank.process.send_signal(signal.SIGSTOP)
    os.waitpid(rank.process.pid, os.WUNTRACED)


def gains(before, after, name):
    return [new - old for old, new in zip(before.counts(name), after.counts(name), strict=True)]


def keep_waiting(job, late, line, *arguments, entry=(), stalls=0):
    """Holds one rank back until the others have waited for a second. Returns a scrape from then and
    one from the end, having checked that this rank alone is blamed, and for how long."""
    others = [rank for rank in job.ranks if rank is not job.ranks[late]]
    before = Scrape(*arguments, entry=entry)
    began = time.monotonic()
    tell(others, line)
    scrape_until(lambda now: len(now.ranks_in("blocked")) == len(others), *arguments, entry=entry)
    all_wait = time.monotonic()
    hung = scrape_until(
        lambda now: (
            len(now.by("rank", "pending_seconds")) == len(others)
            and now.counts("stalls", kind="late")[0] >= stalls
        ),
        *arguments,
        entry=entry,
    )
    released = time.monotonic()
    tell([job.ranks[late]], line)
    hear(job.ranks)
    ended = time.monotonic()

    after = Scrape(*arguments, entry=entry)
    waited = gains(before, after, "waited_for_seconds")
    assert released - all_wait <= waited.pop(late) <= ended - began
    assert waited == [0] * len(others)
    blocked = gains(before, after, "blocked_seconds")
    assert all(
        released - all_wait <= blocked[job.ranks.index(each)] <= ended - began for each in others
    )
    assert hung.ranks_in("running") == [late]
    return hung, after


def test_the_counters_are_what_the_ranks_did_and_the_json_has_the_same():
    with Job(3, *SCRIPTED, ROUNDEL_TRANSPORT="tcp") as job:
        process = start(job)
        do(job.ranks, "broadcast 1000000")
        first = Scrape(process)
        # Each commit belongs to the step before it, unless that has had one.
        do(job.ranks, "sum 5", "mark", "commit", "mark", "mark", "commit", "commit")
        do(job.ranks[1:2], "mark", "mark")
        second, ranks = Scrape(process), ranks_of(process)
        job.finish()

    assert first.counts("steps") == [0, 0, 0]
    assert sum(first.counts("sent_bytes")) == 2_000_000
    assert second.counts("steps") == [4, 5, 4]
    assert second.counts("operations") == [1 + 5 + 3] * 3
    assert second.counts("tensor_bytes") == [1_000_000 + 4 * sum(range(1000, 1005)) + 3] * 3
    assert second.counts("network_bytes") == second.counts("recoveries") == [0, 0, 0]
    assert (second.jobs, second.by("pid", "job_up")) == (1, {str(process): 1})
    for number, rank in enumerate(job.ranks):
        labels = {"worker": str(number), "rank": str(number), "host": HOST}
        assert second.by("pid", "worker_info", **labels) == {str(rank.process.pid): 1}

    assert [rank["worker"] for rank in ranks] == ["0", "1", "2"]
    for key in ranks[0]["counters"]:
        if key.endswith("_stalls"):
            expected = second.counts("stalls", kind=key.removesuffix("_stalls"))
        else:
            expected = second.counts("tensor_bytes" if key == "bytes" else key)
        assert [rank["counters"][key] for rank in ranks] == expected
    assert sorted(re.findall(r"(?m)^\| `(roundel_\w+)`", PAGE)) == sorted(second.types)


@pytest.mark.full
def test_a_late_rank_is_blamed_once_for_all_its_tensors_and_each_stall_counts_once():
    with Job(3, *SCRIPTED, ROUNDEL_STALL_WARNING=0.1) as job:
        process = start(job)
        for stalls, late in enumerate([1, 0], start=1):
            _, after = keep_waiting(job, late, "sum 20", process, stalls=stalls)
            assert after.counts("stalls", kind="late") == [stalls, 0, 0]
        job.finish()


@contextlib.contextmanager
def job_on_hostile_hosts():
    """Rank 0 hears of rank 2 only through rank 1."""
    with network(2) as hosts:
        rename = "import socket, sys; socket.sethostname(sys.argv[1])"
        succeed(*hosts[1].entry, sys.executable, "-c", rename, HOSTILE_HOST)
        with SpreadJob(hosts, [0, 1, 1], *SCRIPTED, ROUNDEL_STALL_WARNING=0.5) as job:
            start(job)
            yield job, hosts


def test_a_late_rank_on_another_host_is_blamed_for_a_stall_and_names_stay_text():
    with job_on_hostile_hosts() as (job, hosts):
        do(job.ranks, "broadcast 1000000")
        hung, after = keep_waiting(
            job, 2, f"barrier {HOSTILE_NAME}", entry=hosts[0].entry, stalls=1
        )
        process = job.ranks[0].process.pid
        described = ranks_of(process, entry=hosts[0].entry)[0]["last_operations"][0]
        job.finish()

    assert described.startswith('barrier "caf\u00e9') and "} 7 \\" in described
    assert list(hung.by("operation", "pending_seconds")) == [described]
    assert list(after.by("host", "steps_total")) == ["node0", HOSTILE_HOST]
    assert after.counts("network_bytes") == [1_000_000, 0, 0]
    assert after.counts("stalls", kind="late") == [1, 0, 0]


def test_a_host_may_have_several_jobs_or_none():
    with network(1) as hosts:
        none = Scrape(entry=hosts[0].entry)
        with (
            SpreadJob(hosts, [0] * 3, *SCRIPTED) as one,
            SpreadJob(hosts, [0] * 4, *SCRIPTED) as two,
        ):
            start(one)
            start(two)
            do(two.ranks, "commit")
            both = Scrape(entry=hosts[0].entry)
            listed = json.loads(succeed(*hosts[0].entry, ROUNDEL, "status", "--json"))["jobs"]

    assert none.samples == {("roundel_jobs", ()): 0} and none.types == both.types
    ids = {len(job["ranks"]): job["id"] for job in listed}
    assert (both.jobs, both.by("job_id", "job_ranks")) == (2, {ids[3]: 3, ids[4]: 4})
    assert both.counts("steps", job_id=ids[3]) == [0] * 3
    assert both.counts("steps", job_id=ids[4]) == [1] * 4


def test_a_survivor_keeps_its_series_when_rank_0_is_killed_and_a_newcomer_gets_its_own():
    with network(1) as hosts, SpreadJob(hosts, [0] * 3, *SCRIPTED, ROUNDEL_MIN_RANKS=2) as job:
        entry = hosts[0].entry
        start(job)
        do(job.ranks, "sum 3", "commit", "sum 3", "commit")
        before = Scrape(entry=entry)

        first, *survivors = job.ranks
        first.process.kill()
        tell(survivors, "sum 1")
        hear(survivors, "failed")
        scrape_until(lambda now: now.jobs == 0, entry=entry)
        do(survivors, "recover", "sum 3", "commit")
        after = Scrape(entry=entry)

        newcomer = job.start(0, ROUNDEL_JOIN_HOSTS=job.variables["MASTER_ADDR"])
        for _ in range(10_000):
            tell(survivors, "commit")
            if [rank.read_line() for rank in survivors] == ["failed"] * 2:
                break
            time.sleep(0.01)
        do(survivors, "recover")
        hear([newcomer])
        grown = Scrape(entry=entry)

    assert after.by("worker", "worker_info", rank="0") == {"1": 1}
    assert after.by("worker", "recoveries_total") == {"1": 1, "2": 1}
    assert after.counts("steps") == [3, 3] and after.counts("operations") == [12, 12]
    assert after.counts("tensor_bytes") == [3 * (4 * sum(range(1000, 1003)) + 1)] * 2
    for series, value in after.samples.items():
        if series[0].endswith("_total"):
            assert before.samples[series] <= value <= grown.samples[series], series
    assert grown.by("worker", "recoveries_total") == {"1": 2, "2": 2, "2@3": 0}


def test_it_does_not_go_with_json():
    result = run(ROUNDEL, "status", "--prometheus", "--json")
    assert result.returncode == 2 and "--json does not go with --prometheus" in result.stderr


@pytest.mark.full
def test_a_divergence_and_a_frozen_rank_count_and_a_frozen_rank_0_is_down():
    with Job(3, *SCRIPTED) as job:
        process = start(job)
        for number, rank in enumerate(job.ranks):
            tell([rank], f"barrier {number}")
        scrape_until(lambda now: now.counts("stalls", kind="diverged") == [1, 0, 0], process)
        freeze(job.ranks[1])
        frozen = scrape_until(lambda now: now.counts("stalls", kind="silent") == [1, 0], process)
        freeze(job.ranks[0])
        down = Scrape(process)

    assert frozen.ranks_in("silent") == [1]
    assert frozen.by("worker", "stalls_total", kind="diverged") == {"0": 1, "2": 0}
    (job_id,) = frozen.by("job_id", "job_up")
    assert down.by("job_id", "job_up") == {job_id: 0} and len(down.samples) == 2


@pytest.mark.full
def test_a_job_that_has_left_its_frozen_rank_0_behind_is_listed_once():
    variables = {"ROUNDEL_MIN_RANKS": 2, "ROUNDEL_TIMEOUT": 3}
    with network(1) as hosts, SpreadJob(hosts, [0] * 3, *SCRIPTED, **variables) as job:
        start(job)
        (job_id,) = Scrape(entry=hosts[0].entry).by("job_id", "job_up")
        first, *survivors = job.ranks
        freeze(first)
        tell(survivors, "commit")
        hear(survivors, "failed")
        do(survivors, "recover")
        after = Scrape(entry=hosts[0].entry)

    assert after.jobs == 1
    assert after.by("pid", "job_up", job_id=job_id) == {str(survivors[0].process.pid): 1}
    assert after.counts("stalls", kind="silent") == [1, 1]


TRAINERS = {
    "torch-newest": """
import keras, numpy, torch, roundel.keras, roundel.torch as hvd
hvd.init()
model = torch.nn.Linear(2, 1)
hvd.broadcast_parameters(model.state_dict(), 0)
plain = torch.optim.SGD(torch.nn.Linear(2, 1).parameters(), 0.1)
ours = torch.optim.SGD(model.parameters(), 0.1)
ours = hvd.DistributedOptimizer(ours, backward_passes_per_step=2)
for _ in range(3):
    with hvd.step():
        for _ in range(2):
            model(torch.rand(4, 2)).sum().backward()
        ours.step()
        ours.zero_grad()
for _ in range(4):
    model(torch.rand(4, 2)).sum().backward()
    ours.step()
    ours.zero_grad()
for _ in range(5):
    plain.step()
""",
    "newest": """
import keras, numpy, tensorflow as tf, roundel.keras, roundel.tensorflow as hvd
hvd.init()
weight = tf.Variable([1.0, 2.0])
def step():
    with hvd.DistributedGradientTape(tf.GradientTape()) as tape:
        loss = tf.reduce_sum(weight * (1 + hvd.rank()))
    weight.assign_sub(tape.gradient(loss, [weight])[0])
for each, count in (step, 3), (tf.function(step), 4), (tf.function(step, jit_compile=True), 5):
    for _ in range(count):
        each()
""",
}
FIT = """
model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
model.compile(roundel.keras.DistributedOptimizer(keras.optimizers.SGD()), "mse")
model.fit(numpy.random.rand(12, 2), numpy.random.rand(12, 1), batch_size=4, epochs=2, verbose=0)
print("done", flush=True)
input()
"""


@pytest.mark.full
@pytest.mark.unsanitized
@pytest.mark.parametrize("environment", TRAINERS)
def test_optimizers_count_their_steps_without_a_timeline(environment):
    backend = "torch" if "torch" in environment else "tensorflow"
    command = python_with(environment), "-c", TRAINERS[environment] + FIT
    with Job(3, *command, KERAS_BACKEND=backend, **VARIABLES) as job:
        assert Scrape(start(job)).counts("steps") == [3 + 4 + 5 + 6] * 3


def promtool():
    unpacked = SOURCE / "build" / "prometheus" / "usr" / "bin"
    path = os.pathsep.join([*os.get_exec_path(), str(unpacked)])
    return shutil.which("promtool", path=path) or pytest.skip(
        "scripts/test --full unpacks promtool"
    )


@pytest.mark.full
def test_promtool_accepts_the_metrics(tmp_path):
    with job_on_hostile_hosts() as (job, hosts):
        hung, _ = keep_waiting(job, 2, f"barrier {HOSTILE_NAME}", entry=hosts[0].entry)
        none = Scrape(entry=hosts[1].entry)
    assert {name for name, _ in hung.samples} == set(hung.types)
    for scrape in hung, none:
        (tmp_path / "metrics").write_text(scrape.text)
        succeed("sh", "-c", '"$0" check metrics <metrics', promtool(), cwd=tmp_path)


@pytest.mark.full
def test_the_documented_alerts_fire_for_what_they_name(tmp_path):
    (rules,) = re.findall(r"(?s)```yaml\n(.*?)```", PAGE)
    # Job a is healthy. The recoveries of job d take its rank 0 to another host.
    series = {
        'roundel_job_up{job_id="a"}': "1x30",
        'roundel_job_up{job_id="b"}': "1x10 0x19",
        'roundel_job_up{job_id="c"}': "1x30",
        'roundel_operations_total{job_id="a",worker="0"}': "0+9x30",
        'roundel_operations_total{job_id="b",worker="0"}': "0+9x10",
        'roundel_operations_total{job_id="c",worker="0"}': "0+9x10 90x19",
        'roundel_waited_for_seconds_total{job_id="a",worker="0"}': "0+3x30",
        'roundel_waited_for_seconds_total{job_id="a",worker="1"}': "0+30x30",
        'roundel_recoveries_total{job_id="a",worker="0"}': "0x10 1x19",
        'roundel_recoveries_total{job_id="d",worker="1",instance="x"}': "0x5 2x5 stale",
        'roundel_recoveries_total{job_id="d",worker="1",instance="y"}': "_x12 4x17",
    }
    firing = {
        "RoundelJobStandsStill": [{"job_id": "b"}, {"job_id": "c"}],
        "RoundelSlowWorker": [{"job_id": "a", "worker": "1"}],
        "RoundelKeepsRecovering": [{"job_id": "d"}],
    }
    assert re.findall(r"alert: (\w+)", rules) == list(firing)
    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "alert_rule_test": [
            {
                "eval_time": "30m",
                "alertname": name,
                "exp_alerts": [{"exp_labels": each} for each in labels],
            }
            for name, labels in firing.items()
        ],
    }
    (tmp_path / "rules.yml").write_text(rules)
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": ["rules.yml"], "tests": [test]}))
    succeed(promtool(), "check", "rules", "rules.yml", cwd=tmp_path)
    succeed(promtool(), "test", "rules", "test.yml", cwd=tmp_path)
