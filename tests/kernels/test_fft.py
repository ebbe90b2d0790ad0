"""Transforms are within four times SciPy's error, which is measured against a wider type."""

import numpy as np
import pytest
import scipy.fft

import anycl
import anycl.array as xp
from tests.comparing import Compiled, random


def signal(shape, dtype):
    values = random(*shape, dtype=np.float64)
    return (
        values + 1j * random(*shape, dtype=np.float64, seed=1) if np.dtype(dtype).kind == "c" else values
    ).astype(dtype)


def require_accurate(name, x, device, **options):
    if x.real.itemsize == 8 and not device.capabilities.fp64:
        pytest.skip("the device has no float64")
    theirs = getattr(scipy.fft, name)(x, **options)
    exact = getattr(scipy.fft, name)(x.astype(np.result_type(x, np.longdouble)), **options)
    found = np.asarray(getattr(xp.fft, name)(xp.asarray(x, device=device), **options))
    assert (found.shape, found.dtype) == (theirs.shape, theirs.dtype)
    rounding = np.finfo(x.dtype).eps / 4 * np.linalg.norm(exact)
    assert np.linalg.norm(found - exact) <= 4 * max(np.linalg.norm(theirs - exact), rounding)


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "options"),
    [
        ("fft", (11, 360), "complex64", {}),
        ("ifft", (2, 77, 9), "complex128", {"axis": 1, "norm": "ortho"}),
        ("rfft", (1 << 14,), "float32", {}),
        pytest.param("irfft", (5, 66), "complex64", {}, marks=pytest.mark.slow),
        pytest.param("ifft", (5, 101), "complex64", {}, marks=pytest.mark.slow),
        pytest.param("rfft", (2100, 8), "float32", {}, marks=pytest.mark.slow),
    ],
)
def test_kernels(opencl_device, name, shape, dtype, options):
    require_accurate(name, signal(shape, dtype), opencl_device, **options)


@pytest.mark.parametrize("length", [1, 2, 17, 64, 67, 128, 1009, 1088])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_any_length_and_norm(name, length):
    x = signal((length + 3, 5), "float32" if name in ("rfft", "ihfft") else "complex64")
    for n, norm in ((length, "backward"), (length + 6, "ortho"), (None, "forward")):
        require_accurate(name, x, anycl.get_device("numpy"), n=n, axis=0, norm=norm)


@pytest.mark.parametrize("length", [130, 134, 256])
@pytest.mark.parametrize("name", ["irfft", "hfft"])
def test_real_rows_come_from_a_transform_of_half_the_length(name, length):
    require_accurate(name, signal((3, 100), "complex64"), anycl.get_device("numpy"), n=length)


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn", "fft2", "ifft2", "rfft2", "irfft2"])
@pytest.mark.parametrize("options", [{}, {"axes": (2, 0)}, {"s": (9, 4), "axes": (0, 1)}, {"s": (5, 70)}])
def test_any_axes(name, options):
    x = signal((6, 7, 8), "float64" if name.startswith("r") else "complex128")
    require_accurate(name, x, anycl.get_device("numpy"), **options)


@pytest.mark.parametrize("name", ["fft", "rfft", "irfft"])
def test_one_prime_length_and_shape_after_another(name):
    for shape in ((2, 67), (3, 71), (5, 67), (0, 71), (2, 3, 67), (67,)):
        x = signal(shape, "float32" if name == "rfft" else "complex64")
        require_accurate(name, x, anycl.get_device("numpy"), n=shape[-1])


def test_one_plan_serves_any_number_of_rows(real_device):
    compiled = Compiled(lambda x: abs(xp.fft.rfft(x)), real_device, labels=[["rows"]])
    for rows in (9, 30):
        compiled.check(random(rows, 100))
    assert compiled.traced.plans.traces == 1
