"""Code that was written for NumPy gives NumPy's results. `habits.txt` has the expressions."""

import json
import os
import re
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import anycl
import anycl.array as xp
from anycl.array.context import _device
from anycl.array.staging import Staged
from tests.comparing import random
from tests.released.interface import PINNED

TEXT, REFUSALS = Path(__file__).with_name("habits.txt").read_text(encoding="utf-8").split("# Refused by both")
EXPRESSIONS, REFUSED = (
    [expression for line in text.splitlines() if line and line[0] != "#" for expression in line.split(" ; ")]
    for text in (TEXT, REFUSALS)
)
METHODS = """linear lower higher nearest midpoint inverted_cdf averaged_inverted_cdf closest_observation
interpolated_inverted_cdf hazen weibull median_unbiased normal_unbiased""".split()  # noqa: SIM905


def operands(dtype):
    x, y, t, v, w, a = (
        random(*shape, dtype=dtype, seed=seed)
        for seed, shape in enumerate([(4, 6), (4, 6), (2, 3, 4), (7,), (4,), (5, 5)])
    )
    n = np.where((y > 0.8) | (np.arange(6) == 2), np.nan, x)
    others = {"p": abs(v[::-1]) + 0.1, "z": x + 1j * y, "n": n, "m": y > 0, "k": random(4, 6, dtype=int)}
    return {"x": x, "y": y, "t": t, "v": v, "w": w, "a": a, "i": random(9, dtype=int) % 6} | others


def evaluated(expression, module, dtype):
    def written(x, change):
        x = x.copy()
        change(x)
        return x

    names = {name: module.asarray(value) for name, value in operands(dtype).items()}
    with warnings.catch_warnings(action="ignore" if module is np else "error"):
        return eval(expression, names | {"np": module, "written": written, "METHODS": METHODS})


def require_same(found, expected, dtype):
    if isinstance(expected, tuple | list):
        assert isinstance(found, tuple if isinstance(expected, tuple) else list)
        for pair in zip(found, expected, strict=True):
            require_same(*pair, dtype)
    elif not isinstance(expected, np.ndarray | np.generic) or not isinstance(found, xp.Array):
        assert not isinstance(found, np.ndarray) and found == pytest.approx(expected)
    else:
        # Where NumPy's default float is float64, ours is the one that was set.
        narrowed = {"float64": "float32", "complex128": "complex64"} if dtype == "float32" else {}
        assert found.dtype.name in (expected.dtype.name, narrowed.get(expected.dtype.name))
        tolerance = 100 * np.finfo(np.float32 if found.dtype.name in ("float32", "complex64") else float).eps
        assert found.shape == expected.shape
        np.testing.assert_allclose(np.asarray(found), expected, rtol=tolerance, atol=tolerance)


@pytest.fixture
def defaults():
    """Sets the default device and float."""
    token = _device.set(None)
    yield lambda device, dtype: (_device.set(anycl.get_device(device)), xp.set_default_float(dtype))
    _device.reset(token)
    xp.set_default_float("float32")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_on_numpy(expression, dtype, defaults):
    defaults("numpy", dtype)
    require_same(evaluated(expression, xp, dtype), evaluated(expression, np, dtype), dtype)


@pytest.mark.parametrize("expression", EXPRESSIONS if os.environ.get("ANYCL_TEST_ALL") else EXPRESSIONS[::40])
def test_on_opencl(expression, real_device):
    require_same(evaluated(expression, xp, "float32"), evaluated(expression, np, "float32"), "float32")


def test_each_added_name_has_an_expression():
    released = json.loads(PINNED.read_text(encoding="utf-8"))["names"]
    added = {name for name in xp.__all__ if f"anycl.array:{name}" not in released} - {"set_default_float"}
    assert added - set(re.findall(r"np\.(\w+)", TEXT)) == set()
    assert added <= set(dir(np))
    methods = {name for name in dir(xp.Array) if name in dir(np.ndarray) and name[0] != "_"}
    assert {name for name in methods if f"anycl.array:Array.{name}" not in released} <= set(
        re.findall(r"\.(\w+)", TEXT)
    )


