import numpy as np
import pytest

from anycl.graph import primitives
from tests.comparing import check, random


@pytest.mark.parametrize(
    ("order", "columns", "lower", "unit_diagonal", "transposed"),
    [(37, 1, True, False, False), (21, 35, False, True, False), (70, 4, False, False, True)],
)
def test_a_dense_triangle(opencl_device, order, columns, lower, unit_diagonal, transposed):
    a = random(order, order) / order + 2 * np.eye(order, dtype=np.float32)
    unread = np.tri(order, k=0 if unit_diagonal else -1, dtype=bool)
    a[unread.T if lower else unread] = np.nan

    def solve(a, b):
        a = a.T if transposed else a
        return a.like(primitives.triangular_solve(a.node, b.node, lower=lower, unit_diagonal=unit_diagonal))

    inputs = (a.T if transposed else a), random(order, columns)
    compiled = check(solve, opencl_device, *inputs)
    assert compiled.steps == ["triangular_solve"]
    assert np.isfinite(compiled.run(*inputs)).all()


@pytest.mark.parametrize("lower", [False, True])
def test_a_band(opencl_device, lower):
    a = random(4, 300) / 8
    a[-1 if lower else 0] += 2

    def solve(a, b):
        return a.like(primitives.triangular_solve(a.node, b.node, lower=lower, band=True))

    check(solve, opencl_device, a, random(300, 1))
