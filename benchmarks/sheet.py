"""Recalculating a workbook, against headless LibreOffice and formualizer.

    python benchmarks/sheet.py [--device cpu] [--rows 100000] [--only growth|peers|shapes|spills]

Exits with 1 if a target is missed. formualizer is measured where it is installed. Linux only.
"""

import argparse
import io
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from html import escape
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import openpyxl
import xlsxwriter

import anycl
import anycl.sheet

ROUNDS = 3
# Columns D to M, beside the numbers in A to C. {r} is the row, and {w} the row nine below it.
FORMULAS = [
    "A{r}*B{r}",
    "D{r}*(1+Inputs!$B$1)",
    "IF(E{r}>2500,E{r}*0.9,E{r})",
    "ROUND(F{r}/C{r},2)",
    "SQRT(E{r})+LN(A{r})",
    "AVERAGE(E{r}:E{w})",
    "VLOOKUP(E{r},Inputs!$D$1:$E$50,2,TRUE)",
    "PMT(Inputs!$B$1/12,C{r},-D{r})",
    "NORMSDIST((H{r}-50)/20)",
    "SUM(F{r}:L{r})",
]
# Formulas that are quadratic if each cell is computed by itself. {n} is the last row, {a} the row above.
SHAPES = {
    "growing sum": ["SUM(A$1:A{r})"],
    "exact look-up": ["VLOOKUP(A{r},$A$1:$B${n},2,FALSE)"],
    "SUMIF by key": ["SUMIF($C$1:$C${n},C{r},$B$1:$B${n})"],
    "running count by key": ["COUNTIF(C$1:C{r},C{r})"],
    "cascade across 3 columns": ["N(F{a})", "ROUND(D{r}*0.0001,2)", "MAX(D{r}+E{r}+A{r}-B{r},0)"],
}
# Dynamic arrays over the numbers in A and the names in B. {n} is the last row.
SPILLS = [
    "FILTER(A1:B{n},A1:A{n}>0.5)",
    "SORT(A1:B{n})",
    "SORT(A1:B{n},2)",
    "UNIQUE(A1:A{n})",
    "UNIQUE(B1:B{n})",
]
FORMUALIZER = """
import csv, sys, formualizer
book = formualizer.load_workbook(sys.argv[1])
book.evaluate_all()
values = book.sheet("Data").get_values(formualizer.RangeAddress("Data", 1, 1, int(sys.argv[3]), 13))
with open(sys.argv[2], "w", newline="") as file:
    csv.writer(file).writerows(values)
"""
missed: list[str] = []


def write_workbook(path: Path, rows: int, formulas: list[str]) -> Path:
    """As openpyxl writes it, with each formula in full and no values, but in a tenth of the time."""
    book = openpyxl.Workbook()
    book.active.title = "Data"
    inputs = book.create_sheet("Inputs")
    for row in range(50):
        inputs.append([None, 0.05 if row == 0 else None, None, row * 200, row / 100])
    book.save(skeleton := io.BytesIO())
    rng = np.random.default_rng(0)
    numbers = np.column_stack([rng.uniform(1, 100, (rows, 2)), rng.integers(1, 361, rows)]).tolist()
    cells = [f'<c r="{"ABC"[place]}{{r}}" t="n"><v>{{{place}:.15g}}</v></c>' for place in range(3)]
    for place, formula in enumerate(formulas):
        cells.append(f'<c r="{chr(68 + place)}{{r}}"><f>{escape(formula)}</f><v></v></c>')
    line = '<row r="{r}">' + "".join(cells) + "</row>"
    with (
        zipfile.ZipFile(skeleton) as old,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new,
    ):
        for name in old.namelist():
            with new.open(name, "w") as part:
                if name != "xl/worksheets/sheet1.xml":
                    part.write(old.read(name))
                    continue
                part.write(
                    b'<worksheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"><sheetData>'
                )
                for row, values in enumerate(numbers, 1):
                    text = line.replace("N(F{a})", "0") if row == 1 else line
                    part.write(text.format(*values, r=row, w=row + 9, a=row - 1, n=rows).encode())
                part.write(b"</sheetData></worksheet>")
    return path


