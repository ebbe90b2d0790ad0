"""Norms, means and variances neither overflow, drift nor round their data first."""

from fractions import Fraction
from statistics import pvariance

import ml_dtypes
import numpy as np
import pytest

import anycl
import anycl.array as xp
from anycl.array import nn
from tests.comparing import Compiled, assert_close, eagerly, random
from tests.onnx.graphs import parsed

CENTERED = "m = ReduceMean(x, axes) d = Sub(x, m)"
SPELLINGS = {
    "layer": f"{CENTERED} q = Pow(d, two) v = ReduceMean(q, axes) a = Add(v, e) r = Sqrt(a) y = Div(d, r)",
    "rms": "q = Mul(x, x) v = ReduceMean(q, axes) a = Add(v, e) r = Sqrt(a) i = Reciprocal(r) y = Mul(x, i)",
    "rms by a power": "q = Pow(x, two) v = ReduceMean(q, axes) a = Add(v, e) i = Pow(a, root) y = Mul(i, x)",
    "rms by sums": "s = ReduceSumSquare(x, axes) v = Div(s, n) a = Add(v, e) r = Sqrt(a) y = Div(x, r)",
    "group": """g = Reshape(x, groups) m = ReduceMean(g, inner) d = Sub(g, m) q = Mul(d, d)
        v = ReduceMean(q, inner) a = Add(v, e) r = Sqrt(a) z = Div(d, r) s = Shape(x) y = Reshape(z, s)""",
    "instance by moments": """m = ReduceMean(x, inner) q = Mul(x, x) u = ReduceMean(q, inner) w = Mul(m, m)
        v = Sub(u, w) a = Add(v, e) r = Sqrt(a) i = Div(two, r) p = Mul(x, i) o = Mul(m, i) y = Sub(p, o)""",
    "rms by a pool": """q = Mul(x, x) v = AveragePool<kernel_shape=[1,64]>(q) a = Add(v, e) r = Sqrt(a)
        y = Div(x, r)""",
    "rms by a product": "q = Mul(x, x) v = MatMul(q, shares) r = Sqrt(v) y = Div(x, r)",
    "rms with a floor": """q = Mul(x, x) v = ReduceMean(q, axes) k = Greater(v, e) a = Where(k, v, e)
        r = Sqrt(a) y = Div(x, r)""",
    "running": "q = Mul(x, x) v = CumSum(q, last) r = Sqrt(v) y = Div(x, r)",
    "l2 by a dot product": """t = Einsum<equation="abcd,abcd->abc">(x, x) u = Unsqueeze(t, axes) r = Sqrt(u)
        y = Div(x, r)""",
    "l2": "l = ReduceL2(x, inner) c = Clip(l, e) s = Shape(x) b = Expand(c, s) y = Div(x, b)",
    "l2 by a sum": """a = Abs(x) q = Pow(a, two) t = ReduceSum<keepdims=0>(q, axes) u = Unsqueeze(t, axes)
        s = Shape(x) b = Expand(u, s) r = Sqrt(b) y = Div(x, r)""",
}


def spelt_out(name, dtype):
    numbers = {"two": 2, "root": -0.5, "e": 1e-3, "n": 64, "shares": [[1 / 64]] * 64}
    return parsed(
        f"g ({np.dtype(dtype).name.replace('float64', 'double')}[2,4,6,64] x) => (y) {{{SPELLINGS[name]}}}",
        axes=[-1],
        last=np.int64(3),
        inner=[2, 3],
        groups=[2, 2, 12, 64],
        **{name: np.array(value, dtype) for name, value in numbers.items()},
    )


def check_norm(name, dtype, device):
    x = (random(2, 4, 6, 64) * 8000 + 3000).astype(dtype)
    found = anycl.load(spelt_out(name, dtype), device=device).run(x)["y"]
    expected = anycl.load(spelt_out(name, np.float64), device="numpy").run(x.astype(np.float64))["y"]
    assert found.dtype == dtype
    assert_close(found.astype(np.float64), expected, 2 * float(ml_dtypes.finfo(dtype).eps))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_of_a_16_bit_norm(name, dtype):
    check_norm(name, dtype, "numpy")


