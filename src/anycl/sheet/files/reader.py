"""Streams a worksheet's cells, and the shared strings, through expat.

Reading is most of the wait, so the loop over cells is one flat handler that is called once for each element.
"""

from __future__ import annotations

import re
from array import array
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO, Any
from xml.parsers import expat

import numpy as np
from openpyxl.utils.datetime import from_ISO8601
from openpyxl.utils.escape import unescape

from anycl.errors import InputError
from anycl.sheet import limits
from anycl.sheet.addresses import Rectangle, cell_name, column_name, parse_cell, parse_rectangle
from anycl.sheet.cells import BOOLEAN_CELL, ERROR_CELL, ERROR_NUMBERS, TEXT_CELL, VALUE, cells_of_numbers
from anycl.sheet.files.package import NO_DOCTYPE, Package, is_true
from anycl.sheet.formula.spelling import Spelling, spelling_of
from anycl.sheet.serials import serial_of
from anycl.sheet.texts import Texts

COLUMN_BITS = 14  # a cell's place is row << COLUMN_BITS | column
_CHUNK_BYTES = 1 << 20
_IN_TEXT = frozenset({"is", "r", "rPr"})


@dataclass(eq=False)
class Template:
    """A formula, as it is written in the first cell that has it."""

    text: str
    origin: tuple[int, int]
    is_array: bool
    spelling: Spelling
    spills: bool


class Stretch:
    """Cells of a column that have one formula, from `top` to before `stop`."""

    __slots__ = ("column", "expected", "stop", "template", "top")

    def __init__(self, template: Template, column: int, top: int) -> None:
        self.template, self.column, self.top, self.stop = template, column, top, top + 1
        self.expected: Callable[[int, str], str] | None = None  # the text that would go on with it


@dataclass
class XmlOffsets:
    """Where in a sheet's XML its rows and cells start, in the order of the file."""

    prefix: str = ""
    data_offset: int = -1
    rows: array[int] = field(default_factory=lambda: array("q"))
    row_offsets: array[int] = field(default_factory=lambda: array("q"))
    places: array[int] = field(default_factory=lambda: array("q"))
    offsets: array[int] = field(default_factory=lambda: array("q"))


def _parser(start: Callable[[str, dict[str, str]], None]) -> Any:
    def refuse(*_: Any) -> None:
        raise InputError(NO_DOCTYPE)

    parser = expat.ParserCreate()
    parser.buffer_text, parser.StartDoctypeDeclHandler, parser.StartElementHandler = True, refuse, start
    return parser


def _feed(parser: Any, file: IO[bytes]) -> None:
    while chunk := file.read(_CHUNK_BYTES):
        parser.Parse(chunk, False)
    parser.Parse(b"", True)


def _text_cell(texts: Texts, text: str) -> int:
    return TEXT_CELL | texts.add(unescape(text) if "_x" in text else text)


def _iso_serial(text: str, first_day: int) -> float:
    """Strict Open XML saves dates and times so, with more digits than `datetime` keeps."""
    whole, fraction = re.fullmatch(r"(.*?)(\.\d+)?Z?", text).groups()  # type: ignore[union-attr]
    serial = serial_of(from_ISO8601(whole), first_day)
    # A time of day may come with 30 or 31 December 1899.
    return (serial % 1 if whole.startswith("1899-12-3") else serial) + float(fraction or 0) / 86400


def read_strings(file: IO[bytes], texts: Texts) -> list[int]:
    """The cell for each shared string."""
    cells: list[int] = []
    pieces: list[str] = []
    runs: list[str] = []
    phonetic = False

    def start(name: str, attributes: dict[str, str]) -> None:
        nonlocal phonetic
        pieces.clear()
        phonetic = phonetic or name.endswith("rPh")

    def end(name: str) -> None:
        nonlocal phonetic
        name = name.rpartition(":")[2]
        if name == "t" and not phonetic:
            runs.extend(pieces)
        elif name == "si":
            cells.append(_text_cell(texts, "".join(runs)))
            runs.clear()
            phonetic = False

    parser = _parser(start)
    parser.EndElementHandler, parser.CharacterDataHandler = end, pieces.append
    _feed(parser, file)
    return cells


