"""Every routine's definition in NumPy, as a function that draws a call and says what it must give.

A definition returns the arrays, the options, and the expected results in double precision. Whatever a
routine must not read is NaN, and whatever it must not write is NaN or `GUARD`.
"""

import itertools
from functools import partial

import numpy as np
import scipy.linalg

GUARD = -777.0
SIZES = (0, 1, 2, 3, 5, 8, 16, 17, 33, 70)
DEFINITIONS = {}


class Draw:
    """Seeded choices. Factors may be 0 or 1, and batches empty, only if `trivial`."""

    def __init__(self, seed, dtype, sizes=SIZES, trivial=True):
        self.trivial = trivial
        self.random, self.dtype, self.sizes = np.random.default_rng(seed), np.dtype(dtype), sizes
        self.wide = np.complex128 if self.dtype.kind == "c" else np.float64

    def choice(self, *choices):
        return choices[self.random.integers(len(choices))]

    def flag(self):
        return self.choice(False, True)

    def flags(self, names):
        return {name: self.flag() for name in names.split()}

    def size(self):
        return self.choice(*self.sizes)

    def count(self):
        return self.choice(*[0, 1] * self.trivial, 2, 5)

    def rounded(self, values):
        return np.asarray(values).astype(self.dtype).astype(self.wide)

    def array(self, *shape):
        real, imaginary = self.random.uniform(-1, 1, (2, *shape))
        return self.rounded(real + 1j * imaginary if self.dtype.kind == "c" else real)

    def factor(self, *, real=False):
        value = self.array()[()]
        return self.choice(*[0, 1] * self.trivial, *[float(value.real) if real else value.item()] * 3)

    def unread(self, x, where):
        return np.where(where, self.choice(np.nan, GUARD), x)


def defines(*names, kinds="fc"):
    """Register a definition, which gets the routine's name, for real ("f") or complex ("c") dtypes."""

    def register(definition):
        DEFINITIONS.update({name: (partial(definition, name), kinds) for name in names})
        return definition

    return register


def hidden(x, factor):
    return np.full_like(x, np.nan) if factor == 0 else x


def operated(a, options):
    a = a.T if options.get("transpose") else a
    return a.conj() if options.get("conjugate") else a


def triangle(order, lower):
    mask = np.tri(order, dtype=bool)
    return mask if lower else mask.T


def packed(a, lower):
    return a.T[triangle(len(a), not lower)]


def banded(a, below, above):
    stored = np.full((below + above + 1, a.shape[1]), np.nan, a.dtype)
    for row, column in np.ndindex(a.shape):
        if -above <= row - column <= below:
            stored[above + row - column, column] = a[row, column]
    return stored


def within(a, below, above):
    return np.tril(np.triu(a, -below), above)


def store(draw, name, a, lower, width):
    """The triangle of `a` in the storage that the routine's name stands for."""
    if name[1] == "p":
        return packed(a, lower)
    if name[1] == "b":
        return banded(a, width * lower, width * (not lower))
    return draw.unread(a, ~triangle(len(a), lower))


def mirrored(draw, name, order, width):
    """A symmetric or Hermitian matrix, and the same with imaginary parts on its diagonal to be ignored."""
    half = within(draw.array(order, order), 0, width)
    if name[0] == "s":
        return (half + np.triu(half, 1).T,) * 2
    rest = np.triu(half, 1) + np.triu(half, 1).T.conj()
    stored = rest + np.diag(half.diagonal())
    if draw.dtype.kind == "c" and draw.flag():
        np.fill_diagonal(stored.imag, np.nan)
    return rest + np.diag(half.diagonal().real), stored


def triangular(draw, name, order, options):
    """A well-conditioned triangular matrix, and how it is stored."""
    width = draw.choice(0, 1, 2, 7, 40) if name[1] == "b" else order
    a = within(draw.array(order, order), width * options["lower"], width * (not options["lower"]))
    a = draw.rounded(a / max(1, min(width, order)) ** 0.75)
    diagonal = draw.array(order)
    np.fill_diagonal(a, 1 if options["unit_diagonal"] else draw.rounded(diagonal + 2 * np.sign(diagonal)))
    stored = draw.unread(a, np.eye(order, dtype=bool) & options["unit_diagonal"])
    return a, store(draw, name, stored, options["lower"], width)


