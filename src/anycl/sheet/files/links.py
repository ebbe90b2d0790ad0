"""The copies that a file keeps of the cells that it reads from other workbooks. Those are never opened."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from xml.etree.ElementTree import Element

import numpy as np
from openpyxl.utils.escape import unescape

from anycl.sheet import limits
from anycl.sheet.addresses import parse_cell, quoted, unquoted
from anycl.sheet.cells import ERROR_CELL, ERROR_NUMBERS, VALUE
from anycl.sheet.files.package import Package, is_true, read_xml
from anycl.sheet.texts import Texts

_TARGET = re.compile(r"=(.+)!(\$[$:A-Z\d]+)")


@dataclass(frozen=True)
class LinkedSheet:
    title: str  # as formulas spell it: [1]Prices is in the first linked workbook
    places: np.ndarray
    cells: np.ndarray

    def constants(self) -> tuple[np.ndarray, np.ndarray]:
        return self.places, self.cells


def linked_sheets(package: Package, texts: Texts) -> Iterator[LinkedSheet]:
    """Those of which the file has any cell. Adds the links' names and lost sheets to the package's."""
    for number, part in enumerate(package.link_parts, 1):
        if part not in package.archive.NameToInfo:
            continue
        link = read_xml(package.archive, part)
        titles = [unescape(one.get("val", "")) for one in link.iterfind("*/{*}sheetNames/{*}sheetName")]
        for defined in link.iterfind("*/{*}definedNames/{*}definedName"):
            if target := _TARGET.fullmatch(defined.get("refersTo", "")):
                owner = titles[int(defined.attrib["sheetId"])] if "sheetId" in defined.attrib else ""
                name = f"[{number}]{owner}!{defined.attrib['name']}".lower()
                package.names.linked[name] = f"{quoted(f'[{number}]{unquoted(target[1])}')}!{target[2]}"
        for data in link.iterfind("*/{*}sheetDataSet/{*}sheetData"):
            title = f"[{number}]{titles[int(data.attrib['sheetId'])]}"
            if saved := data.findall("{*}row/{*}cell"):
                rows, columns = np.array([parse_cell(cell.attrib["r"]) for cell in saved]).T
                cells = np.array([_boxed(cell, texts) for cell in saved])
                yield LinkedSheet(title, rows * limits.COLUMNS + columns, cells)
            elif is_true(data.get("refreshError")):
                package.names.lost_sheets.add(title.lower())


def _boxed(cell: Element, texts: Texts) -> int:
    kind, text = cell.get("t", "n"), cell.findtext("{*}v")
    if text is None:
        return texts.box(None)
    if kind == "e":
        return ERROR_CELL | ERROR_NUMBERS.get(text, VALUE)
    if kind == "b":
        return texts.box(is_true(text))
    return texts.box(float(text) if kind == "n" else unescape(text))