@pytest.mark.parametrize("name", ["layer", pytest.param("l2", marks=pytest.mark.slow)])
def test_16_bit_norms_in_kernels(opencl_device, name):
    check_norm(name, np.float16, opencl_device)


def test_a_16_bit_layer_norm_is_one_kernel(real_device):
    def layer_norm(x):
        deviation = x - xp.mean(x, axis=-1, keepdims=True)
        return deviation / xp.sqrt(xp.mean(deviation**2, axis=-1, keepdims=True) + 1e-3)

    compiled = Compiled(layer_norm, real_device)
    compiled.run(random(48, 64, dtype=np.float16))
    assert compiled.steps == ["normalize"]


def test_a_cast_of_float32_data_to_16_bits_still_rounds():
    def function(x):
        return xp.astype(xp.sum(x), xp.float16) - 2048, xp.sum(xp.astype(x, xp.float16) - 1024)

    assert eagerly(function, [np.float32([1024.25, 1024.25])], anycl.get_device("numpy")) == [0, 0]


@pytest.mark.parametrize("length", [4000, 240 * 240, pytest.param(300 * 300, marks=pytest.mark.slow)])
def test_a_flat_row_is_normalised_to_zero(device, length):
    rows = np.float32([[180.3], [-999.7]]).repeat(length, 1)
    (found,) = eagerly(lambda x: nn.normalize(x, 1, 1e-5), [rows], device)
    assert np.abs(found).max() < 0.05


def test_long_flat_sums_do_not_drift(device):
    def function(x):
        image = xp.reshape(x, (1, 4, 500, 500))
        pool = {"strides": (1, 1), "dilations": (1, 1), "pads": [(0, 0)] * 2}
        return (
            xp.mean(x),
            xp.mean(xp.reshape(x, (-1, 64)), axis=0),
            nn.pool(image, "sum", window=(500, 500), **pool) / 500**2,
            nn.pool(image[..., :61, :60], "sum", window=(60, 60), **pool) / 60**2,
        )

    for found in eagerly(function, [np.full(10**6, 180.3, np.float32)], device):
        np.testing.assert_allclose(found, np.float32(180.3), rtol=1e-6)


def test_a_long_sum_keeps_its_infinities(device):
    x = np.ones((3, 10**5), np.float32)
    x[0, 5], x[1, 5], x[1, -5], x[2] = np.inf, np.inf, -np.inf, -1e36
    (found,) = eagerly(lambda x: xp.sum(x, axis=1), [x], device)
    np.testing.assert_array_equal(found, [np.inf, np.nan, -np.inf])


INTEGERS = [
    1_700_000_000 + np.arange(0, 100, 10),
    1_700_000_000 * 10**9 + np.arange(10) ** 2,
    np.int64([-(2**63), 2**63 - 1] * 5),
    np.int64([0] * 9 + [-1]),
    np.uint64([2**64 - 1 - step for step in range(10)]),
    np.int16([2**15 - 1] * 5000 + [2**15 - 2]),
    np.int32([2**31 - 1 - step for step in range(10)]),
    np.int32([-(2**31), 2**31 - 1, 2**31 - 1, 5, 0] * 2),
]


def check_integers(values, device):
    exact = values.tolist()
    found = eagerly(lambda x: (xp.mean(x), xp.var(x)), [values], device)
    assert [result.dtype for result in found] == [np.float32] * 2
    np.testing.assert_allclose(
        found, [float(Fraction(sum(exact), len(exact))), float(pvariance(exact))], rtol=1e-6
    )


@pytest.mark.parametrize("values", INTEGERS)
def test_statistics_of_integers(values):
    check_integers(values, anycl.get_device("numpy"))


def test_statistics_of_integers_in_kernels(opencl_device):
    for values in INTEGERS[:4]:
        check_integers(values, opencl_device)


def test_the_mean_of_an_onnx_tensor_of_integers_is_exact():
    model = anycl.load(parsed("g (int64[n] x) => (y) {y = ReduceMean<keepdims=0>(x)}"), device="numpy")
    for values in (*INTEGERS[:4], -INTEGERS[1]):
        assert model.run(values)["y"] == int(Fraction(sum(values.tolist()), len(values)))
