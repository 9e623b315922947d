"""Whole jobs on one thread: see docs/internals/simulation.md."""

import math
import re
from collections import Counter

import pytest
from harness import BIN, SOURCE, run, succeed

pytestmark = [pytest.mark.no_asan, pytest.mark.no_tsan, pytest.mark.quick]

# More than the table of names holds.
MANY_NAMES = 70_000
TABLE_COLUMNS = [
    "large_control_messages",
    "large_control_bytes",
    "small_data_messages",
    "small_data_bytes",
    "large_data_messages",
    "large_data_bytes",
    "connections",
]


def totals(output):
    """Adds up the values of each NAME=VALUE."""
    found = Counter()
    for name, value in re.findall(r"(\w+)=(\d+)", output):
        found[name] += int(value)
    return dict(found)


def simulate(first, count):
    result = run(BIN / "simulate", first, count)
    last_seed = result.stdout.splitlines()[-1:]
    assert result.returncode == 0, "\n".join([*last_seed, result.stderr])
    return result.stdout


def measure(workload, amount):
    return totals(succeed(BIN / "measure_costs", workload, amount))


def check_schedules(*arguments):
    passed = re.findall(r"(?m)^(.*): (\d+) passed$", succeed(BIN / "check_schedules", *arguments))
    return {algorithm: int(count) for algorithm, count in passed}


@pytest.mark.parametrize("first", range(0, 500, 100))
def test_random_jobs_keep_every_promise(first):
    output = simulate(first, 100)
    seen = totals(output)
    for kind in ["succeeded", "piggybacked", "matched", "joins", "mismatched", "cut_short"]:
        assert seen[kind] > 0, kind
    for sessions in ["clear", "sealed"]:
        assert re.search(rf"{sessions} sessions.* resent_bytes=[1-9]", output)
    assert "a long link" in output


@pytest.mark.full
@pytest.mark.parametrize("first", range(1000, 21000, 1000))
def test_many_more_random_jobs_keep_every_promise(first):
    simulate(first, 1000)


@pytest.mark.parametrize("seeds", [5000, pytest.param(100_000, marks=pytest.mark.full)])
def test_the_members_of_an_elastic_job_agree_through_any_failures(seeds):
    assert f"{seeds} seeds passed" in succeed(BIN / "simulate_membership", 0, seeds)


def test_a_seed_runs_the_same_alone_as_after_others():
    together = simulate(0, 8)
    assert together == "".join(simulate(seed, 1) for seed in range(8))


@pytest.mark.parametrize(("fewest", "most"), [(1, 40), (41, 54), (55, 64)])
def test_every_schedule_counts_each_input_once_in_the_promised_order(fewest, most):
    assert min(check_schedules(fewest, most).values()) > 0


@pytest.mark.full
@pytest.mark.parametrize("ranks", [*range(1, 65), 65, 73, 130])
def test_every_schedule_holds_for_more_sizes_and_roots(ranks):
    assert min(check_schedules(ranks, ranks, 16).values()) > 0


@pytest.mark.parametrize("cost", ["control_messages", "control_bytes", "memory"])
def test_ten_times_the_pending_tensors_cost_about_ten_times_as_much(cost):
    assert 5 < measure("pending", 10_000)[cost] / measure("pending", 1_000)[cost] < 12


@pytest.mark.parametrize(
    ("workload", "less", "more"),
    [
        ("tensor", 500_000, 4_000_000),
        ("steps", 30, 300),
        pytest.param("names", MANY_NAMES, 2 * MANY_NAMES, marks=pytest.mark.unsanitized),
    ],
)
def test_memory_does_not_grow_with(workload, less, more):
    assert measure(workload, more)["memory"] < 1.01 * measure(workload, less)["memory"]


def test_sends_within_and_between_hosts_do_not_wait_for_each_other():
    assert measure("crossing", 200_000)["connections"] > 0


def documented_costs(ranks):
    page = (SOURCE / "docs/internals/simulation.md").read_text()
    row = re.search(rf"(?m)^\| {ranks:,} \|(.*)\|$", page)[1]
    cells = [int(cell.replace(",", "")) for cell in row.split("|")]
    return dict(zip(TABLE_COLUMNS, cells, strict=True))


@pytest.mark.parametrize("ranks", [8, 64, 512, pytest.param(4096, marks=pytest.mark.full)])
def test_the_busiest_rank_has_the_documented_and_a_modest_load(ranks):
    costs = measure("scale", ranks)
    tensor_bytes = 256 << 10
    levels = math.log(ranks, 8)

    # Each byte goes out and comes back once, and as much again arrives from the others.
    assert costs["large_data_bytes"] <= 4 * tensor_bytes
    assert costs["large_data_messages"] <= 32 * levels
    assert costs["connections"] <= 32 + 8 * levels
    assert {column: costs[column] for column in TABLE_COLUMNS} == documented_costs(ranks)


@pytest.mark.parametrize("ranks", [64, 512, pytest.param(16_384, marks=pytest.mark.full)])
def test_the_sequencers_work_for_a_step_stays_flat(ranks):
    costs = measure("repeat", ranks)
    page = (SOURCE / "docs/internals/simulation.md").read_text()

    assert costs["sequencer_messages"] <= 30
    assert f"| {ranks:,} | {costs['sequencer_messages']} | {costs['sequencer_bytes']:,} |" in page


@pytest.mark.parametrize(
    "workload",
    ["adasum", "sparse_gathered", "sparse_marked", "sparse_wide", "zero_rows", "zero_rows_wide"]
    + [
        pytest.param(each, marks=pytest.mark.full)
        for each in ["allreduce", "broadcast", "allgather", "alltoall", "reduce_scatter"]
    ],
)
def test_no_turn_does_much_of_a_large_operations_work(workload):
    """An interrupt can make any one turn long, but unsliced work does so in every run."""
    runs = (totals(succeed(BIN / "measure_turns", workload)) for _ in range(5))
    assert any(each["longest"] < each["total"] / 8 for each in runs)


@pytest.mark.parametrize("first, count", [(0, 6), pytest.param(6, 200, marks=pytest.mark.full)])
def test_servers_that_crash_change_no_bit(first, count):
    found = totals(succeed(BIN / "simulate_servers", "seeds", first, count, timeout=600))
    assert found["served"] > count / 2 and found["crashes"] > 0


def server_load(*words):
    found = totals(succeed(BIN / "simulate_servers", "load", *words))
    return found["plain_bytes"] / found["served_bytes"], found["server_memory"]


@pytest.mark.parametrize(
    "hosts, servers",
    [(4, 1), (4, 4), (4, 9), (16, 8), pytest.param(128, 128, marks=pytest.mark.full)],
)
def test_the_busiest_link_gains_what_the_formula_gives(hosts, servers):
    best = 1 + (hosts - 2) / hosts * min(servers / hosts, 1)
    assert server_load(hosts, servers, 2 << 20)[0] == pytest.approx(best, rel=0.025)


@pytest.mark.full
def test_a_servers_memory_does_not_grow_with_the_tensor():
    assert server_load(3, 2, 200 << 20)[1] <= 1.01 * server_load(3, 2, 64 << 20)[1]
