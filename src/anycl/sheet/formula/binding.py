"""Settles what each part of a formula is used as, and so which cells it reads.

Outside an array formula, a range in the place of one value means its cell in the formula's own row or column.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from anycl.sheet import limits
from anycl.sheet.cells import REF
from anycl.sheet.compute.references import Edge, Reference
from anycl.sheet.compute.signals import Unsupported
from anycl.sheet.formula import tree
from anycl.sheet.formula.parser import Context, parse
from anycl.sheet.formula.tree import Call, Constant, Layers, Node, Operations, whole_number_in
from anycl.sheet.functions import AREA_ROLES, FUNCTIONS, Function
from anycl.sheet.functions.criteria import COMPARISONS

_OWN = Edge(0, True)
_PLACE_FUNCTIONS = {"ROW": 0, "COLUMN": 1, "ROWS": 0, "COLUMNS": 1}


@dataclass(frozen=True, eq=False)
class Formula:
    tree: Node
    reads: tuple[Reference, ...] = ()
    functions: frozenset[str] = frozenset()
    problem: str | None = None  # why it cannot be computed

    @property
    def volatile(self) -> bool:
        return any(FUNCTIONS[name].volatile for name in self.functions)


def compile_formula(text: str, context: Context, origin: tuple[int, int], *, is_array: bool) -> Formula:
    binder = _Binder(context)
    try:
        node = binder.bind(parse(text, context, origin), arrays=is_array, as_area=False)
    except Unsupported as problem:
        return Formula(tree.OMITTED, problem=str(problem))
    except RecursionError:
        return Formula(tree.OMITTED, problem="the formula is nested too deeply")
    return Formula(node, tuple(binder.reads), frozenset(binder.functions))


class _Binder:
    def __init__(self, context: Context) -> None:
        self._texts = context.texts
        self.reads: dict[Reference, None] = {}
        self.functions: set[str] = set()

    def bind(self, node: Node, *, arrays: bool, as_area: bool) -> Node:
        node = _resolved(node)
        if isinstance(node, Reference):
            if not (arrays or as_area or node.is_cell):
                return self._intersection(node)
            self.reads[node] = None
        elif isinstance(node, Operations):
            first = self.bind(node.first, arrays=arrays, as_area=False)
            rest = [(sign, self.bind(operand, arrays=arrays, as_area=False)) for sign, operand in node.rest]
            return Operations(first, tuple(rest))
        elif isinstance(node, Call):
            return self._call(node, arrays, as_area)
        elif isinstance(node, Layers):
            return tree.error(REF)
        return node

    def _intersection(self, area: Reference) -> Node:
        cell, conditions = area, []
        for axis, (low, high) in enumerate(((area.top, area.bottom), (area.left, area.right))):
            if low != high:
                cell = cell._replace(left=_OWN, right=_OWN) if axis else cell._replace(top=_OWN, bottom=_OWN)
                conditions.append([_place(axis, edge) for edge in (low, _OWN, high)])
        self.reads[cell] = None
        node: Node = cell
        for places in conditions:
            node = Call("if between", (*places, node))
        return node

    def _call(self, call: Call, arrays: bool, as_area: bool) -> Node:
        name, arguments = call.name, call.arguments
        if name == "SINGLE" and len(arguments) == 1:
            return self.bind(arguments[0], arrays=False, as_area=False)
        if name in _PLACE_FUNCTIONS and (place := _place_call(call, arrays)):
            return place
        if name == "OFFSET":
            raise Unsupported("OFFSET is supported only with offsets and sizes that are written as numbers")
        if name not in FUNCTIONS:
            raise Unsupported(f"the function {name} is not supported")
        function = FUNCTIONS[name]
        if function.repeated == ("Area",):
            arguments = tuple(part for given in arguments for part in _layers(given))
        if not function.takes(len(arguments)):
            raise Unsupported(f"{name} does not take {len(arguments)} argument{'s' * (len(arguments) != 1)}")
        if name in ("SUMIF", "AVERAGEIF") and len(arguments) == 3:
            arguments = (*arguments[:2], _resized(_resolved(arguments[2]), _resolved(arguments[0])))
        if name in ("VLOOKUP", "HLOOKUP") and (lines := _lookup_lines(name, arguments)):
            name, arguments = "look up", (arguments[0], *lines, *arguments[3:])
        if name == "INDEX" and not (arrays or as_area):
            name = "index cell"
        function = FUNCTIONS[name]
        self.functions.add(name)
        bound = [
            self._argument(function, place, given, arrays, as_area) for place, given in enumerate(arguments)
        ]
        return Call(name, tuple(bound))

    def _argument(self, function: Function, place: int, node: Node, arrays: bool, as_area: bool) -> Node:
        role = function.role(place)
        if role == "Condition" and (compared := self._comparison(node)):
            node = compared
        passes_through = as_area and function.selects is not None and place > 0
        return self.bind(node, arrays=arrays or role == "Table", as_area=passes_through or role in AREA_ROLES)

    def _comparison(self, node: Node) -> Call | None:
        """A criterion such as ">"&A1, which need not go through text."""
        if isinstance(node, Operations) and len(node.rest) == 1 and node.rest[0][0] == "&":
            head = node.first
            if isinstance(head, Constant) and self._texts.spell(head.cell) in COMPARISONS:
                return Call("compared", (head, node.rest[0][1]))
        return None


def _layers(node: Node) -> tuple[Node, ...]:
    return node.references if isinstance(node, Layers) else (node,)


def _place(axis: int, edge: Edge) -> Node:
    """The number of a row or a column, from 1."""
    if not edge.relative:
        return tree.number(edge.offset + 1)
    return Call("own place", (tree.number(axis), tree.number(edge.offset + 1)))


def _place_call(call: Call, arrays: bool) -> Node | None:
    """ROW, ROWS and their like, which do not read the cells that they are given."""
    axis = _PLACE_FUNCTIONS[call.name]
    if not call.arguments and not call.name.endswith("S"):
        return _place(axis, _OWN)
    area = _resolved(call.arguments[0]) if len(call.arguments) == 1 else None
    if not isinstance(area, Reference):
        return None
    ends = _place(axis, area[1 + axis]), _place(axis, area[3 + axis])  # type: ignore[arg-type]
    if call.name.endswith("S"):
        return Call("count between", ends)
    if arrays and ends[0] != ends[1]:
        return Call("places between", (tree.number(axis), *ends))
    return Call("least of", ends)


def _resolved(node: Node) -> Node:
    """The reference that OFFSET or INDEX gives, where the text of the formula settles it."""
    if not isinstance(node, Call) or node.name not in ("OFFSET", "INDEX") or len(node.arguments) < 2:
        return node
    area = _resolved(node.arguments[0])
    if not isinstance(area, Reference):
        return node
    return (_offset if node.name == "OFFSET" else _own_row_index)(area, node.arguments[1:]) or node


def _offset(area: Reference, arguments: Sequence[Node]) -> Node | None:
    numbers = [0 if given == tree.OMITTED else whole_number_in(given) for given in arguments]
    if None in numbers or not 2 <= len(numbers) <= 4 or any((size or 0) < 0 for size in numbers[2:]):
        return None
    down, across, height, width = (number or 0 for number in (*numbers, 0, 0)[:4])
    if any(
        given != tree.OMITTED and not size
        for given, size in zip(arguments[2:], (height, width), strict=False)
    ):
        return tree.error(REF)
    top, left = area.top.shifted(down), area.left.shifted(across)
    bottom = top.shifted(height - 1) if height else area.bottom.shifted(down)
    right = left.shifted(width - 1) if width else area.right.shifted(across)
    return Reference(area.sheet, top, left, bottom, right)


def _own_row_index(area: Reference, arguments: Sequence[Node]) -> Node | None:
    """INDEX(C:C, ROW() - 1), which in column C is the cell above and no circular reference."""
    whole_column = (area.top, area.bottom) == (Edge(0, False), Edge(limits.ROWS - 1, False))
    row, *column = arguments
    if not whole_column or area.left != area.right or column not in ([], [tree.number(1)]):
        return None
    if isinstance(row, Operations) and row.first == Call("ROW", ()) and len(row.rest) == 1:
        sign, distance = row.rest[0][0], whole_number_in(row.rest[0][1])
        if sign in "+-" and distance is not None:
            edge = Edge(distance if sign == "+" else -distance, True)
            return area._replace(top=edge, bottom=edge)
    return None


def _resized(values: Node, tested: Node) -> Node:
    """SUMIF takes only the corner of the range that it sums, and the size from the range that it tests."""
    if not (isinstance(values, Reference) and isinstance(tested, Reference)):
        return values
    ends = []
    for start, low, high in (
        (values.top, tested.top, tested.bottom),
        (values.left, tested.left, tested.right),
    ):
        relative = start.relative + high.relative - low.relative
        if relative not in (0, 1):
            raise Unsupported("the two ranges of SUMIF or AVERAGEIF must move in the same way")
        end = Edge(start.offset + high.offset - low.offset, bool(relative))
        ends.append(end if relative else Edge(min(end.offset, limits.ROWS - 1), False))
    return values._replace(bottom=ends[0], right=ends[1])


def _lookup_lines(name: str, arguments: Sequence[Node]) -> tuple[Reference, Reference] | None:
    """The two lines that a look-up reads. The formula may itself be in another line of the table."""
    table, number = _resolved(arguments[1]), whole_number_in(arguments[2])
    if not isinstance(table, Reference) or number is None:
        return None
    low, high = (table.left, table.right) if name == "VLOOKUP" else (table.top, table.bottom)
    if low.relative != high.relative or not 1 <= number <= high.offset - low.offset + 1:
        return None
    found = low.shifted(number - 1)
    if name == "VLOOKUP":
        return table._replace(right=low), table._replace(left=found, right=found)
    return table._replace(bottom=low), table._replace(top=found, bottom=found)
