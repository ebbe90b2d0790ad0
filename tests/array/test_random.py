"""Random numbers have their distributions, and depend on the seed alone."""

import numpy as np
import pytest
from scipy import stats

import anycl
import anycl.array as xp
from anycl.array.random_bits import threefry


def generator(seed=0, device="numpy"):
    return xp.random.default_rng(seed, device=device)


def test_threefry_gives_its_published_answer():
    zeros = xp.zeros(2, dtype=xp.uint32, device="numpy")
    assert [int(word) for word in threefry(zeros, zeros[0], zeros[0])] == [0x6B200159, 0x99BA4EFE]


@pytest.mark.parametrize("dtype", [xp.float16, xp.float32, xp.float64])
def test_distributions(dtype):
    uniform, normal = generator().random(20000, dtype=dtype), generator().normal(3, 2, 20000, dtype=dtype)
    assert uniform.dtype == normal.dtype == dtype
    assert float(xp.min(uniform)) >= 0 and float(xp.max(uniform)) < 1
    assert stats.kstest(np.asarray(uniform, np.float64), "uniform").pvalue > 1e-3
    assert stats.kstest((np.asarray(normal, np.float64) - 3) / 2, "norm").pvalue > 1e-3


@pytest.mark.parametrize(("low", "high"), [(-2, 4), (0, 3 * 2**30), (-(2**63), 2**62)])
def test_integers_are_even_over_their_range(low, high):
    values = np.asarray(generator().integers(low, high, 9000)).tolist()
    assert low <= min(values) and max(values) < high
    for classes in ([(value - low) * 3 // (high - low) for value in values], [value % 3 for value in values]):
        assert stats.chisquare(np.bincount(classes)).pvalue > 1e-3


def test_a_permutation_has_each_number_once():
    values = np.asarray(generator().permutation(50)).tolist()
    assert sorted(values) == list(range(50)) != values


def test_every_device_gives_the_same_stream_from_one_kernel(real_device):
    ours, reference = generator(7, real_device), generator(7)
    first = np.asarray(ours.random(100))
    builds = real_device.stats().builds
    second = np.asarray(ours.random(100))
    assert real_device.stats().builds == builds and (first != second).all()
    np.testing.assert_array_equal([first, second], [np.asarray(reference.random(100)) for _ in range(2)])


def test_bad_requests_are_explained():
    for request in (
        lambda: generator(-1),
        lambda: generator().integers(3, 3),
        lambda: generator().random(dtype=int),
    ):
        with pytest.raises(anycl.InputError):
            request()
