"""What routines accept, return and refuse, and what a call costs."""

import copy
import re

import numpy as np
import pytest

import anycl
import anycl.array as xp
from anycl import blas
from anycl.array.context import using


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def complex_ones(*shape):
    return ones(*shape, dtype=np.complex64)


@pytest.fixture(autouse=True)
def on_numpy():
    with using(anycl.get_device("numpy")):
        yield


BANDS = {"subdiagonals": 1, "superdiagonals": 2}
REFUSALS = [
    ("axpy", [ones(3), ones(4)], {}, "x of shape (3,) does not match y of shape (4,)"),
    ("axpy", [ones(1), ones(4)], {}, "x of shape (1,) does not match y of shape (4,)"),
    ("axpy", [ones(3, 1), ones(3)], {}, "x must have 1 axis, got shape (3, 1)"),
    ("axpy", [ones(3, dtype=float), ones(3)], {}, "x is float64 but y is float32"),
    ("axpy", [ones(3, dtype=int), ones(3)], {}, "x must hold real or complex floats, got int64"),
    ("axpy", [[1.0], ones(1)], {}, "x must be an anycl, NumPy or pyopencl array, got list"),
    ("axpy", [None, ones(1)], {}, "x must be an anycl, NumPy or pyopencl array, got NoneType"),
    ("axpy", [ones(3), ones(3)], {"alpha": 1j}, "alpha is complex but the arrays are float32"),
    ("axpy", [ones(3), ones(3)], {"alpha": "2"}, "alpha must be a number"),
    ("axpy", [ones(3), ones(3)], {"alpha": ones(3)}, "alpha must be a number, got float32 of shape (3,)"),
    ("swap", [ones(3), np.broadcast_to(np.float32(2), 3)], {}, "y is written to, but it is read-only"),
    ("dot", [complex_ones(3)] * 2, {}, "need dotu or dotc, got complex64"),
    ("ger", [complex_ones(3), complex_ones(3), complex_ones(3, 3)], {}, "need geru or gerc"),
    ("rotm", [ones(3), ones(3), ones(4)], {}, "param must have shape (5,), got (4,)"),
    ("gemv", [ones(2, 3), ones(3), ones(3)], {}, "a of shape (2, 3) does not match y of shape (3,)"),
    ("gbmv", [ones(3, 5), ones(5), ones(5)], BANDS, "(3, 5) cannot hold 1 subdiagonals and 2 superdiagonals"),
    ("gbmv", [ones(4, 5), ones(6), ones(5)], BANDS, "a of shape (4, 5) does not match x of shape (6,)"),
    ("sbmv", [ones(3, 5), ones(5), ones(5)], BANDS, "subdiagonals=1 and superdiagonals=2 must be equal"),
    ("tbsv", [ones(3, 5), ones(5)], {"subdiagonals": 2}, "subdiagonals=2 does not go with lower=False"),
    ("tpmv", [ones(5), ones(3)], {}, "ap of shape (5,) does not match x of shape (3,)"),
    ("trsv", [ones(3, 4), ones(3)], {}, "a must be square, got shape (3, 4)"),
    ("trsv", [ones(3, 3), ones(3)], {"lower": "U"}, "lower must be True or False, got 'U'"),
    ("tpsv", [ones(6), ones(3)], {"transpose": 2}, "transpose must be True or False, got 2"),
    ("her", [complex_ones(3), complex_ones(3, 3)], {"alpha": 1j}, "alpha must be real"),
    ("her2k", [complex_ones(3, 3) for _ in range(3)], {"beta": 1j}, "beta must be real"),
    ("gemm", [ones(2, 3), ones(4, 5), ones(2, 5)], {}, "a of shape (2, 3) does not match b of shape (4, 5)"),
    ("gemm", [ones(2, 2) for _ in range(3)], {"conjugate": "ab"}, "conjugate must be"),
    (
        "trsm",
        [ones(3, 3), ones(3, 4)],
        {"side": "right"},
        "(3, 3) does not match b of shape (3, 4) from the right",
    ),
    ("trsm", [ones(3, 3), ones(3, 4)], {"side": "L"}, "side must be 'left' or 'right', got 'L'"),
    ("im2col", [ones(2, 4, 4), ones(8, 4)], {"window": 2}, "columns must have shape (8, 9), got (8, 4)"),
    ("im2col", [ones(2, 4, 4), ones(8, 9)], {"window": (2, 2.5)}, "window must be one integer or two"),
    ("axpy_batched", [ones(2, 3), ones(2, 3)], {"alpha": [1, 2, 3]}, "alpha has 3 values for a batch of 2"),
    ("axpy_batched", [[ones(3)], ones(2, 3)], {}, "x has 1, y has 2"),
    ("axpy_batched", [[ones(3), ones(4)], ones(2, 3)], {}, "x[0] has shape (3,) but x[1] has shape (4,)"),
    (
        "gemm_batched",
        [ones(2, 3, 3), ones(4, 3, 3), ones(2, 3, 3)],
        {},
        "(2, 3, 3) does not match b of shape (4, 3, 3)",
    ),
]


@pytest.mark.parametrize(("name", "arrays", "options", "message"), REFUSALS, ids=[row[0] for row in REFUSALS])
def test_a_refusal_names_the_cause_and_changes_nothing(name, arrays, options, message):
    before = copy.deepcopy(arrays)
    with pytest.raises(anycl.InputError, match=f"^{name}: .*{re.escape(message)}"):
        getattr(blas, name)(*arrays, **options)
    np.testing.assert_equal(arrays, before)


