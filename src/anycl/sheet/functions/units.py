"""CONVERT, between units of measure."""

from __future__ import annotations

from anycl.sheet.cells import CellError, Content
from anycl.sheet.compute.operations import Number, Text
from anycl.sheet.functions.registry import per_cell

_INCH, _POUND, _GRAVITY, _LIGHT_YEAR = 0.0254, 453.59237, 9.80665, 9460730472580800.0
_FOOT, _GALLON, _IMPERIAL_GALLON = 12 * _INCH, 231 * _INCH**3, 0.00454609
_POUND_FORCE = _POUND / 1000 * _GRAVITY
_HORSEPOWER = 550 * _FOOT * _POUND_FORCE
_LENGTHS = {
    "m": 1.0, "ang": 1e-10, "in": _INCH, "ft": _FOOT, "yd": 3 * _FOOT, "mi": 5280 * _FOOT, "Nmi": 1852.0,
    "ly": _LIGHT_YEAR, "Pica Picapt": _INCH / 72,
}  # fmt: skip


def _powers(exponent: int) -> dict[str, float]:
    return {
        f"{name}{mark}{exponent}": size**exponent
        for names, size in _LENGTHS.items()
        for name in names.split()
        for mark in ("", "^")
    }


# For each quantity, the size of each unit. Names that share an entry are spellings of one unit.
_QUANTITIES: list[dict[str, float]] = [
    {
        "g": 1, "sg": _POUND * _GRAVITY / _FOOT, "lbm": _POUND, "u": 1.660538782e-24, "ozm": _POUND / 16,
        "grain": _POUND / 7000, "cwt shweight": 100 * _POUND, "uk_cwt lcwt hweight": 112 * _POUND,
        "stone": 14 * _POUND, "ton": 2000 * _POUND, "uk_ton LTON brton": 2240 * _POUND,
    },
    _LENGTHS | {
        "ell": 45 * _INCH, "parsec pc": 3.08567758128155e16, "pica": _INCH / 6, "survey_mi": 6336000 / 3937,
    },
    {"yr": 31557600, "day d": 86400, "hr": 3600, "mn min": 60, "sec s": 1},
    {"Pa p": 1, "atm at": 101325, "mmHg": 133.322, "psi": _POUND_FORCE / _INCH**2, "Torr": 101325 / 760},
    {"N": 1, "dyn dy": 1e-5, "lbf": _POUND_FORCE, "pond": _GRAVITY / 1000},
    {
        "J": 1, "e": 1e-7, "c": 4.184, "cal": 4.1868, "eV ev": 1.602176487e-19, "HPh hh": 3600 * _HORSEPOWER,
        "Wh wh": 3600, "flb": _FOOT * _POUND_FORCE, "BTU btu": 1055.05585262,
    },
    {"HP h": _HORSEPOWER, "PS": 75 * _GRAVITY, "W w": 1},
    {"T": 1, "ga": 1e-4},
    _powers(3) | {
        "tsp": _GALLON / 768, "tspm": 5e-6, "tbs": _GALLON / 256, "oz": _GALLON / 128, "cup": _GALLON / 16,
        "pt us_pt": _GALLON / 8, "qt": _GALLON / 4, "gal": _GALLON, "uk_pt": _IMPERIAL_GALLON / 8,
        "uk_qt": _IMPERIAL_GALLON / 4, "uk_gal": _IMPERIAL_GALLON, "l L lt": 1e-3, "barrel": 42 * _GALLON,
        "bushel": 2150.42 * _INCH**3, "GRT regton": 100 * _FOOT**3, "MTON": 40 * _FOOT**3,
    },
    _powers(2) | {
        "uk_acre": 43560 * _FOOT**2, "us_acre": 43560 * (1200 / 3937) ** 2, "ar": 100, "ha": 1e4,
        "Morgen": 2500,
    },
    {"bit": 1, "byte": 8},
    {
        "m/s m/sec": 1, "m/h m/hr": 1 / 3600, "mph": 5280 * _FOOT / 3600, "kn": 1852 / 3600,
        "admkn": 6080 * _FOOT / 3600,
    },
    {"K kel": 1, "C cel": 1, "F fah": 5 / 9, "Rank": 5 / 9, "Reau": 1.25},
]  # fmt: skip
_UNITS = {
    name: (quantity, size)
    for quantity, sizes in enumerate(_QUANTITIES)
    for names, size in sizes.items()
    for name in names.split()
}
_FREEZING = {"K": 273.15, "kel": 273.15, "F": 32.0, "fah": 32.0, "Rank": 491.67}  # of water, in each scale
_METRIC = (
    "g u m ang ly parsec pc sec s Pa p atm at mmHg N dyn dy pond J e c cal eV ev Wh wh W w T ga K kel l L lt "
    "uk_pt ar bit byte m/s m/sec m/h m/hr mph m2 m^2 m3 m^3 ang2 ang^2 ang3 ang^3"
)
_PREFIXES = {
    prefix: float(f"1e{exponent}")
    for prefix, exponent in zip(
        [*"YZEPTGMkh", "da", *"edcmunpfazy"],
        (24, 21, 18, 15, 12, 9, 6, 3, 2, 1, 1, -1, -2, -3, -6, -9, -12, -15, -18, -21, -24),
        strict=True,
    )
}  # fmt: skip
_BINARY_PREFIXES = {f"{letter}i": 1024.0**power for power, letter in enumerate("kMGTPEZY", 1)}


def _unit(text: str) -> tuple[int, float, float] | None:
    """The quantity, the size, and the reading of a thermometer at the freezing point."""
    if text in _UNITS:
        return *_UNITS[text], _FREEZING.get(text, 0.0)
    for prefix, factor in (_PREFIXES | _BINARY_PREFIXES).items():
        name = text.removeprefix(prefix)
        if name in (("bit", "byte") if prefix in _BINARY_PREFIXES else _METRIC.split()):
            quantity, size = _UNITS[name]
            factor **= int(name[-1]) if name[-1].isdigit() else 1
            return quantity, size * factor, _FREEZING.get(name, 0.0) / factor
    return None


@per_cell("CONVERT", toolpak=True)
def convert(x: Number, old: Text, new: Text) -> Content:
    source, target = _unit(old), _unit(new)
    if source is None or target is None or source[0] != target[0]:
        return CellError("#N/A")
    return (x - source[2]) * source[1] / target[1] + target[2]
