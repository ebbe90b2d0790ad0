"""Folded values have their node's shape, kernels stay inside their buffers, and sizes wrap in every plan."""

import numpy as np
import pytest

import anycl
from anycl import reference
from anycl.errors import InternalError
from anycl.graph import primitives as graph
from anycl.graph.dtypes import INT64
from anycl.graph.primitives import Window
from anycl.kernels.codegen.fields import Field
from anycl.kernels.scatter import scatter
from anycl.kernels.sort import argsort
from anycl.reference import bodies
from anycl.runtime import Capabilities
from tests.comparing import Compiled, random
from tests.onnx.graphs import parsed

SHAPE = (3, 4, 4, 4)
WINDOW = Window((2, 2))


def rows(node):
    return graph.reshape(node, (48, 4))


def flat(node):
    return graph.reshape(node, (node.size,))


PRIMITIVES = {
    "map": lambda x, index: graph.apply("erf", graph.apply("maximum", x, graph.cast(index, x.dtype))),
    "bitcast": lambda x, index: graph.bitcast(x, np.dtype(np.int32)),
    "update": lambda x, index: graph.update(x, graph.narrow(x, 1, 0, 2), (0, 1, 0, 0), (1, 2, 1, 1)),
    "strided": lambda x, index: graph.strided(x, 5, (7, 0, 2), (3, 2, 9)),
    "strided_update": lambda x, index: graph.strided_update(x, graph.narrow(flat(x), 0, 9, 50), 3, (2,)),
    "concat": lambda x, index: graph.concat([x, x], 2),
    **{f"gather {axis}": lambda x, index, axis=axis: graph.gather(x, index, axis) for axis in range(4)},
    "scatter": lambda x, index: graph.scatter(rows(x), graph.narrow(flat(index), 0, 0, 48), rows(x), "sum"),
    "reduce": lambda x, index: graph.reduce(x, "sum", (0, 2)),
    "scan": lambda x, index: graph.scan(x, "sum"),
    "argsort": lambda x, index: graph.argsort(x),
    "matmul": lambda x, index: graph.matmul(x, x),
    "conv": lambda x, index: graph.conv(
        x, graph.slice_(x, (0,) * 4, (1,) * 4, (2, 2, 4, 4)), WINDOW, (1, 0), (4, 3)
    ),
    "pool": lambda x, index: graph.pool(x, "max", WINDOW, (1, 0), (4, 3)),
    "softmax": lambda x, index: graph.softmax(x),
    "normalize": lambda x, index: graph.normalize(x, 0.1, center=True),
}


@pytest.mark.parametrize("name", PRIMITIVES)
def test_repeated_operands_give_what_their_copies_do(name):
    generator = np.random.default_rng(0)
    for _ in range(40):
        first, second = (np.where(generator.random(4) < 0.5, 1, SHAPE) for _ in range(2))
        small = generator.standard_normal(first, np.float32), generator.integers(-3, 3, second)
        repeated = [np.broadcast_to(operand, SHAPE) for operand in small]
        found, expected = (
            reference.evaluate([PRIMITIVES[name](*map(graph.constant, operands))])[0]
            for operands in (repeated, map(np.array, repeated))
        )
        np.testing.assert_allclose(found, expected, atol=1e-5, strict=True)


def test_a_repeated_constant_index(device):
    text = "g (float[8,16,4] x) => (y) {i = Expand(kinds, wide) r = Gather(table, i) y = Add(x, r)}"
    table, kinds = random(2, 4), np.arange(16)[None] % 2
    model = anycl.load(parsed(text, table=table, kinds=kinds, wide=[8, 16]), device=device)
    found = model.run(np.zeros((8, 16, 4), np.float32))["y"]
    np.testing.assert_array_equal(found, table[kinds.repeat(8, 0)])


def test_a_value_of_the_wrong_shape_is_refused(monkeypatch):
    monkeypatch.setattr(bodies, "_slices", lambda *place: slice(1))
    with pytest.raises(InternalError, match=r"slice gave a value of shape \(1,\) instead of \(3,\)"):
        reference.evaluate([graph.narrow(graph.constant(random(9)), 0, 0, 3)])


@pytest.mark.parametrize("offset", [-1, 3])
def test_a_view_outside_its_memory_is_refused(device, offset):
    with pytest.raises(InternalError, match="element"):
        Compiled(lambda x: x.like(graph.strided(x.node, offset, (2,), (4,))), device).run(random(9))


@pytest.mark.parametrize("uses_work_groups", [False, True])
def test_a_sort_or_a_scatter_past_its_result_is_refused(uses_work_groups):
    capabilities = Capabilities(False, False, uses_work_groups=uses_work_groups)
    source, index = Field.fresh((5, 4), INT64), Field.fresh((5,), INT64)
    short = Field(source.shape, Field.fresh((4, 4), INT64).term)
    with pytest.raises(
        InternalError, match="sort kernel would write int64 elements 0 to 19 of a buffer of 16"
    ):
        argsort(source, short, capabilities)
    with pytest.raises(InternalError, match="scatter kernel would write int64 elements 0 to 19"):
        scatter(index, source, short, "sum", False, capabilities)


def test_a_plan_checks_its_reads_again_at_new_sizes(real_device):
    def every_other(x):
        return x.like(graph.strided(x.node, 0, (2,), (4,)))

    compiled = Compiled(every_other, real_device, labels=[["length"]])
    compiled.check(random(9)).check(random(7))
    with pytest.raises(InternalError, match="would read float32 elements 0 to 6 of a buffer of 6"):
        compiled.run(random(6))


SIZE_ARITHMETIC = {
    "i = Cast<to=6>(s) y = Mul(i, i)": lambda s: s.astype(np.int32) * s.astype(np.int32),
    "i = Cast<to=2>(s) y = Add(i, i)": lambda s: s.astype(np.uint8) * 2,
    "d = Sub(ten, s) y = Cast<to=12>(d)": lambda s: (10 - s).astype(np.uint32),
    "d = Sub(ten, s) y = Cast<to=13>(d)": lambda s: (10 - s).astype(np.uint64),
    "a = Mul(s, s) b = Mul(a, a) c = Mul(b, s) y = Div(c, ten)": lambda s: np.sign(s**5) * (abs(s**5) // 10),
    "d = Sub(ten, s) y = Div(d, three)": lambda s: np.sign(10 - s) * (abs(10 - s) // 3),
    "d = Sub(ten, s) y = Mod(s, d)": lambda s: s % (10 - s),
    "d = Sub(ten, s) y = Mod<fmod=1>(d, three)": lambda s: np.fmod(10 - s, 3),
}


@pytest.mark.parametrize("lengths", [(8, 14, 200, 50000, 7), (50000, 200, 8, 14)])
@pytest.mark.parametrize("text", SIZE_ARITHMETIC)
def test_sizes_wrap_whichever_shape_came_first(text, lengths):
    model = anycl.load(
        parsed(f"g (float[n] x) => (y) {{s = Shape(x) {text}}}", ten=[10], three=[3]), device="numpy"
    )
    for length in lengths:
        found = model.run(np.zeros(length, np.float32))["y"]
        np.testing.assert_array_equal(found, SIZE_ARITHMETIC[text](np.int64([length])), strict=True)
