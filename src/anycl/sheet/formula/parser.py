"""Builds a formula's tree from openpyxl's tokens."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from openpyxl.formula.tokenizer import Token, Tokenizer, TokenizerError

from anycl.sheet import limits
from anycl.sheet.cells import BOX, ERROR_NUMBERS, NAME, REF, number_of
from anycl.sheet.compute.references import Reference
from anycl.sheet.compute.signals import Unsupported
from anycl.sheet.formula import tree
from anycl.sheet.formula.names import Names, address_reference, joined
from anycl.sheet.formula.tree import Call, Constant, Layers, Matrix, Node, Operations
from anycl.sheet.texts import Texts

_PRECEDENCE = {"^": 5, "*": 4, "/": 4, "+": 3, "-": 3, "&": 2} | dict.fromkeys(
    ("=", "<>", "<", "<=", ">", ">="), 1
)
_PREFIXES = re.compile(r"^(?:_XLFN\.|_XLWS\.|@)+")
_NUMBER = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)
_HALF_A_NUMBER = re.compile(r"(?:\d+\.?\d*|\.\d+)[eE]$", re.ASCII)
_NAME = re.compile(r"(?:[^\W\d]|\\)[\w.\\?]*")
_RANGE_COLON = re.compile(r"""'(?:[^']|'')*'|\[(?:[^\[\]]|\[[^\[\]]*\])*\]|(:)""")
_END = Token("", "END")


class _Tokenizer(Tokenizer):
    SN_RE = _HALF_A_NUMBER  # openpyxl's own misses 10E-3
    WSPACE_RE = re.compile(r"\s+")
    TOKEN_ENDERS = Tokenizer.TOKEN_ENDERS + "\n"


@dataclass
class Context:
    """What a formula shares with the defined names that it uses."""

    names: Names
    texts: Texts
    sheet: int
    tokens_left: int = limits.FORMULA_TOKENS
    depth: int = 0
    open_names: list[str] = field(default_factory=list)


def parse(text: str, context: Context, origin: tuple[int, int] | None) -> Node:
    """`origin` is the cell that the text is written for, or None in a defined name."""
    if len(text) > limits.FORMULA_CHARACTERS:
        raise Unsupported(f"the formula is longer than {limits.FORMULA_CHARACTERS:,} characters")
    try:
        # A tab or a return counts as a space, except in text.
        spaced = re.sub(r'("[^"]*")|[\t\r]', lambda match: match[1] or " ", text.strip())
        tokens = _Tokenizer("=" + spaced.removeprefix("=")).items
    except (TokenizerError, IndexError, AssertionError):
        raise Unsupported("the formula is malformed") from None
    parser = _Parser([token for token in tokens if token.type != Token.WSPACE], context, origin)
    node = parser.expression()
    parser.expect("END")
    return node