@defines("swap", "copy", "scal", "axpy", "had")
def vector_update(name, draw):
    x, y, z = draw.array(3, draw.size())
    alpha, beta = draw.factor(), draw.factor()
    return {
        "swap": ([x, y], {}, [y, x]),
        "copy": ([x, hidden(y, 0)], {}, [x]),
        "scal": ([x], {"alpha": alpha}, [alpha * x]),
        "axpy": ([hidden(x, alpha), y], {"alpha": alpha}, [alpha * x + y]),
        "had": (
            [hidden(x, alpha), y, hidden(z, beta)],
            {"alpha": alpha, "beta": beta},
            [alpha * x * y + beta * z],
        ),
    }[name]


@defines("dot", kinds="f")
@defines("dotu", "dotc")
def inner_product(name, draw):
    x, y = draw.array(2, draw.size())
    return [x, y], {}, [np.vdot(x, y) if name == "dotc" else x @ y]


@defines("nrm2", "asum", "sum")
def total(name, draw):
    x = draw.array(draw.size())
    values = {"nrm2": np.linalg.norm(x), "asum": (abs(x.real) + abs(x.imag)).sum(), "sum": x.sum()}
    return [x], {}, [values[name]]


@defines("iamax", "iamin", "imax", "imin")
def position(name, draw):
    x = np.round(4 * draw.array(draw.size()))  # so that there are ties
    ranks = abs(x.real) + abs(x.imag) if name[1] == "a" or draw.dtype.kind == "c" else x
    return [x], {}, [np.int64(getattr(np, "arg" + name[-3:])(ranks) if x.size else 0)]


@defines("rot")
def rotation(name, draw):
    (x, y), c, s = draw.array(2, draw.size()), draw.factor(real=True), draw.factor()
    return [x, y], {"c": c, "s": s}, [c * x + s * y, c * y - np.conj(s) * x]


@defines("rotg")
def new_rotation(name, draw):
    a, b = (draw.choice(0, 1, 1) * draw.array() for _ in range(2))
    if draw.dtype.kind == "c":
        norm, phase = np.hypot(abs(a), abs(b)), a / abs(a) if a else 1
        c, s = (abs(a) / norm, phase * b.conj() / norm) if b else (1.0, 0j)
        return [a, b], {}, [c * a + s * b, b, np.float64(c), s]
    c, s = scipy.linalg.blas.drotg(a, b)
    return [a, b], {}, [c * a + s * b, 0.0 if b == 0 else s if abs(a) > abs(b) else 1 / (c or 1), c, s]


def rotation_matrix(param):
    flag, h11, h21, h12, h22 = param
    return np.array(
        {-2: np.eye(2), -1: [[h11, h12], [h21, h22]], 0: [[1, h12], [h21, 1]], 1: [[h11, 1], [-1, h22]]}[flag]
    )


@defines("rotm", kinds="f")
def modified_rotation(name, draw):
    pair, flag = draw.array(2, draw.size()), draw.choice(-2, -1, 0, 1)
    param = np.array([flag, *draw.array(4)])
    param[{-2: [1, 2, 3, 4], -1: [], 0: [1, 4], 1: [2, 3]}[flag]] = np.nan
    return [*pair, param], {}, list(rotation_matrix(param) @ pair)


@defines("rotmg", kinds="f")
def new_modified_rotation(name, draw):
    (d1, d2), (x1, y1) = draw.rounded(abs(draw.array(2)) + 0.1), draw.array(2)
    param = scipy.linalg.blas.drotmg(d1, d2, x1, y1)
    matrix = rotation_matrix(param)
    weights = 1 / np.diag(matrix @ np.diag([1 / d1, 1 / d2]) @ matrix.T)
    return [d1, d2, x1, y1], {}, [*weights, matrix[0] @ [x1, y1], param]


def affine(draw, arrays, options, term, *, real_alpha=False):
    """The call of a routine that computes alpha * term + beta * its last array."""
    alpha, beta, old = draw.factor(real=real_alpha), draw.factor(), draw.array(*term.shape)
    arrays = [*[hidden(x, alpha) for x in arrays], hidden(old, beta)]
    return arrays, {**options, "alpha": alpha, "beta": beta}, [alpha * term + beta * old]


