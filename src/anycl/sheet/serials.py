"""Dates as serial numbers, one at a time, and the numbers and dates that text can spell."""

import datetime
import math
import re

DAYS_TO_1904 = 1462
LAST_DAY = 2958465  # 31 December 9999, in the 1900 system
BY_COUNTRY = -math.inf  # what text such as 01/02/2024 or 1,5 spells
MONTHS = (
    "January", "February", "March", "April", "May", "June",
    "July", "August", "September", "October", "November", "December",
)  # fmt: skip

_ORIGIN = datetime.date(1899, 12, 30).toordinal()
_MONTH_NUMBERS = {
    spelling.lower(): number for number, name in enumerate(MONTHS, 1) for spelling in (name, name[:3])
} | {"sept": 9}
_NUMBER = re.compile(
    r"(?P<sign>[-+]?) *(?:[$€] *(?P<later_sign>-?))?"
    r"(?P<digits>(?:(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?) *(?:(?P<percent>%)|€)?",
    re.ASCII,
)
_MIXED_FRACTION = re.compile(r"([-+]?\d{1,15}) (\d{1,5})/(\d{1,5})", re.ASCII)
_OTHER_NOTATION = re.compile(
    r"[-+]?(?:(?:\d+,\d+|\d{1,3}(?:[. \xa0]\d{3})+,\d+) *%?|[£¥₹] *\d[\d,.]*)", re.ASCII
)  # 1,5 or 1.234,5 or £5
_TIME = re.compile(
    r"(?:^|[ T])(\d{1,4})(?::(\d{1,4})(?::(\d{1,4}))?(\.\d+)?\.?|:|(?= [AP]))(?: ?([AP])M?)?$",
    re.ASCII | re.IGNORECASE,
)
_DAY, _MONTH, _YEAR, _GAP = (
    r"(?P<day>\d\d?)",
    r"(?P<month>[A-Za-z]{3,9})",
    r"(?P<year>\d{4}|\d\d?)",
    " *[-/ ] *",
)
_DATES = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        rf"(?P<year>\d{{4}})[-/](?P<month>\d\d?)(?:[-/]{_DAY})?",
        r"(?P<month>\d\d?)[-/](?P<year>\d{4})",
        rf"{_DAY}(?:{_GAP})?{_MONTH}(?:{_GAP}|, *)?{_YEAR}",
        rf"{_MONTH} +{_DAY}(?:, *| +){_YEAR}",
        rf"{_MONTH}(?:{_GAP}|, *)?(?P<year>\d{{4}})",
        rf"(?P<either>\d\d?)(?P<mark>[-/.])(?P<other>\d\d?)(?P=mark){_YEAR}",
    )
]
_WITHOUT_YEAR = re.compile(
    rf"(\d\d?)[-/](\d\d?)|\d\d?(?:{_GAP})?([A-Za-z]{{3,9}})|([A-Za-z]{{3,9}})(?:{_GAP})?\d\d?", re.ASCII
)


def by_country(text: str) -> str:
    return f'the text "{text}" is a different date or number from one country, or year, to another'


def serial_of(moment: datetime.date | datetime.time | datetime.timedelta, first_day: int) -> float:
    """`first_day` is the workbook's day 0 in the 1900 system: 0 or DAYS_TO_1904."""
    if isinstance(moment, datetime.timedelta):
        return moment / datetime.timedelta(days=1)
    serial = 0.0
    if isinstance(moment, datetime.date):
        days = moment.toordinal() - _ORIGIN
        serial = days - (days < 61) - first_day  # the 1900 system has a 29 February 1900
    if isinstance(moment, datetime.datetime | datetime.time):
        serial += (moment.hour * 3600 + moment.minute * 60 + moment.second + moment.microsecond / 1e6) / 86400
    return float(serial)


