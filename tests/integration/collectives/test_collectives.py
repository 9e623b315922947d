"""Results, against a reference that knows nothing of timing, fusion, algorithms or links."""

import itertools

import pytest
from harness import BIN, ROUNDEL, succeed
from namespaces import network, run_spread
from ranks import each_transport, run_job

ALGORITHMS = ["auto", "latency", "bandwidth", "ring"]
THRESHOLDS = ["0", "100", "20K", "16M"]


def conform(size, seed=0, **variables):
    for output in run_job(size, "conformance", seed, **variables):
        assert output.endswith("operations conform")


def same_bits_cases():
    """Every combination. The default ones have each value of each setting twice or more."""
    axes = [[3, 4, 5, 7], ALGORITHMS, THRESHOLDS, ["shm", "tcp"]]
    for seed, places in enumerate(itertools.product(*(range(len(axis)) for axis in axes))):
        size, algorithm, threshold, transport = places
        is_default = (
            (size + algorithm) % 2 == 0
            and threshold == (size // 2 + algorithm) % 4
            and transport == (size // 2 + algorithm // 2) % 2
        )
        values = [axis[place] for axis, place in zip(axes, places)]
        yield pytest.param(*values, seed, marks=[] if is_default else [pytest.mark.full])


@pytest.mark.parametrize("size, algorithm, threshold, transport, seed", list(same_bits_cases()))
def test_the_bits_are_those_of_the_reference(size, algorithm, threshold, transport, seed):
    conform(
        size,
        seed,
        ROUNDEL_ALGORITHM=algorithm,
        ROUNDEL_FUSION_THRESHOLD=threshold,
        ROUNDEL_TRANSPORT=transport,
    )


@pytest.mark.no_asan
@pytest.mark.no_tsan
@pytest.mark.quick
@each_transport
def test_three_ranks_conform_under_the_launcher(transport):
    command = [ROUNDEL, "run", "-np", 3, BIN / "conformance"]
    output = succeed(*command, ROUNDEL_TRANSPORT=transport, TEST_ONE_IN=1)
    assert output.count("operations conform") == 3


@each_transport
@pytest.mark.parametrize("size", [1, 2])
def test_the_smallest_jobs_conform(size, transport):
    conform(size, ROUNDEL_TRANSPORT=transport)


@pytest.mark.no_asan
@pytest.mark.no_tsan
def test_the_portable_kernels_conform():
    conform(3, ROUNDEL_KERNELS="portable")


@pytest.mark.quick
@each_transport
@pytest.mark.parametrize("scenario", ["threads", "callbacks", "unnamed", "barrier", "ordered_ring"])
def test_every_way_of_calling_works(scenario, transport):
    assert run_job(3, "scenario", scenario, ROUNDEL_TRANSPORT=transport) == [""] * 3


@pytest.mark.parametrize("threshold, batches", [("16M", 2), ("25K", 6), ("0", 150)])
def test_tensors_that_are_ready_together_fuse_by_dtype(threshold, batches):
    outputs = run_job(3, "scenario", "fusion", ROUNDEL_FUSION_THRESHOLD=threshold)
    assert outputs == [str(batches)] * 3


def test_a_float16_average_does_not_overflow():
    assert run_job(4, "scenario", "half_average") == ["40000"] * 4


@each_transport
def test_adasum_adds_orthogonal_tensors_and_averages_parallel_ones(transport):
    run_job(4, "scenario", "adasum_limits", ROUNDEL_TRANSPORT=transport)


@pytest.mark.full
@pytest.mark.unsanitized
@each_transport
def test_more_than_two_to_the_31_elements_in_bounded_scratch(transport):
    for mebibytes in run_job(3, "scenario", "huge", ROUNDEL_TRANSPORT=transport):
        assert int(mebibytes) < 64


@pytest.mark.parametrize(
    "variables",
    [{"ROUNDEL_ALGORITHM": "latency", "ROUNDEL_KERNELS": "portable"}, {"ROUNDEL_TRANSPORT": "tcp"}],
    ids=["latency-portable", "tcp"],
)
def test_int8_has_the_same_bits_in_any_algorithm_and_instruction_set(variables):
    command, placement = ("scenario", "digest_of_sums", 30_000), [0, 0, 1, 2, 2]
    with network(3) as hosts:
        usual = run_spread(hosts, placement, *command, ROUNDEL_ALGORITHM="bandwidth")
        assert len({*usual, *run_spread(hosts, placement, *command, **variables)}) == 1


def test_int8_has_the_same_bits_on_all_ranks_of_a_ring():
    assert len(set(run_job(4, "scenario", "digest_of_sums", 30_000, ROUNDEL_ALGORITHM="ring"))) == 1
