"""Builds a formula's tree from its tokens, with its defined names written out."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace

from anycl.sheet import limits
from anycl.sheet.cells import BOX, ERROR_NUMBERS, NAME, REF, Unsupported, number_of
from anycl.sheet.compute.references import Reference, Union
from anycl.sheet.formula import tokens, tree
from anycl.sheet.formula.names import Names, address_reference, joined
from anycl.sheet.formula.tokens import END, Token
from anycl.sheet.formula.tree import Call, Constant, Matrix, Node, Operations
from anycl.sheet.functions import FUNCTIONS
from anycl.sheet.texts import Texts

_PRECEDENCE = {"^": 5, "*": 4, "/": 4, "+": 3, "-": 3, "&": 2} | dict.fromkeys(
    ("=", "<>", "<", "<=", ">", ">="), 1
)
# Files put these before newer functions, variables, optional parameters, and functions that are not called.
PREFIXES = re.compile(r"_xl(?:fn|ws|pm|op|eta)\.", re.IGNORECASE)
_TRIMMING = {":": "", ".:": "_TRO_LEADING", ":.": "_TRO_TRAILING", ".:.": "_TRO_ALL"}
_NAME = re.compile(tokens.NAME)


@dataclass
class Context:
    """What a formula shares with the defined names that it uses."""

    names: Names
    texts: Texts
    sheet: int
    tokens_left: int = limits.FORMULA_TOKENS
    depth: int = 0
    open_names: dict[str, bool] = field(default_factory=dict)  # and whether each was used inside itself


def parse(text: str, context: Context, origin: tuple[int, int] | None) -> Node:
    """`origin` is the cell that the text is written for, or None in a defined name."""
    if len(text) > limits.FORMULA_CHARACTERS:
        raise Unsupported(f"the formula is longer than {limits.FORMULA_CHARACTERS:,} characters")
    parser = _Parser(tokens.tokens_of(text), context, origin)
    node = parser.expression() if origin else parser.union()
    parser.expect("")
    return node


def _variable_name(token: Token) -> str:
    return PREFIXES.sub("", token.text).strip("[]").lower()


class _Parser:
    def __init__(self, given: list[Token], context: Context, origin: tuple[int, int] | None) -> None:
        self._tokens, self._context, self._origin = [END, END, *reversed(given)], context, origin
        self._variables: frozenset[str] = frozenset()
        context.tokens_left -= len(given)
        if context.tokens_left < 0:
            raise Unsupported(
                f"with its names written out, the formula has over {limits.FORMULA_TOKENS:,} terms"
            )

    def _descend(self) -> None:
        self._context.depth += 1
        if self._context.depth > limits.NESTING:
            raise Unsupported(f"the formula is nested more than {limits.NESTING} deep")

    def _accept(self, sign: str) -> bool:
        if self._tokens[-1].text != sign:
            return False
        self._tokens.pop()
        return True

    def expect(self, sign: str) -> None:
        if not self._accept(sign):
            raise self._unexpected()

    def _unexpected(self) -> Unsupported:
        text = self._tokens[-1].text
        if text == ";":
            return Unsupported(
                "the formula has a semicolon, where files and anycl separate arguments by commas"
            )
        return Unsupported(f"the formula is malformed at {text!r}" if text else "the formula ends early")

    def union(self) -> Node:
        parts = [self.expression()]
        while self._accept(","):
            parts.append(self.expression())
        return parts[0] if len(parts) == 1 else Call("union", tuple(parts))

    def expression(self, above: int = 0) -> Node:
        node = self._signed()
        while (precedence := _PRECEDENCE.get(self._tokens[-1].text, 0)) > above:
            rest = []
            while _PRECEDENCE.get(self._tokens[-1].text) == precedence:
                rest.append((self._tokens.pop().text, self.expression(precedence)))
            node = Operations(node, tuple(rest))
        return node

    def _signed(self) -> Node:
        """A sign binds tighter than ^, so that -2^2 is 4."""
        signs = []
        while self._tokens[-1].text in ("+", "-", "@"):
            signs.append(self._tokens.pop().text)
        depth, minuses = self._context.depth, signs.count("-")
        self._descend()
        node = self._range()
        while self._tokens[-1].spaced and self._starts_reference() and not isinstance(node, Constant):
            self._descend()
            node = Call("intersection", (node, self._range()))
        if "@" in signs:
            node = Call("SINGLE", (node,))
        if signs and not minuses and signs[0] == "+" and isinstance(node, Reference) and not node.is_cell:
            node = Call("as values", (node,))
        for _ in range(min(minuses, 2 - minuses % 2)):
            if isinstance(node, Constant) and node.cell < BOX:
                node = tree.number(0.0 - number_of(node.cell))
            else:
                node = Call("negate", (node,))
        while self._accept("%"):
            self._descend()
            node = Operations(node, (("/", tree.number(100)),))
        self._context.depth = depth
        return node

    def _starts_reference(self) -> bool:
        return self._tokens[-1].kind in ("reference", "function", "error") or self._tokens[-1].text == "("

    def _range(self) -> Node:
        node = self._primary()
        while self._tokens[-1].text in _TRIMMING:
            self._descend()
            trimming, last = _TRIMMING[self._tokens.pop().text], self._primary()
            node = joined(node, last) or Call("range", (node, last))
            node = Call(trimming, (node,)) if trimming else node
        return node

    def _primary(self) -> Node:
        kind, text, _ = self._tokens[-1]
        if kind in ("sign", "end") and text not in ("(", "{"):
            raise self._unexpected()
        token, box = self._tokens.pop(), self._context.texts.box
        if kind in ("text", "number"):
            return Constant(box(float(text) if kind == "number" else text[1:-1].replace('""', '"')))
        if kind == "error":
            return tree.error(ERROR_NUMBERS[text.upper()])
        if text == "{":
            return self._matrix()
        if text == "(":
            node = self.union()
            self.expect(")")
        else:
            node = self._call(token) if kind == "function" else self._operand(token)
        while not self._tokens[-1].spaced and self._tokens[-1].text in ("(", "#"):
            self._descend()
            is_spill = self._tokens.pop().text == "#"
            node = Call("ANCHORARRAY", (node,)) if is_spill else tree.Invocation(node, self._arguments())
        return node

    def _call(self, token: Token) -> Node:
        name = PREFIXES.sub("", token.text).upper()
        is_variable = name.lower() in self._variables
        if is_variable and (name not in FUNCTIONS or token.text.lower().startswith("_xlpm.")):
            return tree.Invocation(tree.Variable(name.lower()), self._arguments())
        if name in ("LET", "LAMBDA"):
            outer = self._variables
            node = self._let() if name == "LET" else self._lambda()
            self.expect(")")
            self._variables = outer
            return node
        if name not in FUNCTIONS and (
            "!" in name or self._context.names.definition(name, self._context.sheet)
        ):
            return tree.Invocation(self._reference(token.text), self._arguments())
        return Call(name, self._arguments())

    def _arguments(self) -> tuple[Node, ...]:
        if self._accept(")"):
            return ()
        arguments: list[Node] = []
        while True:
            arguments.append(tree.OMITTED if self._tokens[-1].text in (",", ")") else self.expression())
            if not self._accept(","):
                self.expect(")")
                return tuple(arguments)

    def _declaration(self) -> Token | None:
        """A name and the comma after it."""
        if self._tokens[-1].kind != "reference" or self._tokens[-2].text != ",":
            return None
        token = self._tokens.pop()
        self.expect(",")
        return token

    def _let(self) -> Node:
        bindings = []
        while token := self._declaration():
            bindings.append((_variable_name(token), self.expression()))
            self._variables |= {_variable_name(token)}
            self.expect(",")
        return tree.Let(tuple(bindings), self.expression())

    def _lambda(self) -> Node:
        parameters, required = [], 0
        while token := self._declaration():
            parameters.append(_variable_name(token))
            if not token.text.lower().startswith(("[", "_xlop.")):
                required = len(parameters)
        self._variables |= set(parameters)
        return tree.Lambda(tuple(parameters), required, self.expression())

    def _matrix(self) -> Matrix:
        rows: list[list[int]] = [[]]
        while True:
            element = self._signed()
            if not isinstance(element, Constant):
                raise Unsupported("an array in braces can hold only constants")
            rows[-1].append(element.cell)
            if self._accept(";"):
                rows.append([])
            elif not self._accept(","):
                break
        self.expect("}")
        if len(set(map(len, rows))) > 1:
            raise Unsupported("the rows of an array in braces differ in length")
        return Matrix(tuple(map(tuple, rows)))

    def _operand(self, token: Token) -> Node:
        text = token.text
        if text.upper() in ("TRUE", "FALSE"):
            return Constant(self._context.texts.box(text.upper() == "TRUE"))
        if not text.startswith("[") and _variable_name(token) in self._variables:
            return tree.Variable(_variable_name(token))
        if text.lower().startswith("_xleta."):
            return tree.Builtin(_variable_name(token).upper())
        return self._reference(text)

    def _reference(self, text: str) -> Node:
        context = self._context
        sheets, rest = context.names.split_sheets(text)
        if sheets is not None and not sheets:
            return tree.error(REF)
        sheet = sheets[0] if sheets else context.sheet
        if reference := address_reference(rest, sheet, self._origin):
            if sheets and len(sheets) > 1:
                return Union(tuple(reference._replace(sheet=layer) for layer in sheets))
            return reference
        if _NAME.fullmatch(rest):
            definition = context.names.definition(rest, sheet)
            if definition is not None:
                return self._defined(f"{sheet}!{rest.lower()}", definition)
            return context.names.table_reference(rest) or tree.error(NAME)
        if rest.startswith("[") and self._origin:
            rest = context.names.table_at(sheet, *self._origin) + rest
        if table := context.names.table_reference(rest):
            return table
        raise Unsupported(f"the reference {text} is not supported")

    def _defined(self, name: str, definition: str) -> Node:
        open_names = self._context.open_names
        if name in open_names:
            open_names[name] = True
            return tree.Variable(name)
        open_names[name] = False
        node = parse(definition, self._context, None)
        if open_names.pop(name):
            if not isinstance(node, tree.Lambda):
                raise Unsupported(f"the name {name.partition('!')[2]} is defined in terms of itself")
            return replace(node, own_name=name)
        return node if isinstance(node, Reference | Union | Constant | tree.Lambda) else tree.Named(node)
