"""The number formats that TEXT takes, with English names and separators."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Sequence
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from anycl.sheet import serials
from anycl.sheet.cells import CellError, Content, Unsupported

_TOKEN = re.compile(
    r'"[^"]*"|[\\_*].|\[[^\]]*\]|general|am/pm|a/p|e[-+]|y+|m+|d+|h+|s+|.', re.IGNORECASE | re.DOTALL
)
_COLOUR_OR_CURRENCY = re.compile(
    r"\[(?:black|blue|cyan|green|magenta|red|white|yellow|color ?\d+"
    r"|\$([^-]*)(?:-([\da-f]{1,4}|[a-z]{2}-[a-z]{2}))?)\]",
    re.I,
)
_ENGLISH = re.compile(r"(?:[0-4]?[048c])?09|9|en-..", re.IGNORECASE)  # of the languages after a currency
_ELAPSED = re.compile(r"\[(h+|m+|s+)\]")
_CONDITION = re.compile(r"\[(<>|[<>]=?|=) *(-?\d+\.?\d*)\]")
_COMPARISONS = {
    "=": operator.eq, "<>": operator.ne,
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip
_FRACTION = re.compile(r"([0#?]+)/([0#?]+|[1-9]\d*)")
_QUOTED = r'"[^"]*"|[\\_*].|\[[^\]]*\]'
# The codes for years and days in other languages, such as TT.MM.JJJJ, and a decimal comma.
_OTHER_LANGUAGE = re.compile(
    r"\b([jtagrvpkuåé\u0433\u0434\u043c])\1+\b|(?<![0#],)\b0+,00?(?![0#,.])|^standard$", re.IGNORECASE
)
_DIGITS = ("0", "#", "?")
_WEEKDAYS = ("Saturday", "Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday")
_EXACT = Context(prec=1000, rounding=ROUND_HALF_UP)

# Codes are in lower case, except those whose own case is shown. Literal text follows a quotation mark.
Section = tuple[str, ...]


def _rounded(number: float | Decimal, digits: int) -> Decimal:
    return _EXACT.quantize(Decimal(f"{number:.15g}"), Decimal(1).scaleb(-digits))


def fixed_point(number: float, digits: int, commas: bool) -> str:
    rounded = _rounded(number, digits)
    return f"{rounded if rounded else abs(rounded):{',' * commas}.{max(digits, 0)}f}"


class _Format(NamedTuple):
    sections: tuple[Section, ...]
    conditions: dict[int, tuple[str, float]]  # by section, such as [>=100]


@lru_cache(256)
def _parse(pattern: str) -> _Format | None:
    """None if the codes do not go together."""
    if _OTHER_LANGUAGE.search(codes := re.sub(_QUOTED, " ", pattern)):
        raise Unsupported(f'the format "{pattern}" means something else from one country to another')
    sections: list[list[str]] = [[]]
    conditions, in_english = {}, True
    for token in _TOKEN.findall(pattern):
        code, section = token.lower(), sections[-1]
        if token == ";":
            sections.append([])
        elif len(token) > 1 and token[0] in '"\\_*':
            section.append('"' + {'"': token[1:-1], "\\": token[1], "_": " ", "*": ""}[token[0]])
        elif match := _COLOUR_OR_CURRENCY.fullmatch(token):
            section.append('"' + (match[1] or ""))
            in_english = in_english and bool(_ENGLISH.fullmatch(match[2] or "en-US"))
        elif match := _CONDITION.fullmatch(token):
            conditions[len(sections) - 1] = match[1], float(match[2])
        elif token[0] == "[" and not _ELAPSED.fullmatch(code):
            raise Unsupported(f"TEXT does not support {token} in a format")
        elif token == "," and not (section and section[-1] in (*_DIGITS, ",", ".")):
            section.append('",')
        elif token == "e" and not set(codes) & set(_DIGITS):  # the year of the era
            section.append("yyyy")
        elif code in ("a/p", "e+", "e-"):
            section.append(token)
        else:
            section.append(code if code[0] in "ymdhs0#?.,%@[/" or len(code) > 1 else '"' + token)
    if not in_english and any(map(_is_moment, sections)):
        raise Unsupported(f'the format "{pattern}" asks for the dates of another language or of the system')
    for number, section in enumerate(sections):
        digits = re.sub(r"\.0+", "", "".join(token[0] for token in section)) if _is_moment(section) else ""
        misplaced = number < len(sections) - 1 or _is_moment(section) or set(section) & set(_DIGITS)
        if set(digits) & set(_DIGITS) or ("@" in section and misplaced):
            return None
    return _Format(tuple(map(tuple, sections)), conditions) if len(sections) <= 4 else None


def _is_moment(section: Sequence[str]) -> bool:
    return any(token[0] in "ymdhs[aA" for token in section)


def _literal(token: str) -> str:
    return token.removeprefix('"')


def formatted(content: Content, pattern: str, first_day: int) -> Content:
    if len(pattern) > 255 or (parsed := _parse(pattern)) is None:
        return CellError("#VALUE!")
    sections = parsed.sections
    if isinstance(content, bool):
        content = str(content).upper()
    if isinstance(content, str):
        if not math.isfinite(number := serials.read_number(content, first_day)) or sections[0] == ("@",):
            wording = sections[-1] if len(sections) == 4 or "@" in sections[-1] else ("@",)
            return "".join(content if token == "@" else _literal(token) for token in wording)
    else:
        number = content if isinstance(content, float) else 0.0
    section, shows_sign = _section_for(number, parsed)
    sign = "-" * (number < 0 and shows_sign)
    if not _is_moment(section):
        text, is_zero = _number(abs(number), section)
        return sign * (not is_zero) + text
    is_elapsed = all(token[0] not in "ymdhs." for token in section)
    if not (is_elapsed or (abs(number) < serials.LAST_DAY + 1 - first_day and (first_day or not sign))):
        return CellError("#VALUE!")
    return sign + _moment(abs(number), section, first_day)


def _section_for(number: float, parsed: _Format) -> tuple[Section, bool]:
    """Also whether a minus sign is shown, which it is not in a section that only negative numbers reach."""
    choices = [section for section in parsed.sections[:3] if "@" not in section] or [("general",)]
    usual = {0: (">" if len(choices) > 2 else ">=", 0.0), 1: ("<", 0.0)}
    for place, section in enumerate(choices):
        sign, bound = parsed.conditions.get(place, usual.get(place, ("<>", math.nan)))
        is_last = place == len(choices) - 1 and place not in parsed.conditions
        if is_last or _COMPARISONS[sign](number, bound):
            for_negatives = sign in ("<", "<=", "=") and bound <= 0 and not (is_last and parsed.conditions)
            return section, not for_negatives
    return ("general",), True


def _number(number: float, section: Section) -> tuple[str, bool]:
    """The text, and whether it shows only zeros."""
    places = [place for place, token in enumerate(section) if token in _DIGITS]
    if not places:
        return "".join(
            _general(number) if token == "general" else _literal(token) for token in section
        ), False
    # A slash that is quoted makes no fraction.
    characters = "".join(token[-1] if len(token) <= 2 and token != '"/' else "x" for token in section)
    if fraction := _FRACTION.search(characters):
        return _fraction(number, section, fraction)
    if "/" in section[places[0] : places[-1]]:
        raise Unsupported("TEXT does not support a fraction with text or spaces beside its slash")
    mark = next((place for place, token in enumerate(section) if token[0] in "eE"), len(section))
    mantissa, exponent = section[:mark], section[mark:]
    point = mantissa.index(".") if "." in mantissa else mark
    last = max((place for place in places if place < mark), default=-1)
    commas = [place for place, token in enumerate(mantissa) if token == ","]
    thousands = sum(place > last or set(mantissa[place:point]) == {","} for place in commas)
    grouped = any(place < point and place + 1 in places for place in commas)
    whole, decimal = (
        [t for p, t in enumerate(mantissa) if p not in commas and p in part]
        for part in (range(point), range(point + 1, mark))
    )
    decimals = sum(token in _DIGITS for token in decimal)
    value = Decimal(f"{number:.15g}")
    if exponent:
        power = _power(value, max(sum(token in _DIGITS for token in whole), 1), decimals)
        value, suffix = value.scaleb(-power), _exponent(power, exponent)
        whole = whole if value else ["0" if token in _DIGITS else token for token in whole]
    else:
        value, suffix = value.scaleb(2 * section.count("%") - 3 * thousands), ""
    rounded = _rounded(value, decimals)
    digits, _, after = f"{rounded:f}".partition(".")
    text = _fill(digits.lstrip("0"), whole, grouped) + "." * (point < mark)
    significant = iter(after.rstrip("0"))
    text += "".join(
        next(significant, _padding(token)) if token in _DIGITS else _literal(token) for token in decimal
    )
    return text + suffix, not rounded


def _power(value: Decimal, width: int, decimals: int) -> int:
    """The exponent, which is a multiple of the number of places before the point."""
    if not value:
        return 0
    power = value.adjusted() // width * width
    return power + width * (_rounded(value.scaleb(-power), decimals) >= 10**width)


def _exponent(power: int, codes: Section) -> str:
    (letter, plus), tokens = tuple(codes[0]), [token for token in codes[1:] if token != ","]
    first = next((place for place, token in enumerate(tokens) if token in _DIGITS), 0)
    tokens.insert(first, '"-' if power < 0 else '"' + plus.strip("-"))
    return letter + _fill(str(abs(power)), tokens, False)


def _fraction(number: float, section: Section, parts: re.Match[str]) -> tuple[str, bool]:
    """Such as # ?/? or ?/16. `parts` has found the numerator and the denominator, a character to a token."""
    before, after = section[: parts.start()], "".join(map(_literal, section[parts.end() :]))
    is_mixed, is_fixed = any(token in _DIGITS for token in before), parts[2][0] not in _DIGITS
    if is_fixed:
        denominator = int(parts[2])
    else:
        denominator = Fraction(number).limit_denominator(10 ** len(parts[2]) - 1).denominator
    numerator = int(_rounded(Decimal(f"{number:.15g}") * denominator, 0))
    whole, numerator = divmod(numerator, denominator) if is_mixed else (0, numerator)
    digits = str(whole) if whole or (is_mixed and not numerator) else ""
    if is_mixed and not (whole and numerator) and "?" not in section and "0" not in (*before, *parts[1]):
        # What stands between the two parts goes with the one that is not shown.
        before = before[: max(place for place, token in enumerate(before) if token in _DIGITS) + 1]
    text = _fill(digits, [token for token in before if token != ","], "," in before)
    if is_mixed and not numerator and "0" not in parts[1]:
        return text + " " * len(parts[0]) * ("?" in parts[0]) + after, not whole
    padded = str(denominator).zfill(parts[2].count("0") * (not is_fixed)).ljust(parts[2].count("?"))
    return f"{text}{_fill(str(numerator), list(parts[1]), False)}/{padded}{after}", not numerator


