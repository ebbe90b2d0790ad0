"""What the operands of formulas refer to: sheets, cells, defined names and tables."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from anycl.sheet import limits
from anycl.sheet.addresses import Rectangle, unquoted
from anycl.sheet.cells import REF, Unsupported
from anycl.sheet.compute.references import Edge, Reference
from anycl.sheet.formula import tree
from anycl.sheet.formula.spelling import EXTENTS, spelling_of

_SHEET = re.compile(r"('(?:[^']|'')*'|[^'!]*)!(.*)", re.DOTALL)
_SPECIFIER = re.compile(r"\[((?:'.|[^\[\]'])*)\]", re.DOTALL)


@dataclass(frozen=True)
class Table:
    area: Rectangle
    columns: tuple[str, ...]  # in lower case
    header_rows: int
    total_rows: int


@dataclass
class Names:
    """Names are in lower case. A defined name belongs to a sheet, or to None for the whole workbook."""

    sheets: dict[str, int]
    defined: dict[tuple[int | None, str], str] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict)
    linked: dict[str, str] = field(default_factory=dict)  # the cells for a name such as [1]!rate
    lost_sheets: set[str] = field(default_factory=set)  # linked ones that Excel could not find

    def definition(self, name: str, sheet: int | None) -> str | None:
        return self.defined.get((sheet, name.lower()), self.defined.get((None, name.lower())))

    def split_sheets(self, operand: str) -> tuple[range | None, str]:
        """The sheets that an operand starts with, which are none if one is unknown, and the rest of it."""
        match = _SHEET.fullmatch(operand)
        if match is None or match[1].find("[") > (match[1][:1] == "'"):
            return None, operand
        title = unquoted(match[1]).lower()
        if title in ("[0]", ""):
            return None, match[2]
        if target := self.linked.get(f"{title}!{match[2].lower()}"):
            return self.split_sheets(target)
        if title.startswith("[") and address_reference(match[2], 0, (0, 0)):
            if title in self.sheets:
                return range(self.sheets[title], self.sheets[title] + 1), match[2]
            if title in self.lost_sheets:
                return range(0), match[2]
        if "[" in title:
            raise Unsupported(f"the link {operand} names no cells of which the file has a copy")
        first, colon, last = title.partition(":")
        ends = [self.sheets.get(name, -1) for name in (first, last if colon else first)]
        return range(min(ends), max(ends) + 1) if min(ends) >= 0 else range(0), match[2]

    def table_at(self, sheet: int, row: int, column: int) -> str:
        """The table that a cell is in, whose columns it may name without the table's own name."""
        for name, table in self.tables.items():
            own, top, left, bottom, right = table.area
            if own == sheet and top <= row <= bottom and left <= column <= right:
                return name
        return ""

    def table_reference(self, operand: str) -> Reference | tree.Constant | None:
        """Such as Sales, Sales[Price] or Sales[[#This Row],[Price]:[Tax]]."""
        name, bracket, _ = operand.partition("[")
        table = self.tables.get(name.lower())
        if table is None:
            return None
        sheet, top, left, bottom, right = table.area
        body = (top + table.header_rows, bottom - table.total_rows)
        parts = {
            "#all": (top, bottom),
            "#data": body,
            "#headers": (top, body[0] - 1),
            "#totals": (body[1] + 1, bottom),
        }
        rows: list[int] = []
        columns: list[int] = []
        own_row = operand.startswith("[@", len(name))
        for specifier in _SPECIFIER.findall(operand.replace("[@", "[", own_row).lower()) if bracket else ():
            title = re.sub("'(.)", r"\1", specifier)
            if specifier == "#this row":
                own_row = True
            elif specifier in parts and parts[specifier][0] <= parts[specifier][1]:
                rows += parts[specifier]
            elif found := {title, title.strip()} & set(table.columns):
                columns.append(left + table.columns.index(max(found, key=len)))
            elif specifier:
                return tree.error(REF)
        rows, columns = rows or list(body), columns or [left, right]
        first, last = (Edge(0, True) if own_row else Edge(end(rows), False) for end in (min, max))
        return Reference(sheet, first, Edge(min(columns), False), last, Edge(max(columns), False))


def address_reference(text: str, sheet: int, origin: tuple[int, int] | None) -> Reference | None:
    """A1, A1:B2, A:B or 1:2, as written in the cell at `origin`, or in a defined name if that is None."""
    literals, found = spelling_of(text, *(origin or (0, 0)))
    if not found or "".join(literals) not in ("", ":") or literals[0] or literals[-1]:
        return None
    edges: tuple[list[Edge], list[Edge]] = ([], [])
    for axis, edge in found:
        # A name's relative references are written as from A1, so the row above is the sheet's last.
        wraps = origin is None and edge.relative and edge.offset >= EXTENTS[axis] // 2
        edges[axis].append(edge.shifted(-EXTENTS[axis]) if wraps else edge)
    rows = edges[0] or [Edge(0, False), Edge(limits.ROWS - 1, False)]
    columns = edges[1] or [Edge(0, False), Edge(limits.COLUMNS - 1, False)]
    (top, bottom), (left, right) = _ordered(rows[0], rows[-1]), _ordered(columns[0], columns[-1])
    return Reference(sheet, top, left, bottom, right)


def _ordered(first: Edge, last: Edge) -> tuple[Edge, Edge]:
    return (last, first) if first.relative == last.relative and last.offset < first.offset else (first, last)


def joined(first: tree.Node, last: tree.Node) -> Reference | None:
    """The range from one cell to another."""
    if not (isinstance(first, Reference) and isinstance(last, Reference) and first.is_cell and last.is_cell):
        return None
    (top, bottom), (left, right) = _ordered(first.top, last.top), _ordered(first.left, last.left)
    return Reference(first.sheet, top, left, bottom, right) if first.sheet == last.sheet else None
