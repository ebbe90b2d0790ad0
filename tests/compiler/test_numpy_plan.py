import tracemalloc

import numpy as np
import pytest

import anycl
import anycl.array as xp
from tests.comparing import Compiled, random, weights

NUMPY = anycl.get_device("numpy")


def used_later(x):
    y = xp.exp(x)
    return (y + 1) * y


def seen_through_a_view(x):
    y = xp.exp(x)
    return (y + 1) * y.T[::-1]


def read_across_itself(x):
    y = xp.exp(x)
    return y - y.T


def also_an_output(x):
    y = xp.exp(x)
    return xp.reshape(y, (-1,)), y * 3


def of_an_input_and_a_weight(x):
    return xp.reshape(x, (-1,)) * 2, weights(6, 6) + x


def repeated(x):
    return xp.exp(xp.broadcast_to(x[:1], x.shape)) + x


def reshaped_and_transposed(x):
    return xp.sqrt(xp.abs(xp.reshape((x @ x).T, (4, 9)) + 1)) * 2


@pytest.mark.parametrize(
    "function",
    [
        used_later,
        seen_through_a_view,
        read_across_itself,
        also_an_output,
        of_an_input_and_a_weight,
        repeated,
        reshaped_and_transposed,
    ],
)
def test_work_in_place_spares_what_is_still_needed(function):
    x = random(6, 6)
    Compiled(function, NUMPY).check(x).check(x)
    np.testing.assert_array_equal(x, random(6, 6))


def test_a_chain_needs_one_temporary():
    x = random(512, 512)
    compiled = Compiled(lambda x: xp.sum(xp.tanh(xp.exp(x) * x + 1) - x), NUMPY).check(x, tolerance=1e-4)
    arguments = [xp.asarray(x, device=NUMPY)]
    tracemalloc.start()
    try:
        compiled.traced(arguments)
        assert tracemalloc.get_traced_memory()[1] < 1.5 * x.nbytes
    finally:
        tracemalloc.stop()


def test_one_plan_serves_many_sizes():
    compiled = Compiled(lambda x: xp.reshape(xp.exp(x), (-1,)) + 1, NUMPY, labels=[["rows", None]])
    for rows in (3, 7, 3):
        compiled.check(random(rows, 5))
    assert compiled.traced.plans.traces == 1
