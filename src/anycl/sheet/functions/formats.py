"""The number formats that TEXT takes, with English names and separators."""

from __future__ import annotations

import math
import re
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache

from anycl.sheet import serials
from anycl.sheet.cells import CellError, Content
from anycl.sheet.compute.signals import Unsupported
from anycl.sheet.texts import general

_TOKEN = re.compile(
    r'"[^"]*"|[\\_*].|\[[^\]]*\]|general|am/pm|a/p|e[-+]|y+|m+|d+|h+|s+|.', re.IGNORECASE | re.DOTALL
)
_COLOUR_OR_CURRENCY = re.compile(
    r"\[(?:black|blue|cyan|green|magenta|red|white|yellow|color ?\d+|\$([^-]*)(?:-0*409)?)\]", re.I
)
_ELAPSED = re.compile(r"\[(h+|m+|s+)\]")
_DIGITS = ("0", "#", "?")
_WEEKDAYS = ("Saturday", "Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday")
_EXACT = Context(prec=1000, rounding=ROUND_HALF_UP)

Section = tuple[str, ...]  # of codes in lower case, and of literal text after a quotation mark


def _rounded(number: float | Decimal, digits: int) -> Decimal:
    return _EXACT.quantize(Decimal(f"{number:.15g}"), Decimal(1).scaleb(-digits))


def fixed_point(number: float, digits: int, commas: bool) -> str:
    rounded = _rounded(number, digits)
    return f"{rounded if rounded else abs(rounded):{',' * commas}.{max(digits, 0)}f}"


@lru_cache(256)
def _sections(pattern: str) -> tuple[Section, ...]:
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(pattern):
        code = token.lower()
        if token == ";":
            sections.append([])
        elif len(token) > 1 and token[0] in '"\\_*':
            sections[-1].append('"' + {'"': token[1:-1], "\\": token[1], "_": " ", "*": ""}[token[0]])
        elif match := _COLOUR_OR_CURRENCY.fullmatch(token):
            sections[-1].append('"' + (match[1] or ""))
        elif token[0] == "[" and not _ELAPSED.fullmatch(code):
            raise Unsupported(f"TEXT does not support {token} in a format")
        else:
            is_code = code[0] in "ymdhs0#?.,%@[" or len(code) > 1
            sections[-1].append(code if is_code else '"' + token)
    return tuple(map(tuple, sections))


def _literal(token: str) -> str:
    return token.removeprefix('"')


def formatted(content: Content, pattern: str, first_day: int) -> Content:
    if len(pattern) > 255:
        return CellError("#VALUE!")
    sections = _sections(pattern)
    if isinstance(content, bool):
        return str(content).upper()
    if isinstance(content, str):
        if math.isnan(number := serials.read_number(content, first_day)) or sections[0] == ("@",):
            wording = sections[-1] if len(sections) == 4 or "@" in sections[-1] else ("@",)
            return "".join(content if token == "@" else _literal(token) for token in wording)
    else:
        number = content if isinstance(content, float) else 0.0
    choices = [section for section in sections[:3] if "@" not in section] or [("general",)]
    place = 1 if number < 0 and len(choices) > 1 else 2 if number == 0 and len(choices) > 2 else 0
    section = choices[place]
    if any(token[0] in "ymdhs[a" for token in section):
        number = abs(number) if place else number
        in_range = 0 <= number < serials.LAST_DAY + 1 - first_day
        return _moment(number, section, first_day) if in_range else CellError("#VALUE!")
    text, is_zero = _number(abs(number), section)
    return "-" + text if number < 0 and place == 0 and section and not is_zero else text


