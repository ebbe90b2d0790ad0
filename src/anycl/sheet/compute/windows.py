"""Ranges that move with the cell: growing, shrinking and sliding ones, each reduced in linear time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

from anycl.sheet.compute import operations as op
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operations import Index
from anycl.sheet.compute.scalars import INTEGER

_NARROW = 10  # up to here a sliding window is quicker to add up term by term
_ONE_KERNEL = 64  # and up to here it is not worth building the kernels of two scans


@dataclass(frozen=True)
class Piece:
    """A part of every window, which is a prefix of one row of a matrix.

    `arrange(lines, filler)` makes the matrix, as [rows, lines of a row, ...], from the block's lines.
    `collect(scanned)` picks each window's prefix from a scan along the rows.
    """

    arrange: Callable[[Any, Any], Any]
    collect: Callable[[Any], Any]


@dataclass(frozen=True)
class Window:
    """Which lines of a block each cell sees. Lines are rows in a run that goes down, else columns."""

    frame: Frame
    size: int  # for the first cell
    start_moves: bool
    stop_moves: bool

    @property
    def slides(self) -> bool:
        return self.start_moves and self.stop_moves

    @property
    def length(self) -> int:
        """The lines of the block."""
        return self.size + (self.frame.span - 1) * self.stop_moves

    @property
    def start(self) -> Index:
        return self.frame.steps if self.start_moves else op.typed(0)

    @property
    def stop(self) -> Index:
        return self.frame.steps + self.size if self.stop_moves else op.typed(self.size)

    def fold(self, lines: Any, reduction: str) -> Any:
        """Reduce each cell's part of a vector that has one element for each line."""
        if self.slides and self.size <= _NARROW:
            parts = [self.frame.pick(lines[shift : shift + self.frame.span]) for shift in range(self.size)]
        elif self.slides and self.size <= _ONE_KERNEL and not self.frame.on_host:
            return op.reduce(
                op.take(lines, self.frame.count_up(self.size)[:, None] + self.start), reduction, 0
            )
        else:
            filler = op.neutral(reduction, lines.dtype)
            parts = [
                piece.collect(op.scan(piece.arrange(lines, filler), reduction)) for piece in self.pieces()
            ]
        return reduce(lambda first, second: op.combine(reduction, first, second), parts)

    def pieces(self) -> list[Piece]:
        size, span, pick = self.size, self.frame.span, self.frame.pick
        if not self.start_moves:
            return [Piece(lambda lines, _: lines[None], lambda scanned: pick(scanned[0, size - 1 :]))]
        if not self.stop_moves:
            return [Piece(lambda lines, _: lines[::-1][None], lambda scanned: pick(scanned[0, ::-1][:span]))]
        # Cut into blocks of the window's size, each window is the end of one block and the start of the next.
        # Unlike a difference of running sums, this loses nothing to large values outside the window.
        count = -(-span // size)

        def blocks(lines: Any, filler: Any) -> Any:
            return op.reshape(
                op.pad(lines[: count * size], count * size, filler), (count, size, *lines.shape[1:])
            )

        def starts(lines: Any, filler: Any) -> Any:
            matrix = blocks(lines[size - 1 :], filler)
            inside = op.reshape(op.count_up(size, lines) > 0, (size, *[1] * (lines.ndim - 1)))
            return op.where(inside, matrix, filler)

        def flat(scanned: Any) -> Any:
            return pick(op.reshape(scanned, (-1,))[:span])

        return [
            Piece(
                lambda lines, filler: blocks(lines, filler)[:, ::-1], lambda scanned: flat(scanned[:, ::-1])
            ),
            Piece(starts, flat),
        ]


def fold_between(frame: Frame, terms: Any, start: Index, stop: Index, reduction: str) -> Any:
    """Reduce terms[start:stop] for each cell, from partial results over runs of 1, 2, 4... terms."""
    if reduction == "sum" and terms.dtype == INTEGER:
        # Counts subtract exactly.
        running = op.scan(terms, "sum")
        first, last = (
            op.where(end > 0, op.take(running, op.maximum(end - 1, 0)), 0) for end in (start, stop)
        )
        return last - first
    filler, depth = op.neutral(reduction, terms.dtype), (terms.shape[0] - 1).bit_length()
    levels = [op.pad(terms, 1 << depth, filler)]
    for _ in range(depth):
        levels.append(op.reduce(op.reshape(levels[-1], (-1, 2)), reduction, 1))
    # Run number k of 2 ** level terms is at 2 ** (depth - level) + k - 1.
    tree = op.concat(levels[::-1])

    def ends(level: Index) -> Any:
        """The runs of this level that are left over at each end by the longer ones."""
        low, high = (start + (1 << level) - 1) >> level, stop >> level
        parts = []
        for end, run in ((low, low), (high, high - 1)):
            place = op.clip((1 << depth >> level) + run - 1, 0, tree.shape[0] - 1)
            parts.append(op.where((low < high) & ((end & 1) == 1), op.take(tree, place), filler))
        return op.combine(reduction, *parts)

    if not frame.on_host:
        return op.reduce(ends(frame.count_up(depth + 1)[:, None]), reduction, 0)
    return reduce(lambda first, second: op.combine(reduction, first, second), map(ends, range(depth + 1)))
