"""Corners in which the plain reading of a function gives another result than Excel does."""

import pytest

from anycl.sheet import CellError
from tests.sheet import books

VALUE, NUM = CellError("#VALUE!"), CellError("#NUM!")
ROWS = 8
# Inputs are in cells, so that a device has something to compute. Each is the same in every row.
INPUTS = dict(zip("ABCDEFGH", (32.2, 33.3, 1, 45992.000001, True, "15-Mar-24", "", 0), strict=True))
SHARED = {"J1": 45370, "J2": 45371, "J3": 45372, "K1": 1, "K3": 3, "L1": 4, "M1": 5, "N1": 6}
# The result, and whether it is computed on the device.
CASES = {
    "=ROUNDUP(A1-30.2,0)": (2, True),
    "=INT(B1-31.3)": (2, True),
    '=COUNTIF($J$1:$J$3,">=20-Mar-24")*C1': (2, True),
    '="15-Mar-24"*C1': (45366, True),
    "=F1+0": (45366, False),
    "=ROUND(CUMPRINC(0.01,36,8000,1.2*C1,8.53,1),3)": (-1339.658, True),
    "=ROUND(VDB(C1,0,14,13.5,14,1.25,FALSE),7)": (0.0343631, False),
    "=DAYS360(D1,46000.999999)": (9, True),
    "=XLOOKUP(I1,$K$1:$K$3,$J$1:$J$3)": (45371, True),
    '=TEXT(C1/3,"General")': ("0.333333333", False),
    "=SUMX2MY2($J$1:$J$3,$L$1:$N$1)*C1": (45370**2 + 45371**2 + 45372**2 - 77, True),
    "=XIRR({-1,0,0},$J$1:$J$3,C1/10)": (NUM, True),
    "=XIRR({-9,1,-9},$J$1:$J$3,C1/10)": (NUM, True),
    '=AND("",E1)': (True, True),
    "=ISEVEN(E1)": (VALUE, True),
}
COLUMNS = books.formula_columns(CASES)


def places_of_checked_groups(load, device):
    cells = dict(SHARED)
    for letter, value in INPUTS.items():
        cells |= books.down(letter, [value] * ROWS)
    cells["E2"] = 2  # with only logical values, ISEVEN's error would be known without computing
    for column, formula in COLUMNS.items():
        cells |= books.filled(formula, column, 1, ROWS)
    results = load(cells, device=device).recalculate()
    places = {group.cells: group.place for group in results._groups}
    for column, formula in COLUMNS.items():
        for row in (1, ROWS):
            value = results["Sheet1"][f"{column}{row}"]
            assert books.agree(value, CASES[formula][0]), (formula, value)
    return {
        formula
        for column, formula in COLUMNS.items()
        if places[f"Sheet1!{column}1:{column}{ROWS}"] == "device"
    }


def test_on_the_host(load):
    assert not places_of_checked_groups(load, "numpy")


@pytest.mark.slow
def test_on_the_device(load, float64_device, small_groups_on_device):
    expected = {formula for formula, (_, on_device) in CASES.items() if on_device}
    assert places_of_checked_groups(load, float64_device) == expected


def test_in_a_cascade(load):
    cells = dict(SHARED)
    for letter, value in INPUTS.items():
        cells |= books.down(letter, [value] * ROWS)
    cells |= books.filled("=ROUNDUP(A2-30.2+O1*0,0)+INT(B2-31.3+O1*0)", "O", 2, ROWS)
    assert load(cells).recalculate()["Sheet1"][f"O{ROWS}"] == 4


@pytest.mark.parametrize(
    "formula", ['="01/02/2024"+0', '=DATEVALUE("5-Mar")', '=VALUE("1,5")', '=COUNTIF(A1:A2,">3/4/2024")']
)
def test_what_depends_on_the_authors_country_is_refused(load, formula):
    results = load({"A1": 45000, "B1": formula, "C1": "=IFERROR(B1,0)"}).recalculate()
    assert "country" in results.problems[0].message
    assert results["Sheet1"]["C1"] == CellError("#NAME?")