def process(*command: object, **environment: str) -> tuple[float, float]:
    """The seconds, and the peak memory in MB."""
    start = time.perf_counter()
    child = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, env=os.environ | environment)
    _, child.returncode, usage = os.wait4(child.pid, 0)
    if child.returncode:
        sys.exit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1000


def calc(book: Path, output: Path, device: str | None, **environment: str) -> tuple[float, float]:
    choice = ["--device", device] if device else []
    return process(sys.executable, "-m", "anycl", "calc", book, "-o", output, *choice, **environment)


def libreoffice(book: Path, suffix: str) -> float:
    profile = f"-env:UserInstallation={(book.parent / 'profile').as_uri()}"
    return process(
        "soffice", profile, "--headless", "--convert-to", suffix, "--outdir", book.parent / "peer", book
    )[0]


def check(ours: Path, theirs: Path) -> None:
    np.testing.assert_allclose(
        *(np.loadtxt(path, delimiter=",") for path in (ours, theirs)), rtol=1e-9, atol=1e-12
    )


def target(description: str, met: bool) -> None:
    print(f"{'met' if met else 'MISSED'}: {description}")
    if not met:
        missed.append(description)


def against_peers(folder: Path, rows: int, device: str | None) -> None:
    book = write_workbook(folder / "book.xlsx", rows, FORMULAS)
    libreoffice(write_workbook(folder / "small.xlsx", 10, FORMULAS), "csv")  # makes its profile

    def cold(suffix: str) -> float:
        empty = tempfile.mkdtemp(dir=folder)
        return calc(book, folder / f"ours.{suffix}", device, ANYCL_CACHE_DIR=empty, POCL_CACHE_DIR=empty)[0]

    contenders = {}
    for suffix in ("csv", "xlsx"):
        contenders["LibreOffice", suffix] = lambda suffix=suffix: libreoffice(book, suffix)
        contenders["anycl", suffix] = lambda suffix=suffix: calc(book, folder / f"ours.{suffix}", device)[0]
    if find_spec("formualizer"):
        command = (sys.executable, "-c", FORMUALIZER, book, folder / "formualizer.csv", rows)
        contenders["formualizer", "csv"] = lambda: process(*command)[0]
    calc(book, folder / "ours.csv", device)
    # They take turns, so that a drift in the machine's speed falls on all alike.
    rounds = [[contender() for contender in contenders.values()] for _ in range(ROUNDS)]
    seconds = dict(zip(contenders, np.median(rounds, axis=0), strict=True))
    seconds |= {("anycl with empty caches, once", suffix): cold(suffix) for suffix in ("csv", "xlsx")}
    check(folder / "ours.csv", folder / "peer" / "book.csv")
    if ("formualizer", "csv") in seconds:
        try:
            check(folder / "formualizer.csv", folder / "peer" / "book.csv")
        except (AssertionError, ValueError):
            print("formualizer's values differ from LibreOffice's")
    print(f"\n| {rows:,} rows, file to file | Seconds | Of LibreOffice's |\n|---|---|---|")
    for (name, suffix), taken in seconds.items():
        print(f"| {name}, to {suffix} | {taken:.2f} | {taken / seconds['LibreOffice', suffix]:.2f} |")

    workbook = anycl.sheet.load(book, device=device)
    workbook.recalculate()
    before, times = workbook.device.stats(), []
    for rate in (0.01, 0.02, 0.03, 0.04, 0.06):
        start = time.perf_counter()
        results = workbook.recalculate({"Inputs!B1": rate})
        times.append(time.perf_counter() - start)
    after, again = workbook.device.stats(), statistics.median(times)
    expected = anycl.sheet.load(book, device="numpy").recalculate({"Inputs!B1": rate})
    np.testing.assert_allclose(
        *(one["Data"][f"A1:M{rows}"] for one in (results, expected)), rtol=1e-9, atol=1e-12
    )
    quickest = min(seconds["LibreOffice", suffix] for suffix in ("csv", "xlsx"))
    print(f"| anycl, again after a changed input | {again:.3f} | {again / quickest:.4f} |\n")
    for suffix in ("csv", "xlsx"):
        target(
            f"to {suffix}, faster than LibreOffice", seconds["anycl", suffix] < seconds["LibreOffice", suffix]
        )
    target("a changed input takes at most a twentieth of LibreOffice's time", again <= quickest / 20)
    target(
        "it needs no host step and no build",
        (after.host_steps, after.builds) == (before.host_steps, before.builds),
    )


