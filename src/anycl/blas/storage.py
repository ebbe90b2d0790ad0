"""Triangular, symmetric, packed and band storage. What lies outside them is masked, so it may hold NaN."""

from dataclasses import dataclass

import anycl.array as xp
from anycl.array import Array
from anycl.blas.arithmetic import conjugated, without_imaginary
from anycl.errors import InputError
from anycl.graph.dtypes import FLOAT32, INT64


def grid(like: Array, rows: int, columns: int) -> tuple[Array, Array]:
    """A column of row numbers and a row of column numbers."""
    return xp.arange(rows, device=like.device)[:, None], xp.arange(columns, device=like.device)[None, :]


def in_triangle(a: Array, lower: bool, *, strict: bool = False) -> Array:
    rows, columns = grid(a, *a.shape)
    return (rows - columns if lower else columns - rows) >= int(strict)


def on_diagonal(a: Array) -> Array:
    rows, columns = grid(a, *a.shape)
    return rows == columns


def with_real_diagonal(a: Array) -> Array:
    return xp.where(on_diagonal(a), without_imaginary(a), a) if a.dtype.kind == "c" else a


def triangular(a: Array, lower: bool, unit_diagonal: bool) -> Array:
    return xp.where(in_triangle(a, lower), xp.where(on_diagonal(a), 1, a) if unit_diagonal else a, 0)


def mirrored(a: Array, lower: bool, *, hermitian: bool) -> Array:
    """The whole symmetric or Hermitian matrix, from one triangle."""
    a = with_real_diagonal(a) if hermitian else a
    return xp.where(in_triangle(a, lower), a, conjugated(a.T, hermitian))


def packed_order(ap: Array, order: int) -> None:
    """Check that `ap` holds a triangle of a matrix with `order` rows."""
    if ap.size != order * (order + 1) // 2:
        raise InputError(
            f"ap of shape {ap.shape} does not match x of shape {(order,)}, "
            f"whose packed triangle has {order * (order + 1) // 2} elements"
        )


def unpacked(ap: Array, order: int, lower: bool) -> Array:
    """The matrix that has `ap`, column by column, in one triangle, and its mirror image in the other."""
    packed_order(ap, order)
    rows, columns = grid(ap, order, order)
    low, high = xp.minimum(rows, columns), xp.maximum(rows, columns)
    return xp.take(ap, high + (low * (2 * order - 1 - low) >> 1) if lower else low + (high * (high + 1) >> 1))


def packed_places(ap: Array, order: int, lower: bool) -> tuple[Array, Array]:
    """The row and the column of each element of `ap`."""
    packed_order(ap, order)
    places = xp.arange(ap.size, device=ap.device)
    # Read backwards, a lower triangle is laid out like an upper one.
    places = ap.size - 1 - places if lower else places
    # Rounding leaves this one too large at most, for any triangle that fits in memory.
    columns = xp.astype(xp.sqrt(2 * xp.astype(places, FLOAT32)), INT64)
    columns = xp.where(columns * (columns + 1) >> 1 > places, columns - 1, columns)
    rows = places - (columns * (columns + 1) >> 1)
    return (order - 1 - rows, order - 1 - columns) if lower else (rows, columns)


@dataclass(frozen=True)
class Band:
    """A matrix with `columns` columns whose element [i, i + first + d] is `diagonals[d, i]`.

    Places of `diagonals` that fall outside the matrix hold anything.
    """

    diagonals: Array
    first: int
    columns: int

    def places(self) -> tuple[Array, Array]:
        """The column of each element, moved into range, and whether it was there already."""
        numbers, rows = grid(self.diagonals, *self.diagonals.shape)
        columns = rows + (numbers + self.first)
        return xp.clip(columns, 0, self.columns - 1), (columns >= 0) & (columns < self.columns)

    def is_main(self) -> Array:
        return grid(self.diagonals, *self.diagonals.shape)[0] == -self.first

    def holding(self, diagonals: Array) -> "Band":
        return Band(diagonals, self.first, self.columns)

    def times(self, x: Array, *, strict: bool = False) -> Array:
        """The product with a vector; without the main diagonal, if `strict`."""
        if self.columns == 0:
            return xp.zeros(self.diagonals.shape[1], dtype=x.dtype, device=x.device)
        columns, inside = self.places()
        inside = inside & ~self.is_main() if strict else inside
        return xp.sum(xp.where(inside, self.diagonals * xp.take(x, columns), 0), axis=0)


def band(a: Array, rows: int, subdiagonals: int, superdiagonals: int, *, transpose: bool) -> Band:
    """The matrix of `rows` rows with `a[superdiagonals + i - j, j]` at [i, j], or its transpose."""
    count = subdiagonals + superdiagonals + 1
    if min(subdiagonals, superdiagonals) < 0 or a.shape[0] < count:
        raise InputError(
            f"a of shape {a.shape} cannot hold {subdiagonals} subdiagonals "
            f"and {superdiagonals} superdiagonals"
        )
    if transpose:
        return Band(a[:count], -superdiagonals, rows)
    outline = Band(xp.zeros((count, rows), dtype=a.dtype, device=a.device), -subdiagonals, a.shape[1])
    if a.shape[1] == 0:
        return outline
    return outline.holding(xp.take_along_axis(xp.flip(a[:count], axis=0), outline.places()[0], axis=1))


def half_band(a: Array, lower: bool, widths: tuple[int | None, int | None], *, transpose: bool) -> Band:
    """One triangle of a square band matrix. `widths` are the subdiagonals and superdiagonals, if given."""
    width, other = widths if lower else widths[::-1]
    if other:
        name = "superdiagonals" if lower else "subdiagonals"
        raise InputError(f"{name}={other} does not go with lower={lower}")
    width = max(a.shape[0] - 1, 0) if width is None else width
    return band(a, a.shape[1], width * lower, width * (not lower), transpose=transpose)
