"""Writes workbooks for tests, has LibreOffice calculate them, and compares values."""

import math
import os
import re
import shutil
import subprocess

import openpyxl
import pytest
from openpyxl.formula.translate import Translator
from openpyxl.worksheet.formula import ArrayFormula

from anycl.sheet import CellError
from anycl.sheet.addresses import column_name
from tests.conftest import REQUIRES_ALL

NEWER_FUNCTIONS = re.compile(
    r"(?<![\w.])(IFS|SWITCH|IFNA|XOR|MAXIFS|MINIFS|CONCAT|TEXTJOIN|DAYS|ISOWEEKNUM|A?COTH?|CSCH?|SECH?|PHI|GAUSS|RRI"
    r"|PDURATION|UNICODE|UNICHAR|NUMBERVALUE|XLOOKUP|XMATCH|GAMMA|BIT[A-Z]+|BASE|DECIMAL|ARABIC|COMBINA"
    r"|PERMUTATIONA|MUNIT|SHEETS?|ISFORMULA|AGGREGATE"
    r"|(?!ERROR|ISO|NETWORKDAYS|WORKDAY)[A-Z]+\.[A-Z2.]+)\("
)


def filled(formula, column, first, last):
    """Cells of a column with a formula that is written for row `first`. {=...} is an array formula."""
    text = NEWER_FUNCTIONS.sub(r"_xlfn.\1(", formula[1:-1] if formula.startswith("{") else formula)
    translator, cells = Translator(text, f"{column}{first}"), {}
    for row in range(first, last + 1):
        address = f"{column}{row}"
        moved = translator.translate_formula(address)
        cells[address] = ArrayFormula(address, moved) if formula.startswith("{") else moved
    return cells


def down(column, values, first=1):
    return {f"{column}{row}": value for row, value in enumerate(values, first) if value is not None}


def save(path, cells, *, names=None, **other_sheets):
    """`cells` are Sheet1's."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, contents in {"Sheet1": cells, **other_sheets}.items():
        sheet = book.create_sheet(title)
        for address, value in contents.items():
            sheet[address] = value
    for name, text in (names or {}).items():
        book.defined_names[name] = openpyxl.workbook.defined_name.DefinedName(name, attr_text=text)
    book.save(path)
    return path


def formula_columns(formulas, first_column=26):
    return {column_name(first_column + number): formula for number, formula in enumerate(formulas)}


def libreoffice(folder, *paths):
    """The workbooks as LibreOffice calculates and saves them."""
    program = shutil.which("soffice")
    if program is None:
        if REQUIRES_ALL:
            pytest.fail("CI must have LibreOffice: install libreoffice-calc")
        pytest.skip("LibreOffice is not installed")
    profile = f"-env:UserInstallation={(folder / 'profile').as_uri()}"
    command = [program, profile, "--headless", "--convert-to", "xlsx", "--outdir", folder / "saved", *paths]
    subprocess.run(
        command, check=True, capture_output=True, timeout=600, env=os.environ | {"LC_ALL": "en_US.UTF-8"}
    )
    return [folder / "saved" / path.name for path in paths]


def saved_values(path):
    """The values that a file holds, as openpyxl reads them: {sheet: {address: value}}."""
    book = openpyxl.load_workbook(path, data_only=True, read_only=True)
    book._date_formats = book._timedelta_formats = set()
    values = {
        sheet.title: {
            cell.coordinate: CellError(cell.value) if cell.data_type == "e" else cell.value
            for row in sheet.iter_rows()
            for cell in row
            if cell.value is not None
        }
        for sheet in book
    }
    book.close()
    return values


def agree(ours, theirs):
    """Numbers within 1e-9 of their size, or within 1e-12 of each other; anything else exactly."""
    if isinstance(ours, float) and isinstance(theirs, int | float) and not isinstance(theirs, bool):
        return math.isclose(ours, theirs, rel_tol=1e-9, abs_tol=1e-12)
    return type(ours) is type(theirs) and ours == theirs
