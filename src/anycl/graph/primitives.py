"""The primitives, each with its shape rule.

They are strict: operands are broadcast and cast before they come here, and axes are not negative. The
array layer checks users' arguments; `reference` says what each primitive computes.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from anycl.errors import DtypeError, InputError
from anycl.graph.block_formats import BlockFormat, Codes
from anycl.graph.dtypes import BFLOAT16_BITS, BOOL, FLOAT32, INT8, INT32, INT64, is_float, kind_of
from anycl.graph.functions import FUNCTIONS
from anycl.graph.node import Node, in_order
from anycl.graph.sizes import Shape, Size, Symbolic, current, product, same

VIEWS = frozenset({"reshape", "transpose", "broadcast", "slice"})
PRODUCTS = frozenset({"matmul", "block_matmul"})  # of their first operand and a matrix
# Each of these has the value of its first operand.
MARKS = frozenset({"keep", "after", "early", "overwrite", "custom_derivative"})
WRITES = frozenset({"strided_update", "scatter"})  # these may change the memory of their first operand


def constant(value: np.ndarray) -> Node:
    """A value that every run shares, such as a weight. It must not change afterwards."""
    kind_of(value.dtype)
    return Node("constant", (), value.shape, value.dtype, payload=value)


def placeholder(shape: Shape, dtype: np.dtype) -> Node:
    return Node("placeholder", (), shape, dtype)


def fill(value: Any, shape: Shape, dtype: np.dtype) -> Node:
    """One number, or one size, in every place."""
    if not isinstance(value, Symbolic):
        if dtype == BFLOAT16_BITS and value == 0:  # padding
            value = np.zeros((), dtype)[()]
        elif type(value) in (int, float) and -1e4 < value < 1e4:  # errstate takes longer than all the rest
            value = dtype.type(value)
        else:
            with np.errstate(over="ignore"):
                value = dtype.type(value)
    return Node("fill", (), shape, dtype, {"value": value})


def size_vector(sizes: Sequence[Size], dtype: np.dtype) -> Node:
    if not any(isinstance(size, Symbolic) for size in sizes):
        return constant(np.array(sizes, dtype))
    return concat([fill(size, (1,), dtype) for size in sizes], 0)


def iota(count: Size) -> Node:
    return Node("iota", (), (count,), INT64)


def keep(x: Node) -> Node:
    """`x`, with nothing that is computed from it folded ahead of time: quantised weights stay small."""
    return Node("keep", (x,), x.shape, x.dtype)


def after(x: Node, *earlier: Node) -> Node:
    """`x`, once the `earlier` values exist. What follows from it is computed anew."""
    return Node("after", (x, *earlier), x.shape, x.dtype)


def early(x: Node) -> Node:
    """`x`, stored as soon as it can be, so that a training step lets go of the activations that it reads."""
    return Node("early", (x,), x.shape, x.dtype)


def is_training(nodes: Iterable[Node]) -> bool:
    return any(node.op == "early" for node in nodes)


def custom_derivative(x: Node, sources: Sequence[Node], rule: Any) -> Node:
    """`x` as a function of `sources` alone, whose derivative is `rule`. With no sources it is a constant."""
    return Node("custom_derivative", (x, *sources), x.shape, x.dtype, payload=rule)


def overwrite(x: Node, old: Node) -> Node:
    """`x` as an output, which may take the memory of the input `old`."""
    return Node("overwrite", (x, old), x.shape, x.dtype)


def apply(function: str, *operands: Node) -> Node:
    """A scalar function of `graph.functions`, on each element."""
    row, last = FUNCTIONS[function], operands[-1]
    if kind_of(last.dtype) not in row.forms:
        raise DtypeError(f"{function} does not take {last.dtype} arrays")
    if function == "pow" and last.op == "fill" and not isinstance(last["value"], Symbolic):
        base = operands[0]
        if last["value"] in (1, 2, 3):
            return (
                base if last["value"] == 1 else apply("multiply", base, power(base, int(last["value"]) - 1))
            )
    return Node(
        "map", operands, operands[0].shape, BOOL if row.predicate else last.dtype, {"function": function}
    )


def power(x: Node, exponent: float) -> Node:
    return apply("pow", x, fill(exponent, x.shape, x.dtype))


def cast(x: Node, dtype: np.dtype) -> Node:
    kind_of(dtype)
    return x if x.dtype == dtype else Node("cast", (x,), x.shape, dtype)


def bitcast(x: Node, dtype: np.dtype) -> Node:
    if dtype.itemsize != x.dtype.itemsize or BOOL in (dtype, x.dtype):
        raise DtypeError(f"the bits of {x.dtype} cannot be read as {dtype}")
    return x if x.dtype == dtype else Node("bitcast", (x,), x.shape, dtype)


def _same_shape(left: Shape, right: Shape) -> bool:
    return len(left) == len(right) and all(map(same, left, right))


def _view(op: str, x: Node, shape: Shape, **attributes: Any) -> Node:
    if x.op == "fill":
        node = Node("fill", (), shape, x.dtype, x.attributes)
        node.static = x.static
        return node
    return Node(op, (x,), shape, x.dtype, attributes)


def reshape(x: Node, shape: Sequence[Size]) -> Node:
    x, shape = unreshaped(x), tuple(shape)
    if _same_shape(shape, x.shape):
        return x
    if product(shape) != x.size:
        raise InputError(f"cannot reshape an array of shape {x.shape} to {shape}")
    return _view("reshape", x, shape)


def unreshaped(x: Node) -> Node:
    """The node whose memory `x` shares, if it is a reshape."""
    return x.inputs[0] if x.op == "reshape" else x


def transpose(x: Node, axes: Sequence[int]) -> Node:
    axes = tuple(axes)
    if x.op == "transpose":
        x, axes = x.inputs[0], tuple(x["axes"][axis] for axis in axes)
    if axes == tuple(range(x.ndim)):
        return x
    return _view("transpose", x, tuple(x.shape[axis] for axis in axes), axes=axes)


def inverse(axes: Sequence[int]) -> tuple[int, ...]:
    """The permutation that undoes `axes`."""
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def broadcast(x: Node, shape: Sequence[Size]) -> Node:
    """Repeat the axes of size 1, after adding such axes in front."""
    shape = tuple(shape)
    # Ranks first, as comparing sizes of unrelated axes would record guards.
    if x.ndim == len(shape) and x.shape == shape:
        return x
    extra = len(shape) - x.ndim
    if extra < 0 or any(old != 1 and old != new for old, new in zip(x.shape, shape[extra:], strict=True)):
        raise InputError(f"cannot broadcast an array of shape {x.shape} to {shape}")
    x = x.inputs[0] if x.op == "broadcast" else x
    x = reshape(x, (1,) * (len(shape) - x.ndim) + x.shape)
    return x if x.shape == shape else _view("broadcast", x, shape)


def slice_(x: Node, starts: Sequence[Size], steps: Sequence[int], shape: Sequence[Size]) -> Node:
    """`shape[axis]` elements of each axis, from `starts[axis]` in `steps[axis]`, all within `x`."""
    shape = tuple(shape)
    if _same_shape(shape, x.shape) and all(step == 1 for step in steps):
        return x
    return _view("slice", x, shape, starts=tuple(starts), steps=tuple(steps))


def narrow(x: Node, axis: int, start: Size, count: Size) -> Node:
    return slice_(x, replaced((0,) * x.ndim, axis, start), (1,) * x.ndim, replaced(x.shape, axis, count))


def replaced(shape: Shape, axis: int, size: Size) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def update(base: Node, value: Node, starts: Sequence[Size], steps: Sequence[int]) -> Node:
    """`base` with the slice that has the shape of `value` replaced by it."""
    if value.shape == base.shape and all(step == 1 for step in steps):
        return value
    return Node(
        "update", (base, value), base.shape, base.dtype, {"starts": tuple(starts), "steps": tuple(steps)}
    )


def dense_strides(shape: Shape) -> Shape:
    strides: list[Size] = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


def is_dense(shape: Shape, strides: Shape) -> bool:
    pairs = zip(shape, strides, dense_strides(shape), strict=True)
    return all(count == 1 or same(stride, dense) for count, stride, dense in pairs)


def reach(offset: Size, strides: Shape, shape: Shape) -> tuple[Size, Size]:
    """The lowest and the highest element of a view that is not empty."""
    lowest = highest = offset
    for extent, stride in zip(shape, strides, strict=True):
        if current(stride) > 0:
            highest = highest + stride * (extent - 1)
        elif current(stride) < 0:
            lowest = lowest + stride * (extent - 1)
    return lowest, highest


def strided(x: Node, offset: Size, strides: Shape, shape: Shape) -> Node:
    """Any view of `x`, whose elements `offset` and `strides` count in row-major order."""
    x, count = unreshaped(x), product(shape)
    if count == 0:
        return fill(0, shape, x.dtype)
    order = sorted(range(len(shape)), key=lambda axis: -current(strides[axis]))
    ordered = tuple(shape[axis] for axis in order)
    if same(count, x.size) and is_dense(ordered, tuple(strides[axis] for axis in order)):
        return (
            reshape(x, shape) if is_dense(shape, strides) else transpose(reshape(x, ordered), inverse(order))
        )
    return _view("strided", x, shape, offset=offset, strides=strides)


def strided_update(base: Node, value: Node, offset: Size, strides: Shape) -> Node:
    """`base` with the view that `strided` would give, in the shape of `value`, replaced by it."""
    return Node(
        "strided_update", (base, value), base.shape, base.dtype, {"offset": offset, "strides": strides}
    )


def pad(x: Node, before: Sequence[Size], after: Sequence[Size], value: Any = 0) -> Node:
    shape = tuple(low + size + high for low, size, high in zip(before, x.shape, after, strict=True))
    return update(fill(value, shape, x.dtype), x, before, (1,) * x.ndim)


def concat(parts: Sequence[Node], axis: int) -> Node:
    parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    shape = replaced(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    return Node("concat", parts, shape, parts[0].dtype, {"axis": axis})


def gather(x: Node, index: Node, axis: int) -> Node:
    """NumPy's take_along_axis. The int64 `index` has the shape of `x` on every other axis.

    Negative indices count from the end. One that is out of range is reported, and reads no other memory.
    """
    return Node("gather", (x, index), index.shape, x.dtype, {"axis": axis})


def scatter(
    base: Node, index: Node, rows: Node, combine: str | None = None, *, distinct: bool = False
) -> Node:
    """`base[index[i], :] = rows[i, :]`, where the last write wins, or a "sum", "prod", "max" or "min".

    `base` and `rows` are matrices. `index` is an int64 vector, checked as in `gather`. `distinct` promises
    that no index repeats.
    """
    return Node(
        "scatter", (base, index, rows), base.shape, base.dtype, {"combine": combine, "distinct": distinct}
    )


def reduce(x: Node, reduction: str, axes: Sequence[int]) -> Node:
    """The "sum", "prod", "max" or "min" over `axes`, which stay with size 1. NaN spreads."""
    axes = tuple(sorted(axis for axis in axes if x.shape[axis] != 1))
    if not axes:
        return x
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return Node("reduce", (x,), shape, x.dtype, {"reduction": reduction, "axes": axes})


def scan(x: Node, reduction: str) -> Node:
    """The running "sum", "prod", "max" or "min" along the last axis, each element included."""
    return Node("scan", (x,), x.shape, x.dtype, {"reduction": reduction})


def argsort(x: Node) -> Node:
    """The int64 positions that sort the last axis: rising, stable, with NaN last."""
    return Node("argsort", (x,), x.shape, INT64)


def matmul(a: Node, b: Node, dtype: np.dtype | None = None, *, needed: str | None = None) -> Node:
    """[..., rows, depth] times [..., depth, columns], with equal leading axes.

    Operands may be stored in narrower types than the result `dtype`, in which the sums are computed.
    If only the "lower" or "upper" triangle is `needed`, the rest of the result may be anything.
    """
    shape, attributes = (*a.shape[:-1], b.shape[-1]), {"needed": needed} if needed else None
    return Node("matmul", (a, b), shape, a.dtype if dtype is None else dtype, attributes)


def pack_blocks(octets: Node, parameters: Sequence[Node], format: BlockFormat, codes: Codes) -> Node:
    """The words of constant weights. The `parameters` are [outputs, blocks]: scales, and any zero points."""
    shape, attributes = format.words_shape(codes.outputs, codes.depth), {"format": format, "codes": codes}
    return Node("pack_blocks", (octets, *parameters), shape, np.dtype(np.uint32), attributes)


def block_matmul(
    a: Node, words: Node, format: BlockFormat, outputs: int, dtype: np.dtype, *, int8: bool
) -> Node:
    """[rows, depth] times the transpose of the block-quantised [outputs, depth] matrix in `words`.

    The sums are float32. With `int8`, each of the format's runs of a row is first rounded to 8 bits.
    """
    return Node("block_matmul", (a, words), (a.shape[0], outputs), dtype, {"format": format, "int8": int8})


def block_rows(words: Node, index: Node, format: BlockFormat, outputs: int, depth: int) -> Node:
    """The float32 rows of a block-quantised matrix. `index` is an int64 vector, checked as in `gather`."""
    attributes = {"format": format, "outputs": outputs}
    return Node("block_rows", (words, index), (index.size, depth), FLOAT32, attributes)


def triangular_solve(
    a: Node, b: Node, *, lower: bool, unit_diagonal: bool = False, band: bool = False
) -> Node:
    """Solve A @ x = b row by row, for a matrix `b` or a stack of them. A dense A must be small.

    A is one triangle of `a`, and nothing else in `a` is read. With `band`, `a[:, i]` is instead the stretch
    of row i that ends at the diagonal if `lower`, and else starts there.
    """
    attributes = {"lower": lower, "unit_diagonal": unit_diagonal, "band": band}
    return Node("triangular_solve", (a, b), b.shape, b.dtype, attributes)


@dataclass(frozen=True)
class Cell:
    """Scalar functions of several floats. Values are numbered: the inputs, the numbers, then the calls."""

    inputs: int
    numbers: tuple[float, ...]
    calls: tuple[tuple[str, tuple[int, ...]], ...]  # a function's name, and its operands
    results: tuple[int, ...]

    @classmethod
    def of(cls, inputs: Sequence[Node], results: Sequence[Node]) -> "Cell":
        nodes = in_order(results)
        fills, maps = ([node for node in nodes if node.op == op] for op in ("fill", "map"))
        place = {node: number for number, node in enumerate([*inputs, *fills, *maps])}
        if other := next((node for node in nodes if node not in place), None):
            raise InputError(
                f"a recurrent cell must work element by element on its own inputs, not on {other}"
            )
        calls = tuple((node["function"], tuple(place[source] for source in node.inputs)) for node in maps)
        return cls(
            len(inputs),
            tuple(float(node["value"]) for node in fills),
            calls,
            tuple(map(place.__getitem__, results)),
        )

    def uses(self, value: int) -> bool:
        return value in self.results or any(value in operands for _, operands in self.calls)

    def applied(self, inputs: Sequence[Node]) -> list[Node]:
        values = [*inputs, *[fill(number, inputs[0].shape, inputs[0].dtype) for number in self.numbers]]
        for function, places in self.calls:
            values.append(apply(function, *[values[place] for place in places]))
        return [values[place] for place in self.results]


def recur(initial: Node, weights: Node, operands: Sequence[Node], cells: Sequence[Cell]) -> Node:
    """The history [states, 1 + time * phases, layers, batch, hidden] of independent recurrent layers.

    It starts with the `initial` states. At each time, each phase multiplies the first state by its `weights`,
    [phases, layers, hidden, gates, hidden], which may be stored in a narrower type. Its cell then makes new
    states of the gates' products, the states, and the [time, layers, batch, parts, hidden] operands' parts.
    For integer weights, the state is first rounded to 256 levels that span 0 and the range of its layer.
    """
    shape = (initial.shape[0], 1 + operands[0].shape[0] * len(cells), *initial.shape[1:])
    return Node("recur", (initial, weights, *operands), shape, initial.dtype, {"cells": tuple(cells)})


def linear_attention(operands: Sequence[Node], *, delta: bool, keeps_states: bool) -> Node:
    """For each head, the rows of its outputs, then those of its last state, or of all if it `keeps_states`.

    The operands are the initial state [heads, depth, columns], and for each of [heads, tokens]: queries
    [count, depth], a key [depth], a value [columns], a decay [depth] and a rate. A token scales the state's
    rows by the decay, and adds key x value or, by the `delta` rule, key x rate * (value - key @ state).
    Its outputs are queries @ state.
    """
    state, (heads, tokens, count, depth) = operands[0], operands[1].shape
    shape = (heads, tokens * count + depth * (tokens if keeps_states else 1), state.shape[2])
    return Node(
        "linear_attention", operands, shape, state.dtype, {"delta": delta, "keeps_states": keeps_states}
    )


@dataclass(frozen=True)
class Window:
    """How a window moves over the height and width of a [batch, height, width, channels] array."""

    size: tuple[int, int]
    strides: tuple[int, int] = (1, 1)
    dilations: tuple[int, int] = (1, 1)

    def reach(self, axis: int, count: Size) -> Size:
        """How many rows (axis 0) or columns (axis 1) that many windows cover."""
        return (count - 1) * self.strides[axis] + (self.size[axis] - 1) * self.dilations[axis] + 1


def conv(
    x: Node,
    weights: Node,
    window: Window,
    before: Shape,
    extents: Shape,
    dtype: np.dtype | None = None,
    *,
    outside: int = 0,
) -> Node:
    """Correlate a channels-last `x` with [height, width, channels of a group, filters] `weights`.

    The first window starts `before` rows and columns outside `x`, the result has `extents` rows and columns,
    and all that lies outside `x` is zero or, for integers, `outside`. Types are as in `matmul`.
    """
    attributes = {"window": window, "before": before} | ({"outside": outside} if outside else {})
    shape = (x.shape[0], *extents, weights.shape[3])
    return Node("conv", (x, weights), shape, x.dtype if dtype is None else dtype, attributes)


def conv_weights(x: Node, y: Node, window: Window, before: Shape, groups: int = 1) -> Node:
    """The gradient of `conv`'s weights, where `y` is that of its result."""
    shape = (*window.size, x.shape[3] // groups, y.shape[3])
    return Node("conv_weights", (x, y), shape, y.dtype, {"window": window, "before": before})


def pool(x: Node, reduction: str, window: Window, before: Shape, extents: Shape) -> Node:
    """Reduce each window of a channels-last `x`, placed as in `conv`. Places outside `x` are skipped."""
    attributes = {"reduction": reduction, "window": window, "before": before}
    return Node("pool", (x,), (x.shape[0], *extents, x.shape[3]), x.dtype, attributes)


def pool_choices(x: Node, reduction: str, window: Window, before: Shape, extents: Shape) -> Node:
    """The number of the first tap at which each window of `pool` has its "max" or "min", or -1."""
    attributes = {"reduction": reduction, "window": window, "before": before}
    dtype = INT8 if product(window.size) <= 128 else INT32
    return Node("pool_choices", (x,), (x.shape[0], *extents, x.shape[3]), dtype, attributes)


def pool_gradient(y: Node, choices: Node, window: Window, before: Shape, shape: Shape) -> Node:
    """Images of `shape`, in which each window's value in `y` is added at the tap of its choice."""
    return Node("pool_gradient", (y, choices), shape, y.dtype, {"window": window, "before": before})


def _require_float(name: str, x: Node) -> None:
    if not is_float(x.dtype):
        raise DtypeError(f"{name} does not take {x.dtype} arrays")


def softmax(x: Node) -> Node:
    """Along the last axis."""
    _require_float("softmax", x)
    return Node("softmax", (x,), x.shape, x.dtype)


def normalize(x: Node, epsilon: float, *, center: bool) -> Node:
    """Divide the last axis by sqrt(mean square + epsilon), after taking off its mean if `center`."""
    _require_float("normalization", x)
    return Node("normalize", (x,), x.shape, x.dtype, {"epsilon": float(epsilon), "center": center})


def softmax_gradient(weights: Node, y: Node) -> Node:
    """The gradient of `softmax`'s operand, from its result `weights` and that result's gradient `y`."""
    return Node("softmax_gradient", (weights, y), y.shape, y.dtype)


def normalize_gradient(x: Node, y: Node, epsilon: float, *, center: bool) -> Node:
    """The gradient of `normalize`'s operand `x`, where `y` is that of its result."""
    return Node("normalize_gradient", (x, y), y.shape, y.dtype, {"epsilon": float(epsilon), "center": center})
