"""References as values, arrays that size their own result, and LAMBDA."""

import numpy as np
import pytest
import xlsxwriter

import anycl
from anycl.sheet import CellError, limits
from tests.sheet import books
from tests.sheet.books import down, filled

CALC, SPILL, NA, NAME, NULL, REF, VALUE = map(
    CellError, ("#CALC!", "#SPILL!", "#N/A", "#NAME?", "#NULL!", "#REF!", "#VALUE!")
)
DATA = down("A", [3, 1, 2, 1]) | down("B", ["b", "A", "c", "a"]) | down("C", [10, 20, 30, "=C3+10"])
NAMES = {
    "Halving": "_xlfn.LAMBDA(_xlpm.n,IF(_xlpm.n<=1,0,1+Halving(_xlpm.n/2)))",
    "Endless": "_xlfn.LAMBDA(_xlpm.n,Endless(_xlpm.n+1))",
    "Forking": "_xlfn.LAMBDA(_xlpm.n,IF(_xlpm.n<1,1,Forking(_xlpm.n-1)+Forking(_xlpm.n-1)))",
    "Counting": "_xlfn.LAMBDA(_xlpm.n,IF(_xlpm.n<1,0,1+Counting(_xlpm.n-1)))",
    "Amounts": "Data!$C$1:$C$4",
}
# A list is a column, and a list of lists is rows.
CASES = {
    # References
    "SUM(A1:INDEX(A1:A4,3))": 6,
    "SUM(INDEX(A1:A4,2):CHOOSE(2,A3,A4))": 4,
    'SUM(XLOOKUP("c",B1:B4,C1:C4):C4)': 70,
    "OFFSET(A1,A2,2,A3)": [20, 30],
    "OFFSET(A1,-A2,0)": REF,
    'INDIRECT("C"&A1)': 30,
    'INDIRECT("R4C3",FALSE)': 40,
    'SUM(INDIRECT("Amounts"))': 100,
    'INDIRECT("no such")': REF,
    "SUM((A1:A2,C1))": 14,
    "INDEX((A1:A4,C1:C4),2,1,2)": 20,
    "A2:C2 C1:C4": 20,
    "A1:A2 C1:C2": NULL,
    "FORMULATEXT(C4)": "=C3+10",
    'CELL("address",INDEX(A1:C4,2,3))&CELL("type",B1)': "$C$2l",
    "TRIMRANGE(A3:A9)": [2, 1],
    "SINGLE({5,6})": 5,
    "ROWS(ANCHORARRAY(C4))": 1,
    # Arrays
    "A1:A2*{1,10}": [[3, 30], [1, 10]],
    "FILTER(B1:C4,A1:A4=1)": [["A", 20], ["a", 40]],
    "FILTER(A:A,C:C>25)": [2, 1],
    "FILTER(A1:A4,A1:A4>9)": CALC,
    'FILTER(A1:A4,A1:A4>9,"none")': "none",
    "FILTER(A1:A4,A1:A3>1)": VALUE,
    "SORT(B1:B4)": ["A", "a", "b", "c"],
    'SORT({"a b";"é";"ab";"a";"e"})': ["a", "a b", "ab", "e", "é"],
    "SORT(A1:B4,1,-1)": [[3, "b"], [2, "c"], [1, "A"], [1, "a"]],
    'SORT({TRUE,"x",2},,,TRUE)': [[2, "x", True]],
    "SORTBY(C1:C4,A1:A4,1,C1:C4,-1)": [40, 20, 30, 10],
    "UNIQUE(B1:B4)": ["b", "A", "c"],
    "UNIQUE(A1:A4,,TRUE)": [3, 2],
    "SEQUENCE(2,2,5,-1)": [[5, 4], [3, 2]],
    "SEQUENCE(0)": CALC,
    "RANDARRAY(2,1,7,7,TRUE)": [7, 7],
    "VSTACK(A1:B1,9)": [[3, "b"], [9, NA]],
    "HSTACK(A1:A2,C1:C2)": [[3, 10], [1, 20]],
    "TAKE(A1:C4,-1,2)": [[1, "a"]],
    "DROP(A1:C4,3,-1)": [[1, "a"]],
    "CHOOSEROWS(C1:C4,-1,1)": [40, 10],
    "CHOOSECOLS(A1:C1,3,1)": [[10, 3]],
    "TOCOL(A4:B5,1)": [1, "a"],
    "TOROW(A1:B2,,TRUE)": [[3, 1, "b", "A"]],
    "WRAPROWS(A1:A3,2,0)": [[3, 1], [2, 0]],
    "WRAPCOLS(A1:A3,2)": [[3, 2], [1, NA]],
    "EXPAND(A1,2,2,0)": [[3, 0], [0, 0]],
    "XLOOKUP({2;3},A1:A4,C1:C4)": [30, 10],
    "COUNTIF(A1:A4,UNIQUE(A1:A4))": [1, 2, 1],
    "NETWORKDAYS.INTL(45000,45003,{1;7})": [3, 2],
    "PERCENTOF(C1:C2,C1:C4)": 0.3,
    # Text
    'TEXTSPLIT("a,b;c",",",";")': [["a", "b"], ["c", NA]],
    'TEXTBEFORE("a-b-c","-",-1)&TEXTAFTER("a-b-c","-",2)': "a-bc",
    "ARRAYTOTEXT(A1:B2,1)&VALUETOTEXT(B1,1)": '{3,"b";1,"A"}"b"',
    'REGEXTEST(B1:B2,"[a-z]")': [True, False],
    'REGEXEXTRACT("a12b3","\\d+")&REGEXREPLACE("x-y","(.)-(.)","$2$1")': "12yx",
    # LAMBDA
    "LAMBDA(x,y,x*y)(A1,C1)": 30,
    "LAMBDA(x,[y],IF(ISOMITTED(y),x,y))(4)": 4,
    "LAMBDA(x,x)": CALC,
    "LAMBDA(x,x)(1,2)": VALUE,
    "LET(add,LAMBDA(x,LAMBDA(y,x+y)),add(1)(2))": 3,
    "Halving(64)": 6,
    "Counting(1000)": 1000,
    "MAP(A1:A2,C1:C2,LAMBDA(x,y,MAX(x*5,y)))": [15, 20],
    "MAP(A1:A2,LAMBDA(x,SEQUENCE(2)))": CALC,
    "BYROW(A1:C2,LAMBDA(row,SUM(row)))": [13, 21],
    "BYCOL(A1:C2,_xleta.COUNT)": [[2, 0, 2]],
    "MAKEARRAY(2,2,LAMBDA(r,c,r*10+c))": [[11, 12], [21, 22]],
    "SCAN(0,A1:A3,LAMBDA(sum,x,sum+x))": [3, 4, 6],
    "REDUCE(10,MAP(A1:A3,LAMBDA(x,LAMBDA(y,y*x+1))),LAMBDA(all,f,f(all)))": 65,
    "LET(fs,SCAN(0,A1:A3,LAMBDA(all,x,LAMBDA(x*{1,2}))),INDEX(fs,ROWS(fs),1)())": [[2, 4]],
    "MAP(BYROW(A1:A2,LAMBDA(r,LAMBDA(r*2))),LAMBDA(f,f()))": [6, 2],
    "MAKEARRAY(2,1,LAMBDA(r,c,IF(r=1,7,LAMBDA(r))))": [7, CellError("#CALC!")],
    "REDUCE(0,A1:A2,LAMBDA(all,x,VSTACK(all,x)))": [0, 3, 1],
    # LibreOffice counts these days otherwise, or lacks the function. The values follow from the definitions.
    "TBILLPRICE(45000,45090,0.04)": 99,
    "TBILLYIELD(45000,45090,80)": 1,
    "TBILLEQ(45000,45090,0.04)": 365 * 0.04 / 356.4,
    "BINOM.DIST.RANGE(4,0.5,1,2)": 10 / 16,
    "BESSELK(2,0)*BESSELI(2,1)+BESSELK(2,1)*BESSELI(2,0)": 0.5,
    "BESSELY(2,0)*BESSELJ(2,1)-BESSELY(2,1)*BESSELJ(2,0)": 1 / np.pi,
    "ODDFPRICE(DATE(2024,4,1),DATE(2025,1,1),DATE(2024,4,1)-30,DATE(2024,7,1),0.06,0,100,2,4)": 104.5,
    "ODDFYIELD(DATE(2024,4,1),DATE(2025,1,1),DATE(2024,3,1),DATE(2024,7,1),0.06,"
    "ODDFPRICE(DATE(2024,4,1),DATE(2025,1,1),DATE(2024,3,1),DATE(2024,7,1),0.06,0.07,100,2),100,2)": 0.07,
}


