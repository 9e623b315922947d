"""The benchmarks on device tensors. What they measure is not asserted."""

import json
import math

import pytest
from devices import ON_THE_DOUBLE, WITH_NCCL, WITHOUT_NCCL, each_way, needs_the_build, require_gpus
from harness import BIN, BUILD, ROUNDEL, SOURCE, run, succeed
from ranks import run_job

pytestmark = [needs_the_build, pytest.mark.no_asan, pytest.mark.no_tsan]

BENCH = [ROUNDEL, "bench", "--device", "cuda", "-n", 1, "-w", 0]
COLLECTIVES = ["allreduce", "broadcast", "reduce", "allgather", "reduce_scatter", "alltoall"]
each_collective = pytest.mark.parametrize("collective", [*COLLECTIVES, "sendrecv"])


def measure(words, ranks=3, **variables):
    if "ROUNDEL_MODULES" in variables:
        variables |= ON_THE_DOUBLE
    report = json.loads(succeed(*BENCH, "-np", ranks, *words.split(), "-J", "-", **variables))
    assert (report["device"], report["wrong"]) == ("cuda", 0)
    return report


@each_way
@each_collective
def test_a_sweep_comes_out_right(collective, modules):
    report = measure(f"{collective} -b 0 -e 2M -f 128 -r 1", ROUNDEL_MODULES=modules)
    assert (report["gpu"], len(report["results"])) == ("CPU double", 5)


@pytest.mark.parametrize("flags", ["--wire float16 -o all", "-m 4 --grouped"])
def test_compressed_and_grouped_tensors_come_out_right(flags):
    measure(f"allreduce -e 4K {flags}", ROUNDEL_MODULES=WITH_NCCL)


def test_a_step_is_fused_and_travels_by_nccl():
    (row,) = measure("--model small --grouped", 2, ROUNDEL_MODULES=WITH_NCCL)["results"]
    assert (row["tensors"], row["batches"]) == (1000, 1)
    assert row["in_place"]["sent_bytes"] < row["size"] / 100


def staged(row):
    """The counter has only what the host's transports sent."""
    return row["in_place"]["sent_bytes"] >= row["size"] / 2


def test_only_what_nccl_cannot_reduce_is_staged():
    variables = {"ROUNDEL_MODULES": WITH_NCCL, "ROUNDEL_TRANSPORT": "nccl"}
    for row in measure("allreduce -e 4K -d all -o all", **variables)["results"]:
        assert staged(row) == (
            row["type"] in ("int16", "uint16", "bool")
            or row["redop"] == "adasum"
            or (row["redop"] == "average" and "int" in row["type"])
        ), row


def test_a_host_transport_that_is_named_carries_device_tensors():
    report = measure("allreduce -e 4K", ROUNDEL_MODULES=WITHOUT_NCCL, ROUNDEL_TRANSPORT="tcp")
    assert report["transport"] == ["tcp"] and staged(report["results"][0])


def test_ranks_share_devices_if_there_are_too_few():
    result = run(*BENCH, "allreduce", "-np", 3, "-e", 64, DOUBLE_DEVICES=2, **ON_THE_DOUBLE)
    assert result.returncode == 0, result.stderr
    assert "device cuda (CPU double)" in result.stdout and "use the same device" in result.stderr


def test_wrong_results_on_the_device_are_counted_and_fail_the_run(tmp_path):
    """Ranks with different seeds hand in values that none of the others expects."""
    path = tmp_path / "report.json"
    script = f'exec "$@" allreduce -e 4000 --seed $RANK -J {path}'
    command = [ROUNDEL, "run", "-np", 3, "sh", "-c", script, "sh", *BENCH]
    result = run(*command, **ON_THE_DOUBLE)
    assert result.returncode == 1 and "elements were wrong" in result.stderr
    assert math.isclose(json.loads(path.read_text())["wrong"], 2 * 3 * 1000, rel_tol=0.01)


def test_without_a_gpu_it_says_so():
    result = run(*BENCH, "allreduce", CUDA_VISIBLE_DEVICES="")
    assert (result.returncode, result.stdout) == (1, "")
    assert "--device cuda: no usable GPU" in result.stderr


@pytest.mark.parametrize(
    "content, words", [(None, "bench_cuda.so (ROUNDEL_MODULES)"), ("text", "cannot load")]
)
def test_only_the_flag_needs_the_module(tmp_path, content, words):
    if content:
        (tmp_path / "bench_cuda.so").write_text(content)
    result = run(*BENCH, "allreduce", ROUNDEL_MODULES=tmp_path)
    assert result.returncode == 1 and words in result.stderr.replace('"', "")
    succeed(*BENCH, "allreduce", "-e", 64, "--device", "host", ROUNDEL_MODULES=tmp_path)
    assert "cuda" not in succeed("readelf", "--dynamic", ROUNDEL)


@pytest.mark.parametrize(
    "flags, message",
    [
        ("barrier", "--device does not go with barrier"),
        ("sparse", "--device does not go with sparse"),
        ("allreduce --device tpu", '--device "tpu": expected one of host, cuda'),
    ],
)
def test_a_flag_that_does_not_fit_is_refused(flags, message):
    result = run(*BENCH, *flags.split())
    assert result.returncode == 2 and message in result.stderr


def compared(output):
    """The subject and the way of submitting in each three rows of the comparison with NCCL."""
    rows = [line.split()[-8:] for line in output.splitlines()[2:]]
    pairs = [["sum", "ncclSum"], ["average", "ncclAvg"], ["average", "ncclSum"]]
    assert [row[2:4] for row in rows] == pairs * (len(rows) // 3)
    assert all(float(row[6]) > 0 for row in rows)
    return [row[:2] for row in rows[::3]]


@pytest.mark.full
def test_the_comparison_with_nccl_gives_a_row_for_each_way():
    first, _ = run_job(2, "double_beside_nccl", 1 << 20, "small", ROUNDEL_MODULES=WITH_NCCL)
    assert compared(first) == [["1048576", "single"], ["small", "single"], ["small", "grouped"]]


def test_the_comparisons_script_starts_a_rank_for_each_device(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "roundel").symlink_to(ROUNDEL)
    (tmp_path / "bin" / "beside_nccl").symlink_to(BIN / "double_beside_nccl")
    variables = {"BUILD_DIR": tmp_path, "ROUNDEL_MODULES": WITH_NCCL, "RANKS": 3}
    output = succeed(SOURCE / "benchmarks/nccl", 4096, **variables)
    assert "ranks 3, CPU double" in output and compared(output) == [["4096", "single"]]

    result = run(SOURCE / "benchmarks/nccl", DOUBLE_DEVICES=2, **variables)
    assert result.returncode != 0 and "a GPU of its own" in result.stderr


@pytest.mark.unsanitized
def test_the_comparisons_script_needs_a_gpu():
    result = run(SOURCE / "benchmarks/nccl", BUILD_DIR=BUILD, CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 1 and "there is no GPU" in result.stderr


@pytest.mark.gpu
@each_collective
def test_a_real_sweep_comes_out_right(collective):
    fewest_ranks = 2 if collective == "sendrecv" else 1
    measure(f"{collective} -b 8 -e 16M -f 128", max(fewest_ranks, min(require_gpus(), 2)))