def test_arrays_on_two_devices_are_refused(real_device):
    y = xp.ones(3, device=real_device)
    with pytest.raises(
        anycl.DeviceError, match=f"{anycl.get_device('numpy').name}.*{re.escape(real_device.name)}"
    ):
        blas.axpy(xp.ones(3), y)
    np.testing.assert_array_equal(y, 1)


def test_an_output_that_is_left_out_is_new():
    a = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.testing.assert_array_equal(blas.gemm(a, a.T, None, beta=5), a @ a.T, strict=True)
    np.testing.assert_array_equal(blas.syrk(a), np.triu(a @ a.T))
    np.testing.assert_array_equal(blas.ger(a[0], a[1], alpha=2), 2 * np.outer(*a))
    np.testing.assert_array_equal(blas.gemm_batched([a, 2 * a], [a.T, a.T]), [a @ a.T, 2 * a @ a.T])
    assert isinstance(blas.gemv(a, a[0]), np.ndarray)
    assert isinstance(blas.gemv(xp.asarray(a), a[0]), xp.Array)


def test_a_result_does_not_follow_its_source(device):
    source, target = ones(4), xp.zeros(4, device=device)
    blas.copy(source, target)
    earlier = target + 1
    source[:] = 5
    blas.scal(target, alpha=3)
    np.testing.assert_array_equal([target, earlier], [[3] * 4, [2] * 4])


@pytest.mark.parametrize("kind", ["numpy", "anycl", "pyopencl"])
def test_arguments_may_share_memory(any_device, kind):
    host = np.arange(16, dtype=np.float32).reshape(4, 4)
    if kind == "pyopencl":
        if any_device.kind == "numpy":
            pytest.skip("no OpenCL device")
        from pyopencl.array import to_device

        a = to_device(any_device.queue, host)
    else:
        a = host.copy() if kind == "numpy" else xp.asarray(host, device=any_device)
    blas.swap(a[0], a[2])
    host[[0, 2]] = host[[2, 0]]
    blas.gemm(a, a.T, a, beta=1)
    host += host @ host.T
    blas.axpy(a[1, :3], a[1, 1:])
    host[1, 1:] += host[1, :3].copy()
    np.testing.assert_array_equal(a.get() if kind == "pyopencl" else a, host)


def test_pyopencl_work_stays_on_the_callers_queue(real_device):
    import pyopencl as cl
    from pyopencl.array import to_device

    queue = cl.CommandQueue(cl.Context([real_device.handle]))
    x, y = to_device(queue, np.arange(8, dtype=np.float32)), to_device(queue, ones(8))
    memory = y.data
    assert blas.axpy(x, y, alpha=blas.asum(y)) is y
    assert y.data is memory
    np.testing.assert_array_equal(y.get(), 8 * np.arange(8) + 1)


def test_arrays_in_either_byte_order():
    y = ones(3, dtype=">f4")
    np.testing.assert_array_equal(blas.axpy(ones(3, dtype="<f4"), y), 2)


def test_routines_work_under_jit(any_device):
    @anycl.jit
    def project(x, y):
        return blas.axpy(x, y, alpha=-blas.dot(x, y) / blas.dot(x, x))

    for size in (2, 5, 9):
        x, y = xp.ones(size, device=any_device), xp.arange(size, dtype=xp.float32, device=any_device)
        project(x, y)
        np.testing.assert_allclose(y, np.arange(size) - (size - 1) / 2, atol=1e-6)


@pytest.mark.parametrize("name", ["axpy", "ger", "gemv"])
def test_a_repeated_call_is_one_launch_and_no_build(real_device, name):
    a, x, y = (xp.asarray(ones(*shape), device=real_device) for shape in ((24, 24), (48,), (24,)))
    arrays = {"axpy": (x[::2], y), "ger": (x[::2], y, a), "gemv": (a.T, x[::2], y)}[name]
    getattr(blas, name)(*arrays, alpha=2)
    before = real_device.stats()
    getattr(blas, name)(*arrays, alpha=0.3)
    after = real_device.stats()
    assert (after.builds - before.builds, after.launches - before.launches) == (0, 1)


@pytest.mark.parametrize(("count", "options"), [(1, {}), (3, {}), (2, {"beta": 1}), (2, {"x": ones(3)})])
def test_wrong_arguments_are_a_type_error(count, options):
    with pytest.raises(TypeError, match="argument"):
        blas.axpy(*ones(count, 3), **options)


def test_updating_a_row_does_not_copy_the_matrix(real_device):
    a = xp.asarray(ones(64, 24), device=real_device)
    blas.axpy(a[0], a[1], alpha=2)
    memory = a.node.payload.buffer.serial
    blas.axpy(a[0], a[1], alpha=3)
    assert a.node.payload.buffer.serial == memory
    np.testing.assert_array_equal(np.asarray(a)[:3, 0], [1, 6, 1])


def test_a_blocked_cholesky_on_views_of_one_matrix(any_device):
    root = np.tril(np.random.default_rng(0).uniform(-1, 1, (32, 32))) + 4 * np.eye(32)
    a = xp.asarray(root @ root.T, dtype=xp.float32, device=any_device)
    a[:16, :16] = root[:16, :16].astype(np.float32)
    blas.trsm(a[:16, :16].T, a[16:, :16], side="right")
    blas.syrk(a[16:, :16], a[16:, 16:], alpha=-1, beta=1, lower=True)
    result = np.asarray(a)
    np.testing.assert_allclose(result[16:, :16], root[16:, :16], atol=1e-5)
    np.testing.assert_allclose(np.linalg.cholesky(result[16:, 16:]), root[16:, 16:], atol=1e-5)
