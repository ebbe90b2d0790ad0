"""Order, cascades, changes, marks, and what runs where."""

import dataclasses
import random
import re

import numpy as np
import pytest

import anycl
from anycl.sheet import CellError, evaluate
from anycl.sheet.addresses import column_name
from anycl.sheet.engine import calculator, cascades
from tests.sheet import books
from tests.sheet.books import down, filled

NAME, REF = CellError("#NAME?"), CellError("#REF!")


def column(results, letter, first, last):
    return results["Sheet1"][f"{letter}{first}:{letter}{last}"][:, 0].tolist()


def across(formula, row, count):
    """`formula` of the column's own letter and the one before, from B on."""
    return {
        f"{column_name(c)}{row}": formula(column_name(c), column_name(c - 1)) for c in range(1, count + 1)
    }


def tangled_workbook(seed):
    """Runs of random formulas that read above, or to the left in their own row, in all shapes of range."""
    rng, letters, cells = random.Random(seed), "ABCDEF", {}
    for letter in letters:
        cells |= down(letter, [rng.randint(1, 9) for _ in range(60)])
    for place, letter in enumerate(letters[1:], 1):
        row = 5
        while row < 60:
            last = min(row + rng.choice([0, 0, 3, 12, 30]), 60)
            one, other, left = rng.choice(letters), rng.choice(letters), rng.choice(letters[:place])
            forms = [
                f"{one}{row - 1}/2+{left}{row}",
                f"AVERAGE({one}$1:{one}{row - 1})+1",
                f"MAX(A{row - 4}:F{row - 1})/3",
                f"SUM($A{row}:{left}{row})/4",
                f"IF($A{row}>4,{one}{row - 2},{other}$2)",
                f"SUMIF($A$1:$A{row - 1},$A{row},{one}$1:{one}{row - 1})/9+1",
                f'COUNTIF({one}$1:{one}{row - 1},">3.14")+1',
                f"INDEX({one}$1:{one}{row - 1},MIN($A{row},4))",
                f"MEDIAN({one}{row - 3}:{one}{row - 1})",
                f"$A{row}*2",
            ]
            cells |= filled("=" + rng.choice(forms), letter, row, last)
            row = last + rng.choice([1, 1, 2])
    return cells


def transposed(cells):
    def flip(match):
        return f"{match[3]}{column_name(int(match[4]) - 1)}{match[1]}{ord(match[2]) - 64}"

    def moved(text):
        return re.sub(r"(\$?)\b([A-F])(\$?)(\d+)", flip, text)

    return {
        moved(address): moved(value) if isinstance(value, str) else value for address, value in cells.items()
    }


def test_tangled_runs_agree_with_libreoffice(tmp_path):
    sheets = {f"Down{seed}": tangled_workbook(seed) for seed in range(8)}
    sheets |= {f"Across{seed}": transposed(tangled_workbook(seed)) for seed in range(8)}
    paths = [books.save(tmp_path / "first.xlsx", {}, **sheets)]
    for cells in sheets.values():
        cells["A1"] = cells["A2"] = cells["B1"] = 4.5
    paths.append(books.save(tmp_path / "changed.xlsx", {}, **sheets))
    changes = {f"{title}!{address}": 4.5 for title in sheets for address in ("A1", "A2", "B1")}
    book = anycl.sheet.load(paths[0], device="numpy")
    first, changed = map(books.saved_values, books.libreoffice(tmp_path, *paths))
    for given, expected in (({}, first), (changes, changed), ({}, first)):
        results = book.recalculate(given)
        for title in sheets:
            wrong = [
                at for at, value in expected[title].items() if not books.agree(results[title][at], value)
            ]
            assert not wrong, (title, sheets[title][wrong[0]])


@pytest.fixture
def never_cell_by_cell(monkeypatch):
    """Cascades must be compiled, and ordered without a graph of their cells."""
    monkeypatch.setattr(cascades, "compute_cells", None)
    monkeypatch.setattr(cascades.Run, "split", None)


def test_a_balance_across_columns(load, never_cell_by_cell):
    payments = list(range(300))
    cells = {"D1": 1000, **down("A", payments, 2)}
    for letter, formula in {"B": "=D1", "C": "=ROUND(B2*$F$1,2)", "D": "=B2+C2-A2"}.items():
        cells |= filled(formula, letter, 2, 301)
    book = load(cells)
    for rate in (0.0, 1 / 64):
        balances = [1000.0]
        for payment in payments:
            interest = np.sign(balances[-1]) * np.floor(abs(balances[-1]) * rate * 100 + 0.5 + 1e-7) / 100
            balances.append(balances[-1] + interest - payment)
        np.testing.assert_allclose(column(book.recalculate({"F1": rate}), "D", 1, 301), balances, rtol=1e-12)