class SheetReader:
    def __init__(
        self, sheet: int, texts: Texts, strings: list[int], package: Package, *, formulas: bool = True
    ) -> None:
        """Without `formulas`, each is taken as the value that was saved for it."""
        self._sheet, self._texts, self._strings, self._names = sheet, texts, strings, package.names
        self._rich_errors, self._takes_formulas = package.rich_errors, formulas
        self.xml_offsets = XmlOffsets()
        self.stretches: list[Stretch] = []
        self.blocks: list[tuple[Rectangle, Template]] = []
        self.data_tables: list[tuple[Rectangle, dict[str, str]]] = []
        self.hidden_rows: list[int] = []
        self.extents: list[Rectangle] = []  # of dynamic arrays
        self.merged: list[Rectangle] = []
        self.filtered = False
        self._number_places, self._numbers = array("q"), array("d")
        self._other_places, self._others = array("q"), array("q")
        self._templates: dict[tuple[Spelling, bool, bool, str], Template] = {}
        self._shared: dict[str | None, Template] = {}
        self._latest: dict[int, Stretch] = {}
        self._orphans: list[tuple[int, int, str | None]] = []

    def constants(self) -> tuple[np.ndarray, np.ndarray]:
        """The places and the cells of all that is not a formula."""
        cells = np.concatenate([cells_of_numbers(np.asarray(self._numbers)), self._others])
        return np.concatenate([self._number_places, self._other_places]), cells

    def read(self, file: IO[bytes]) -> None:
        def root(name: str, attributes: dict[str, str]) -> None:
            self.xml_offsets.prefix = name[: name.find(":") + 1]
            parser.StartElementHandler = self._handler(parser)

        parser = _parser(root)
        try:
            _feed(parser, file)
            parser.StartElementHandler("", {})  # finishes the last cell
        except (ValueError, IndexError, OverflowError) as error:
            last = self.xml_offsets.places[-1] if self.xml_offsets.places else 0
            raise InputError(f"near cell {cell_name(*divmod(last, limits.COLUMNS))}: {error}") from error
        for row, column, number in self._orphans:
            if number not in self._shared:
                raise InputError(
                    f"cell {cell_name(row, column)} shares a formula that the file does not have"
                )
            self._add(self._shared[number], row, column)
        if not np.diff(np.sort(self.xml_offsets.places)).all():
            raise InputError("a cell is in the file twice")

    def _handler(self, parser: Any) -> Callable[[str, dict[str, str]], None]:
        xml_offsets, latest, texts = self.xml_offsets, self._latest, self._texts
        takes_formulas = self._takes_formulas
        cell_tag, value_tag, formula_tag, row_tag, text_tag = (
            xml_offsets.prefix + tag for tag in ("c", "v", "f", "row", "t")
        )
        add_place, add_offset = xml_offsets.places.append, xml_offsets.offsets.append
        add_number_place, add_number = self._number_places.append, self._numbers.append
        add_other_place, add_other = self._other_places.append, self._others.append
        # Text is taken when the next element starts, which spares a call for every end of one.
        pieces: list[str] = []
        parser.CharacterDataHandler = pieces.append
        columns: dict[str, int] = {}
        row, row_name, row_place, column = -1, "", 0, -1
        cell: dict[str, str] | None = None  # the attributes of a cell whose value is wanted
        formula: dict[str, str] = {}
        pending, text_so_far = "", None

        def end_text(name: str) -> None:
            nonlocal text_so_far
            parser.EndElementHandler = None
            if text_so_far is None:
                add_other_place(row_place | column)
                add_other(0)
            text_so_far = (text_so_far or "") + "".join(pieces)
            self._others[-1] = _text_cell(texts, text_so_far)

        def start(name: str, attributes: dict[str, str]) -> None:
            nonlocal row, row_name, row_place, column, cell, formula, pending, text_so_far
            if pending:
                text = "".join(pieces)
                if pending == "f":
                    stretch = latest.get(column)
                    if (
                        stretch
                        and stretch.stop == row
                        and not formula
                        and stretch.expected
                        and stretch.expected(row, row_name) == text
                    ):
                        stretch.stop = row + 1
                        cell = None
                    elif self._formula(text.strip(), formula, row, column, "cm" in (cell or ())):
                        cell = None
                elif not text or text.isspace():
                    pass
                elif pending == "n":
                    add_number(float(text))
                    add_number_place(row_place | column)
                else:
                    add_other(self._typed(pending, text.strip(), cell or {}))
                    add_other_place(row_place | column)
                pending = ""
            if name == cell_tag:
                address = attributes.get("r", "")
                found = columns.get(address.removesuffix(row_name))
                if found is not None and row_name and address.endswith(row_name):
                    column = found
                else:
                    row, column = parse_cell(address) if address else parse_cell(cell_name(row, column + 1))
                    row_name, row_place = str(row + 1), row << COLUMN_BITS
                    columns[column_name(column)] = column
                cell, text_so_far = attributes, None
                add_place(row_place | column)
                add_offset(parser.CurrentByteIndex)
            elif name == value_tag:
                if cell is not None:
                    pieces.clear()
                    pending = cell.get("t", "n")
                    if pending in ("str", "inlineStr"):
                        pending, parser.EndElementHandler = "", end_text
            elif name == formula_tag:
                if cell is not None and takes_formulas:
                    pieces.clear()
                    pending, formula = "f", attributes
                    if (attributes and "t" not in attributes) or attributes.get("t") == "normal":
                        formula = {}
            elif name == row_tag:
                row, column, cell = int(attributes.get("r", row + 2)) - 1, -1, None
                row_name, row_place = str(row + 1), row << COLUMN_BITS
                self._row(row, attributes, parser.CurrentByteIndex)
            elif name == text_tag:
                if cell is not None:
                    pieces.clear()
                    parser.EndElementHandler = end_text
            else:
                name = name.removeprefix(xml_offsets.prefix)
                if name == "rPh" or (
                    name not in _IN_TEXT and cell is not None and cell.get("t") != "inlineStr"
                ):
                    cell = None
                if name == "sheetData":
                    xml_offsets.data_offset = parser.CurrentByteIndex
                if name == "mergeCell":
                    self.merged.append(parse_rectangle(self._sheet, attributes["ref"]))
                self.filtered = self.filtered or name == "filterColumn"

        return start

    def _row(self, row: int, attributes: dict[str, str], offset: int) -> None:
        if not 0 <= row < limits.ROWS:
            raise InputError(f"row {row + 1:,} is past the limit of {limits.ROWS:,} rows")
        self.xml_offsets.rows.append(row)
        self.xml_offsets.row_offsets.append(offset)
        if is_true(attributes.get("hidden")):
            self.hidden_rows.append(row)

    def _typed(self, kind: str, text: str, cell: dict[str, str]) -> int:
        if kind == "s":
            if not 0 <= int(text) < len(self._strings):
                raise InputError(f"the file has no shared string {text}")
            return self._strings[int(text)]
        if kind == "b":
            return BOOLEAN_CELL | (text.lower() in ("1", "true"))
        if kind == "e":
            return ERROR_CELL | self._rich_errors.get(cell.get("vm", ""), ERROR_NUMBERS.get(text, VALUE))
        if kind == "d":
            return self._texts.box(_iso_serial(text, self._texts.first_day))
        raise InputError(f"the cell has the unknown type {kind!r}")

    def _formula(
        self, text: str, attributes: dict[str, str], row: int, column: int, is_dynamic: bool
    ) -> bool:
        """Take a formula that does not plainly go on from the one above. False if there is none after all."""
        kind = attributes.get("t")
        if kind == "shared" and not text:
            if template := self._shared.get(attributes.get("si")):
                self._add(template, row, column)
            else:
                self._orphans.append((row, column, attributes.get("si")))
            return True
        if kind == "dataTable":
            self.data_tables.append((parse_rectangle(self._sheet, attributes["ref"]), attributes))
            return True
        if not text:
            return False
        text = text[: limits.FORMULA_CHARACTERS + 1]
        table = self._names.table_at(self._sheet, row, column) if "[" in text else ""
        spills = kind == "array" and is_dynamic
        key = (spelling_of(text, row, column), kind == "array", spills, table)
        if key not in self._templates:
            self._templates[key] = Template(text, (row, column), key[1], key[0], spills)
        template = self._templates[key]
        if kind == "shared":
            self._shared[attributes.get("si")] = template
        area = (
            parse_rectangle(self._sheet, attributes["ref"])
            if kind != "shared" and "ref" in attributes
            else None
        )
        if area and area.size > 1 and not spills:
            self.blocks.append((area, template))
            return True
        self._add(template, row, column)
        if area and area.size > 1 and area[1:3] == (row, column):
            self.extents.append(area)
        return True

    def _add(self, template: Template, row: int, column: int) -> None:
        stretch = self._latest.get(column)
        if stretch and stretch.template is template and stretch.stop == row:
            stretch.stop += 1
            if stretch.expected is None and not template.is_array:
                stretch.expected = template.spelling.down(column)
        else:
            self._latest[column] = Stretch(template, column, row)
            self.stretches.append(self._latest[column])
