"""Lowering of Cholesky, LU and QR: panels by their own kernels, and all else by products, in place."""

import itertools
from dataclasses import dataclass, replace

from anycl.compiler.lowering.walk import Lowering, lowers
from anycl.graph import primitives
from anycl.graph.dtypes import BOOL, INT64
from anycl.graph.node import Node
from anycl.graph.sizes import Size, divide_up, same
from anycl.kernels.codegen.fields import Field, Term, integer
from anycl.kernels.factorization import panels
from anycl.kernels.triangular_solve import triangular_solve

_LINE = 16  # elements; rows or columns begin at multiples of it
_SOLVED_ROWS = 64  # by one substitution


@dataclass(frozen=True)
class _Stack:
    """A view of a tensor [matrices, parts, rows, columns], indexed as one matrix."""

    field: Field
    is_conjugated: bool = False

    @classmethod
    def fresh(cls, like: Node, rows: Size, columns: Size, *, by_columns: bool) -> "_Stack":
        outer, inner = (columns, rows) if by_columns else (rows, columns)
        # An odd number of lines keeps neighbouring rows out of one cache set.
        room = inner if inner <= panels.TINY + 2 else (int(divide_up(inner, _LINE)) | 1) * _LINE
        stack = cls(Field.fresh((*like.shape[:2], outer, room), like.dtype))[:, :inner]
        return stack.T if by_columns else stack

    @property
    def rows(self) -> int:
        return int(self.field.shape[2])

    @property
    def columns(self) -> int:
        return int(self.field.shape[3])

    @property
    def parts(self) -> int:
        return int(self.field.shape[1])

    @property
    def T(self) -> "_Stack":
        return replace(self, field=self.field.transposed((0, 1, 3, 2)))

    @property
    def H(self) -> "_Stack":
        return _Stack(self.T.field, not self.is_conjugated)

    def __getitem__(self, key: tuple[slice, slice]) -> "_Stack":
        rows, columns = range(self.rows)[key[0]], range(self.columns)[key[1]]
        shape = (*self.field.shape[:2], len(rows), len(columns))
        return replace(self, field=self.field.sliced((0, 0, rows.start, columns.start), (1,) * 4, shape))

    def part(self, which: int) -> Field:
        matrices, _, rows, columns = self.field.shape
        return self.field.sliced((0, which, 0, 0), (1,) * 4, (matrices, 1, rows, columns)).split(
            (matrices, rows, columns)
        )


def _copied(lowering: Lowering, node: Node, *, by_columns: bool, spare_columns: int = 0) -> _Stack:
    source = lowering.field(node.inputs[0])
    copy = _Stack.fresh(node, source.shape[2], source.shape[3] + spare_columns, by_columns=by_columns)
    lowering.store(source, copy[:, : int(source.shape[3])].field)
    return copy


def _multiply(
    lowering: Lowering, target: _Stack, a: _Stack, b: _Stack, sign: int, *, adds: bool, needed: str = ""
) -> None:
    """Store `sign * a @ b` in `target`, or add it."""
    if target.field.size == 0:
        return
    if not same(target.field.strides[3], 1):
        target, a, b = target.T, b.T, a.T
    for left, right in itertools.product(range(a.parts), repeat=2):
        flips = left * right + left * a.is_conjugated + right * b.is_conjugated
        operands = lowering.node_for(a.part(left)), lowering.node_for(b.part(right))
        output = target.part(left ^ right)
        result = lowering.field(primitives.matmul(*operands, needed=needed or None)).term
        term = Term(
            "multiply", output.dtype, (result, Term("number", output.dtype, value=sign * (-1) ** flips))
        )
        if adds or left:
            term = Term("add", output.dtype, (output.term, term))
        lowering.store(Field(output.shape, term), output)


def _as_real(triangle: _Stack) -> Field:
    """Each complex element as the block [[re, -im], [im, re]], with the diagonal taken to be real."""
    matrices, parts, order, _ = triangle.field.shape
    shape, dtype = (matrices, order, parts, order, parts), triangle.field.dtype
    real, imaginary = (
        triangle.part(part).split((matrices, order, 1, order, 1)).broadcast(shape) for part in (0, parts - 1)
    )
    if parts == 1:
        return real
    sign = -1 if triangle.is_conjugated else 1
    turn, below = (
        Term("position", INT64, strides=steps) for steps in ((0, 0, sign, 0, -sign), (0, 1, 0, -1, 0))
    )
    factor = Term(
        "cast", dtype, (Term("multiply", INT64, (turn, Term("minimum", INT64, (below, integer(1))))),)
    )
    choices = (
        Term("equal", BOOL, (turn, integer(0))),
        real.term,
        Term("multiply", dtype, (imaginary.term, factor)),
    )
    return Field(shape, Term("where", dtype, choices))


def _half(count: int, leaf: int) -> int:
    return divide_up(divide_up(count, leaf), 2) * leaf  # type: ignore[return-value]


def _solve_lower(lowering: Lowering, triangle: _Stack, x: _Stack, *, unit_diagonal: bool) -> None:
    if x.columns == 0:
        return
    if triangle.rows > _SOLVED_ROWS:
        half = _half(triangle.rows, _SOLVED_ROWS)
        _solve_lower(lowering, triangle[:half, :half], x[:half, :], unit_diagonal=unit_diagonal)
        _multiply(lowering, x[half:, :], triangle[half:, :half], x[:half, :], -1, adds=True)
        _solve_lower(lowering, triangle[half:, half:], x[half:, :], unit_diagonal=unit_diagonal)
        return
    rows, manner = (
        x.field.transposed((0, 2, 1, 3)),
        {"lower": True, "unit_diagonal": unit_diagonal, "band": False},
    )
    lowering.add(triangular_solve(_as_real(triangle), rows, rows, lowering.capabilities, **manner))