def save(path, cells, **dynamic):
    """`dynamic` are the anchors of dynamic arrays, which are saved as one cell."""
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet("Data")
        for name, text in NAMES.items():
            book.define_name(name, "=" + text)
        for address, value in cells.items():
            sheet.write(address, value)
        for address, formula in dynamic.items():
            sheet.write_dynamic_array_formula(address, formula)
    return path


@pytest.fixture
def load_dynamic(tmp_path):
    def save_and_load(cells, device="numpy", **dynamic):
        return anycl.sheet.load(save(tmp_path / "dynamic.xlsx", cells, **dynamic), device=device)

    return save_and_load


@pytest.mark.parametrize(("formula", "expected"), CASES.items(), ids=lambda value: str(value)[:30])
def test_as_in_excel(load_dynamic, formula, expected):
    results = load_dynamic(DATA, E6=formula).recalculate()
    assert results.problems == []
    wanted = np.full((5, 5), None)
    for row, line in enumerate(expected if isinstance(expected, list) else [expected]):
        for column, value in enumerate(line if isinstance(line, list) else [line]):
            wanted[row, column] = value
    found = results["Data"]["E6:I10"]
    assert all(map(books.agree, found.flat, wanted.flat)), found


def test_an_array_grows_shrinks_and_gives_way(load_dynamic):
    cells = {"A1": 3, "C6": "x", "F1": "=SUM(C2:C5)", "F2": "=C4"}
    book = load_dynamic(cells, C1="SEQUENCE(A1)", D1="C1#*2", G1="SUM(D1#)")

    def seen(changes):
        return [book.recalculate(changes)["Data"][at] for at in ("C1", "F1", "F2", "D3", "G1")]

    assert seen({}) == [1, 5, 0, 6, 12]
    assert seen({"A1": 5}) == [1, 14, 4, 6, 30]
    assert seen({"A1": 2}) == [1, 2, 0, None, 6]
    assert seen({"A1": 6})[:4] == [SPILL, 0, 0, None]
    assert seen({"A1": 6, "C6": None}) == [1, 14, 4, 6, 42]
    assert seen({"C2": 7})[:4] == [SPILL, 7, 0, None]
    assert seen({}) == [1, 5, 0, 6, 12]


