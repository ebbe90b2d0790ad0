"""The same arrays and flags given to SciPy's BLAS, which pins the storage schemes and conventions."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.linalg.blas as scipy_blas

import anycl
from anycl import blas
from anycl.array.context import using
from tests.blas.definitions import Draw

N, K = 7, 2
PACKED = N * (N + 1) // 2
# The routine, the shapes of its arrays, its options, and SciPy's call of the routine `f`.
CALLS = [
    ("swap", [N, N], "", lambda f, o, x, y: f(x, y)),
    ("scal", [N], "alpha", lambda f, o, x: f(o.alpha, x)),
    ("copy", [N, N], "", lambda f, o, x, y: f(x, y)),
    ("axpy", [N, N], "alpha", lambda f, o, x, y: f(x, y, a=o.alpha)),
    ("dot dotu dotc", [N, N], "", lambda f, o, x, y: f(x, y)),
    ("nrm2 asum iamax", [N], "", lambda f, o, x: f(x)),
    ("rot", [N, N], "c s", lambda f, o, x, y: f(x, y, o.c, o.s)),
    ("gemv", [(5, N), N, 5], "alpha beta", lambda f, o, a, x, y: f(o.alpha, a, x, o.beta, y)),
    (
        "symv hemv",
        [(N, N), N, N],
        "alpha beta lower",
        lambda f, o, a, x, y: f(o.alpha, a, x, o.beta, y, lower=o.lower),
    ),
    (
        "sbmv hbmv",
        [(K + 1, N), N, N],
        "alpha beta lower",
        lambda f, o, a, x, y: f(K, o.alpha, a, x, beta=o.beta, y=y, lower=o.lower),
    ),
    (
        "spmv hpmv",
        [PACKED, N, N],
        "alpha beta lower",
        lambda f, o, a, x, y: f(N, o.alpha, a, x, beta=o.beta, y=y, lower=o.lower),
    ),
    (
        "gbmv",
        [(4, N), N, N],
        "alpha beta subdiagonals superdiagonals transpose",
        lambda f, o, a, x, y: f(N, N, 1, 2, o.alpha, a, x, beta=o.beta, y=y, trans=o.trans),
    ),
    (
        "trmv trsv",
        [(N, N), N],
        "lower unit_diagonal",
        lambda f, o, a, x: f(a, x, lower=o.lower, diag=o.unit_diagonal),
    ),
    (
        "tbmv tbsv",
        [(K + 1, N), N],
        "lower unit_diagonal transpose",
        lambda f, o, a, x: f(K, a, x, lower=o.lower, diag=o.unit_diagonal, trans=o.trans),
    ),
    (
        "tpmv tpsv",
        [PACKED, N],
        "lower unit_diagonal transpose",
        lambda f, o, a, x: f(N, a, x, lower=o.lower, diag=o.unit_diagonal, trans=o.trans),
    ),
    ("ger geru gerc", [5, N, (5, N)], "alpha", lambda f, o, x, y, a: f(o.alpha, x, y, a=a)),
    ("syr her", [N, (N, N)], "alpha lower", lambda f, o, x, a: f(o.alpha, x, a=a, lower=o.lower)),
    ("syr2 her2", [N, N, (N, N)], "alpha lower", lambda f, o, x, y, a: f(o.alpha, x, y, a=a, lower=o.lower)),
    ("spr hpr", [N, PACKED], "alpha lower", lambda f, o, x, a: f(N, o.alpha, x, a, lower=o.lower)),
    ("spr2 hpr2", [N, N, PACKED], "alpha lower", lambda f, o, x, y, a: f(N, o.alpha, x, y, a, lower=o.lower)),
    ("gemm", [(5, 3), (3, N), (5, N)], "alpha beta", lambda f, o, a, b, c: f(o.alpha, a, b, o.beta, c)),
    (
        "symm hemm",
        [(N, N)] * 3,
        "alpha beta lower side",
        lambda f, o, a, b, c: f(o.alpha, a, b, o.beta, c, side=o.side == "right", lower=o.lower),
    ),
    (
        "syrk herk",
        [(N, 3), (N, N)],
        "alpha beta lower",
        lambda f, o, a, c: f(o.alpha, a, o.beta, c, lower=o.lower),
    ),
    (
        "syr2k her2k",
        [(N, 3), (N, 3), (N, N)],
        "alpha beta lower",
        lambda f, o, a, b, c: f(o.alpha, a, b, o.beta, c, lower=o.lower),
    ),
    (
        "trmm trsm",
        [(N, N)] * 2,
        "alpha lower side unit_diagonal",
        lambda f, o, a, b: f(o.alpha, a, b, side=o.side == "right", lower=o.lower, diag=o.unit_diagonal),
    ),
]
CHOICES = {
    "lower": (False, True),
    "unit_diagonal": (False, True),
    "transpose": (0, 1, 2),  # SciPy's codes, in which 2 conjugates too
    "side": ("left", "right"),
    "subdiagonals": (1,),
    "superdiagonals": (2,),
}
COMPLEX_NAMES = {"nrm2": "dznrm2", "asum": "dzasum", "iamax": "izamax", "rot": "zdrot"}


def scipy_routine(name, dtype):
    if dtype == "float64":
        return getattr(scipy_blas, "idamax" if name == "iamax" else f"d{name}", None)
    return getattr(scipy_blas, COMPLEX_NAMES.get(name, f"z{name}"), None)


CASES = [
    pytest.param(name, dtype, *rest, id=f"{name}-{dtype}")
    for names, *rest in CALLS
    for name in names.split()
    for dtype in ("float64", "complex128")
    if scipy_routine(name, dtype)
]


@pytest.fixture(autouse=True)
def on_numpy():
    with using(anycl.get_device("numpy")):
        yield


@pytest.mark.parametrize(("name", "dtype", "shapes", "option_names", "call"), CASES)
def test_agrees_with_scipy(name, dtype, shapes, option_names, call):
    draw, names = Draw(0, dtype), option_names.split()
    real = {"c", "s", *["alpha"] * (name in ("her", "hpr", "herk")), *["beta"] * (name in ("herk", "her2k"))}
    choices = [
        CHOICES.get(key) or [(draw.array().real if key in real else draw.array()).item()] for key in names
    ]
    for values in itertools.product(*choices):
        options = dict(zip(names, values, strict=True))
        arrays = [draw.array(*np.atleast_1d(shape)) for shape in shapes]
        given = SimpleNamespace(**options, trans=options.get("transpose"))
        expected = call(scipy_routine(name, dtype), given, *[x.copy() for x in arrays])
        if "transpose" in options:
            options |= {"transpose": given.trans > 0, "conjugate": given.trans == 2}
        np.testing.assert_allclose(getattr(blas, name)(*arrays, **options), expected, rtol=1e-10, atol=1e-13)


@pytest.mark.parametrize("a", [0, 3, -4 + 1j, 2j, 1e150])
@pytest.mark.parametrize("b", [0, -3, 1 - 2j, 1e-6])
def test_rotg(a, b):
    for routine, convert in (
        (scipy_blas.drotg, lambda z: np.float64(z.real)),
        (scipy_blas.zrotg, np.complex128),
    ):
        r, _, c, s = blas.rotg(convert(a), convert(b))
        expected_c, expected_s = routine(convert(a), convert(b))
        np.testing.assert_allclose([c, s], [expected_c.real, expected_s], rtol=1e-14)
        np.testing.assert_allclose(r, c * convert(a) + s * convert(b), rtol=1e-14)


@pytest.mark.parametrize("d1", [-1.0, 2.0, 1e-9, 1e9, 3e40, 1e-40])
@pytest.mark.parametrize("d2", [-0.01, -1e60, 0.0, 3.0, 1e-12, 1e20])
@pytest.mark.parametrize("y1", [0.0, 0.5, -700.0])
def test_rotmg_and_rotm(d1, d2, y1):
    *weights, x1, param = blas.rotmg(*np.array([d1, d2, 1.5, y1]))
    np.testing.assert_allclose(param, scipy_blas.drotmg(d1, d2, 1.5, y1), rtol=1e-13)
    x, y = np.array([1.5, 1, 2]), np.array([y1, 3, -1])
    expected = scipy_blas.drotm(x, y, param)
    np.testing.assert_allclose(blas.rotm(x, y, param), expected, rtol=1e-13, atol=1e-13 * abs(x1))
    np.testing.assert_allclose(x[0], x1, rtol=1e-13)
    if param[1:].any():
        np.testing.assert_allclose(weights[0] * x1**2, d1 * 1.5**2 + d2 * y1**2, rtol=1e-13)
