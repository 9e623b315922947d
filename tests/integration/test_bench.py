"""`roundel bench`. Nothing here depends on how long anything takes."""

import json
import math

import pytest
from harness import ROUNDEL, run, succeed

QUICK = ("-n", 2, "-w", 1)
TYPE_BYTES = {
    **{f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8, "bool": 1},
}
REDUCTIONS = ("sum", "average", "min", "max", "product")


def command(words, ranks=3):
    return [ROUNDEL, "bench", "-np", ranks, *QUICK, *words.split()]


def measure(words, ranks=3, **variables):
    return json.loads(succeed(*command(words, ranks), "-J", "-", **variables))


def rows(table):
    return [line.split() for line in table.splitlines() if not line.startswith("#")]


def under_launcher(script):
    """Runs three ranks, with `bench` as a shell function so that their flags can differ."""
    prelude = 'bench() { exec "$0" bench "$@"; }; '
    return run(ROUNDEL, "run", "-np", 3, "sh", "-c", prelude + script, ROUNDEL)


def test_the_table_has_the_columns_of_nccl_tests():
    table = succeed(*command("allreduce -b 8 -e 128 -f 4"))
    assert (
        "#       size         count      type   redop    root"
        "     time   algbw   busbw #wrong     time   algbw   busbw #wrong\n"
    ) in table
    assert [row[:5] + row[8::4] for row in rows(table)] == [
        [str(size), str(size // 4), "float32", "sum", "-1", "0", "0"] for size in (8, 32, 128)
    ]
    assert "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : " in table


@pytest.mark.parametrize(
    ("flags", "sizes"),
    [
        ("-b 1K -e 3500 -i 1K", [1024, 2048, 3072]),
        ("-b 0 -e 2M", [0, 1 << 20, 2 << 20]),
        ("-b 0 -e 9 -f 3 -d int8", [0, 1, 3, 9]),
        ("-b 8 -e 32 -i 8 -f 2", [8, 16, 32]),
        ("-b 4 -e 20 -i 8 -d double", [0, 8, 16]),
        ("-e 64", [64]),
        ("--minbytes=8 --maxbytes 16 --stepfactor 2", [8, 16]),
    ],
)
def test_sizes_follow_the_flags_in_whole_elements(flags, sizes):
    assert [row["size"] for row in measure(f"allreduce {flags}")["results"]] == sizes


@pytest.mark.parametrize(("collective", "factor"), [("allreduce", 2 * 3 / 4), ("broadcast", 1)])
def test_bandwidths_follow_from_size_and_time(collective, factor):
    (row,) = measure(f"{collective} -e 64K", ranks=4)["results"]
    for timing in (row["out_of_place"], row["in_place"]):
        bandwidth = 65536 / timing["time_us"] / 1000
        assert timing["algbw_gb_per_s"] == pytest.approx(bandwidth, rel=1e-4)
        assert timing["busbw_gb_per_s"] == pytest.approx(bandwidth * factor, rel=1e-4)


@pytest.mark.parametrize(("transport", "ranks"), [("shm", 3), ("shm", 5), ("tcp", 3)])
def test_every_type_and_reduction_comes_out_right(transport, ranks):
    report = measure("allreduce -e 70000 -d all -o all -n 1", ranks, ROUNDEL_TRANSPORT=transport)
    assert (report["wrong"], report["transport"]) == (0, [transport])
    assert {(row["type"], row["redop"], row["count"]) for row in report["results"]} == {
        (name, reduction, 70000 // size)
        for name, size in TYPE_BYTES.items()
        for reduction in REDUCTIONS
        if (name, reduction) != ("bool", "average")
    }


def test_nccl_names_for_types_and_reductions_are_understood():
    (row,) = measure("all_reduce -e 64 -d half -o avg")["results"]
    assert (row["type"], row["redop"]) == ("float16", "average")


@pytest.mark.parametrize(("root", "roots"), [("2", [2]), ("all", [0, 1, 2])])
def test_a_broadcast_comes_from_the_chosen_roots(root, roots):
    report = measure(f"broadcast -e 100K -r {root}")
    assert [(row["root"], row["redop"]) for row in report["results"]] == [
        (each, "none") for each in roots
    ]
    assert report["wrong"] == 0


def test_aggregated_operations_come_out_right():
    report = measure("allreduce -b 4 -e 256K -f 256 -m 7 -c 2")
    assert (report["aggregated"], report["checks"], report["wrong"]) == (7, 2, 0)


@pytest.mark.parametrize(
    ("flags", "elements"),
    [
        ("allreduce -e 4000", 1000),
        ("allreduce -e 4000 -o avg -c 2", 2000),
        ("allreduce -e 4000 -d int64 -m 4", 2000),
        ("broadcast -e 4000 -r 1", 1000),
        ("--model small", 256_000),
    ],
)
def test_wrong_results_are_counted_and_fail_the_run(tmp_path, flags, elements):
    """Ranks with different seeds hand in values that none of the others expects."""
    path = tmp_path / "report.json"
    result = under_launcher(f"bench {flags} -n 1 -w 0 --seed $RANK -J {path}")
    assert result.returncode == 1
    assert "FAILED" in result.stdout
    assert "elements were wrong" in result.stderr
    wrong = json.loads(path.read_text())["results"][0]["in_place"]["wrong"]
    # The root of a broadcast is right by its own seed.
    ranks = 2 if flags.startswith("broadcast") else 3
    assert math.isclose(wrong, ranks * elements, rel_tol=0.01)


def test_unchecked_results_are_not_called_right(tmp_path):
    table = succeed(*command("allreduce -e 8 -c 0"), "-J", tmp_path / "report.json")
    assert rows(table)[0][8::4] == ["N/A", "N/A"]
    assert "OK" not in table
    assert json.loads((tmp_path / "report.json").read_text())["wrong"] is None


def test_json_describes_the_run_and_agrees_with_the_table(tmp_path):
    path = tmp_path / 'odd "name".json'
    table = succeed(*command("allreduce -b 8 -e 16 -f 2"), "-J", path, ROUNDEL_TRANSPORT="tcp")
    report = json.loads(path.read_text())
    expected = {"format_version": 1, "collective": "allreduce", "ranks": 3, "iterations": 2}
    assert expected.items() <= report.items()
    assert report["options"]["ROUNDEL_TRANSPORT"] == "tcp"
    assert [float(row[9]) for row in rows(table)] == pytest.approx(
        [row["in_place"]["time_us"] for row in report["results"]], rel=1e-3, abs=0.01
    )


@pytest.mark.parametrize("path", ["missing/report.json", "/dev/full"])
def test_json_that_cannot_be_written_fails_the_run(tmp_path, path):
    result = run(*command("allreduce -e 8"), "-J", path, cwd=tmp_path)
    assert result.returncode == 1
    assert f'[0] roundel: -J "{path}": No ' in result.stderr
    assert result.stderr.endswith("roundel: rank 0 exited with status 1\n")


def test_without_a_launcher_it_is_a_job_of_one():
    report = json.loads(succeed(ROUNDEL, "bench", "allreduce", "-e", "1K", "-J", "-"))
    assert (report["ranks"], report["wrong"]) == (1, 0)


def test_under_a_launcher_only_rank_zero_prints():
    result = under_launcher("bench allreduce -e 1K")
    assert (result.returncode, result.stderr) == (0, "")
    assert "ranks 3" in result.stdout
    assert all(line.startswith("[0] ") for line in result.stdout.splitlines())


def test_an_error_from_the_library_is_shown():
    result = under_launcher("bench allreduce -e $((RANK == 2 ? 8 : 16))")
    assert result.returncode == 1
    assert '[1] roundel: allreduce "bench.0"' in result.stderr


def test_a_rank_that_gives_up_is_blamed_and_not_the_peers_that_it_shut_down():
    result = under_launcher("bench broadcast -e 8 -r $((RANK == 2 ? 9 : 0))")
    assert result.returncode == 2
    assert result.stderr.endswith("roundel: rank 2 exited with status 2\n")


def test_a_size_beyond_the_hosts_memory_is_refused():
    result = run(ROUNDEL, "bench", "allreduce", "-b", "4000T")
    assert result.returncode == 1
    assert "the buffers need 8192000.0 GiB of memory" in result.stderr


@pytest.mark.parametrize(
    ("model", "tensors", "elements"),
    [
        ("resnet50", 161, 25_557_032),
        ("bert", 199, 109_482_240),
        ("autoencoder", 42, 5_260_500),
        ("small", 1000, 256_000),
    ],
)
def test_a_model_has_the_real_networks_size_and_comes_out_right(model, tensors, elements):
    (row,) = measure(f"--model {model} -d int8 -n 1 -w 0")["results"]
    assert (row["tensors"], row["count"], row["in_place"]["wrong"]) == (tensors, elements, 0)
    assert 1 <= row["batches"] <= tensors


def test_batches_show_whether_tensors_were_fused():
    def batches(**variables):
        (row,) = rows(succeed(*command("--model small -n 5"), **variables))
        return float(row[9])

    assert batches(ROUNDEL_FUSION_THRESHOLD=0) == 1000
    assert batches() < 1000


@pytest.mark.unsanitized
@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_scratch_memory_stays_under_64_mib_a_rank_for_bert(transport):
    (row,) = measure("--model bert -n 1 -w 0", ROUNDEL_TRANSPORT=transport)["results"]
    assert row["in_place"]["wrong"] == 0
    assert 0 < row["scratch_bytes"] < 64 << 20
