"""Values as Excel's documentation gives them, above all where LibreOffice differs."""

import datetime
import statistics
from fractions import Fraction

import numpy as np
import pytest

import anycl
from anycl.sheet import CellError, evaluate
from tests.sheet.books import agree

DIV, VALUE, NUM, NA, REF, NAME = map(CellError, ("#DIV/0!", "#VALUE!", "#NUM!", "#N/A", "#REF!", "#NAME?"))
COLUMNS = {
    "A": [True, 2, "3", None, False],
    "B": [30, 10, 20, 10, 40],
    "C": ["a", "b", "c", "d", "e*"],
    "D": [None, DIV, NA, 1, 1],
}
CASES = {
    # Logical values are not numbers.
    "=SUM(A1:A5)": 2,
    "=SUM(A1)": 0,
    '=SUM(TRUE,"3")': 4,
    '=SUM("three")': VALUE,
    "=COUNT(A1:A5)": 1,
    '=COUNT(TRUE,"3","three",1/0)': 2,
    "=AVERAGEA(A1:A5)": 0.75,
    "=ISNUMBER(A1)": False,
    "=A1=1": False,
    '=A1>"z"': True,
    '="0">9': True,
    '=A1&""': "TRUE",
    "=A1+A1": 2,
    "=TYPE(A1)": 4,
    "=COUNTIF(A1:A5,TRUE)": 1,
    "=COUNTIF(A1:A5,1)": 0,
    "=COUNTIF(A1:A5,3)": 1,
    "=MATCH(3,A1:A5,0)": NA,
    "=MATCH(FALSE,A1:A5,0)": 5,
    "=SUMPRODUCT(A1:A5,B1:B5)": 20,
    '=IF("true",1,2)': 1,
    '=IF("yes",1,2)': VALUE,
    "=AND(C1:C5)": VALUE,
    # Blanks
    "=A4": 0,
    '=AND(A4=0,A4="",A4=FALSE)': True,
    "=ISEVEN(A4)": True,
    "=IF(TRUE,,1)": 0,
    "=COUNTBLANK(A:A)": 1048572,
    '=COUNTIF(B:B,"<>10")': 1048574,
    '=SUMPRODUCT(--(A:A=""))': 1048572,
    '=COUNTIF(C1:C5,">"&A4)': 0,
    "=INDEX(B:B,1000000)": 0,
    # Errors
    "=SUM(D1:D5)": DIV,
    "=D3+D2": NA,
    "=0^0": NUM,
    "=0^-1": DIV,
    "=100^-1234": 0,
    "=1E308*10": NUM,
    "=SQRT(-1)": NUM,
    "=ATAN2(0,0)": DIV,
    "=FLOOR(1,0)": DIV,
    "=Unknown": NAME,
    "=Gone!A1": REF,
    "=#REF!+1": REF,
    "=VLOOKUP(11,B1:B5,2,0)": NA,
    "=VLOOKUP(10,B1:B5,2,0)": REF,
    "=VLOOKUP(1,#REF!,2)": REF,
    "=OFFSET(B1,-1,0)": REF,
    # Text and numbers
    '=" 1,234.5 "+0': 1234.5,
    '="$5"+"(2)"+"50%"': 3.5,
    '="1,5"+0': VALUE,
    '=""+0': VALUE,
    '="inf"+0': VALUE,
    '="01/02/2024"+0': VALUE,
    '="31/01/2024"-"Jan 30, 2024"': 1,
    '="6:00 PM"+0': 0.75,
    '=1E19&" "&1E21&" "&1E-9&" "&1/3': "10000000000000000000 1E+21 0.000000001 0.333333333333333",
    '=TEXT(1.5,"# ?/?")': "1 1/2",
    '=TEXT(5,"#.##")': "5.",
    '=TEXT(2598.885,"0.00")': "2598.89",
    '=TEXT(0.3581,"hh:mm:ss")': "08:35:40",
    '=TEXT(-0.001,"0.0")': "0.0",
    r'=TEXT(12312020,"00\/00\/0000")': "12/31/2020",
    '=TEXT(0.75,"# #/#")&TEXT(2,"|# #/#|")&TEXT(0.5,"0/00")': "3/4|2|1/02",
    '=TEXT(54321,"000.0e+0")&TEXT(0,"|#E+0")&TEXT(999.96,"|##0.0E+0")': "054.3e+3|0E+0|1.0E+3",
    '=TEXT(0.75,"h a/p")&TEXT(0.25,"|h A/P")&TEXT(0.1,"|s:m")&TEXT(2,"|[h] h")': "6 p|6 A|0:24|48 48",
    '=TEXT(TRUE,";;;<@>")&TEXT(1234,"?,?????")': "<TRUE>  1,234",
    '=TEXT(5,"[$€-2] 0")&TEXT(45000,"[$-809] mmm e")': "€ 5 Mar 2023",
    '=MONTH("March"&1)&MONTH(DATEVALUE("1 "&"Oct"))&MONTH("2024-05-"&6)': "3105",
    '="-1 1/2"+0': -1.5,
    '=REPT("ab",1E9)': VALUE,
    '=COUNTIF(C1:C5,"e~*")': 1,
    '=SEARCH(REPT("*a",40)&"b",REPT("a",300))': VALUE,
    '=LEN("say ""hi""")': 8,
    "=CHAR(128)": "€",
    # Rounding
    "=ROUND(1.005,2)": 1.01,
    "=ROUND(-2.5,0)": -3,
    "=ROUND(1E300,20)": 1e300,
    "=ROUNDUP(0.1+0.2,1)": 0.3,
    "=MOD(0.3,0.1)": 0.3 % 0.1,
    "=XNPV(0,{-1,2},{1,2})": NUM,
    "=MATCH(2,{3,2,2,1},-1)": 2,
    "=MATCH(5,{9,9,5,1,1})&MATCH(5,{1,1,5,5,9,5,1})": "34",
    '=MATCH(5,{1,"a",5,"b",5,"c",7})': 5,
    '=SUMXMY2({1,"a"},{"b",2})': DIV,
    "=N(B2:B5)": 10,
    "=TRANSPOSE(B2:B5)": VALUE,
    "=SUBTOTAL(2,#REF!)": REF,
    "=INDEX(A1:B5,2)": REF,
    "=SUM(INDEX(A1:B5,2,))": 12,
    "=SUMPRODUCT(N(B1:B5))": 30,
    '=NUMBERVALUE("(1.200,5)",",",".")': -1200.5,
    "=IRR({-1,2,#N/A})": VALUE,
    "=CEILING(-2.5,2)": -2,
    "=MROUND(5,-2)": NUM,
    "=0.1+0.2=0.3": True,
    "=1E15+1-1E15": 1,
    # Dates
    "=DATE(1900,1,1)": 1,
    "=DAY(60)&MONTH(60)": "292",
    "=DATE(1900,3,1)": 61,
    '=DATEDIF(DATE(2024,1,8),DATE(2029,6,9),"YD")': 153,
    "=DAY(0)": 0,
    "=DATE(24,1,1)": 8767,
    "=DATE(9999,12,32)": NUM,
    "=YEAR(-1)": NUM,
    "=WEEKNUM(DATE(2024,12,31))": 53,
    # Functions that LibreOffice 7.4 does not have
    "=XLOOKUP(10,B1:B5,C1:C5)": "b",
    "=XLOOKUP(10,B1:B5,C1:C5,,0,-1)": "d",
    "=XLOOKUP(11,B1:B5,C1:C5)": NA,
    "=XLOOKUP(11,B1:B5,C1:C5,,0)": NA,
    '=XLOOKUP(11,B1:B5,C1:C5,"none")': "none",
    "=XLOOKUP(11,B1:B5,C1:C5,,1)": "c",
    "=XLOOKUP(39,B1:B5,C1:C5,,-1)": "a",
    "=XLOOKUP(10,B1:B5,C1:C4)": VALUE,
    '=SUM(XLOOKUP("b",C1:C5,A1:B5))': 12,
    '=XMATCH("?",C1:C5,2,-1)': 4,
    '=XMATCH("e*",C1:C5)': 5,
    "=XMATCH(41,B1:B5,1)": NA,
    "=LET(x,B1+1,y,x*2,x+y)": 93,
    "=_xlfn.SINGLE(B1:B5)": 30,
    "=LOOKUP(2,1/(B1:B5=10),C1:C5)": "d",
    "=sum(b1:b2)+true": 41,
}