@lowers("cholesky")
def _cholesky(lowering: Lowering, node: Node) -> Field:
    leaf = panels.tile_order(node.dtype.itemsize * int(node.shape[1]), lowering.capabilities)

    def factorize(a: _Stack) -> None:
        if (count := a.columns) <= leaf:
            lowering.add(panels.cholesky(a[:count, :].field, lowering.capabilities))
            _solve_lower(lowering, a[:count, :].H.T, a[count:, :].T, unit_diagonal=False)
            return
        half = _half(count, leaf)
        factorize(a[:, :half])
        _multiply(
            lowering, a[half:, half:], a[half:, :half], a[half:count, :half].H, -1, adds=True, needed="lower"
        )
        factorize(a[half:, half:])

    matrices = _copied(lowering, node, by_columns=False)
    factorize(matrices)
    return matrices.field


@lowers("lu")
def _lu(lowering: Lowering, node: Node) -> Field:
    capabilities, order = lowering.capabilities, int(node.shape[2])
    leaf, has_teams = panels.panel_width(capabilities), panels.has_teams(capabilities) and order > panels.TINY
    whole = _copied(lowering, node, by_columns=True, spare_columns=1)
    a, pivots, end = whole[:, :-1], whole[:, -1:], whole.columns - 1

    def exchange(first: int, last: int, columns: slice) -> None:
        if a[:, columns].columns:
            lowering.add(
                panels.exchange(a[first:, columns].field, pivots[first:last, :].field, first, capabilities)
            )

    def eliminate(first: int, last: int, end: int) -> None:
        lowering.add(
            panels.eliminate(a[first:, first:end].field, pivots[first:last, :].field, first, capabilities)
        )

    def update(first: int, last: int, end: int) -> None:
        """Let the columns from `last` to `end` catch up with those before them."""
        exchange(first, last, slice(first if has_teams else last, end))
        _solve_lower(lowering, a[first:last, first:last], a[first:last, last:end], unit_diagonal=True)
        _multiply(lowering, a[last:, last:end], a[last:, first:last], a[first:last, last:end], -1, adds=True)

    def factorize(first: int, last: int) -> None:
        if last - first <= leaf:
            eliminate(first, last, last)
            return
        middle = first + _half(last - first, leaf)
        factorize(first, middle)
        update(first, middle, last)
        factorize(middle, last)
        exchange(middle, last, slice(first, middle))

    if not has_teams and order <= leaf and end <= 4 * leaf:
        eliminate(0, order, end)
        return whole.field
    # A GPU wants few launches, and a CPU deep products.
    block = leaf if has_teams else 8 * leaf
    for first in range(0, order, block):
        factorize(first, min(first + block, order))
        update(first, min(first + block, order), end)
    return whole.field


@lowers("qr")
def _qr(lowering: Lowering, node: Node) -> Field:
    a, leaf = _copied(lowering, node, by_columns=True), panels.panel_width(lowering.capabilities)
    count, result = min(a.rows, a.columns), _Stack(Field.fresh(node.shape, node.dtype))
    q, r = result[:, : -a.columns].T, result[:, -a.columns :]
    t = _Stack.fresh(node, count, count, by_columns=True)
    lowering.store(Field(t.field.shape, Term("number", node.dtype, value=0)), t.field)

    def product(left: _Stack, right: _Stack) -> _Stack:
        target = _Stack.fresh(node, left.rows, right.columns, by_columns=True)
        _multiply(lowering, target, left, right, 1, adds=False)
        return target

    def update(first: int, last: int, end: int) -> None:
        v, rest = a[first:, first:last], a[first:, last:end]
        _multiply(lowering, rest, v, product(t[first:last, first:last].H, product(v.H, rest)), -1, adds=True)

    def factorize(first: int, last: int) -> None:
        if last - first <= leaf:
            own = slice(first, last)
            lowering.add(
                panels.reflect(
                    a[:, own].field, r[:, own].field, t[own, own].field, first, lowering.capabilities
                )
            )
            return
        middle = first + _half(last - first, leaf)
        left, right = slice(first, middle), slice(middle, last)
        factorize(first, middle)
        update(first, middle, last)
        factorize(middle, last)
        overlaps = product(a[middle:, left].H, a[middle:, right])
        _multiply(lowering, t[left, right], product(t[left, left], overlaps), t[right, right], -1, adds=False)

    factorize(0, count)
    if a.columns > count:
        update(0, count, a.columns)
        lowering.store(a[:, count:].field, r[:, count:].field)
    if q.rows:
        # This is 0 only for a real part on the diagonal.
        is_one = Term("equal", BOOL, (Term("position", INT64, strides=(0, q.columns, 1, -1)), integer(0)))
        lowering.store(Field(q.field.shape, is_one).cast(node.dtype), q.field)
        _multiply(lowering, q, a[:, :count], product(t, a[: q.columns, :count].H), -1, adds=True)
    return result.field


@lowers("diagonalize")
def _diagonalize(lowering: Lowering, node: Node) -> Field:
    result = Field.fresh(node.shape, node.dtype)
    a = lowering.tensor(node.inputs[0])
    lowering.add(panels.diagonalize(a, result, node["sweeps"], node["noise"], lowering.capabilities))
    return result