def test_an_array_spills_neither_over_another_nor_off_the_sheet(load_dynamic):
    sheet = load_dynamic({}, B1="SEQUENCE(3)", A2="SEQUENCE(1,3)", D9="SEQUENCE(1048570)").recalculate()[
        "Data"
    ]
    assert [sheet["B1"], sheet["A2"]].count(SPILL) == 1
    assert sheet["D9"] == SPILL


def test_an_array_that_reads_its_own_cells_is_a_circle(load_dynamic):
    results = load_dynamic({}, A1="SEQUENCE(3)+A3").recalculate()
    assert "circular" in results.problems[0].message


def test_indirect_waits_for_its_cell_and_follows_changes(load):
    cells = {
        "A1": '=INDIRECT("Z"&B1)+1',
        "B1": 1,
        "Y1": 5,
        "Z1": "=Y1*2",
        "Z2": '=INDIRECT("Y1")',
        "Z3": "=A1",
    }
    book = load(cells)
    changes = [{}, {"Y1": 6}, {"B1": 2}, {"B1": 3}, {}]
    assert [book.recalculate(change)["Sheet1"]["A1"] for change in changes] == [11, 13, 6, REF, 11]


def test_what_only_looks_like_a_circle_is_computed(load):
    cells = {"A1": "=ROW(A1)+COLUMNS(A1:C1)", "B1": 1, "B2": "=OFFSET(B2,-B1,0)+1"}
    cells |= {"C1": "=CHOOSE(B1,5,C2)", "C2": "=CHOOSE(B1,C1+1,7)"} | filled(
        "=OFFSET(D2,-$B$1,0)+1", "D", 2, 9
    )
    results = load(cells).recalculate()
    assert results.problems == []
    assert [results["Sheet1"][at] for at in ("A1", "B2", "C1", "C2", "D9")] == [4, 2, 5, 6, 8]