@pytest.mark.parametrize(("formula", "expected"), CASES.items())
def test_as_in_excel(formula, expected):
    value = evaluate(formula, COLUMNS, device="numpy").tolist()[0]
    assert agree(value, expected), value


def test_a_tiny_repayment_keeps_its_digits():
    rate = Fraction(1, 16)
    expected = -1000 * rate * (1 + rate) ** 18 / ((1 + rate) ** 360 - 1)
    assert evaluate("=PPMT(1/16,19,360,1000)", {})[0] == pytest.approx(float(expected), rel=1e-12, abs=0)


@pytest.mark.parametrize("formula", ["=RATE(16,-100,1600)", "=IRR({-300,100,100,100})"])
def test_a_rate_of_zero_is_found(formula):
    assert abs(evaluate(formula, {})[0]) < 1e-12


@pytest.mark.parametrize("size", [3, 40])
def test_a_large_value_outside_a_window_does_not_disturb_it(size):
    values = 1e9 + np.random.default_rng(0).random(200)
    values[7] = 1e25
    windows = [values[start : start + size].tolist() for start in range(190)]
    for name, reference in (("SUM", sum), ("VAR", statistics.variance)):
        results = evaluate(f"={name}(A1:A{size})", {"A": values}, device="numpy")[:190]
        np.testing.assert_allclose(results.astype(float), list(map(reference, windows)), rtol=1e-9)


