"""Every routine against its definition, over dtypes, layouts, flags, offsets, increments and sizes from 0.

NumPy gets the broad sweep. Each new kernel costs a build, so an OpenCL device gets a sample, unless
ANYCL_TEST_BLAS_DRAWS is set: then every routine is drawn that many times in every dtype there too.
"""

import os
import zlib

import numpy as np
import pytest

import anycl
import anycl.array as xp
from anycl import blas
from anycl.array.context import using
from anycl.runtime.selection import device_of_queue
from tests.blas.definitions import DEFINITIONS, GUARD, Draw

DRAWS = int(os.environ.get("ANYCL_TEST_BLAS_DRAWS", 0))
DTYPES = ("float16", "float32", "float64", "complex64", "complex128")
NUMBER_RESULTS = "dot dotu dotc nrm2 asum sum iamax iamin imax imin rotg rotmg".split()  # noqa: SIM905
PAIRS = [(name, dtype) for name, (_, kinds) in DEFINITIONS.items() for dtype in DTYPES if dtype[0] in kinds]


class Placed:
    """An array as a view into a larger one that is full of guard values."""

    def __init__(self, value, draw, kind, device):
        value = np.asarray(value).astype(draw.dtype)
        self.axes = tuple(draw.random.permutation(value.ndim).tolist())
        shape, slices = [], []
        plain = draw.choice(True, False, False)
        for size in value.transpose(np.argsort(self.axes)).shape:
            step, before, after = LAYOUTS[0] if plain else draw.choice(*LAYOUTS)
            span = max((size - 1) * abs(step) + 1, 0)
            shape.append(before + span + after)
            slices.append(slice(before, before + span, abs(step)))
            slices.append(slice(None, None, 1 if step > 0 or not size else -1))
        self.keys = (*slices[0::2], ...), (*slices[1::2], ...)
        self.before = np.full(shape, GUARD, draw.dtype)
        view = self.view_of(self.before)
        view[...] = value
        if kind == "numpy":
            self.base = self.before.copy()
            self.array = self.view_of(self.base)
        elif kind == "anycl" or not value.size:
            self.base = xp.asarray(self.before, device=device)
            self.array = xp.permute_dims(self.base[self.keys[0]][self.keys[1]], self.axes)
            if kind == "pyopencl":
                self.array = value
        else:
            from pyopencl.array import Array, to_device

            self.base = to_device(device.queue, self.before)
            offset = view.ctypes.data - self.before.ctypes.data
            self.array = Array(
                device.queue, view.shape, view.dtype, data=self.base.data, offset=offset, strides=view.strides
            )

    def view_of(self, base):
        return base[self.keys[0]][self.keys[1]].transpose(self.axes)

    def check(self, expected=None):
        """The view holds `expected`, or what it held before, and nothing around it has changed."""
        after = self.base.get() if hasattr(self.base, "get") else np.array(self.base)
        if expected is not None:
            assert_close(self.view_of(after), expected)
            self.view_of(after)[...] = self.view_of(self.before)
        np.testing.assert_array_equal(after, self.before)


LAYOUTS = ((1, 0, 0), (1, 1, 1), (2, 4, 3), (-1, 0, 0), (-3, 3, 1))  # a step, and the guards around it


def assert_close(actual, expected):
    expected = np.asarray(expected)
    assert actual.shape == expected.shape
    if actual.dtype.kind == "i":
        return np.testing.assert_array_equal(actual, expected, strict=True)
    guards = expected == GUARD
    np.testing.assert_array_equal(actual[guards], GUARD)
    # Halves are computed in float32 and rounded once.
    rounding, summing = np.finfo(actual.dtype).eps, np.finfo(np.promote_types(actual.dtype, "f4")).eps
    scale = np.abs(expected[np.isfinite(expected) & ~guards]).max(initial=1)
    return np.testing.assert_allclose(
        actual.astype(np.result_type(expected, actual)), expected, rounding, 40 * summing * scale
    )


def check_draw(name, draw, device):
    values, options, expected = DEFINITIONS[name][0](draw)
    kind = draw.choice("numpy", "anycl", "anycl" if device.kind == "numpy" else "pyopencl")
    if kind == "pyopencl":
        device = device_of_queue(device.queue)
    if name in ("axpy_batched", "gemm_batched") and len(values[0]) and draw.flag():
        placed = [[Placed(item, draw, kind, device) for item in batch] for batch in values]
        with using(device):
            getattr(blas, name)(*[[item.array for item in batch] for batch in placed], **options)
        for item, value in zip(placed[-1], expected[0], strict=True):
            item.check(value)
        return
    placed = [Placed(value, draw, kind, device) for value in values]
    for factor in ("alpha", "beta", "c", "s"):
        if np.isscalar(options.get(factor)) and draw.choice(True, False, False, False):
            dtype = draw.dtype if isinstance(options[factor], complex) else np.finfo(draw.dtype).dtype
            options[factor] = xp.asarray(options[factor], dtype=dtype, device=device)
    with using(device):
        results = getattr(blas, name)(*[operand.array for operand in placed], **options)
    results = results if isinstance(results, tuple) else (results,)
    wanted = {}
    for result, value in zip(results, expected, strict=True):
        if name in NUMBER_RESULTS:
            real = np.finfo(draw.dtype).dtype
            assert result.dtype == {"i": np.int64, "f": real, "c": draw.dtype}[np.asarray(value).dtype.kind]
            assert_close(np.asarray(result), value)
        else:
            wanted[id(result)] = value
    for operand in placed:
        operand.check(wanted.pop(id(operand.array), None))
    assert not wanted, "a routine returns the arrays that it wrote"


def sweep(name, dtype, device, draws, **choices):
    if np.finfo(dtype).bits == 64 and not device.capabilities.fp64:
        pytest.skip("the device has no float64")
    for number in range(draws):
        seed = zlib.crc32(f"{name} {dtype} {number}".encode())
        try:
            check_draw(name, Draw(seed, dtype, **choices), device)
        except Exception as error:
            error.add_note(f"in draw {number}")
            raise


def test_every_routine_has_a_definition():
    assert sorted(DEFINITIONS) == sorted(blas.__all__)
    assert len(DEFINITIONS) == 60


@pytest.mark.parametrize(("name", "dtype"), PAIRS)
def test_sweep_on_numpy(name, dtype):
    sweep(name, dtype, anycl.get_device("numpy"), DRAWS or 12)


@pytest.mark.skipif(not DRAWS, reason="ANYCL_TEST_BLAS_DRAWS is not set")
@pytest.mark.parametrize(("name", "dtype"), PAIRS)
def test_sweep_on_opencl(name, dtype, opencl_device):
    sweep(name, dtype, opencl_device, DRAWS)


# One routine for each way of reading or writing.
SAMPLE = {
    "float16": "axpy dotu gemm ger trsv",
    "float32": "swap imin rotm gbmv symv tpmv spr2 tbsv trmm syr2k axpy_batched im2col col2im convgemm",
    "float64": "asum rotg trsm",
    "complex64": "dotc gemv her herk tbsv gemm_strided_batched",
}


@pytest.mark.parametrize(
    ("name", "dtype"), [(name, dtype) for dtype in SAMPLE for name in SAMPLE[dtype].split()]
)
def test_sample_on_opencl(name, dtype, real_device):
    sweep(name, dtype, real_device, 1, sizes=(5, 17, 33), trivial=False)