def calendar_day(day: int) -> tuple[int, int, int]:
    """The year, month and day of a day of the 1900 system."""
    if day in (0, 60):
        return (1900, 2, 29) if day else (1900, 1, 0)
    return datetime.date.fromordinal(_ORIGIN + day + (day < 60)).timetuple()[:3]


def read_number(text: str, first_day: int) -> float:
    """What the text means in arithmetic, or NaN, or BY_COUNTRY."""
    given, text = text, text.strip(" ")
    bracketed = text.startswith("(") and text.endswith(")")
    if match := _NUMBER.fullmatch(text[1:-1] if bracketed else text):
        number = float((match["sign"] or match["later_sign"] or "") + match["digits"].replace(",", "")) / (
            100 if match["percent"] else 1
        )
        if math.isinf(number) or (bracketed and match["sign"]):
            return math.nan
        return -number if bracketed else number
    if (match := _MIXED_FRACTION.fullmatch(text)) and int(match[3]):
        return math.copysign(abs(int(match[1])) + int(match[2]) / int(match[3]), float(match[1]))
    return BY_COUNTRY if _OTHER_NOTATION.fullmatch(text) else read_moment(given, first_day)


def read_moment(text: str, first_day: int) -> float:
    """The serial number of a date, a time, or both, or NaN, or BY_COUNTRY."""
    text, time = text.rstrip(" "), 0.0
    if len(text) > 48:
        return math.nan
    if match := _TIME.search(text):
        hours, minutes, seconds = (int(part or 0) for part in match.groups()[:3])
        if match[4] and not match[3]:  # 1:30.5 is in minutes and seconds
            hours, minutes, seconds = 0, hours, minutes
        # One part may run over, as in 25:00 or 0:90.
        if (hours > 23) + (minutes > 59) + (seconds > 59) > (not match[5]) or (match[5] and hours > 12):
            return math.nan
        if match[5]:
            hours = hours % 12 + 12 * (match[5].upper() == "P")
        time = (hours * 3600 + minutes * 60 + seconds + float(match[4] or 0)) / 86400
        if not (text := text[: match.start()].rstrip()):
            return time
    return _read_date(text, first_day) + time


def _read_date(text: str, first_day: int) -> float:
    parts = next((match.groupdict() for pattern in _DATES if (match := pattern.fullmatch(text))), None)
    if parts is None:
        return BY_COUNTRY if _lacks_year(text) else math.nan
    is_doubtful = False
    if "either" in parts:
        month, day = sorted((int(parts["either"]), int(parts["other"])))
        is_doubtful = month < day <= 12 or parts["mark"] == "."
    else:
        name = parts["month"].lower()
        month, day = int(name) if name.isdigit() else _MONTH_NUMBERS.get(name, 0), int(parts.get("day") or 1)
    year = int(parts["year"])
    if len(parts["year"]) <= 2:
        year += 2000 if year < 30 else 1900
    if (year, month, day, first_day) == (1900, 2, 29, 0):
        return 60.0
    try:
        serial = serial_of(datetime.date(year, month, day), first_day)
    except ValueError:
        return math.nan
    if serial + first_day < 1 or serial < 0:
        return math.nan
    return BY_COUNTRY if is_doubtful else serial


def in_any_year(text: str) -> str:
    """Text such as 5-Mar or March1 as a date of that month, which every country and year agree on."""
    if (match := _WITHOUT_YEAR.fullmatch(text.strip(" "))) and not match[1] and _lacks_year(match[0]):
        day = int(re.sub(r"\D", "", text))
        return f"{day} {match[3] or match[4]} 2000" if 1 <= day <= 28 else text
    return text


def _lacks_year(text: str) -> bool:
    """Excel takes 5-Mar, or 3/5, to be in the year in which it computes them."""
    if not (match := _WITHOUT_YEAR.fullmatch(text)):
        return False
    if match[1]:
        return 0 < min(int(match[1]), int(match[2])) <= 12
    return (match[3] or match[4]).lower() in _MONTH_NUMBERS