def test_every_day_has_its_date():
    days = np.arange(61, 2958466, 3)
    dates = np.datetime64("1899-12-30") + days
    months = dates.astype("M8[M]")
    expected = (months.astype(int) + 1970 * 12 + 1) * 100 + (dates - months).astype(int) + 1
    columns = {"A": days}
    np.testing.assert_array_equal(
        evaluate("=(YEAR(A1)*12+MONTH(A1))*100+DAY(A1)", columns, device="numpy"), expected
    )
    np.testing.assert_array_equal(
        evaluate("=DATE(YEAR(A1),MONTH(A1),DAY(A1))", columns, device="numpy"), days
    )


def test_plain_columns():
    a, b = np.array([1.5, 2, np.nan]), [2, "x", 1]
    assert evaluate("=A1*2", {"A": a[:2]}).dtype == np.float64
    assert evaluate("=A1*B1", {"A": a, "B": b}).tolist() == [3, VALUE, NUM]
    assert evaluate("=A1>1", {"a": np.arange(3)}).tolist() == [False, False, True]
    assert evaluate("=SUM(A$1:A1)/SUM(1:1)", {"A": [1, 1], "B": [1]}).tolist() == [0.5, 2]
    assert evaluate("=A1+0", {"A": [datetime.date(2024, 3, 1), datetime.time(6)]}).tolist() == [45352, 0.25]
    assert evaluate("=A1", {"A": np.array(["2024-03-01", "NaT"], "M8[ns]")}).tolist() == [45352, 0]
    assert evaluate("=A1", {"A": []}).shape == (0,)


@pytest.mark.parametrize(
    ("formula", "columns", "message"),
    [
        ("=A1*B1", {"A": [1]}, "column B"),
        ("=FOO(A1)", {"A": [1]}, "FOO"),
        ("=SUM(A1", {"A": [1]}, "ends early"),
        ("=1)", {}, "malformed"),
        ("=IF(1;2;3)", {}, "semicolon"),
        ("=ABS(1,2)", {}, "2 arguments"),
        ("=" + "(" * 200 + "1" + ")" * 200, {}, "nested"),
        ("=" + "1+" * 5000 + "1", {}, "8,192"),
        ("=SUMPRODUCT(A1:A1000000*A1:ZZ1)", {"A": [1]}, "limit"),
        ('=TEXT(1.5,"# ##0,00")', {}, "country"),
        ('=TEXT(1,"[$-407]mmmm")', {}, "another language"),
        ('=TEXT(1.5,"# ? / ?")', {}, "slash"),
        ("=VSTACK(LAMBDA(1),LAMBDA(2))", {}, "array of LAMBDAs"),
        ("=TAKE(MAP({1,2},LAMBDA(x,LAMBDA(x))),1)", {}, "array of LAMBDAs"),
        ("=A1", {"price": [1]}, "letters"),
        ("=A1", {"A": np.ones((2, 2))}, "vector"),
        ("=A1", {"A": [1j]}, "complex"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_is_named(formula, columns, message):
    with pytest.raises(anycl.InputError, match=message):
        evaluate(formula, columns, device="numpy")


def test_the_longest_and_deepest_formulas_are_computed():
    assert evaluate("=" + "+".join(["A1"] * 2700), {"A": [2]}, device="numpy")[0] == 5400
    assert evaluate("=" + "IF(A1>0,1+" * 64 + "0" + ",0)" * 64, {"A": [2]}, device="numpy")[0] == 64
