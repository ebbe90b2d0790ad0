"""anycl.kernel: users' own OpenCL C."""

import dataclasses
import pickle

import ml_dtypes
import numpy as np
import pytest

import anycl
import anycl.array as xp

AXPY = """
kernel void axpy(global ELEMENT *y, global const ELEMENT *x, NUMBER alpha) {
    size_t i = get_global_id(0);  // no guard, and no barrier
    STORE(y, i, MULTIPLY_ADD(alpha, LOAD(x, i), LOAD(y, i)));
}
"""
axpy = anycl.kernel(AXPY, "axpy", writes="y")


@pytest.fixture
def on_device(real_device):
    return lambda values, dtype=np.float32: xp.asarray(np.array(values, dtype), device=real_device)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16, np.float64])
def test_one_source_serves_every_float(real_device, on_device, dtype):
    if dtype is np.float64 and not real_device.capabilities.fp64:
        pytest.skip("the device has no float64")
    x, y = np.random.default_rng(0).integers(-100, 100, (2, 263)).astype(dtype)
    result = on_device(y, dtype)
    axpy(result, x, 2.5, grid=263)
    np.testing.assert_array_equal(np.asarray(result), (2.5 * x.astype(float) + y.astype(float)).astype(dtype))


@pytest.mark.parametrize(
    ("grid", "group"),
    [((1009,), None), ((70,), (32,)), ((5,), (32,)), ((7, 5, 3), (4, 2, 2)), ((0, 4), None)],
)
def test_a_ragged_grid_runs_each_point_once(on_device, grid, group):
    source = """kernel void count(global int *counts, int2 pitch) {
        counts[get_global_id(0) + pitch.x * get_global_id(1) + pitch.y * get_global_id(2)] += 1;
    }"""
    width, height, depth = (*grid, 1, 1)[:3]
    expected = np.zeros((depth + 2, height + 2, width + 40), np.int32)
    counts = on_device(expected, np.int32)
    pitch = (expected.shape[2], expected[0].size)
    anycl.kernel(source, "count", writes=[0])(counts, pitch, grid=grid, group=group)
    expected[:depth, :height, :width] = 1
    np.testing.assert_array_equal(np.asarray(counts), expected)


def test_a_kernel_that_asks_for_the_grids_size_gets_it(on_device):
    source = "kernel void size(global int *out) { out[get_global_id(0)] = get_global_size(0); }"
    out = on_device([0] * 80, np.int32)
    anycl.kernel(source, "size", writes="out")(out, grid=70, group=32)
    assert np.asarray(out).tolist() == [70] * 70 + [0] * 10


def test_a_kernel_with_barriers_gets_whole_groups(on_device):
    source = """typedef unsigned int count_t;
    __attribute__((reqd_work_group_size(8, 1, 1)))
    kernel void sums(global float *out, global const float *x, count_t n) {
        local float parts[8];
        parts[get_local_id(0)] = get_global_id(0) < n ? x[get_global_id(0)] : 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (get_local_id(0) == 0)
            out[get_group_id(0)] = dot(vload4(0, parts) + vload4(1, parts), (float4)(1));
    }"""
    sums, out = anycl.kernel(source, "sums", writes=["out"]), on_device([0] * 3)
    sums(out, on_device([1] * 21), 21, grid=21)
    assert np.asarray(out).tolist() == [8, 8, 5]
    with pytest.raises(anycl.InputError, match="requires groups of"):
        sums(out, out, 3, grid=3, group=4)


def test_a_write_is_a_new_version_of_the_array(on_device):
    x = on_device([1, 2, 3, 4])
    doubled_before, view = x * 2, x[::2]
    axpy(x, x, 1, grid=4)
    axpy(view, on_device([10, 10]), 1, grid=2)
    assert np.asarray(x).tolist() == [12, 4, 16, 8]
    assert np.asarray(doubled_before).tolist() == [2, 4, 6, 8]


def test_an_undeclared_write_changes_nothing(on_device):
    y = on_device([1] * 100)
    anycl.kernel(AXPY, "axpy", writes=[])(y, y, 1, grid=100)
    assert np.asarray(y).tolist() == [1] * 100


def test_kernels_are_cached_with_their_parameters(real_device, on_device):
    axpy(on_device([1]), on_device([1]), 1, grid=1)
    fresh = real_device.simulating(dataclasses.replace(real_device.capabilities, vendor="not yet used"))
    y = xp.asarray([1.0], device=fresh)
    pickle.loads(pickle.dumps(axpy))(y, y, 3, grid=1)
    assert (np.asarray(y).tolist(), fresh.stats().builds) == ([4], 0)


def test_a_build_error_shows_the_users_line(on_device):
    source = "// A comment\nkernel void broken(global float *x) {\n    x[0] = missing + 1;\n}"
    with pytest.raises(anycl.DeviceError, match=r"at line 3:\n +x\[0\] = missing \+ 1;"):
        anycl.kernel(source, "broken", writes="x")(on_device([1]), grid=1)


def test_mistakes_are_named(real_device, on_device):
    x = on_device([1])
    narrow = anycl.kernel("kernel void f(global int *x, uchar n) { *x = n; }", "f", writes="x")
    whole = on_device([1], np.int32)
    no_float64 = real_device.simulating(dataclasses.replace(real_device.capabilities, fp64=False))
    mistakes = {
        r"takes \(y, x, alpha\), and got 2": lambda: axpy(x, x, grid=1),
        "'x' .* points to float, but the array is int32": lambda: axpy(x, whole, 1, grid=1),
        "'y' .* must be an anycl array": lambda: axpy(np.ones(1, np.float32), x, 1, grid=1),
        "'alpha' .* cannot be an array": lambda: axpy(x, x, x, grid=1),
        "cannot be 1.5": lambda: narrow(whole, 1.5, grid=1),
        "cannot hold 256": lambda: narrow(whole, 256, grid=1),
        "one to three sizes": lambda: axpy(x, x, 1, grid=-1),
        "too large": lambda: axpy(x, x, 1, grid=1, group=1 << 20),
        "cannot run on NumPy": lambda: axpy(*[xp.ones(1, device="numpy")] * 2, 1, grid=1),
        "is for float64": lambda: axpy(*[xp.ones(1, dtype=np.float64, device=no_float64)] * 2, 1, grid=1),
        "no kernel named 'saxpy'. Its kernels: axpy": lambda: anycl.kernel(AXPY, "saxpy", writes=[])(
            x, grid=1
        ),
        "`writes` names 'z'": lambda: anycl.kernel(AXPY, "axpy", writes="z")(x, x, 1, grid=1),
        "'x', which the kernel axpy cannot change": lambda: anycl.kernel(AXPY, "axpy", writes="x")(
            x, x, 1, grid=1
        ),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(anycl.Error, match=message):
            mistake()
    assert np.asarray(x).tolist() == [1]
