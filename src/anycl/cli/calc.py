"""`anycl calc`: recalculates a workbook."""

import json
import math
import re
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, TextIO

import typer

from anycl.cli.options import DeviceOption, JsonOption
from anycl.cli.paths import input_path, output_path
from anycl.cli.saving import check_destination
from anycl.errors import Error, InputError
from anycl.execution.saving import whole_file

_MOST_LISTED = 50
_GROUPED_DIGITS = re.compile(r"[-+]?\d+(?:[,.'\s]\d+)+\s*%?")
_ONE_COMMA = re.compile(r"[^,.]*,[^,.]*")
_ASSIGNMENT = re.compile(r"((?:'(?:[^']|'')*')?[^=]*)=(.*)", re.DOTALL)


def command(
    book: Annotated[
        Path,
        typer.Argument(metavar="BOOK", help="An .xlsx workbook. It is never changed.", callback=input_path),
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="The workbook as .xlsx, or one sheet as .csv.",
            callback=output_path,
        ),
    ] = None,
    check: Annotated[
        bool,
        typer.Option("--check", help="Compare each result with the value that the file has saved for it."),
    ] = False,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="CELL=VALUE",
            help="A new input, such as Sheet1!B2=0.05 or Rate=5%. A value in double quotes is text.",
        ),
    ] = None,
    sheet: Annotated[
        str | None,
        typer.Option("--sheet", metavar="NAME", help="The sheet for a .csv file. Default: the first."),
    ] = None,
    device: DeviceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Recalculate a workbook's formulas, and say which groups of them ran where."""
    if check and (output or settings or sheet):
        raise InputError("--check compares the workbook as it was saved, so it takes no -o, --set or --sheet")
    if check:
        _check(book, device, as_json)
    elif output is None:
        raise InputError("give -o FILE to write the results, or --check to compare them with the saved ones")
    else:
        _recalculate(book, output, settings or [], sheet, device, as_json)


def _recalculate(
    book: Path, output: Path, settings: list[str], sheet: str | None, device: str | None, as_json: bool
) -> None:
    from anycl.sheet import load
    from anycl.sheet.results import sheet_number

    as_csv = output.suffix.lower() == ".csv"
    same_type = book.suffix.lower() if book.suffix.lower() in (".xlsm", ".xltx", ".xltm") else ".xlsx"
    if not as_csv and output.suffix.lower() != same_type:
        raise InputError(f"cannot write {output}: the name must end in {same_type} or .csv")
    if sheet is not None and not as_csv:
        raise InputError("--sheet is for a .csv file; a workbook is written with all its sheets")
    check_destination(output, sources=[book])
    assignments = list(map(_assignment, settings))
    workbook = load(book, device=device)
    titles, first_day = workbook._calculator.titles, workbook._calculator.texts.first_day
    title = titles[0 if sheet is None else sheet_number(titles, sheet)]
    results = workbook._calculate({cell: _typed(text, first_day) for cell, text in assignments})
    with whole_file(output) as file:
        if as_csv:
            workbook._write_csv(results, file, title)
        else:
            workbook._write_xlsx(results, file)
    if as_json:
        groups, problems = (list(map(asdict, entries)) for entries in (results._groups, results.problems))
        print(json.dumps({"device": workbook.device.name, "groups": groups, "problems": problems}, indent=2))
    else:
        print(results.explain())
        others = f" (sheet {title!r} only; --sheet chooses another)" * (
            as_csv and sheet is None and len(titles) > 1
        )
        print(f"wrote {output}{others}")
    if as_csv and first_day:
        print(
            f"{book} counts days from 1904, and so do the dates in {output}: "
            f"add {first_day} to them for the usual count, from 1900",
            file=sys.stderr,
        )
    if results.problems:
        _list(results.problems, sys.stderr)
        raise Error(
            f"not computed: {results._marked():,} of the cells, counting those that depend on the above. "
            f"They hold #NAME? or #REF! in {output}"
        )


def _check(book: Path, device: str | None, as_json: bool) -> None:
    from anycl.sheet.checking import check

    result = check(book, device)
    if as_json:
        print(json.dumps(asdict(result), indent=2))
    else:
        _list(result.differences, sys.stdout)
        print(f"{result.agreeing:,} cells agree with their saved values")
        if result.volatile:
            causes = "the clock, on chance or on the file's path"
            print(f"{result.volatile:,} depend on {causes}, and were taken as saved")
    _list(result.problems, sys.stderr)
    faults = {
        "differ": len(result.differences),
        "could not be computed": result.not_computed,
        "have no saved value to compare with": result.not_saved,
    }
    if any(faults.values()):
        raise Error(", ".join(f"{count:,} cells {fault}" for fault, count in faults.items() if count))


def _list(entries: Sequence[object], file: TextIO) -> None:
    for entry in entries[:_MOST_LISTED]:
        print(entry, file=file)
    if len(entries) > _MOST_LISTED:
        print(f"and {len(entries) - _MOST_LISTED:,} more, which --json lists", file=file)


def _assignment(setting: str) -> tuple[str, str]:
    match = _ASSIGNMENT.fullmatch(setting)
    if match is None or not match[1]:
        raise InputError(f"--set takes CELL=VALUE, such as Sheet1!B2=0.05, not {setting!r}")
    return match[1], match[2]


def _typed(text: str, first_day: int) -> object:
    """The value as if it were typed into the cell, except that it is never a formula."""
    from anycl.sheet.cells import ERROR_NUMBERS, CellError
    from anycl.sheet.serials import read_number
    from anycl.sheet.texts import truth_of

    if len(text) > 1 and text[0] == text[-1] == '"':
        return text[1:-1]
    number = read_number(text.strip(), first_day)
    if not math.isfinite(number) and re.fullmatch(r"\s*\d\d?[-/.]\d\d?[-/.]\d{2,4}\s*", text):
        raise InputError(f"{text!r} is ambiguous: write a date as YYYY-MM-DD, or put text in double quotes")
    # 1,234 is a thousand in one country and about one in another.
    if _GROUPED_DIGITS.fullmatch(text.strip()) and (not math.isfinite(number) or _ONE_COMMA.fullmatch(text)):
        raise InputError(f"{text!r} is ambiguous: write a number as 1234.5, or put text in double quotes")
    if math.isfinite(number):
        return number
    if text.upper() in ERROR_NUMBERS:
        return CellError(text.upper())
    return bool(truth_of(text)) if truth_of(text) >= 0 else text or None