@pytest.mark.parametrize("expression", REFUSED)
def test_what_numpy_refuses_is_refused(expression, defaults):
    defaults("numpy", "float32")
    with pytest.raises((ValueError, TypeError, IndexError)):
        evaluated(expression, np, "float32")
    with pytest.raises(anycl.InputError):
        np.asarray(evaluated(expression, xp, "float32"))


def test_numpys_ufuncs_run_on_the_device_and_its_other_functions_on_the_host():
    host = random(4, 6)
    x = xp.asarray(host, device="numpy")
    on_device = [
        np.sin,
        np.sum,
        np.max,
        np.ptp,
        np.any,
        np.flip,
        np.add.reduce,
        lambda x: host * x,
        lambda x: host.T @ x,
    ]
    on_device += [
        lambda x: np.arctan2(x, 2),
        lambda x: np.sum(x, axis=0, keepdims=True),
        lambda x: np.modf(x)[0],
    ]
    on_host = [
        np.mean,
        np.std,
        np.cumsum,
        np.transpose,
        np.sort,
        np.round,
        np.real,
        np.squeeze,
        np.argmax,
        np.median,
    ]
    on_host += [
        np.linalg.norm,
        lambda x: np.concatenate([x, x]),
        lambda x: np.reshape(x, -1),
        lambda x: np.mean(a=x),
    ]
    on_host += [
        lambda x: np.split(x, 2)[0],
        lambda x: np.clip(x, 0, 1),
        lambda x: np.add(x, 1, out=host.copy()),
    ]
    for function in (*on_device, *on_host):
        result = function(x)
        assert isinstance(result, xp.Array if function in on_device else np.ndarray | np.generic)
        np.testing.assert_allclose(np.asarray(result), function(host), rtol=1e-5)
    np.fill_diagonal(x, 0)
    np.exp(host[0], out=x[1])
    assert float(x[2, 2]) == 0 and np.allclose(x[1], np.exp(host[0]))
    with pytest.raises(TypeError, match="isnat"):
        np.isnat(x)


def test_a_list_keeps_the_digits_of_an_array_wherever_that_stands():
    third = xp.asarray(1 / 3, xp.float64, device="numpy")
    for items in ([0.0, third], [[0.0], [third]], [1j, third]):
        assert np.asarray(xp.array(items, device="numpy")).flat[-1].item() == 1 / 3
    assert xp.array([0.0, third.astype(xp.float32)], device="numpy").dtype == xp.float32


def test_the_default_float_reaches_jit_and_leaves_front_ends_and_float32_alone(defaults):
    halves = anycl.jit(lambda k: k / 2)
    for dtype in ("float32", "float64"):
        defaults("numpy", dtype)
        assert halves(xp.arange(3)).dtype == xp.zeros(1).dtype == xp.random.rand(2).dtype == dtype
        assert (xp.ones(2, xp.complex64) / 3j).dtype == xp.complex64
        assert (
            Staged(lambda arrays: [arrays[0] / 2], anycl.get_device("numpy"))([xp.arange(3)])[0].dtype
            == "float32"
        )
    with pytest.raises(anycl.InputError, match="float32 or float64"):
        xp.set_default_float("float16")


def test_a_fit_without_float64_warns_where_it_loses_rank(defaults, monkeypatch):
    defaults("numpy", "float32")
    device = anycl.get_device("numpy")
    monkeypatch.setattr(device, "capabilities", replace(device.capabilities, fp64=False))
    steps = xp.arange(5000)
    with pytest.warns(np.exceptions.RankWarning):
        xp.linalg.lstsq(xp.vander(steps, 2), steps)
    with pytest.warns(np.exceptions.RankWarning):
        xp.polyfit(steps[2000:2020], steps[:20], 2)
    with warnings.catch_warnings(action="error"):
        np.testing.assert_allclose(xp.polyfit(steps[:20], steps[3:23], 1), [1, 3], rtol=1e-5)