@defines("gemv", "gbmv")
def general_vector_product(name, draw):
    a = stored = draw.array(draw.size(), draw.size())
    options = draw.flags("conjugate" if name == "gemv" else "conjugate transpose")
    if name == "gbmv":
        below, above = (draw.choice(0, 1, 2, 9) for _ in range(2))
        a, options = within(a, below, above), {**options, "subdiagonals": below, "superdiagonals": above}
        stored = np.vstack([banded(a, below, above), np.full((draw.choice(0, 2), a.shape[1]), np.nan)])
    a = operated(a, options)
    x = draw.array(a.shape[1])
    return affine(draw, [stored, x], options, a @ x)


@defines("symv", "sbmv", "spmv", "hemv", "hbmv", "hpmv")
def mirrored_vector_product(name, draw):
    order, lower = draw.size(), draw.flag()
    width = draw.choice(0, 1, 2, 9) if name[1] == "b" else order
    (a, stored), x = mirrored(draw, name, order, width), draw.array(order)
    return affine(draw, [store(draw, name, stored, lower, width), x], {"lower": lower}, a @ x)


@defines("trmv", "tbmv", "tpmv", "trsv", "tbsv", "tpsv")
def triangular_vector(name, draw):
    options = draw.flags("lower unit_diagonal conjugate" + " transpose" * (name[1] != "r"))
    x = draw.array(draw.size())
    a, stored = triangular(draw, name, len(x), options)
    a = operated(a, options)
    return [stored, x], options, [a @ x if name[2] == "m" else np.linalg.solve(a, x)]


@defines("ger", kinds="f")
@defines("geru", "gerc")
def outer_product(name, draw):
    x, y, alpha = draw.array(draw.size()), draw.array(draw.size()), draw.factor()
    a = draw.array(len(x), len(y))
    expected = a + alpha * np.outer(x, y.conj() if name == "gerc" else y)
    return [hidden(x, alpha), hidden(y, alpha), a], {"alpha": alpha}, [expected]


def rank_update(draw, name, a, b, beta):
    """The old matrix and the new one, for alpha * a @ b.T, with its transpose if `b` is not `a`."""
    hermitian, lower = name[0] == "h", draw.flag()
    alpha = draw.factor(real=hermitian and a is b)
    term = alpha * a @ (b.conj() if hermitian else b).T
    term = term if a is b else term + (term.conj() if hermitian else term).T
    old = draw.array(len(a), len(a))
    new = term + beta * old
    if hermitian and (alpha != 0 or beta != 1):
        np.fill_diagonal(new, new.diagonal().real)
    options = {"alpha": alpha, "lower": lower}
    if name[1] == "p":
        return packed(old, lower), options, packed(new, lower)
    old = draw.unread(hidden(old, beta), ~triangle(len(a), lower))
    return old, options, np.where(triangle(len(a), lower), new, old)


@defines("syr", "spr", "her", "hpr", "syr2", "spr2", "her2", "hpr2")
def vector_rank_update(name, draw):
    vectors = list(draw.array(1 + name.endswith("2"), draw.size(), 1))
    old, options, new = rank_update(draw, name, vectors[0], vectors[-1], 1)
    return [*[hidden(x[:, 0], options["alpha"]) for x in vectors], old], options, [new]


@defines("syrk", "herk", "syr2k", "her2k")
def matrix_rank_update(name, draw):
    matrices = list(draw.array(1 + ("2" in name), draw.size(), draw.size()))
    beta, flags = draw.factor(real=name[0] == "h"), draw.flags("conjugate" * (name[0] == "h"))
    old, options, new = rank_update(draw, name, matrices[0], matrices[-1], beta)
    arrays = [hidden(operated(a, flags), options["alpha"]) for a in matrices]
    return [*arrays, old], {**options, **flags, "beta": beta}, [new]


