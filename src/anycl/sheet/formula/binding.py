"""Settles what each part of a formula is used as, and so which cells it reads.

Outside an array formula, a range in the place of one value means its cell in the formula's own row or column.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from anycl.sheet import limits
from anycl.sheet.cells import REF, Place, Unsupported
from anycl.sheet.compute.references import OWN, Edge, Reference, Union
from anycl.sheet.formula import tree
from anycl.sheet.formula.parser import Context, parse
from anycl.sheet.formula.spelling import Spelling, spelling_of
from anycl.sheet.formula.tree import Call, Constant, Node, Operations, whole_number_in
from anycl.sheet.functions import FUNCTIONS
from anycl.sheet.functions.criteria import COMPARISONS
from anycl.sheet.functions.registry import AREA_ROLES, ARRAY_ROLES, UNREAD_ROLES

_REFERENCE_OPERATORS = ("range", "union", "intersection")


@dataclass(frozen=True, eq=False)
class Formula:
    tree: Node
    reads: tuple[Reference, ...] = ()  # all that it may read, unless it is `indirect`
    functions: frozenset[str] = frozenset()
    problem: str | None = None  # why it cannot be computed
    spelling: Spelling | None = None
    is_array: bool = False
    spills: bool = False  # an array formula that sizes its own result
    inputs: tuple[Place | None, Place | None] | None = None  # of a data table: for its row, and its column

    @cached_property
    def volatile(self) -> bool:
        return any(FUNCTIONS[name].volatile for name in self.functions)

    @cached_property
    def indirect(self) -> bool:
        return any(FUNCTIONS[name].indirect for name in self.functions)


def compile_formula(
    text: str, context: Context, origin: tuple[int, int], *, is_array: bool, spills: bool = False
) -> Formula:
    binder = _Binder(context)
    formula = Formula(tree.OMITTED, spelling=spelling_of(text, *origin), is_array=is_array, spills=spills)
    try:
        node = binder.bind(parse(text, context, origin), "Value", arrays=is_array)
    except Unsupported as problem:
        return replace(formula, problem=str(problem))
    except RecursionError:
        return replace(formula, problem="the formula is nested too deeply")
    return replace(formula, tree=node, reads=tuple(binder.reads), functions=frozenset(binder.functions))


class _Binder:
    def __init__(self, context: Context) -> None:
        self._texts, self._here = context.texts, Reference(context.sheet, OWN, OWN, OWN, OWN)
        self.reads: dict[Reference, None] = {}
        self.functions: set[str] = set()

    def bind(self, node: Node, role: str, *, arrays: bool) -> Node:
        """`role` is what the node is used as, and `arrays` whether that is within an array formula."""
        node = _resolved(node)
        arrays = arrays or role in ARRAY_ROLES
        one_value = not (arrays or role in AREA_ROLES or role in UNREAD_ROLES)
        if isinstance(node, Reference | Union):
            if one_value and isinstance(node, Reference) and not node.is_cell:
                self.reads[node.in_own_line()] = None
                return Call("in own line", (node,))
            if role not in ("Location", "Here"):
                self.reads |= dict.fromkeys(node.references if isinstance(node, Union) else (node,))
            return node
        if isinstance(node, Operations):
            first = self.bind(node.first, "Value", arrays=arrays)
            rest = [(sign, self.bind(operand, "Value", arrays=arrays)) for sign, operand in node.rest]
            return Operations(first, tuple(rest))
        if isinstance(node, Constant | tree.Matrix):
            return node
        bound = self._call(node, role, arrays) if isinstance(node, Call) else self._scoped(node, role, arrays)
        function = FUNCTIONS[bound.name] if isinstance(bound, Call) else None
        may_be_range = function is None or (function.refers and not function.has_branches)
        return Call("in own line", (bound,)) if one_value and may_be_range else bound

    def _scoped(self, node: Node, role: str, arrays: bool) -> Node:
        def whole(part: Node) -> Node:
            return self.bind(part, "Source", arrays=True)

        if isinstance(node, tree.Let):
            bindings = tuple((name, whole(value)) for name, value in node.bindings)
            return tree.Let(bindings, self.bind(node.body, role, arrays=arrays))
        if isinstance(node, tree.Lambda):
            return replace(node, body=whole(node.body))
        if isinstance(node, tree.Invocation):
            return tree.Invocation(whole(node.callee), tuple(map(whole, node.arguments)))
        if isinstance(node, tree.Builtin):
            self._use(node.name)
        return whole(node.body) if isinstance(node, tree.Named) else node

    def _use(self, name: str) -> None:
        if name not in FUNCTIONS:
            raise Unsupported(f"the function {name} is not supported")
        self.functions.add(name)

    def _call(self, call: Call, role: str, arrays: bool) -> Node:
        name, arguments = call.name, call.arguments
        self._use(name)
        own = (self._here,) if FUNCTIONS[name].roles[:1] == ("Here",) else ()
        if not FUNCTIONS[name].takes(len(own + arguments)):
            raise Unsupported(f"{name} does not take {len(arguments)} argument{'s' * (len(arguments) != 1)}")
        if name == "as values" and not arrays:
            return self.bind(arguments[0], role, arrays=False)
        if name == "SINGLE" and isinstance(_resolved(arguments[0]), Reference):
            return self.bind(arguments[0], "Value", arrays=False)
        if name in ("N", "T") and isinstance(area := _resolved(arguments[0]), Reference):
            arguments = (area._replace(bottom=area.top, right=area.left),)  # they see only its first cell
        if name == "TRANSPOSE" and not arrays and role == "Value":
            return self.bind(arguments[0], role, arrays=False)  # it is given one value, and no array
        if name == "MONTH":
            arguments = (_in_any_year(arguments[0]),)
        if name == "CELL" and self._is_text(arguments[0], "filename"):
            self._use(name := "file name")
            arguments = arguments[1:]
        if name in ("SUMIF", "AVERAGEIF") and len(arguments) == 3:
            arguments = (*arguments[:2], _resized(_resolved(arguments[2]), _resolved(arguments[0])))
        if name in ("VLOOKUP", "HLOOKUP") and (lines := _lookup_lines(name, arguments)):
            name, arguments = "look up", (arguments[0], *lines, *arguments[3:])
        if name == "INDEX" and not (arrays or role in AREA_ROLES or role in UNREAD_ROLES):
            name = "index cell"
        if name in ("ROW", "COLUMN") and not arrays:
            name = f"first {name.lower()}"
        function, arguments, bound = FUNCTIONS[name], own + arguments, []
        for place, given in enumerate(arguments):
            inner = function.role(place, len(arguments))
            if inner == "Condition":
                given = self._comparison(given) or given
            elif inner == "Branch" and function.refers:
                inner = "Area" if role == "Location" else role
            elif name in _REFERENCE_OPERATORS and name != "range" and role != "Location":
                inner = "Area"  # the result lies within these, and is read
            elif name == "ANCHORARRAY":
                inner = "Area"  # the array is computed with its anchor
            as_array = name in ("ROWS", "COLUMNS", "ISREF") and not isinstance(given, Reference)
            bound.append(self.bind(given, inner, arrays=arrays or as_array))
        return Call(name, tuple(bound))

    def _is_text(self, node: Node, text: str) -> bool:
        return isinstance(node, Constant) and self._texts.spell(node.cell).lower() == text

    def _comparison(self, node: Node) -> Call | None:
        """A criterion such as ">"&A1, which need not go through text."""
        if isinstance(node, Operations) and len(node.rest) == 1 and node.rest[0][0] == "&":
            head = node.first
            if isinstance(head, Constant) and self._texts.spell(head.cell) in COMPARISONS:
                return Call("compared", (head, node.rest[0][1]))
        return None


def _resolved(node: Node) -> Node:
    """The reference that OFFSET or INDEX gives, where the text of the formula settles it."""
    if isinstance(node, tree.Named) and isinstance(target := _resolved(node.body), Reference):
        return target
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


def _in_any_year(date: Node) -> Node:
    """MONTH(A1&1) and MONTH(DATEVALUE(A1&" 1")) give the number of a month's name, and need no year."""
    if isinstance(date, Call) and date.name in ("DATEVALUE", "VALUE") and len(date.arguments) == 1:
        return Call(date.name, (_in_any_year(date.arguments[0]),))
    is_joined = isinstance(date, Operations) and date.rest[0][0] == "&"
    return Call("in any year", (date,)) if is_joined else date


def _resized(values: Node, tested: Node) -> Node:
    """SUMIF takes only the corner of the range that it sums, and the size from the range that it tests."""
    if not (isinstance(values, Reference) and isinstance(tested, Reference)):
        return values if values == tree.OMITTED else Call("resized", (values, tested))
    ends = []
    for start, low, high in (
        (values.top, tested.top, tested.bottom),
        (values.left, tested.left, tested.right),
    ):
        relative = start.relative + high.relative - low.relative
        if relative not in (0, 1):
            return Call("resized", (values, tested))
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
