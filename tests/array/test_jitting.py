"""anycl.jit gives what the plain function gives, and traces rarely."""

from typing import NamedTuple

import numpy as np
import pytest

import anycl
import anycl.array as xp


class Pair(NamedTuple):
    first: object
    second: object


def counted(function):
    def wrapper(*arguments, **options):
        calls.append(None)
        return function(*arguments, **options)

    calls = []
    return anycl.jit(wrapper), calls


def test_sizes_that_vary_share_a_trace(device):
    function, calls = counted(lambda x: xp.sum(x[1:] * 2) / x.shape[0])
    for size in (5, 5, 6, 7, 9):
        result = function(xp.ones(size, device=device))
        assert float(result) == pytest.approx(2 * (size - 1) / size)
    assert len(calls) == 2


def test_nested_arguments_and_results():
    function, calls = counted(lambda pair, *, scale: {"z": [pair.first * scale + pair.second, None], "n": 3})
    for _ in range(2):
        result = function(Pair(xp.asarray([1j], device="numpy"), np.ones(1, np.float32)), scale=2)
        assert complex(result["z"][0]) == 1 + 2j and result["z"][1] is None and result["n"] == 3
    assert len(calls) == 1


def test_each_trace_keeps_its_own_structure():
    function = anycl.jit(lambda x: (x, x) if x.ndim == 1 else [x])
    for shape in (2, (2, 2), 2):
        assert len(function(xp.ones(shape, device="numpy"))) == (2 if shape == 2 else 1)


def test_other_arguments_are_told_apart():
    function, x = anycl.jit(lambda x, factor: x * factor), xp.ones(1, dtype=xp.int32, device="numpy")
    for factor in (1, 1.0, 0.0, -0.0, *range(20)):
        assert np.asarray(function(x, factor)).tobytes() == np.asarray(x * factor).tobytes()


def test_writes_to_arguments_reach_the_caller():
    @anycl.jit
    def step(x, y):
        x[1:] += 1
        return y * 2

    x = xp.zeros((2, 3), device="numpy")
    for _ in range(2):
        assert np.asarray(step(x[0], xp.ones(3, device="numpy"))).tolist() == [2, 2, 2]
    assert np.asarray(step(x[0], x[0])).tolist() == [0, 6, 6]
    assert np.asarray(x).tolist() == [[0, 3, 3], [0, 0, 0]]


def test_what_cannot_be_replayed_is_refused():
    outside = xp.zeros(3, device="numpy")
    random = xp.random.default_rng(0, device="numpy")
    for function, message in [
        (lambda x: x if xp.any(x) else -x, "cannot read values"),
        (lambda x: outside.__iadd__(x), "from outside"),
        (lambda x: iter([x]), "can return arrays"),
        (lambda x: x + random.random(3), "random numbers"),
    ]:
        with pytest.raises(anycl.Error, match=message):
            anycl.jit(function)(xp.ones(3, device="numpy"))
    assert np.asarray(outside).tolist() == [0, 0, 0]


def test_writes_to_numpy_arguments_reach_the_caller(monkeypatch):
    monkeypatch.setenv("ANYCL_DEVICE", "numpy")
    values = np.ones(4, np.complex64)
    anycl.jit(lambda z: z.__imul__(2j))(values[::2])
    assert values.tolist() == [2j, 1, 2j, 1]


def test_a_change_to_an_array_from_outside_is_seen():
    weights = xp.zeros((2, 2), device="numpy")
    row = weights[0]
    function, calls = counted(lambda x: x + row)
    for step in range(12):
        for _ in range(2):
            assert np.asarray(function(xp.ones(2, device="numpy"))).tolist() == [1 + step, 1]
        weights[0, 0] += 1
        assert step > 3 or len(calls) == step + 1


def test_sizes_can_be_used_as_any_int():
    function = anycl.jit(lambda x: (x * x.shape[0] ** 0.5 / (x.shape[0] / 2), x.shape))
    keyed = anycl.jit(lambda x: x * {4: 1, 9: 2, 16: 3}[x.shape[0]])
    for place, size in enumerate((4, 9, 16)):
        x = xp.ones(size, device="numpy")
        values, shape = function(x)
        assert float(values[0]) == pytest.approx(2 / size**0.5) and shape == (size,) and type(shape[0]) is int
        assert float(keyed(x)[0]) == place + 1