def growth(folder: Path, rows: int, device: str | None) -> None:
    print("\n| Rows, to xlsx | Seconds | Peak MB |\n|---|---|---|")
    costs = []
    for count, runs in ((rows, 2), (10 * rows, 1)):  # the first run also fills the caches
        book = write_workbook(folder / "growth.xlsx", count, FORMULAS)
        costs.append(np.min([calc(book, folder / "out.xlsx", device) for _ in range(runs)], axis=0))
        print(f"| {count:,} | {costs[-1][0]:.2f} | {costs[-1][1]:.0f} |")
    slower, larger = costs[1] / costs[0]
    print()
    target(f"ten times the rows take at most 12 times the time ({slower:.1f})", slower <= 12)
    target(f"and at most 12 times the memory ({larger:.1f})", larger <= 12)


def shapes(folder: Path, rows: int, device: str | None) -> None:
    print(f"\n| Recalculating, ms | {rows // 10:,} rows | {rows:,} rows |\n|---|---|---|")
    for name, formulas in SHAPES.items():
        figures = []
        for count in (rows // 10, rows):
            workbook = anycl.sheet.load(write_workbook(folder / "shape.xlsx", count, formulas), device=device)
            times = []
            for value in range(4):
                start = time.perf_counter()
                workbook.recalculate({"Data!A1": value, "Data!C1": value})
                times.append(time.perf_counter() - start)
            figures.append(f"{1000 * statistics.median(times[1:]):.1f}")
        print(f"| {name} | {' | '.join(figures)} |")


def spills(folder: Path, rows: int, device: str | None) -> None:
    counts, path, workbooks = (rows // 10, rows), folder / "spills.xlsx", []
    for count in counts:
        rng = np.random.default_rng(0)
        with xlsxwriter.Workbook(path) as book:
            sheet = book.add_worksheet("Data")
            sheet.write_column("A1", rng.random(count).tolist())
            sheet.write_column("B1", [f"name {number}" for number in rng.integers(0, count // 10, count)])
            # Each formula reads a cell of its own, through which it alone is computed again.
            for place, formula in enumerate(SPILLS):
                text = f"=IF(Switches!A{place + 1}>=0,{formula.format(n=count)})"
                sheet.write_dynamic_array_formula(0, 3 + 2 * place, 0, 3 + 2 * place, text)
            book.add_worksheet("Switches")
        workbooks.append(anycl.sheet.load(path, device=device))
    print(f"\n| Recalculating, ms | {counts[0]:,} rows | {counts[1]:,} rows | Ratio |\n|---|---|---|---|")
    ratios = []
    for place, formula in enumerate(SPILLS):
        times = np.zeros((10, 2))
        for value, size in np.ndindex(times.shape):
            start = time.perf_counter()
            results = workbooks[size].recalculate({f"Switches!A{place + 1}": value})
            times[value, size] = time.perf_counter() - start
            assert not results.problems
        small, large = 1000 * np.median(times[1:], axis=0)
        ratios.append(large / small)
        print(f"| {formula.format(n='n')} | {small:.1f} | {large:.1f} | {ratios[-1]:.1f} |")
    print()
    target("ten times the rows of a dynamic array take at most 15 times the time", max(ratios) <= 15)


def main() -> int:
    # Growth comes first, as a child's peak memory is never less than this process's own.
    parts = {"growth": growth, "peers": against_peers, "shapes": shapes, "spills": spills}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device")
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args()
    if options.only in (None, "peers") and not shutil.which("soffice"):
        sys.exit("LibreOffice is not installed")
    print(f"Device: {anycl.get_device(options.device).name}")
    with tempfile.TemporaryDirectory() as folder:
        for name in [options.only] if options.only else parts:
            parts[name](Path(folder), options.rows, options.device)
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
