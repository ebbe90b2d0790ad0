"""Cuts the text of a formula into tokens."""

import re
from typing import NamedTuple

from anycl.sheet.cells import ERROR_NUMBERS, Unsupported

_CELL, _COLUMN, _ROW = r"\$?[A-Za-z]{1,3}\$?\d+", r"\$?[A-Za-z]{1,3}", r"\$?\d+"
_ADDRESS = rf"(?:{_CELL}:{_CELL}|{_CELL}|{_COLUMN}:{_COLUMN}|{_ROW}:{_ROW})(?![\w(\[!?\\]|\.(?!:))"
_TITLE = r"""[^\s'"!:,;(){}\[\]+\-*/^&=<>%@\#]++"""
_SHEET = rf"(?:'(?:[^']|'')*+'|(?:\[\d+\])?(?:(?!{_CELL}:){_TITLE}:)?{_TITLE}|\[\d+\]|)!"
NAME = r"(?:[^\W\d]|\\)[\w.\\?]*+"
# In a table's column, an apostrophe escapes the next character.
_BRACKETS = r"\[(?:'.|[^\[\]']|\[(?:'.|[^\[\]'])*+\])*+\]"
_TOKEN = re.compile(
    rf"""(?P<space>\s*+)(?:
        (?P<text>"(?:[^"]|"")*+")
      | (?:{_SHEET})?(?P<error>(?i:{"|".join(map(re.escape, ERROR_NUMBERS))}))(?:(?<=REF!){_ADDRESS})?
      | (?P<function>(?:{_SHEET})?{NAME})\(
      | (?P<reference>(?:{_SHEET})?(?:{_ADDRESS}|{NAME}(?:{_BRACKETS})?|{_BRACKETS}))
      | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
      | (?P<sign><>|<=|>=|\.?:\.?|[-+*/^&=<>%@\#,;(){{}}])
    )""",
    re.VERBOSE | re.DOTALL,
)


class Token(NamedTuple):
    kind: str  # a group of the pattern, or "end"
    text: str
    spaced: bool = False  # whether a space comes before it, which between references is an operator


END = Token("end", "")


def tokens_of(text: str) -> list[Token]:
    tokens, done, text = [], 0, text.strip().removeprefix("=")
    while done < len(text):
        match = _TOKEN.match(text, done)
        if match is None or match.lastgroup is None:
            raise Unsupported(f"the formula is malformed at {text[done:].strip()[:20]!r}")
        tokens.append(Token(match.lastgroup, match[match.lastgroup], bool(match["space"])))
        done = match.end()
    return tokens
