"""Data that differs by rank and position, and that every rank can make for every other."""

import numpy as np
import roundel


def sample(rank, shape, dtype=np.float32, seed=0):
    """Small whole numbers, so that every dtype holds their sums exactly."""
    return np.random.default_rng([seed, rank]).integers(1, 5, shape).astype(dtype)


def own(shape, dtype=np.float32, seed=0):
    return sample(roundel.rank(), shape, dtype, seed)


def everyones(shape, dtype=np.float32, seed=0):
    return np.stack([sample(rank, shape, dtype, seed) for rank in range(roundel.size())])


def ragged(row, dtype=np.float32):
    """Each rank has as many rows as its number."""
    return [sample(rank, (rank, *row), dtype) for rank in range(roundel.size())]


def assert_equal(actual, expected):
    actual = np.asarray(actual)
    assert actual.shape == np.shape(expected)
    np.testing.assert_array_equal(actual.astype(np.float64), np.asarray(expected, np.float64))


def assert_close(actual, expected, tolerance=1e-5):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def assert_same_bits_everywhere(arrays):
    assert (
        len(set(roundel.allgather_object(b"".join(np.asarray(a).tobytes() for a in arrays)))) == 1
    )


def lopsided(rank, length=200):
    """Each block of 8-bit values has one that is so large that the rest would round to zero."""
    values = np.random.default_rng(rank).uniform(0.1, 0.3, length).astype(np.float32)
    values[::64] = 100 + rank
    return values


def assert_descended_by_lopsided(weights, steps):
    """After SGD from zero at a rate of 1, on the ranks' average of lopsided()."""
    expected = np.mean([lopsided(each) for each in range(roundel.size())], 0)
    found = -np.asarray(weights, np.float64).reshape(-1) / steps
    assert not np.allclose(found, expected, 1e-4), "nothing was rounded"
    assert abs(found[expected < 1].mean() / expected[expected < 1].mean() - 1) < 0.1
    assert_close(found[expected > 1], expected[expected > 1], 0.01)
    assert_same_bits_everywhere([found])
