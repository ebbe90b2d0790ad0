"""Spreadsheet formulas on the device. Needs the `sheet` extra."""

from importlib.util import find_spec

from anycl.errors import Error

if find_spec("openpyxl") is None:
    raise Error("spreadsheets need the sheet extra: pip install 'anycl[sheet]'")

from anycl.sheet.cells import CellError
from anycl.sheet.columns import evaluate
from anycl.sheet.results import Results
from anycl.sheet.workbook import Workbook, load

__all__ = ["CellError", "Results", "Workbook", "evaluate", "load"]