def test_a_criterion_makes_a_circle_only_of_the_cells_that_it_selects(load):
    cells = books.down("A", [3, 2, 2, 1]) | filled("=SUMIF(A:A,A1-1,B:B)+1", "B", 1, 4)
    book = load(cells | filled("=MAXIFS(D$1:D$4,A$1:A$4,E$1)", "C", 1, 1) | {"D1": "=C1", "D4": 7, "E1": 1})
    results = book.recalculate()
    assert results.problems == []
    assert results["Sheet1"]["B1:B4"].ravel().tolist() == [5, 2, 2, 1] and results["Sheet1"]["D1"] == 7
    assert "circular" in book.recalculate({"E1": 3}).problems[0].message


def test_only_the_cells_with_a_refused_format_are_lost(load):
    results = load(books.down("A", ["0.0", "00,00", "0%"]) | filled("=TEXT(2,A1)", "B", 1, 3)).recalculate()
    assert results["Sheet1"]["B1:B3"].ravel().tolist() == ["2.0", NAME, "200%"]
    assert [problem.cells for problem in results.problems] == ["Sheet1!B2"]


@pytest.mark.parametrize(
    ("formula", "limit"),
    [
        ("Endless(1)", "1,024 levels"),
        ("Forking(60)", "300 times"),
        ("SEQUENCE(1000000,10000)", "33,554,432"),
        ("MAKEARRAY(1000000,10000,LAMBDA(r,c,1))", "33,554,432"),
        ("HYPGEOMDIST(1,2,3,1E+15)", "10,000,000,000"),
        ("EXPAND(1,1000000,10000)", "33,554,432"),
        ("SEQUENCE(1000000)*SEQUENCE(1,10000)", "33,554,432"),
    ],
)
def test_a_runaway_formula_is_refused_at_its_limit(load_dynamic, monkeypatch, formula, limit):
    monkeypatch.setattr(limits, "RECURSIVE_CALLS", 300 if "times" in limit else limits.RECURSIVE_CALLS)
    results = load_dynamic({"A1": "=1+1"}, B1=formula).recalculate()
    assert limit in results.problems[0].message
    assert (results["Data"]["A1"], results["Data"]["B1"]) == (2, NAME)


def test_a_group_that_reads_an_array_stays_on_the_device(
    load_dynamic, float64_device, small_groups_on_device
):
    cells = {"A1": 9} | filled("=LAMBDA(x,x*2)(B1)", "C", 1, 12)
    book = load_dynamic(cells, float64_device, B1="SEQUENCE(A1)")
    for count in (9, 11):
        results = book.recalculate({"A1": count})
        assert results["Data"]["C1:C12"].sum() == count * (count + 1)
        assert [group.place for group in results._groups if "C1" in group.cells] == ["device"]
