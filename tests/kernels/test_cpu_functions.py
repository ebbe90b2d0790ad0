"""The float functions that are computed by way of doubles or of one another, over their whole range."""

import numpy as np
import pytest

import anycl.array as xp
from tests.comparing import Compiled

UNARY = [
    "log2",
    "log10",
    "log1p",
    "expm1",
    "sinh",
    "cosh",
    "asinh",
    "acosh",
    "atanh",
    "tan",
    "atan",
    "asin",
    "acos",
]
BINARY = ["hypot", "pow", "atan2"]
EDGES = [0, 0.5, 1, 2, 3, 2**24 - 1, 2**24, 3e38, np.inf, np.nan]


def operands():
    random = np.random.default_rng(0)
    edges = np.meshgrid(*[[*EDGES, *np.negative(EDGES)]] * 2)
    scales = np.concatenate(
        [np.ones(1500), 10.0 ** random.uniform(-9, 2, 2000), 10.0 ** random.uniform(-30, 30, 500)]
    )
    return [
        np.concatenate([edge.ravel(), random.normal(size=4000) * scales]).astype(np.float32) for edge in edges
    ]


@pytest.mark.large
def test_functions_are_within_a_few_ulp_and_keep_the_sign_of_zero(real_device):
    if real_device.capabilities.uses_work_groups:
        pytest.skip("a GPU uses its driver's functions")

    def results(module, x, y):
        return [getattr(module, name)(*((x,) if name in UNARY else (x, y))) for name in UNARY + BINARY]

    x, y = operands()
    found = Compiled(lambda x, y: results(xp, x, y), real_device).run(x, y)
    with np.errstate(all="ignore"):
        exact = [
            value.astype(np.float32) for value in results(np, x.astype(np.float64), y.astype(np.float64))
        ]
    for name, ours, wanted in zip(UNARY + BINARY, found, exact, strict=True):
        np.testing.assert_allclose(ours, wanted, rtol=4 * 2.0**-23, atol=1e-44, err_msg=name)
        np.testing.assert_array_equal(np.signbit(ours[wanted == 0]), np.signbit(wanted[wanted == 0]), name)


def test_whole_results_are_exact(real_device):
    if real_device.capabilities.uses_work_groups:
        pytest.skip("a GPU uses its driver's functions")
    powers = np.arange(11, dtype=np.float32)
    (found,) = Compiled(lambda x: xp.log10(10.0**x) + xp.log2(2.0**x), real_device).run(powers)
    np.testing.assert_array_equal(found, 2 * powers)
