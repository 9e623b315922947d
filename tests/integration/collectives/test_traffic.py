"""Sparse and compressed reductions give the reference's values for fewer bytes."""

import pytest
from ranks import each_transport
from scenarios import run_scenario

pytestmark = [pytest.mark.no_asan, pytest.mark.no_tsan]

RANKS = 4
FLOAT = 4
INDEX = 8

# For sizes and other headers.
OVERHEAD = 2048


def numbers_of(outputs):
    """One tuple over the ranks for each number that they printed."""
    return list(zip(*([int(word) for word in output.split()] for output in outputs)))


def dense_bytes(rows, width):
    """What a rank sends, on average, in an all-reduce that is best for bandwidth."""
    return 2 * (RANKS - 1) / RANKS * rows * width * FLOAT


def gathered_bytes(rows, width):
    """What a rank sends to give all others its rows and their indices."""
    return (RANKS - 1) * rows * (width * FLOAT + INDEX)


def sparse_traffic(transport, table_rows, hot_rows, lookups, width):
    """The mean of the bytes that the ranks sent, and the result's rows."""
    argument = f"{table_rows},{hot_rows},{lookups},{width}"
    sent, rows = numbers_of(run_scenario(RANKS, transport, "sparse_traffic", argument))
    assert min(sent) > 0
    return sum(sent) / RANKS, rows[0]


@each_transport
def test_duplicate_rows_merge_before_they_are_sent(transport):
    sent, rows = sparse_traffic(transport, 50_000, 10, 100_000, 8)
    assert rows == 10
    assert sent <= gathered_bytes(10, 8) + OVERHEAD


@each_transport
def test_nearly_every_row_costs_no_more_than_a_dense_all_reduce(transport):
    sent, rows = sparse_traffic(transport, 50_000, 0, 100_000, 8)
    assert rows > 49_900
    assert sent <= 1.1 * dense_bytes(50_000, 8)


@each_transport
def test_different_rows_cost_no_more_than_gathering_them(transport):
    sent, rows = sparse_traffic(transport, 2**40, 0, 2000, 32)
    assert rows == RANKS * 2000
    assert sent <= gathered_bytes(2000, 32) + OVERHEAD


@each_transport
def test_shared_rows_of_a_vast_table_cost_less_than_gathering_them(transport):
    sent, rows = sparse_traffic(transport, 2**40, 1000, 10_000, 64)
    assert rows == 1000
    assert sent <= 0.6 * gathered_bytes(1000, 64)


def zero_rows_traffic(transport, rows, width, rarity):
    """The mean of the bytes that the ranks sent, without skips_zero_rows and with it."""
    outputs = run_scenario(RANKS, transport, "zero_rows_traffic", f"{rows},{width},{rarity}")
    return [sum(each) / RANKS for each in numbers_of(outputs)]


@each_transport
def test_rows_that_are_zero_everywhere_are_not_sent(transport):
    plain, skipping = zero_rows_traffic(transport, 20_000, 16, 200)
    own = 20_000 / 200
    assert plain >= dense_bytes(20_000, 16)
    assert skipping <= dense_bytes(RANKS * own, 16) + gathered_bytes(own, 0) + OVERHEAD


@each_transport
def test_a_table_with_no_zero_rows_costs_only_their_count(transport):
    plain, skipping = zero_rows_traffic(transport, 5000, 16, 0)
    assert skipping == plain + (RANKS - 1) * INDEX


@each_transport
def test_zipf_lookups_in_an_embedding_table_send_little(transport):
    sent, raw, rows, _ = numbers_of(run_scenario(RANKS, transport, "embedding_table"))
    under_dense = dense_bytes(1_000_000, 64) / max(sent)
    under_raw = gathered_bytes(20_000, 64) / max(sent)
    print(f"{rows[0]} rows for at most {max(sent)} bytes from a rank: ", end="")
    print(f"{under_dense:.1f}x under dense, {under_raw:.2f}x under gathering raw rows")

    assert sum(raw) == pytest.approx(RANKS * gathered_bytes(20_000, 64), rel=0.01)
    assert under_dense >= 50
    assert under_raw >= 2.5


@pytest.mark.unsanitized
@each_transport
def test_zipf_lookups_need_far_less_memory_than_the_table(transport):
    peak = max(numbers_of(run_scenario(RANKS, transport, "embedding_table"))[-1])
    table = 1_000_000 * 64 * FLOAT
    print(f"A process peaks at {peak / 1e6:.1f} MB, for a table of {table / 1e6:.0f} MB")
    assert peak < table / 6


@each_transport
@pytest.mark.parametrize("collective", ["allreduce", "reduce", "reduce_scatter"])
def test_compression_halves_the_bytes_sent(collective, transport):
    plain, *compressed = map(
        sum, numbers_of(run_scenario(RANKS, transport, "compressed_traffic", collective))
    )
    assert plain >= (RANKS - 1) * 300_000 * FLOAT
    assert compressed == pytest.approx([plain / 2] * 2, rel=0.01)


@each_transport
@pytest.mark.parametrize("algorithm", ["latency", "bandwidth", "ring"])
def test_a_sum_beyond_float16_survives_a_float16_wire(algorithm, transport):
    outputs = run_scenario(RANKS, transport, "half_wire_sum", 100_000, ROUNDEL_ALGORITHM=algorithm)
    assert outputs == ["160000"] * RANKS
