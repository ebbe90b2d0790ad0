"""The text of a formula, apart from the cell that it is in."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from anycl.sheet import limits
from anycl.sheet.addresses import column_name, column_number
from anycl.sheet.compute.references import Edge

_COLUMN, _ROW = r"(\$?[A-Za-z]{1,3})", r"(\$?[1-9][0-9]{0,6})"
ADDRESS = f"{_COLUMN}{_ROW}|{_COLUMN}:{_COLUMN}|{_ROW}:{_ROW}"
_QUOTED = r""" "[^"]*" | '[^']*' | \[(?:'.|[^\[\]'])*\] """
_SCANNER = re.compile(rf"{_QUOTED} | (?<![\w.$\\]) (?:{ADDRESS}) (?![\w.(!\[])", re.VERBOSE)
_GROUP_AXES = (1, 0, 1, 1, 0, 0)
EXTENTS = (limits.ROWS, limits.COLUMNS)


class Spelling(NamedTuple):
    """Text, with a row (axis 0) or a column (axis 1) between each two `literals`.

    Cells that were filled from one another have equal spellings.
    """

    literals: tuple[str, ...]
    edges: tuple[tuple[int, Edge], ...]

    def at(self, row: int, column: int) -> str:
        parts = [self.literals[0]]
        for (axis, edge), literal in zip(self.edges, self.literals[1:], strict=True):
            name = column_name(edge.at(column)) if axis else str(edge.at(row) + 1)
            parts += (name if edge.relative else "$" + name, literal)
        return "".join(parts)

    def down(self, column: int) -> Callable[[int, str], str]:
        """A quick `at` for one column. It takes the row, and the row's name."""
        pieces, offsets = [self.literals[0]], []
        for (axis, edge), literal in zip(self.edges, self.literals[1:], strict=True):
            if edge.relative and not axis:
                pieces.append(literal)
                offsets.append(edge.offset + 1)
            else:
                name = column_name(edge.at(column)) if axis else str(edge.offset + 1)
                pieces[-1] += (name if edge.relative else "$" + name) + literal
        if set(offsets) <= {1}:
            return lambda row, name: name.join(pieces)
        form = "%d".join(piece.replace("%", "%%") for piece in pieces)
        return lambda row, name: form % tuple([row + offset for offset in offsets])


def spelling_of(text: str, row: int, column: int) -> Spelling:
    literals, edges, done = [], [], 0
    for match in _SCANNER.finditer(text):
        if match.lastindex is None:
            continue
        found = []
        for group in (match.lastindex - 1, match.lastindex):
            axis, name = _GROUP_AXES[group - 1], match[group].lstrip("$")
            found.append((group, axis, column_number(name) if axis else int(name) - 1))
        if all(place < EXTENTS[axis] for _, axis, place in found):  # otherwise it is a name, such as YTD2024
            for group, axis, place in found:
                relative = match[group][0] != "$"
                literals.append(text[done : match.start(group)])
                edges.append((axis, Edge(place - (column if axis else row) if relative else place, relative)))
                done = match.end(group)
    return Spelling((*literals, text[done:]), tuple(edges))