@defines("gemm", "gemm_strided_batched", "gemm_batched")
def general_product(name, draw):
    batch, depth = () if name == "gemm" else (draw.count(),), draw.size()
    shared = draw.choice("", "", "a", "b") if name == "gemm_strided_batched" else ""
    a = draw.array(*batch * (shared != "a"), draw.size(), depth)
    b = draw.array(*batch * (shared != "b"), depth, draw.size())
    conjugate = (draw.flag(), draw.flag())
    term = (a.conj() if conjugate[0] else a) @ (b.conj() if conjugate[1] else b)
    if name != "gemm_batched" or draw.flag():
        return affine(draw, [a, b], {"conjugate": conjugate}, term)
    alpha, beta = ([draw.factor() for _ in term] for _ in range(2))
    alphas, betas, c = np.reshape(alpha, (-1, 1, 1)), np.reshape(beta, (-1, 1, 1)), draw.array(*term.shape)
    arrays = [np.where(alphas == 0, np.nan, a), b, np.where(betas == 0, np.nan, c)]
    return arrays, {"alpha": alpha, "beta": beta, "conjugate": conjugate}, [alphas * term + betas * c]


@defines("axpy_batched")
def batched_vector_update(name, draw):
    x, y = draw.array(2, draw.count(), draw.size())
    alpha = draw.choice(draw.factor(), [draw.factor() for _ in x])
    return [x, y], {"alpha": alpha}, [np.reshape(alpha, (-1, 1)) * x + y]


@defines("symm", "hemm")
def mirrored_product(name, draw):
    b, side, lower = draw.array(draw.size(), draw.size()), draw.choice("left", "right"), draw.flag()
    a, stored = mirrored(draw, name, *[b.shape[side == "right"]] * 2)
    options = {"side": side, "lower": lower}
    return affine(draw, [store(draw, name, stored, lower, 0), b], options, a @ b if side == "left" else b @ a)


@defines("trmm", "trsm")
def triangular_matrix(name, draw):
    b, side, alpha = draw.array(draw.size(), draw.size()), draw.choice("left", "right"), draw.factor()
    options = {**draw.flags("lower unit_diagonal conjugate"), "side": side, "alpha": alpha}
    a, stored = triangular(draw, name, b.shape[side == "right"], options)
    a = operated(a if name == "trmm" else np.linalg.inv(a), options)
    return [hidden(stored, alpha), hidden(b, alpha)], options, [alpha * (a @ b if side == "left" else b @ a)]


@defines("omatcopy")
def matrix_copy(name, draw):
    a, options = draw.array(draw.size(), draw.size()), {"alpha": draw.factor(), "conjugate": draw.flag()}
    return [a, hidden(a, 0)], options, [options["alpha"] * operated(a, options)]


@defines("im2col", "col2im", "convgemm")
def windows(name, draw):
    window, strides, padding, dilations = (
        tuple(draw.random.integers(low, 4, 2).tolist()) for low in (1, 1, 0, 1)
    )
    options = {"strides": strides, "padding": padding, "dilations": dilations, "flip": draw.flag()}
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(window, dilations, strict=True)]
    sizes = [max(span - 2 * padding[axis], 0) + draw.choice(0, 1, 6) for axis, span in enumerate(spans)]
    counts = [(sizes[axis] + 2 * padding[axis] - spans[axis]) // strides[axis] + 1 for axis in (0, 1)]
    # unfold[tap row, tap column, row, column, y, x] is 1 where that tap of that window lies on pixel y, x.
    unfold = np.zeros((*window, *counts, *sizes))
    for tap, place in itertools.product(np.ndindex(window), np.ndindex(*counts)):
        y, x = np.multiply(tap, dilations) + np.multiply(place, strides) - padding
        if 0 <= y < sizes[0] and 0 <= x < sizes[1]:
            unfold[(*tap, *place, y, x)] = 1
    unfold = unfold[::-1, ::-1] if options["flip"] else unfold
    images = draw.array(draw.count() if name == "convgemm" else 1, draw.count(), *sizes)
    columns = np.einsum("ijklyx,bcyx->bcijkl", unfold, images)
    if name == "convgemm":
        kernels = draw.array(draw.count(), images.shape[1], *window)
        result = np.einsum("fcij,bcijkl->bfkl", kernels, columns)
        return [images, kernels, hidden(result, 0)], options, [result]
    options, shape = {**options, "window": window}, (images.shape[1] * np.prod(window), np.prod(counts))
    if name == "im2col":
        return [images[0], np.full(shape, np.nan)], options, [columns.reshape(shape)]
    columns = draw.array(*columns.shape[1:])
    expected = images[0] + np.einsum("ijklyx,cijkl->cyx", unfold, columns)
    return [columns.reshape(shape), images[0]], options, [expected]
