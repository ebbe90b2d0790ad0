"""Every function against LibreOffice, and every way of computing it against the others.

ANYCL_TEST_ALL_FORMULAS=1 runs all the formulas on OpenCL, in place of a sample. That takes many minutes.
"""

import os
import re
from pathlib import Path

import numpy as np
import pytest

import anycl.sheet
from anycl.graph.node import in_order
from anycl.sheet import CellError
from anycl.sheet.addresses import column_number
from anycl.sheet.engine import calculator, cascades, host, offload
from anycl.sheet.functions import FUNCTIONS
from tests.sheet import books, cases, test_dynamic, test_families, test_semantics
from tests.sheet.formulas import FORMULAS

COLUMNS = books.formula_columns(FORMULAS)
ROWS = range(cases.FIRST, cases.LAST + 1)

# Where both give an error but not the same one: Excel's, then LibreOffice's.
OTHER_ERRORS = [
    ("#NUM!", "#VALUE!", "."),  # LibreOffice saves its own "invalid argument" as #VALUE!
    ("#DIV/0!", "#NUM!", r"^=(COT|CSC|COTH|NPV|POWER)\(|\^"),
    ("#DIV/0!", "#VALUE!", r"^=(QUOTIENT|LOG|CORREL|PEARSON|RSQ|COVAR[A-Z.]*|SLOPE|INTERCEPT|STEYX)\("),
    ("#NUM!", "#DIV/0!", r"^=(DEVSQ|STANDARDIZE)\("),
    ("#NUM!", "#N/A", r"^=(RATE|IRR)\("),
    ("#REF!", "#VALUE!", r"^=(VLOOKUP|HLOOKUP|INDEX)\("),
    ("#N/A", "#VALUE!", r"^=(MODE|VLOOKUP|HLOOKUP)"),  # Excel looks up before it checks the column's number
    ("#DIV/0!", "#N/A", r"^=SUM\(O"),  # of two errors in a range, Excel gives the first
]
SAMPLE = [
    "=A2/B2",
    "=A2^(E2+0.5*R2+3)",
    "=ROUND(A2,E2)",
    "=IF(J2,A2,B2)",
    "=SUM(J$2:J2)",
    "=MAX(J2:J30)",
    "=VLOOKUP(K2+3,$K:$L,2,0)",
    "=MATCH(C2,$M$2:$M$81)",
    "=PMT(L2,K2,D2,C2,R2)",
    "=SUMIF($K$2:$K$81,K2,$J$2:$J$81)",
]


def write(path, formulas):
    cells = cases.data()
    for column, formula in COLUMNS.items():
        if formula in formulas:
            cells |= books.filled(formula, column, cases.FIRST, cases.LAST)
    return books.save(path, cells, names=cases.NAMES, **{cases.TITLE: cases.OTHER_SHEET})


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write(tmp_path_factory.mktemp("functions") / "all.xlsx", set(FORMULAS))


@pytest.fixture(scope="module")
def on_host(path):
    results = anycl.sheet.load(path, device="numpy").recalculate()
    assert results.problems == []
    return results["Sheet1"]


def differences(ours, theirs, formulas=FORMULAS, allowed=lambda formula, one, other: False):
    """The first row that differs, for each formula."""
    found = {}
    for column, formula in COLUMNS.items():
        for row in ROWS if formula in formulas else ():
            one, other = ours[f"{column}{row}"], theirs(f"{column}{row}")
            if not books.agree(one, other) and not allowed(formula, one, other):
                found.setdefault(formula, f"row {row}: {one!r}, not {other!r}")
    return "\n".join(f"{formula} {where}" for formula, where in found.items())


def test_the_cases_call_every_function():
    public = {name for name in FUNCTIONS if name[0].isupper()}
    formulas = [*FORMULAS, *test_families.FORMULAS, *test_dynamic.CASES, *test_semantics.CASES]
    called = {name for formula in formulas for name in re.findall(r"([A-Z][A-Z0-9.]*)\(", formula)}
    assert not public - called
    assert len(public) >= 120


def test_the_manual_lists_every_function():
    manual = (Path(__file__).parents[2] / "docs" / "sheets.md").read_text(encoding="utf-8")
    table = manual.partition("| Kind | Functions |")[2].partition("\n\n")[0]
    listed = set(re.findall(r"\b[A-Z][A-Z0-9.]*\b(?![a-z])", table))
    assert listed == {name for name in FUNCTIONS if name[0].isupper()} - {"ANCHORARRAY", "SINGLE"} | {
        "LET",
        "LAMBDA",
    }