class _Parser:
    def __init__(self, tokens: list[Token], context: Context, origin: tuple[int, int] | None) -> None:
        self._tokens, self._context, self._origin = [_END, *reversed(tokens)], context, origin
        self._variables: dict[str, tuple[Node, int]] = {}
        self._spend(len(tokens))

    def _spend(self, tokens: int) -> None:
        self._context.tokens_left -= tokens
        if self._context.tokens_left < 0:
            raise Unsupported(
                f"with its names written out, the formula has over {limits.FORMULA_TOKENS:,} terms"
            )

    def _descend(self) -> None:
        self._context.depth += 1
        if self._context.depth > limits.NESTING:
            raise Unsupported(f"the formula is nested more than {limits.NESTING} deep")

    def _accept(self, kind: str, value: str | None = None) -> Token | None:
        token = self._tokens[-1]
        if token.type != kind or value not in (None, token.value):
            return None
        return token if token is _END else self._tokens.pop()

    def expect(self, kind: str, value: str | None = None) -> None:
        if not self._accept(kind, value):
            raise self._unexpected()

    def _unexpected(self) -> Unsupported:
        token = self._tokens[-1]
        if token.value == ";":
            return Unsupported(
                "the formula has a semicolon, where files and anycl separate arguments by commas"
            )
        if token.value.startswith(":"):
            return Unsupported("a range that starts at a function's result is not supported")
        if token.subtype == Token.RANGE or (token.type, token.value) == (Token.OP_IN, ","):
            return Unsupported(
                f"the formula is malformed, or has a union or an intersection, at {token.value!r}"
            )
        return Unsupported(
            f"the formula is malformed at {token.value!r}" if token.value else "the formula ends early"
        )

    def _precedence(self) -> int:
        token = self._tokens[-1]
        return _PRECEDENCE.get(token.value, 0) if token.type == Token.OP_IN else 0

    def expression(self, above: int = 0) -> Node:
        node = self._signed()
        while (precedence := self._precedence()) > above:
            rest = []
            while self._precedence() == precedence:
                rest.append((self._tokens.pop().value, self.expression(precedence)))
            node = Operations(node, tuple(rest))
        return node

    def _signed(self) -> Node:
        """A sign binds tighter than ^, so that -2^2 is 4."""
        minuses = 0
        while sign := self._accept(Token.OP_PRE):
            minuses += sign.value == "-"
        depth = self._context.depth
        self._descend()
        node = self._primary()
        for _ in range(min(minuses, 2 - minuses % 2)):
            if isinstance(node, Constant) and node.cell < BOX:
                node = tree.number(0.0 - number_of(node.cell))
            else:
                node = Call("negate", (node,))
        while self._accept(Token.OP_POST):
            self._descend()
            node = Operations(node, (("/", tree.number(100)),))
        self._context.depth = depth
        return node

    def _primary(self) -> Node:
        if token := self._accept(Token.OPERAND):
            return self._operand(token.value)
        if self._accept(Token.PAREN, "("):
            node = self.expression()
            self.expect(Token.PAREN, ")")
            return node
        if self._accept(Token.ARRAY, "{"):
            return self._matrix()
        if (self._tokens[-1].type, self._tokens[-1].subtype) != (Token.FUNC, Token.OPEN):
            raise self._unexpected()
        name = _PREFIXES.sub("", self._tokens.pop().value[:-1].upper())
        if ":" in name:
            raise Unsupported("a range that ends at a function's result is not supported")
        return self._let() if name == "LET" else Call(name, self._arguments())

    def _arguments(self) -> tuple[Node, ...]:
        if self._accept(Token.FUNC, ")"):
            return ()
        arguments: list[Node] = []
        while True:
            omitted = self._tokens[-1].type == Token.SEP or self._tokens[-1].value == ")"
            arguments.append(tree.OMITTED if omitted else self.expression())
            if not self._accept(Token.SEP, ","):
                self.expect(Token.FUNC, ")")
                return tuple(arguments)

    def _let(self) -> Node:
        outer = dict(self._variables)
        while len(self._tokens) > 2 and (self._tokens[-1].subtype, self._tokens[-2].value) == (
            Token.RANGE,
            ",",
        ):
            name = self._tokens.pop().value.lower()
            self.expect(Token.SEP, ",")
            before = self._context.tokens_left + len(self._tokens)
            value = self.expression()
            self._variables[name] = value, before - self._context.tokens_left - len(self._tokens)
            self.expect(Token.SEP, ",")
            self._descend()
        result = self.expression()
        self.expect(Token.FUNC, ")")
        self._variables = outer
        return result

    def _matrix(self) -> Matrix:
        rows: list[list[int]] = [[]]
        while True:
            element = self._signed()
            if not isinstance(element, Constant):
                raise Unsupported("an array in braces can hold only constants")
            rows[-1].append(element.cell)
            if self._accept(Token.SEP, ";"):
                rows.append([])
            elif not self._accept(Token.SEP, ","):
                break
        self.expect(Token.ARRAY, "}")
        if len(set(map(len, rows))) > 1:
            raise Unsupported("the rows of an array in braces differ in length")
        return Matrix(tuple(map(tuple, rows)))

    def _operand(self, text: str) -> Node:
        box = self._context.texts.box
        if text.startswith('"'):
            return Constant(box(text[1:-1].replace('""', '"')))
        if _NUMBER.fullmatch(text):
            return Constant(box(float(text)))
        if text.upper() in ("TRUE", "FALSE"):
            return Constant(box(text.upper() == "TRUE"))
        if text in ERROR_NUMBERS or text.endswith("#REF!"):
            if self._tokens[-1].subtype == Token.RANGE:
                self._tokens.pop()  # #REF!A1 is what remains of a reference to a deleted sheet
            return tree.error(ERROR_NUMBERS.get(text, REF))
        if text.lower() in self._variables:
            node, size = self._variables[text.lower()]
            self._spend(size)
            return node
        if text.startswith("@"):
            return Call("SINGLE", (self._operand(text[1:]),))
        target = self._range(text) or self._reference(text)
        if target is None:
            raise Unsupported(f"the reference {text} is not supported")
        return target

    def _range(self, text: str) -> Reference | None:
        """Two cells joined by a colon, each with its own sheet, name or table."""
        colons = [match.start() for match in _RANGE_COLON.finditer(text) if match[1]]
        if len(colons) != 1:
            return None
        head, tail = text[: colons[0]], text[colons[0] + 1 :]
        if "!" not in tail and address_reference(f"{head.rpartition('!')[2]}:{tail}", 0, self._origin):
            return None
        first, last = self._reference(head), self._reference(tail)
        return joined(first, last) if first and last else None

    def _reference(self, text: str) -> Node | None:
        context = self._context
        sheets, rest = context.names.split_sheets(text)
        if sheets is not None and not sheets:
            return tree.error(REF)
        sheet = sheets[0] if sheets else context.sheet
        if reference := address_reference(rest, sheet, self._origin):
            if sheets and len(sheets) > 1:
                return Layers(tuple(reference._replace(sheet=layer) for layer in sheets))
            return reference
        if not _NAME.fullmatch(rest):
            if rest.startswith("[") and self._origin:
                rest = context.names.table_at(sheet, *self._origin) + rest
            has_colon = any(match[1] for match in _RANGE_COLON.finditer(rest))
            return None if has_colon or not rest.endswith("]") else context.names.table_reference(rest)
        definition = context.names.definition(rest, sheet)
        if definition is None:
            return context.names.table_reference(rest) or tree.error(NAME)
        if rest.lower() in context.open_names:
            raise Unsupported(f"the name {rest} is defined in terms of itself")
        context.open_names.append(rest.lower())
        node = parse(definition, context, None)
        context.open_names.pop()
        return node
