"""`roundel bench`. Nothing here depends on how long anything takes."""

import json
import math

import pytest
from harness import ROUNDEL, run, succeed
from ranks import each_transport

pytestmark = [pytest.mark.no_asan, pytest.mark.no_tsan]

QUICK = ("-n", 2, "-w", 1)
TYPE_BYTES = {
    **{f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8, "bool": 1},
}
REDUCTIONS = ("sum", "average", "min", "max", "product")
FLOATS = ("float16", "bfloat16", "float32", "float64")
SMALL_TABLE = "sparse --rows 5000 --width 8 --lookups 500"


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


@pytest.mark.parametrize(
    ("collective", "factor"),
    [
        ("allreduce", 2 * 3 / 4),
        ("broadcast", 1),
        ("reduce", 1),
        ("reduce_scatter", 3 / 4),
        ("allgather", 3 / 4),
        ("alltoall", 3 / 4),
        ("sendrecv", 1),
    ],
)
def test_bandwidths_follow_from_size_and_time(collective, factor):
    (row,) = measure(f"{collective} -e 64K", ranks=4)["results"]
    for timing in (row["out_of_place"], row["in_place"] or row["out_of_place"]):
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
    } | {(name, "adasum", 70000 // TYPE_BYTES[name]) for name in FLOATS}


@pytest.mark.parametrize("collective", ["allgather", "alltoall", "reduce_scatter"])
def test_a_size_is_the_whole_buffer_and_a_count_is_one_ranks_part(collective):
    report = measure(f"{collective} -b 8 -e 1000 -f 125")
    assert [(row["size"], row["count"]) for row in report["results"]] == [(0, 0), (996, 83)]
    assert report["results"][1]["out_of_place"]["sent_bytes"] >= 2 * 83 * 4


@each_transport
@pytest.mark.parametrize(
    ("flags", "row_count"),
    [
        ("reduce -r all -o all", 3 * 5),
        ("reduce_scatter -o all -d bfloat16", 5),
        ("allgather -d all", 13),
        ("alltoall -d all", 13),
        ("sendrecv -d all", 13),
    ],
)
def test_the_other_collectives_come_out_right(flags, row_count, transport):
    report = measure(f"{flags} -e 150K -m 2 -n 1", ROUNDEL_TRANSPORT=transport)
    assert (report["wrong"], len(report["results"])) == (0, row_count)


@pytest.mark.parametrize("collective", ["alltoall", "sendrecv"])
def test_what_cannot_work_in_place_leaves_those_columns_empty(tmp_path, collective):
    path = tmp_path / "report.json"
    (row,) = rows(succeed(*command(f"{collective} -e 1K"), "-J", path))
    assert row[8:] == ["0", "N/A", "N/A", "N/A", "N/A"]
    assert json.loads(path.read_text())["results"][0]["in_place"] is None


@pytest.mark.parametrize(
    ("word", "name"),
    [("all_gather", "allgather"), ("ReduceScatter", "reduce_scatter"), ("AlltoAll", "alltoall")],
)
def test_nccl_names_for_collectives_are_understood(word, name):
    assert measure(f"{word} -e 64")["collective"] == name


@pytest.mark.parametrize("flags", ["allreduce -b 0 -e 40K -f 100 -m 3", "--model small"])
def test_adasum_comes_out_right_for_each_tensor_of_a_batch(flags):
    report = measure(f"{flags} -o adasum -n 1 -w 0", ranks=5)
    assert (report["wrong"], {row["redop"] for row in report["results"]}) == (0, {"adasum"})


@pytest.mark.parametrize("wire", ["float16", "bfloat16"])
@pytest.mark.parametrize("collective", ["allreduce", "reduce", "reduce_scatter"])
def test_a_wire_type_halves_the_bytes_of_float32_sums_and_averages(collective, wire):
    (plain,) = measure(f"{collective} -e 600K")["results"]
    report = measure(f"{collective} -e 600K --wire {wire} -d all -o all")
    assert (report["wire"], report["wrong"]) == (wire, 0)
    assert [row["redop"] for row in report["results"]] == ["sum", "average"]
    for row in report["results"]:
        half = plain["in_place"]["sent_bytes"] / 2
        assert 0 < row["in_place"]["sent_bytes"] == pytest.approx(half, rel=0.01)


def test_ordered_tensors_are_not_fused():
    report = measure("--model small --ordered")
    assert (report["ordered"], report["wrong"], report["results"][0]["batches"]) == (True, 0, 1000)


@pytest.mark.parametrize("flags", ["--grouped", "--grouped --ordered"])
def test_a_grouped_step_is_one_batch_whatever_the_threshold(flags):
    report = measure(f"--model small {flags}", ROUNDEL_FUSION_THRESHOLD=0)
    assert (report["grouped"], report["wrong"], report["results"][0]["batches"]) == (True, 0, 1)


@pytest.mark.parametrize(
    "flags",
    ["allgather -e 9K", "alltoall -e 9K", "reduce_scatter -e 9K -m 2", "barrier", SMALL_TABLE],
)
def test_other_collectives_come_out_right_when_ordered(flags):
    assert measure(f"{flags} --ordered")["wrong"] == 0


def test_a_barrier_holds_the_others_whichever_rank_is_late():
    report = measure("barrier -c 3")
    (row,) = report["results"]
    assert (row["wrong"], report["mean_busbw_gb_per_s"]) == (0, None)
    assert row["time_us"] > 0


def test_a_barrier_that_lets_ranks_through_fails_the_run():
    """By these seeds, each rank takes another for the late one, so that none stays away."""
    result = under_launcher("bench barrier -n 1 -c 2 --seed $((RANK + 1))")
    assert result.returncode == 1
    assert "FAILED" in result.stdout


@pytest.mark.parametrize("exponent", [0, 0.5, 1, 1.1, 2])
def test_sparse_lookups_touch_as_many_rows_as_zipfs_law_predicts(exponent):
    weights = [place**-exponent for place in range(1, 20001)]
    total = sum(weights)
    odds = [1 - (1 - weight / total) ** (3 * 10000) for weight in weights]
    deviation = math.sqrt(sum(chance * (1 - chance) for chance in odds))

    (row,) = measure(f"sparse --rows 20000 --width 2 --lookups 10000 --zipf {exponent}")["results"]
    assert row["touched_rows"] == pytest.approx(sum(odds), abs=4 * deviation)
    assert row["wrong"] == 0


def test_the_default_table_costs_a_fraction_of_the_other_ways_bytes(tmp_path):
    path = tmp_path / "report.json"
    (printed,) = rows(succeed(*command("sparse -n 1 -w 0", ranks=4), "-J", path))
    (row,) = json.loads(path.read_text())["results"]
    assert printed[:4] + printed[9:] == ["1000000", "64", "20000", "1.1", "0"]
    assert printed[5:7] == [str(row["touched_rows"]), str(row["sent_bytes"])]

    dense = 2 * 3 / 4 * 1_000_000 * 64 * 4
    raw = 3 * 20_000 * (8 + 64 * 4)
    assert 50 <= row["dense_ratio"] == pytest.approx(dense / row["sent_bytes"], rel=1e-4)
    assert 2.5 <= row["raw_ratio"] == pytest.approx(raw / row["sent_bytes"], rel=1e-4)


def test_a_sparse_table_may_be_far_larger_than_memory():
    (row,) = measure(f"sparse --rows {2**40} --lookups 100 --zipf 0")["results"]
    assert (row["touched_rows"], row["wrong"]) == (300, 0)


def test_a_job_of_one_has_no_sparse_ratios():
    (row,) = measure(SMALL_TABLE, ranks=1)["results"]
    assert (row["sent_bytes"], row["dense_ratio"], row["raw_ratio"]) == (0, None, None)


@each_transport
def test_only_an_urgent_tensor_overtakes_a_large_one(transport):
    report = measure("priority --large 48M -n 4", ROUNDEL_TRANSPORT=transport)
    assert [(row["case"], row["priority"], row["overtook"] > 0) for row in report["results"]] == [
        ("alone", 1, False),
        ("beside", 1, True),
        ("beside", 0, False),
    ]
    for row in report["results"]:
        assert (row["small_size"], row["large_size"], row["wrong"]) == (1024, 48 << 20, 0)
        assert 0 < row["median_us"] <= row["worst_us"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("allgather --wire float16", "--wire does not go with allgather"),
        ("allreduce --wire int4", '--wire "int4": expected one of float16, bfloat16, int8'),
        ("allreduce --rows 5", "--rows does not go with allreduce"),
        ("barrier -e 8", "-e does not go with barrier"),
        ("priority --ordered", "--ordered does not go with priority"),
        ("sparse --model small", "sparse does not go with --model"),
        ("sparse --large 1M", "--large does not go with sparse"),
        ("sparse -d half", "-d does not go with sparse"),
        ("sparse --rows 0", '--rows "0": expected a whole number from 1'),
        ("sparse --zipf nan", '--zipf "nan": expected a number from 0 to 10'),
        ("sparse --zipf 1,1", '--zipf "1,1": expected a number from 0 to 10'),
    ],
)
def test_a_flag_that_does_not_fit_is_refused(flags, message):
    result = run(ROUNDEL, "bench", *flags.split())
    assert result.returncode == 2
    assert message in result.stderr


def test_a_choice_that_leaves_nothing_to_time_is_an_error():
    result = run(ROUNDEL, "bench", "reduce", "-o", "adasum", "-d", "all")
    assert result.returncode == 1
    assert "reduce takes none of the chosen types and reductions" in result.stderr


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
        ("allreduce -e 4000", 3 * 1000),
        ("allreduce -e 4000 -o avg -c 2", 3 * 2000),
        ("allreduce -e 4000 -d int64 -m 4", 3 * 2000),
        ("allreduce -e 4000 -o adasum", 3 * 1000),
        ("allreduce -e 4000 --wire float16", 3 * 1000),
        ("reduce -e 4000 -r 1", 1000),
        ("reduce_scatter -e 12000", 3 * 1000),
        ("sendrecv -e 4000", 3 * 1000),
        # What a rank gets from itself is right by its own seed.
        ("broadcast -e 4000 -r 1", 2 * 1000),
        ("allgather -e 12000", 3 * 2000),
        ("alltoall -e 12000", 3 * 2000),
        ("--model small", 3 * 256_000),
        ("priority --small 4000 --large 8000", 3 * 3000),
    ],
)
def test_wrong_results_are_counted_and_fail_the_run(tmp_path, flags, elements):
    """Ranks with different seeds hand in values that none of the others expects."""
    path = tmp_path / "report.json"
    result = under_launcher(f"bench {flags} -n 1 -w 0 --seed $RANK -J {path}")
    assert result.returncode == 1
    assert "FAILED" in result.stdout
    assert "elements were wrong" in result.stderr
    row = json.loads(path.read_text())["results"][-1]
    wrong = (row.get("in_place") or row.get("out_of_place") or row)["wrong"]
    assert math.isclose(wrong, elements, rel_tol=0.01)


@pytest.mark.parametrize("flags", ["--rows 4 --lookups 100", "--rows 1000000 --lookups 100"])
def test_wrong_sparse_values_or_rows_fail_the_run(flags):
    result = under_launcher(f"bench sparse {flags} -n 1 -w 0 --seed $RANK")
    assert result.returncode == 1
    assert "elements were wrong" in result.stderr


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