def test_all_agree_with_libreoffice(path, on_host, tmp_path):
    def allowed(formula, ours, theirs):
        if isinstance(ours, CellError):
            pair = (str(ours), str(theirs))
            return any(
                pair == (one, other) and re.search(where, formula) for one, other, where in OTHER_ERRORS
            )
        # To LibreOffice a logical value is a number with a format, which spreads to other results.
        return {type(ours), type(theirs)} in ({bool, int}, {float, bool}) and ours == theirs

    (saved,) = books.libreoffice(tmp_path, path)
    theirs = books.saved_values(saved)["Sheet1"]
    assert not differences(on_host, lambda address: theirs.get(address, ""), allowed=allowed)

    # The same formulas as LibreOffice spells them, with its shared strings and its defined names.
    again = anycl.sheet.load(saved, device="numpy").recalculate()
    assert again.problems == []
    assert not differences(again["Sheet1"], on_host.__getitem__)


@pytest.mark.slow
def test_cell_by_cell_agrees_with_whole_groups(path, on_host, monkeypatch):
    def one_by_one(book, run, positions, *, tainted):
        host.compute_cells(book, run, positions[1::2], tainted=tainted)  # cells with gaps between them
        for position in positions[::2]:
            host.compute_cells(book, run, np.array([position]), tainted=tainted)

    monkeypatch.setattr(calculator, "compute_cells", one_by_one)
    results = anycl.sheet.load(path, device="numpy").recalculate()
    assert not differences(results["Sheet1"], on_host.__getitem__)


@pytest.mark.parametrize("live", ["ABCDEFGHIJKLMNOPQR", "ACFGIJL"])
def test_cascades_agree_with_whole_groups(path, on_host, monkeypatch, live):
    def touches(index, area):
        return area.sheet == 0 and any(area.left <= column_number(letter) <= area.right for letter in live)

    def as_cascade(book, run, positions, *, tainted):
        cascades.compute_cascade(book, [run], cascades.Order(np.arange(len(positions)), []), tainted=tainted)

    book = anycl.sheet.load(path, device="numpy")
    monkeypatch.setattr(calculator, "compute_cells", as_cascade)
    monkeypatch.setattr(cascades.RunIndex, "touches", touches)
    assert not differences(book.recalculate()["Sheet1"], on_host.__getitem__)


def with_and_without_device(path, formulas, device):
    """The differences, and where each group ran."""
    # Text that spells a number would send all that reads columns A and B to the host.
    changes = {f"Sheet1!{address}": 12 for address, value in cases.data().items() if value == "12"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(calculator.Calculator, "uses_device", lambda self: False)
        book = anycl.sheet.load(path, device=device)
        expected = book.recalculate(changes)["Sheet1"]
        patch.setattr(calculator.Calculator, "uses_device", lambda self: True)
        patch.setattr(calculator, "SMALLEST_ON_DEVICE", 8)
        for step in book._calculator._schedule.steps:
            step.stale = True
        results = book.recalculate(changes)
    return differences(results["Sheet1"], expected.__getitem__, formulas), [g.place for g in results._groups]


@pytest.mark.slow
def test_traced_plans_agree_with_the_host(path, monkeypatch):
    add_together, dtypes = offload.PlanCache.add_together, set()

    def noting_dtypes(plans, traces):
        dtypes.update(node.dtype.name for trace in traces for node in in_order(trace.outputs))
        return add_together(plans, traces)

    monkeypatch.setattr(offload.PlanCache, "add_together", noting_dtypes)
    found, places = with_and_without_device(path, FORMULAS, "numpy")
    assert not found
    assert dtypes == {"float64", "int64", "bool"}
    assert places.count("device") > len(FORMULAS) * 0.7


def test_opencl_agrees_with_the_host(opencl_device, tmp_path):
    if not opencl_device.capabilities.fp64:
        pytest.skip("the device has no float64")
    formulas = FORMULAS if os.environ.get("ANYCL_TEST_ALL_FORMULAS") else SAMPLE
    found, places = with_and_without_device(
        write(tmp_path / "sample.xlsx", formulas), formulas, opencl_device
    )
    print(f"{places.count('device')} of {len(formulas)} formulas ran on {opencl_device.name}")
    assert not found
    assert formulas is FORMULAS or places == ["device"] * len(SAMPLE)
