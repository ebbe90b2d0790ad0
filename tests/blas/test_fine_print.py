"""Extreme values, stability and special cases, on every kind of device."""

import dataclasses

import numpy as np
import pytest
import scipy.linalg

import anycl
import anycl.array as xp
from anycl import blas
from anycl.array.context import using
from tests.blas.definitions import Draw, banded, within
from tests.conftest import device_named


@pytest.fixture(params=["numpy", "opencl"])
def here(request):
    with using(device := device_named(request.param)):
        yield device


@pytest.fixture
def in_every_form(device):
    with using(device):
        yield


@pytest.fixture
def on_numpy():
    with using(anycl.get_device("numpy")):
        yield


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
def test_nrm2_neither_overflows_nor_underflows(here, dtype):
    limits = np.finfo(dtype)
    if limits.bits == 64 and not here.capabilities.fp64:
        pytest.skip("the device has no float64")
    x = np.array([3, 0, -4j if dtype == "complex64" else -4, 12, 0], dtype)
    for scale in (1, 2.0 ** (limits.maxexp - 4), float(limits.tiny), 0):
        np.testing.assert_allclose(blas.nrm2(x * scale), 13 * scale, rtol=4 * limits.eps)
    x[1] = np.inf
    assert blas.nrm2(x) == np.inf
    x[0] = np.nan
    assert np.isnan(blas.nrm2(x))


def test_nrm2_without_float64(real_device):
    device = real_device.simulating(dataclasses.replace(real_device.capabilities, fp64=False))
    for scale in (1e-37, 1.0, 1e37):
        x = xp.asarray([3 * scale, -4 * scale], device=device)
        assert float(blas.nrm2(x)) == pytest.approx(5 * scale, rel=1e-6, abs=0)


def test_the_first_of_equals_wins_in_a_long_vector(here):
    x = np.ones(100_000, np.float32)
    x[[40_001, 70_000, 99_999]] = -2, 2, 2
    assert blas.iamax(x) == 40_001
    x[[50_000, 60_000]] = np.nan
    assert blas.iamax(x) == 50_000


def test_complex_elements_rank_by_the_sum_of_their_parts(on_numpy):
    x = np.array([5, 3 + 3j, -4, 2 - 2.5j], np.complex64)
    assert (blas.iamax(x), blas.iamin(x)) == (1, 2)


def test_halves_are_summed_and_scaled_in_float32(here):
    a = np.full((16, 64), 64, np.float16)  # each sum is 2^18, past the largest half
    np.testing.assert_array_equal(
        blas.gemm(a, a.T, alpha=2.0**-10), np.full((16, 16), 256, np.float16), strict=True
    )


def test_an_infinity_reaches_only_the_rows_that_use_it(on_numpy):
    x = np.array([1, 1, np.inf])
    np.testing.assert_array_equal(blas.trmv(np.ones((3, 3)), x.copy(), lower=True), [1, 2, np.inf])
    np.testing.assert_array_equal(blas.tbmv(np.ones((2, 3)), x.copy(), lower=True), [1, 2, np.inf])


def test_a_real_factor_scales_each_part_alone(on_numpy):
    assert blas.scal(np.array([complex(np.inf, 1)]), alpha=2)[0] == complex(np.inf, 2)


def backward_error(a, x, b):
    """The smallest relative change to each element of `a` and `b` that makes `x` exact."""
    a, x = a.astype(complex), x.astype(complex)
    return np.max(abs(a @ x - b) / (abs(a) @ abs(x) + abs(b)))


@pytest.mark.parametrize(
    ("dtype", "order", "columns", "lower"),
    [("float32", 512, 32, True), ("float32", 300, 1, False), ("complex64", 64, 16, False)],
)
def test_solves_are_backward_stable(here, dtype, order, columns, lower):
    draw = Draw(1, dtype)
    # A factor of a graded matrix, with a right-hand side that does not show its condition: a solve
    # through inverted blocks loses most of its digits here.
    left, right = (np.linalg.qr(draw.array(order, order))[0] for _ in range(2))
    a = np.linalg.qr(left * np.logspace(0, -5, order) @ right, "r").astype(dtype)
    a = a.T if lower else a
    b = (a @ draw.array(order, columns)).astype(dtype)
    x = blas.trsm(a, b.copy(), lower=lower)
    assert backward_error(a, x, b) < 4 * max(
        backward_error(a, scipy.linalg.solve_triangular(a, b, lower=lower), b), 1e-7
    )


@pytest.mark.parametrize("lower", [False, True])
def test_a_long_band_solve(here, lower):
    draw, widths = Draw(2, "float32"), (3 * lower, 3 * (not lower))
    a = (within(draw.array(1000, 1000), *widths) + 5 * np.eye(1000)).astype(np.float32)
    b = draw.array(1000).astype(np.float32)
    assert backward_error(a, blas.tbsv(banded(a, *widths), b.copy(), lower=lower), b) < 1e-6


@pytest.mark.parametrize("lower", [False, True])
def test_syrk_across_many_tiles(in_every_form, lower):
    a, c = np.split(np.round(4 * Draw(3, "float32").array(300, 340)).astype(np.float32), [40], axis=1)
    inside = np.tri(300, dtype=bool) if lower else np.tri(300, dtype=bool).T
    expected = np.where(inside, 2 * a @ a.T + 3 * c, c)
    np.testing.assert_array_equal(blas.syrk(a, c, alpha=2, beta=3, lower=lower), expected)


def test_a_large_packed_triangle_finds_its_rows_and_columns(any_device):
    # Past 2^24 elements, where float32 no longer counts exactly.
    order = 6000
    x = np.arange(order, dtype=np.float32) % 1021
    with using(any_device):
        result = blas.spr(x)
    np.testing.assert_array_equal(result, np.outer(x, x)[np.tri(order, dtype=bool)])
