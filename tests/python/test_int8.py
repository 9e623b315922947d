"""The 8-bit wire format: see docs/guide/slow-networks.md."""

import gc

import numpy as np
import pytest
import roundel
from roundel import rank, size
from roundel._ops import arrays
from roundel._ops.compression import Quantized
from roundel._ops.operations import ALLREDUCE, DTYPES, REDUCE_SCATTER, OpParams
from roundel._ops.planner import Planner
from roundel._training.feedback import feedback_for
from samples import assert_same_bits_everywhere, lopsided

pytestmark = pytest.mark.numpy

BLOCK = 64
LENGTHS = [1, 63, 64, 65, 1000, 70_001, 1_500_003]


def normal(of_rank, length):
    random = np.random.default_rng([of_rank, length])
    return random.standard_normal(length, np.float32) * np.float32(10.0 ** (length % 7 - 3))


def summed(values, **options):
    return roundel.allreduce(values, op=roundel.Sum, wire_dtype="int8", **options)


def steps_of(values):
    """For each value, its block's largest over 127, with 8 significant bits."""
    blocks = np.pad(values, (0, -len(values) % BLOCK)).reshape(-1, BLOCK)
    fractions, exponents = np.frexp(np.abs(blocks).max(1) / np.float32(127))
    return np.repeat(np.ldexp(np.rint(fractions * 256), exponents - 8), BLOCK)[: len(values)]


def rounded(values):
    steps = steps_of(values)
    return np.rint(values * (1 / steps)) * steps


@pytest.mark.parametrize("length", LENGTHS)
def test_the_result_is_a_neighbour_of_the_sum_of_the_rounded_inputs(length):
    first, second, third = (rounded(normal(each, length)) for each in range(3))
    expected, found = first + second + third, summed(normal(rank(), length))
    steps = steps_of(expected)
    assert np.all(np.abs(found - expected) < steps)
    assert np.array_equal(found / steps, np.rint(found / steps))
    assert_same_bits_everywhere([found])


def test_the_relative_error_is_about_one_percent_and_a_quarter_of_the_bytes_travel():
    def sent(**options):
        before = roundel.counters()["sent_bytes"]
        found = roundel.allreduce(normal(rank(), 1 << 20), **options)
        return found, roundel.counters()["sent_bytes"] - before

    (exact, plain), (found, fewer) = sent(), sent(wire_dtype="int8")
    assert 0.005 < np.linalg.norm(found - exact) / np.linalg.norm(exact) < 0.012
    assert plain / fewer > 3.8


def test_fusion_changes_no_bit():
    tensors = [normal(rank(), each) for each in LENGTHS]
    together = roundel.grouped_allreduce(tensors, op=roundel.Sum, wire_dtype="int8")
    assert [each.tobytes() for each in together] == [summed(each).tobytes() for each in tensors]


def test_infinities_and_nans_arrive_and_spare_their_neighbours():
    values = normal(rank(), 200)
    exact = roundel.allreduce(values, op=roundel.Sum)
    values[[3 + rank(), 70, 199]] = [np.inf, -np.inf, np.nan][rank()]
    values[130] = [np.inf, 1, np.inf][rank()]
    found, expected = summed(values), roundel.allreduce(values, op=roundel.Sum)
    is_special = ~np.isfinite(expected)
    np.testing.assert_array_equal(found[is_special], expected[is_special])
    assert np.abs(found - exact)[~is_special].max() < np.abs(exact).max() / 40


@pytest.mark.parametrize("largest", [0, 1e-42, 1e-30, np.finfo(np.float32).max])
def test_the_ends_of_the_range_stay_finite(largest):
    values = np.linspace(-1, 1, 100, dtype=np.float32) * np.float32(largest) * (rank() == 1)
    expected = roundel.broadcast(values, 1).astype(np.float64)
    assert np.abs(summed(values) - expected).max() <= max(largest / 80, 1e-38 * (largest > 0))


def test_a_sum_that_is_too_small_for_a_step_arrives_on_average():
    """The inputs are whole steps. The first value of each block makes the sum's step three."""
    blocks = np.zeros((4000, BLOCK), np.float32)
    blocks[:, 0], blocks[:, 1] = 127, rank() == 0
    blocks[:, 2:6] = np.random.default_rng(rank()).integers(-100, 100, (4000, 4))
    assert summed(blocks)[:, 1].mean() == pytest.approx(1, abs=0.1)


def test_a_reduce_scatter_has_blocks_within_each_share():
    values = normal(rank(), 7 * 50).reshape(7, 50)
    plan = Planner(arrays).changing_rows(
        REDUCE_SCATTER, values, None, OpParams(wire_dtype=DTYPES["int8"])
    )
    found, exact = plan.run(), roundel.reducescatter(values, op=roundel.Sum)
    assert 0 < np.abs(found - exact).max() < np.abs(exact).max() / 40


def test_a_rank_that_has_joined_counts_as_zeros():
    if rank() != 0:
        expected = rounded(normal(1, 1000)) + rounded(normal(2, 1000))
        assert np.all(np.abs(summed(normal(rank(), 1000)) - expected) < steps_of(expected))
    roundel.join()


class Owner:
    def __init__(self):
        self.number = feedback_for(self, Quantized, roundel.Sum)

    def sum(self, values, name="gradient"):
        op_params = OpParams(wire_dtype=DTYPES["int8"], error_feedback=self.number)
        return Planner(arrays).keeping_shape(ALLREDUCE, values, name, op_params).run()


def test_error_feedback_delivers_what_rounding_alone_never_would():
    values, owner = lopsided(rank()), Owner()
    exact = roundel.allreduce(values, op=roundel.Sum)
    assert not summed(values)[exact < 1].any()
    mean = np.mean([owner.sum(values) for _ in range(300)], 0)
    assert mean[exact < 1].mean() == pytest.approx(exact[exact < 1].mean(), rel=0.03)
    assert np.abs(mean - exact).max() < exact.max() / 127 / 2


@pytest.mark.parametrize("spike", [1e30, np.inf, np.nan])
def test_a_spike_leaves_nothing_behind(spike):
    values, owner = normal(rank(), 1000), Owner()
    with np.errstate(invalid="ignore"):
        owner.sum(values * np.float32(spike))
    np.testing.assert_array_equal(owner.sum(values), summed(values))


def test_residuals_are_apart_by_owner_name_and_size_and_go_with_their_owner():
    values, owner = normal(rank(), 1000), Owner()
    fresh = owner.sum(values)
    assert not np.array_equal(owner.sum(values), fresh)
    np.testing.assert_array_equal(Owner().sum(values), fresh)
    np.testing.assert_array_equal(owner.sum(values, "another"), fresh)
    np.testing.assert_array_equal(owner.sum(values[:640]), fresh[:640])

    owner.sum(values)
    heir = Owner()
    heir.number, owner = owner.number, None
    gc.collect()
    np.testing.assert_array_equal(heir.sum(values), fresh)


def test_error_feedback_needs_a_name():
    with pytest.raises(ValueError, match="error_feedback needs a name"):
        Owner().sum(normal(rank(), size()), None)
