"""Random numbers have their distributions, and depend on the seed alone."""

import numpy as np
import pytest
from scipy import stats

import anycl
import anycl.array as xp
from anycl.array.context import using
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


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        *[(name, ()) for name in ("standard_exponential", "standard_cauchy")],
        *[
            (name, (2.5,))
            for name in ("exponential", "rayleigh", "weibull", "pareto", "chisquare", "standard_t")
        ],
        *[(name, (0.5, 2)) for name in ("lognormal", "laplace", "gumbel", "logistic", "gamma", "beta")],
        *[("standard_gamma", (shape,)) for shape in (0.2, 1, 1e7)],
        *[("poisson", (mean,)) for mean in (0, 0.1, 4, 1e6)],
        *[("binomial", pair) for pair in ((1, 0.3), (10, 0), (10, 1), (13, 0.8), (10**6, 1e-5))],
        ("beta", (0.3, 0.3)),
        ("f", (3, 9)),
        ("triangular", (-1, 0, 3)),
        ("geometric", (0.2,)),
        ("negative_binomial", (2.5, 0.3)),
        ("uniform", ([0, 1], [1, 5])),
        ("dirichlet", ([0.5, 3],)),
        ("multinomial", (9, [0.2, 0, 0.5, 0.3])),
        ("multivariate_normal", ([1, -1], [[2, -1], [-1, 1]])),
    ],
)
def test_numpys_distributions(name, parameters):
    size = (8000, 2) if name == "uniform" else (8000,)
    found, expected = (
        np.asarray(getattr(source, name)(*parameters, size=size))
        for source in (generator(), np.random.default_rng(0))
    )
    assert (found.shape, found.dtype.kind) == (expected.shape, expected.dtype.kind)
    # The product of two columns shows how they depend on each other.
    columns = ([*x.T, x[:, 0] * x[:, -1]] if x.ndim == 2 else [x] for x in (found, expected))
    assert min(stats.ks_2samp(*pair, method="asymp").pvalue for pair in zip(*columns, strict=True)) > 1e-3


def test_choices_follow_their_probabilities():
    source, shares = generator(), np.array([0.1, 0, 0.6, 0.3])
    counts = np.bincount(np.asarray(source.choice([0, 1, 2, 3], 5000, p=shares)))
    assert counts[1] == 0 and stats.chisquare(counts[shares > 0], 5000 * shares[shares > 0]).pvalue > 1e-3
    assert sorted(source.choice(4, 3, replace=False, p=shares).tolist()) == [0, 2, 3]
    x = xp.arange(40, device="numpy").reshape(2, 20)
    source.shuffle(x, 1)
    assert x[0].tolist() != sorted(x[0].tolist()) == list(range(20)) and (x[1] == x[0] + 20).all()
    assert set(source.integers(2, size=99, endpoint=True).tolist()) == {0, 1, 2}


def test_the_older_functions_share_a_stream_that_can_be_seeded():
    def draws():
        xp.random.seed(3)
        return [xp.random.rand(2, 3).tolist(), xp.random.rand(2, 3).tolist()]

    with using(anycl.get_device("numpy")):
        first, second = draws()
        assert first != second and [first, second] == draws()
        assert (
            xp.random.randn(4).shape
            == xp.random.randint(9, size=4).shape
            == xp.random.gamma(2, 1, 4).shape
            == (4,)
        )


def test_a_random_state_has_the_older_names():
    older, newer = xp.random.RandomState(5, device="numpy"), generator(5)
    assert older.rand(2, 3).tolist() == newer.random((2, 3)).tolist()
    assert older.randint(9, size=4).tolist() == xp.random.default_rng(newer).integers(9, size=4).tolist()


def test_each_row_is_permuted_on_its_own():
    first, second = generator().permuted([list(range(20))] * 2, axis=1).tolist()
    assert first != second and sorted(first) == sorted(second) == list(range(20))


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
        lambda: generator().gamma(np.nan),
        lambda: generator().binomial(3, 1.5),
        lambda: generator().normal(np.zeros(3), size=4),
        lambda: generator().choice(3, 4, replace=False),
        lambda: generator().choice(2, p=[0.5, 0.6]),
    ):
        with pytest.raises(anycl.InputError):
            request()


@pytest.mark.parametrize("kind", [list, np.array])
def test_lists_and_numpys_arrays_are_shuffled_in_place(kind):
    names = kind(list("abcdefghijkl"))
    xp.random.default_rng(0, device="numpy").shuffle(names)
    assert "".join(sorted(names)) == "abcdefghijkl" != "".join(names)