def _general(number: float) -> str:
    """As many digits as fit in 11 characters, with an exponent where that shows more."""
    if number == 0:
        return "0"
    exponent = Decimal(f"{number:.15g}").adjusted()
    plain = f"{_rounded(number, max(9 - max(exponent, 0), 0)).normalize(_EXACT):f}"
    if len(plain) <= 11 and (exponent >= -4 or float(plain) == float(f"{number:.6g}")):
        return plain
    rounded = _rounded(number, (5 if abs(exponent) < 100 else 4) - exponent)
    return f"{rounded.scaleb(-rounded.adjusted()).normalize():f}E{rounded.adjusted():+03}"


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
            ends_group = grouped and written > 0 and written % 3 == 0
            pieces.append(digit + (" " if digit == " " else ",") * ends_group)
            written += 1
    return "".join(reversed(pieces))


def _moment(serial: float, section: Section, first_day: int) -> str:
    decimals = section.count("0") if "." in section else 0
    ticks = int(_rounded(serial * 86400, decimals).scaleb(decimals))
    total, rest = divmod(ticks, 10**decimals)
    days, seconds = divmod(total, 86400)
    days = min(days + first_day, serials.LAST_DAY)
    year, month, day = serials.calendar_day(days)
    hour, twelve = seconds // 3600, any(token[0] in "aA" for token in section)
    elapsed = {token[1] for token in section if token[0] == "["}
    letters = [token.strip("[")[0] for token in section if token[0] in "ymdhs["]
    fraction, pieces, seen = iter(f"{rest:0{decimals}}"), [], 0
    for token in section:
        letter, size = token.strip("[")[0], len(token.strip("[]"))
        if token[0] in "aA":
            pieces.append((token.upper() if token == "am/pm" else token).split("/")[hour >= 12])
            continue
        if token[0] not in "ymdhs[":
            pieces.append(next(fraction, "0") if token == "0" else _literal(token))
            continue
        # An m is the minute beside an hour or a second, and otherwise the month.
        before, after = letters[seen - 1 : seen], letters[seen + 1 : seen + 2]
        is_minute = size <= 2 and (before == ["h"] or after == ["s"] or letters[:seen] == ["s"])
        seen += 1
        if token[0] == "[" or letter in elapsed - {"m"}:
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