def _number(number: float, section: Section) -> tuple[str, bool]:
    """The text, and whether it shows only zeros."""
    places = [place for place, token in enumerate(section) if token in _DIGITS]
    if not places:
        return "".join(general(number) if token == "general" else _literal(token) for token in section), False
    if '"/' in section[places[0] : places[-1] + 2] and "?" in section:
        raise Unsupported("TEXT does not support fractions in a format")
    mark = next((place for place, token in enumerate(section) if token in ("e+", "e-")), len(section))
    mantissa, exponent = section[:mark], section[mark:]
    point = mantissa.index(".") if "." in mantissa else mark
    last = max((place for place in places if place < mark), default=-1)
    commas = [place for place, token in enumerate(mantissa) if token == "," and place > places[0]]
    thousands = sum(place > last or set(mantissa[place:point]) == {","} for place in commas)
    grouped = len(commas) > thousands
    whole, fraction = (
        [t for p, t in enumerate(mantissa) if p not in commas and p in part]
        for part in (range(point), range(point + 1, mark))
    )
    decimals = sum(token in _DIGITS for token in fraction)
    value = Decimal(f"{number:.15g}").scaleb(2 * section.count("%") - 3 * thousands)
    suffix = ""
    if exponent:
        width = max(sum(token in _DIGITS for token in whole), 1)
        leading = _rounded(value, decimals - value.adjusted()).adjusted() if value else 0
        power = leading // width * width if "#" in whole else (leading - width + 1) * bool(value)
        value = value.scaleb(-power)
        suffix = (
            "E"
            + ("-" if power < 0 else exponent[0][1].strip("-"))
            + _fill(str(abs(power)), exponent[1:], False)
        )
    rounded = _rounded(value, decimals)
    digits, _, after = f"{rounded:f}".partition(".")
    text = _fill(digits.lstrip("0"), whole, grouped) + "." * (point < mark)
    significant = iter(after.rstrip("0"))
    text += "".join(
        next(significant, _padding(token)) if token in _DIGITS else _literal(token) for token in fraction
    )
    return text + suffix, not rounded


def _padding(token: str) -> str:
    return {"0": "0", "?": " ", "#": ""}[token]


def _fill(digits: str, tokens: Section | list[str], grouped: bool) -> str:
    """Put digits in their places from the right. The first place takes all that are left."""
    if not any(token in _DIGITS for token in tokens):
        return "".join(map(_literal, tokens)) + digits
    first = next(place for place, token in enumerate(tokens) if token in _DIGITS)
    pieces, written = [], 0
    for place in reversed(range(len(tokens))):
        if tokens[place] not in _DIGITS:
            pieces.append(_literal(tokens[place]))
            continue
        taken, digits = (digits, "") if place == first else (digits[-1:], digits[:-1])
        for digit in reversed(taken or _padding(tokens[place])):
            pieces.append(digit + "," * (grouped and digit != " " and written > 0 and written % 3 == 0))
            written += 1
    return "".join(reversed(pieces))


def _moment(serial: float, section: Section, first_day: int) -> str:
    decimals = section.count("0") if "." in section else 0
    ticks = int(_rounded(serial * 86400, decimals).scaleb(decimals))
    total, rest = divmod(ticks, 10**decimals)
    days, seconds = divmod(total, 86400)
    days = min(days + first_day, serials.LAST_DAY)
    year, month, day = serials.calendar_day(days)
    hour, twelve = seconds // 3600, "am/pm" in section or "a/p" in section
    letters = [token.strip("[")[0] for token in section if token[0] in "ymdhs["]
    fraction, pieces, seen = iter(f"{rest:0{decimals}}"), [], 0
    for token in section:
        letter, size = token.strip("[")[0], len(token.strip("[]"))
        if token[0] not in "ymdhs[":
            noon = {"am/pm": ("AM", "PM"), "a/p": ("A", "P")}.get(token)
            pieces.append(
                noon[hour >= 12] if noon else next(fraction, "0") if token == "0" else _literal(token)
            )
            continue
        # An m is the minute beside an hour or a second, and otherwise the month.
        is_minute = size <= 2 and (letters[seen - 1 : seen] == ["h"] or letters[seen + 1 : seen + 2] == ["s"])
        seen += 1
        if token[0] == "[":
            pieces.append(f"{total // {'h': 3600, 'm': 60, 's': 1}[letter]:0{size}}")
        elif letter == "y":
            pieces.append(str(year) if size > 2 else f"{year % 100:02}")
        elif letter in "md" and size > 2:
            name = serials.MONTHS[month - 1] if letter == "m" else _WEEKDAYS[days % 7]
            pieces.append(name[:3] if size == 3 else name[0] if (letter, size) == ("m", 5) else name)
        else:
            parts = {
                "m": seconds // 60 % 60 if is_minute else month,
                "d": day,
                "h": (hour + 11) % 12 + 1 if twelve else hour,
                "s": seconds % 60,
            }
            pieces.append(f"{parts[letter]:0{min(size, 2)}}")
    return "".join(pieces)
