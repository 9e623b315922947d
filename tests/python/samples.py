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
