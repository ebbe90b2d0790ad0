"""Exploring data with new shapes and numbers does not wait for the driver's compiler again."""

import numpy as np
import pytest

import anycl.array as xp
from tests.comparing import assert_close, random


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda m, x, c: (m.sin(x) * c - x.mean(0)).sum(1), id="statistics"),
        pytest.param(lambda m, x, c: (x + c).T.copy() @ x, id="product"),
        pytest.param(lambda m, x, c: x[x > c / 9], id="mask"),
    ],
)
def test_a_new_shape_or_number_builds_nothing(device, function):
    builds = []
    for shape, number in (((32, 64), 0.5), ((37, 51), 3.0), ((48, 40), -1.0)):
        x = random(*shape)
        assert_close(np.asarray(function(xp, xp.asarray(x, device=device), number)), function(np, x, number))
        builds.append(device.stats().builds)
    assert builds[0] == builds[-1]
