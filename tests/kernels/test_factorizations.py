"""Residuals are within ten times LAPACK's. `make residuals` runs the same checks on many more matrices."""

import numpy as np
import pytest

import anycl.array as xp
from anycl.array.linalg import jacobi
from tests.array.residuals import KINDS, ROUTINES, hermitian, matrices, ratio

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("routine", "shape", "dtype", "kind"),
    [
        ("solve", (2, 71, 71), "float32", "ill-conditioned"),
        ("cholesky", (2, 71, 71), "float32", "random"),
        ("qr", (45, 37), "float32", "rank-deficient"),
        pytest.param("eigh", (70, 5, 5), "float32", "random", marks=slow),
        pytest.param("solve", (70, 3, 3), "complex64", "random", marks=slow),
    ],
)
def test_kernels(opencl_device, routine, shape, dtype, kind):
    assert ratio(routine, matrices(shape, dtype, kind), opencl_device) <= 10


@pytest.mark.parametrize("routine", ROUTINES)
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("kind", KINDS)
def test_on_numpy(routine, dtype, kind):
    assert ratio(routine, matrices((2, 13, 13), dtype, kind), "numpy") <= 10


def test_a_round_of_jacobis_method_takes_one_shape_after_another(monkeypatch):
    monkeypatch.setattr(jacobi, "_pair_rows", lambda x: 8)
    for count, order in ((2, 16), (3, 24), (4, 32)):
        a = hermitian(matrices((count, order, order), "float64", "random"))
        state = [xp.asarray(x, device="numpy") for x in (a, np.tile(np.eye(order), (count, 1, 1)))]
        rotated, u = map(np.asarray, jacobi._round(state, False, False))
        np.testing.assert_allclose(rotated, u @ a @ u.mT, atol=1e-12)


@pytest.mark.large
def test_singular_and_indefinite_matrices_raise(device):
    x = matrices((2, 71, 71), "float32", "random")
    x[1, :, 40] = 0
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        xp.linalg.solve(xp.asarray(x, device=device), xp.ones((2, 71, 3), device=device))
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        xp.linalg.cholesky(xp.asarray(x.mT @ x, device=device))
