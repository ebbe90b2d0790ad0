"""The standard's `linalg` extension, with a few more of NumPy's names."""

from anycl.array.linalg.factorizations import cholesky, det, inv, matrix_power, qr, slogdet, solve
from anycl.array.linalg.norms import cond, matrix_norm, norm, vector_norm
from anycl.array.linalg.products import cross, diagonal, multi_dot, outer, trace
from anycl.array.linalg.spectra import eig, eigh, eigvals, eigvalsh, lstsq, matrix_rank, pinv, svd, svdvals
from anycl.array.linalg.stacks import LinAlgError
from anycl.array.manipulation import matrix_transpose
from anycl.array.products import matmul, tensordot, vecdot

__all__ = [
    "LinAlgError",
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
