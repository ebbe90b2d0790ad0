"""Complex arrays against NumPy."""

import numpy as np
import pytest

import anycl
import anycl.array as xp

UNARY = [
    *(
        "abs",
        "acos",
        "acosh",
        "asin",
        "asinh",
        "atan",
        "atanh",
        "conj",
        "cos",
        "cosh",
        "exp",
        "expm1",
        "imag",
    ),
    *("log", "log1p", "log2", "log10", "negative", "real", "reciprocal", "round", "sign", "sin", "sinh"),
    *("sqrt", "square", "tan", "tanh"),
]


def values(shape, seed=0):
    random = np.random.default_rng(seed)
    return (random.normal(size=shape) + 1j * random.normal(size=shape)).astype(np.complex64)


def ours(value, device="numpy"):
    return xp.asarray(value, device=device)


def assert_close(result, expected, tolerance=1e-5):
    assert result.shape == np.shape(expected)
    np.testing.assert_allclose(np.asarray(result), expected, rtol=tolerance)


@pytest.mark.parametrize("name", UNARY)
def test_functions_over_many_magnitudes_and_on_branch_cuts(name):
    parts = np.array([0, 1e-30, 1e-6, 0.3, 0.9, 1, 1.5, 7, 30, 1e9, 1e30], np.float32)
    parts = np.concatenate([parts, -parts])
    z = np.stack(np.meshgrid(parts, parts), -1).view(np.complex64).reshape(-1)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(z.astype(np.complex128))
        if name == "log1p":  # NumPy's loses its real part near zero
            expected = np.where(abs(z) < 1e-5, z - z * z / 2, expected)
    in_range = (abs(expected) < 1e37) & (abs(expected) > 1e-37)
    assert_close(getattr(xp, name)(ours(z[in_range])), expected[in_range])


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide", "pow", "equal", "not_equal"])
@pytest.mark.parametrize("other", [values(4, 1), values(4, 1).real, 2, -3, 0, 0.5, 1 - 2j], ids=range(7))
def test_arithmetic_with_arrays_and_numbers(name, other):
    z = values((3, 4))
    given = ours(other) if isinstance(other, np.ndarray) else other
    with np.errstate(all="ignore"):
        assert_close(getattr(xp, name)(ours(z), given), getattr(np, name)(z, other))
        assert_close(getattr(xp, name)(given, ours(z)), getattr(np, name)(other, z))


def test_division_does_not_overflow_on_the_way():
    assert_close(ours(np.complex64(3e38 + 3e38j)) / ours(np.complex64(3e38 - 3e38j)), 1j)


@pytest.mark.parametrize("name", ["sum", "prod", "mean", "var", "cumulative_sum", "cumulative_prod", "sort"])
def test_along_an_axis(name):
    z = values((7, 3))
    assert_close(getattr(xp, name)(ours(z), axis=0), getattr(np, name)(z, axis=0))


@pytest.mark.parametrize("shapes", [((5, 3), (3, 2)), ((2, 3), (4, 3, 5)), ((3,), (3, 5)), ((3,), (3,))])
def test_matmul(shapes):
    a, b = values(shapes[0]), values(shapes[1], 1)
    assert_close(ours(a) @ ours(b), a @ b)


def test_parts_are_views():
    z = ours(np.array([1 + 2j, 3 + 4j])) * 2
    xp.imag(z)[1] = 0
    assert np.asarray(z).tolist() == [2 + 4j, 6]


def test_a_chain_on_a_device(device):
    a, b = values((9, 5)), values((5, 3), 1)
    assert_close(xp.exp(ours(a, device) * 0.5j) @ ours(b, device), np.exp(a * 0.5j) @ b, 1e-4)


@pytest.mark.parametrize(
    "use", [lambda z: z < z, xp.floor, xp.median, lambda z: xp.astype(z, xp.float32), lambda z: z // 2]
)
def test_what_has_no_meaning_is_refused(use):
    with pytest.raises(anycl.InputError, match="complex"):
        use(ours(values(3)))
