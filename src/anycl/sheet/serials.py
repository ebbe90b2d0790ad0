"""Dates as serial numbers, one at a time, and the numbers and dates that text can spell."""

import datetime
import math
import re

DAYS_TO_1904 = 1462
LAST_DAY = 2958465  # 31 December 9999, in the 1900 system
MONTHS = (
    "January", "February", "March", "April", "May", "June",
    "July", "August", "September", "October", "November", "December",
)  # fmt: skip

_ORIGIN = datetime.date(1899, 12, 30).toordinal()
_MONTH_NUMBERS = {
    spelling.lower(): number for number, name in enumerate(MONTHS, 1) for spelling in (name, name[:3])
}
_NUMBER = re.compile(
    r"(?P<sign>[-+]?) *\$?"
    r"(?P<digits>(?:(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?) *(?P<percent>%?)",
    re.ASCII,
)
_TIME = re.compile(r"(?:^|[ T])(\d{1,4}):(\d\d?)(?::(\d\d?(?:\.\d+)?))? ?([AP]M)?$", re.ASCII | re.IGNORECASE)
_DATES = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        r"(?P<year>\d{4})[-/](?P<month>\d\d?)[-/](?P<day>\d\d?)",
        r"(?P<day>\d\d?)[- ](?P<month>[A-Za-z]{3,9})[- ](?P<year>\d{4})",
        r"(?P<month>[A-Za-z]{3,9}) (?P<day>\d\d?),? (?P<year>\d{4})",
        r"(?P<either>\d\d?)/(?P<other>\d\d?)/(?P<year>\d{4})",
    )
]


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
    """What the text means in arithmetic, or NaN."""
    text = text.strip(" ")
    bracketed = text.startswith("(") and text.endswith(")")
    if match := _NUMBER.fullmatch(text[1:-1] if bracketed else text):
        number = float(match["sign"] + match["digits"].replace(",", "")) / (100 if match["percent"] else 1)
        if math.isinf(number) or (bracketed and match["sign"]):
            return math.nan
        return -number if bracketed else number
    return read_moment(text, first_day)


def read_moment(text: str, first_day: int) -> float:
    """The serial number of a date, a time, or both, or NaN."""
    text, time = text.strip(" "), 0.0
    if len(text) > 48:
        return math.nan
    if match := _TIME.search(text):
        hours, minutes, seconds = int(match[1]), int(match[2]), float(match[3] or 0)
        if minutes > 59 or seconds >= 60 or (match[4] and hours > 12):
            return math.nan
        if match[4]:
            hours = hours % 12 + 12 * (match[4].upper() == "PM")
        text, time = text[: match.start()].strip(), (hours * 3600 + minutes * 60 + seconds) / 86400
        if not text:
            return time
    return _read_date(text, first_day) + time


def _read_date(text: str, first_day: int) -> float:
    parts = next((match.groupdict() for pattern in _DATES if (match := pattern.fullmatch(text))), None)
    if parts is None:
        return math.nan
    if "either" in parts:
        month, day = sorted((int(parts["either"]), int(parts["other"])))
        if month != day and day <= 12:
            return math.nan  # 01/02/2024 depends on the reader's country
    else:
        name = parts["month"].lower()
        month, day = int(name) if name.isdigit() else _MONTH_NUMBERS.get(name, 0), int(parts["day"])
    try:
        serial = serial_of(datetime.date(int(parts["year"]), month, day), first_day)
    except ValueError:
        return math.nan
    return serial if serial + first_day >= 1 and serial >= 0 else math.nan
