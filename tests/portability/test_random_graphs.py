"""Seeded random graphs, over random shapes, strides and dtypes, against NumPy itself.

Floats are small multiples of a quarter, or NaN or infinite, and a step is kept only if its result is exact.
So every order of evaluation gives the same answer, and only a last, inexact step needs a tolerance.
ANYCL_TEST_GRAPHS sets the number of graphs.
"""

import math
import os

import numpy as np
import pytest

import anycl.array as xp
from anycl.array.core import evaluate

DTYPES = ["float32"] * 5 + [
    "float16",
    "float64",
    "bool",
    "int8",
    "uint8",
    "int16",
    "int32",
    "uint32",
    "int64",
    "uint64",
]
SIZES = [0, 1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 16, 17, 32, 33, 64, 100, 257]
LARGEST = 20_000
TOLERANCES = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-12}


class Graph:
    """Each value is a pair: NumPy's, and anycl's lazy one."""

    def __init__(self, seed, device):
        self.random, self.device, self.steps = np.random.default_rng(seed), device, []
        self.special = self.random.random() < 0.4
        self.values = [self.leaf(self.shape(), self.pick(DTYPES))]

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def shape(self):
        shape = tuple(self.pick(SIZES) for _ in range(self.pick([0, 1, 2, 2, 3, 3, 4])))
        return shape if math.prod(shape) <= LARGEST else self.shape()

    def leaf(self, shape, dtype):
        """An input, which is often a strided view of a larger array."""
        dtype = np.dtype(dtype)
        steps = [self.pick([1, 1, 1, -1, 2]) for _ in shape]
        order = self.random.permutation(len(shape)) if self.random.random() < 0.3 else np.arange(len(shape))
        stored = [shape[axis] * abs(steps[axis]) for axis in order]
        value = np.array(self.random.integers(-8, 9, stored))
        if dtype.kind == "f":
            value = np.array(value / self.pick([1, 4]))
            if self.special and value.size:
                value.reshape(-1)[self.random.integers(value.size, size=3)] = np.nan, np.inf, -np.inf
        elif self.random.random() < 0.3:
            value = np.array(self.random.integers(-(2**63), 2**63, stored))
        value = np.array(value > 0 if dtype.kind == "b" else value.astype(dtype))
        axes, key = tuple(np.argsort(order).tolist()), tuple(slice(None, None, step) for step in steps)
        self.steps.append(f"leaf {dtype}{list(shape)}, stored as {stored}, axes {axes}, steps {steps}")
        return np.array(value.transpose(axes)[key]), xp.permute_dims(
            xp.asarray(value, device=self.device), axes
        )[key]

    def partner(self, x, dtype=None):
        """A value that broadcasts against `x`: an earlier one if any fits, so that graphs branch and join."""
        earlier = [
            pair for pair in self.values if (pair[0].shape, pair[0].dtype) == (x.shape, dtype or x.dtype)
        ]
        if earlier and self.random.random() < 0.4:
            return self.pick(earlier)
        shape = [self.pick([size, size, 1]) for size in x.shape[self.random.integers(x.ndim + 1) // 2 :]]
        return self.leaf(shape, dtype or x.dtype)

    def grow(self):
        pair = self.values[-1] if self.random.random() < 0.8 else self.pick(self.values)
        step = self.pick(STEPS)
        if pair[0].ndim == 0 and step not in (unary, binary, select, cast, broadcast):
            return
        if (made := step(self, pair[0])) is None:
            return
        description, function, *others = made
        operands = [value for value, _ in (pair, *others)]
        with np.errstate(all="ignore"):
            expected = np.asarray(function(np, *operands))
        if expected.size > LARGEST or (expected.dtype.kind == "f" and not is_exact(expected)):
            return
        place = next(place for place, known in enumerate(self.values) if known is pair)
        self.steps.append(
            f"{len(self.values)} = {description} of {place}: {expected.dtype}{list(expected.shape)}"
        )
        self.values.append((expected, function(xp, pair[1], *[lazy for _, lazy in others])))


def is_exact(value):
    """Below 128, sixteenths have at most 11 bits, so even float16 held this without rounding."""
    finite = value[np.isfinite(value)].astype(float)
    return bool((np.abs(finite) < 128).all() and (finite * 16 == np.round(finite * 16)).all())


def widened(function):
    """NumPy rounds each float16 partial sum, and anycl only the total."""

    def call(module, *operands):
        if module is np and operands[0].dtype == np.float16:
            wide = np.asarray(function(np, *[operand.astype(np.float64) for operand in operands]))
            return wide.astype(np.float16) if is_exact(wide) else np.full(1, 1e9)
        return function(module, *operands)

    return call


def named(name, *arguments, **options):
    return f"{name}{arguments or ''}{options or ''}", lambda m, *operands: getattr(m, name)(
        *operands, *arguments, **options
    )


def unary(graph, x):
    names = {
        "f": ["abs", "negative", "floor", "ceil", "round", "trunc", "sign", "isnan", "isinf"],
        "b": ["logical_not"],
    }
    return named(graph.pick(names.get(x.dtype.kind, ["abs", "negative", "bitwise_invert", "square", "sign"])))


def binary(graph, x):
    names = ["add", "subtract", "multiply", "maximum", "minimum", "less", "equal", "greater_equal"]
    if x.dtype.kind == "b":
        names = ["logical_and", "logical_or", "logical_xor", "not_equal"]
    elif x.dtype.kind != "f":
        names += ["floor_divide", "remainder", "bitwise_and", "bitwise_xor"]
    description, function = named(graph.pick(names))
    return description, widened(function) if description == "multiply" else function, graph.partner(x)


def select(graph, x):
    return (
        "where",
        lambda m, x, mask, y: m.where(mask, x, y),
        graph.partner(x, np.dtype(bool)),
        graph.partner(x),
    )


def cast(graph, x):
    dtype = np.dtype(graph.pick(DTYPES))
    defined = (
        x.dtype.kind != "f"
        or dtype.kind in "fb"
        or (np.isfinite(x).all() and (dtype.kind == "i" or (x >= 0).all()))
    )
    overflows = dtype.kind == "f" and not is_exact(x.astype(float))
    return named("astype", dtype) if defined and not overflows else None


def permute(graph, x):
    return named("permute_dims", tuple(graph.random.permutation(x.ndim).tolist()))


def reshape(graph, x):
    split = int(graph.random.integers(x.ndim + 1))
    return named(
        "reshape", graph.pick([x.shape[::-1], (math.prod(x.shape[:split]), math.prod(x.shape[split:]))])
    )


def broadcast(graph, x):
    return named("broadcast_to", (graph.pick([1, 2, 5]), *x.shape)) if x.ndim < 4 else None


def cut(graph, x):
    cuts = [
        slice(None),
        slice(1, None),
        slice(None, -1),
        slice(None, None, -1),
        slice(1, None, 3),
        slice(-2, 0, -2),
    ]
    key = tuple(graph.pick(cuts) for _ in x.shape)
    return f"[{key}]", lambda m, x: x[key]


def join(graph, x):
    axis = int(graph.random.integers(x.ndim))
    other = graph.leaf((*x.shape[:axis], graph.pick(SIZES[:10]), *x.shape[axis + 1 :]), x.dtype)
    return f"concat {axis}", lambda m, x, y: m.concat([y, x, y], axis=axis), other


def take(graph, x):
    axis = int(graph.random.integers(x.ndim))
    if not x.shape[axis]:
        return None
    indices = graph.random.integers(-x.shape[axis], x.shape[axis], graph.pick(SIZES[:12]))
    return *named("take", axis=axis), (indices, xp.asarray(indices, device=graph.device))


def write(graph, x):
    _, view = cut(graph, x)

    def assign(module, x, y):
        result = module.asarray(x, copy=True)
        view(module, result)[...] = y
        return result

    return "assignment", assign, graph.partner(view(np, x))


def reduce(graph, x):
    axes = tuple(axis for axis in range(x.ndim) if graph.random.random() < 0.5)
    names = ["sum", "sum", "any", "all"] + ["max", "min"] * all(x.shape[axis] for axis in axes)
    description, function = named(graph.pick(names), axis=axes, keepdims=graph.pick([True, False]))
    return description, widened(function) if description.startswith("sum") else function


def along(graph, x):
    axis = int(graph.random.integers(x.ndim))
    name = graph.pick(
        ["cumulative_sum", "sort"][: 2 - (x.dtype.kind == "b")] + ["argmax", "argmin"] * (x.shape[axis] > 0)
    )
    description, function = named(name, axis=axis)
    return description, widened(function) if name == "cumulative_sum" else function


def matmul(graph, x):
    if x.dtype.kind == "b":
        return None
    columns = graph.pick([(), (graph.pick(SIZES),)])
    batch = x.shape[:-2] if columns and graph.random.random() < 0.5 else ()
    return "matmul", widened(lambda m, x, y: x @ y), graph.leaf((*batch, x.shape[-1], *columns), x.dtype)


STEPS = [unary, binary, binary, binary, select, cast, permute, reshape, broadcast, cut, join, take, write]
STEPS += [reduce, reduce, along, matmul, matmul]


@pytest.mark.parametrize("seed", range(int(os.environ.get("ANYCL_TEST_GRAPHS", "12"))))
def test_a_random_graph_matches(device, seed):
    graph = Graph(seed, device)
    while len(graph.values) < 9:
        graph.grow()
    outputs = [graph.values[-1], graph.pick(graph.values)]
    floats = [pair for pair in graph.values if pair[0].dtype.kind == "f"][-1:]
    name = graph.pick(["exp", "tanh", "sqrt", "log", "sin", "reciprocal"])
    # The offset also hides the sign of a zero, which a sum or a maximum leaves open.
    with np.errstate(all="ignore"):
        inexact = [
            (getattr(np, name)(value / 4 + 0.125), getattr(xp, name)(lazy / 4 + 0.125))
            for value, lazy in floats
        ]
    evaluate(*[lazy for _, lazy in outputs + inexact])
    steps = "\n".join(graph.steps)
    for expected, lazy in outputs:
        np.testing.assert_array_equal(np.asarray(lazy), expected, err_msg=steps, strict=True)
    for expected, lazy in inexact:
        tolerance = TOLERANCES[expected.dtype.name]
        np.testing.assert_allclose(
            np.asarray(lazy), expected, tolerance, tolerance, err_msg=f"{steps}\n{name}"
        )