def test_cascades_upward_sideways_and_through_ranges(load, never_cell_by_cell):
    keys = [row % 7 for row in range(40)]
    cells = down("A", keys, 2) | filled("=B3+1", "B", 2, 41) | filled("=MAX(C$1:C1)+1", "C", 2, 41)
    cells |= filled("=IF(COUNTIF(A$1:A1,A2),VLOOKUP(A2,A$1:D1,4,0),MAX(D$1:D1)+1)", "D", 2, 41)
    cells |= filled('=E1&"x"', "E", 2, 41) | filled("=N(INDEX(F:F,ROW()-1))+2", "F", 2, 41)
    cells |= filled("=COUNT(G3:G$42)", "G", 2, 41) | across(lambda own, before: f"={before}50*2+1", 50, 30)
    results = load(cells).recalculate()
    assert column(results, "B", 2, 41) == list(range(40, 0, -1))
    assert column(results, "C", 2, 41) == list(range(1, 41))
    assert column(results, "D", 2, 41) == [key + 1 for key in keys]
    assert [results["Sheet1"][at] for at in ("E41", "F41", "G2", "AE50")] == ["x" * 40, 80, 39, 2**30 - 1]


def test_a_cascade_between_sheets_at_different_rows(load):
    results = load(
        filled("=Other!A10+1", "A", 1, 20), Other=filled("=Sheet1!A1*2", "A", 11, 30)
    ).recalculate()
    assert results["Sheet1"]["A20"] == 2**20 - 1


def test_runs_with_gaps_are_one_group(load):
    cells = down("A", range(100))
    for row in range(1, 101):
        cells[f"B{row}"] = f"=SUM(A$1:A{row})" if row % 2 else f"=B{row - 1}*2"
    results = load(cells).recalculate()
    assert [group.count for group in results._groups] == [50, 50]
    assert column(results, "B", 99, 100) == [sum(range(99)), 2 * sum(range(99))]


def test_a_range_is_not_remembered_from_before_its_cells_were_computed(load):
    cells = down("A", [f"=SUM(A{row - 9}:A{row - 1})" if row % 10 == 0 else 1 for row in range(1, 101)])
    assert load(cells | {"B1": "=SUM(A1:A99)"}).recalculate()["Sheet1"]["B1"] == 90 + 81


def test_a_change_reaches_only_what_depends_on_it_and_does_not_last(load):
    book = load(
        {"A1": 1, "A2": 2, "B1": "=A1*10", "B2": "=A2+1", "C1": "=SUM(B1:B2,Z:Z)"},
        names={"Rate": "Sheet1!$A$1"},
    )
    first, second = book.recalculate(), book.recalculate({"rate": 5})
    assert [group.cells for group in second._groups] == ["Sheet1!B1", "Sheet1!C1"]
    assert book.recalculate({"Sheet1!Z900": 100, "'sheet1'!$a$2": None})["Sheet1"]["C1"] == 111
    assert book.recalculate({"A1": "x"})["Sheet1"]["C1"] == CellError("#VALUE!")
    assert [results["Sheet1"]["C1"] for results in (first, second, book.recalculate())] == [13, 53, 13]
    assert list(first) == ["Sheet1"] and "Other" not in first


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"Sheet1!B1": 1}, "holds a formula"),
        ({"Nope!A1": 1}, "no sheet 'Nope'"),
        ({"A1": 1}, "several sheets"),
        ({"Sheet1!A1:A2": 1}, "neither a cell"),
        ({"Sheet1!A0": 1}, "neither a cell"),
        ({"Sheet1!A1": [1]}, "cannot hold a list"),
        ({f"Sheet1!{column_name(c)}1000000": 1 for c in range(200)}, "limit"),
    ],
)
def test_a_bad_change_is_named_and_changes_nothing(load, changes, message):
    book = load({"A1": 1, "B1": "=A1+1"}, Other={})
    with pytest.raises(anycl.InputError, match=message):
        book.recalculate({"Sheet1!A1": 7} | changes)
    assert book.recalculate()["Sheet1"]["B1"] == 2


def test_texts_of_earlier_calculations_are_dropped(load):
    book = load(filled('=$B$1&"-"&ROW()', "A", 1, 500) | {"C1": '=UPPER("kept")'})
    earlier = [book.recalculate({"B1": f"run {number}"}) for number in range(30)]
    assert len(book._calculator.texts.strings) < 4000
    for number, results in enumerate(earlier):
        assert (results["Sheet1"]["A7"], results["Sheet1"]["C1"]) == (f"run {number}-7", "KEPT")


def test_only_what_depends_on_an_unsupported_function_is_marked(load, caplog):
    cells = down("A", range(1, 21)) | {"A10": '=WEBSERVICE("x")', "E1": "=ISERROR(B10)"}
    cells |= filled("=IFERROR(A1*2,0)", "B", 1, 20) | filled("=COUNT(A$1:A1)", "C", 1, 20)
    cells |= filled("=IFERROR(D1+A2,0)", "D", 2, 20)
    results = load(cells).recalculate()
    assert list(map(str, results.problems)) == ["Sheet1!A10: the function WEBSERVICE is not supported"]
    assert column(results, "B", 9, 11) == [18, NAME, 22]
    assert column(results, "C", 9, 11) == [9, NAME, NAME]
    assert column(results, "D", 9, 20) == [44] + [NAME] * 11
    assert results["Sheet1"]["E1"] == NAME
    assert "Sheet1!A10" in caplog.text


def test_a_circular_reference_is_named(load):
    cells = {"A1": "=B1+1", "B1": "=A1", "C1": "=IFERROR(A1,0)", "D1": "=SUM(D:D)", "E1": "=ROWS(E:E)"}
    cells |= filled("=F1+G2", "F", 2, 30) | {"G20": "=F22"}
    results = load(cells).recalculate()
    assert sorted(problem.cells for problem in results.problems) == [
        "Sheet1!A1, Sheet1!B1",
        "Sheet1!D1",
        "Sheet1!F20, Sheet1!G20, Sheet1!F21, Sheet1!F22",
    ]
    assert [results["Sheet1"][at] for at in ("A1", "C1", "E1", "F19", "F20", "F30")] == [
        REF,
        REF,
        1048576,
        0,
        REF,
        REF,
    ]


def test_a_problem_that_an_input_caused_goes_with_it(load):
    book = load({"A1": "1.5", "B1": '=VALUE(A1)&""', "C1": "=IFERROR(B1,0)"})
    assert book.recalculate({"A1": "1,5"})["Sheet1"]["C1"] == NAME
    results = book.recalculate()
    assert (results["Sheet1"]["C1"], results.problems) == ("1.5", [])


@pytest.mark.parametrize(
    "formula",
    [
        "=SUM(A$1:A1)",
        "=VLOOKUP(A1,$A:$B,2,0)",
        "=SUMIF($A:$A,A1,$B:$B)",
        "=COUNTIF(A$1:A1,A1)",
        "=STDEV(A1:A999)",
        "=RANK(A1,$A:$A)",
    ],
)
def test_long_ranges_are_not_computed_cell_by_cell_or_pair_by_pair(formula, monkeypatch):
    def afford(frame, cells, *, blockwise=False):
        assert blockwise and frame.count == 5000

    monkeypatch.setattr(anycl.sheet.compute.frame.Frame, "afford", afford)
    values = np.random.default_rng(0).integers(0, 900, (2, 5000))
    assert isinstance(evaluate(formula, dict(zip("AB", values, strict=True)), device="numpy")[0], float)


def test_numeric_groups_stay_on_the_device(load, float64_device):
    count = calculator.SMALLEST_ON_DEVICE
    cells = {"A1": "Amount", "F1": 0.5} | down("A", range(count), 2)
    cells |= filled("=ROUND(A2*(1+$F$1),0)", "B", 2, count + 1) | filled(
        '=IF(B2>9,1/(B2-30),"")', "C", 2, count + 1
    )
    book = load(cells, device=float64_device)
    assert book.recalculate()["Sheet1"]["C22"] == CellError("#DIV/0!")
    before, results, after = float64_device.stats(), book.recalculate({"F1": 1}), float64_device.stats()
    assert (after.builds, after.host_steps, after.launches) == (
        before.builds,
        before.host_steps,
        before.launches + 2,
    )
    assert column(results, "C", 6, 7) == ["", -0.05]
    assert f"on {float64_device.name}" in results.explain()
    # Inputs of new kinds need another program, or the host.
    assert column(book.recalculate({"A2": "x", "A3": True}), "B", 2, 3) == [CellError("#VALUE!"), 2]
    results = book.recalculate({"A2": "12"})
    assert (results["Sheet1"]["B2"], [group.place for group in results._groups]) == (18, ["host", "device"])
    assert [group.place for group in book.recalculate()._groups] == ["device", "device"]


def test_a_device_without_float64_is_not_used_and_says_so(load, real_device, small_groups_on_device, caplog):
    device = real_device.simulating(dataclasses.replace(real_device.capabilities, fp64=False))
    results = load(down("A", [0.1] * 9) | filled("=A1*3", "B", 1, 9), device=device).recalculate()
    assert results["Sheet1"]["B9"] == 0.1 * 3
    assert "no float64" in results.explain() and "no float64" in caplog.text
