"""Writes the workbook again with new values. Every byte outside those values is copied."""

from __future__ import annotations

import re
import shutil
import zipfile
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from html import escape
from itertools import groupby
from typing import IO

import numpy as np

from anycl.errors import InputError
from anycl.sheet import limits
from anycl.sheet.addresses import Rectangle, cell_name
from anycl.sheet.cells import BOX, CellError, Grid
from anycl.sheet.files.loading import Source
from anycl.sheet.files.reader import COLUMN_BITS, XmlOffsets
from anycl.sheet.texts import Texts

_CELLS_AT_ONCE = 1 << 15
_ATTRIBUTES = rb"""(?:\s+[^\s=>/]+\s*=\s*(?:"[^"]*"|'[^']*'))*+\s*"""
_TYPE_ATTRIBUTES = re.compile(rb"""\s+(?:t|vm)\s*=\s*(?:"[^"]*"|'[^']*')""")
_EXTENT = re.compile(rb"""\sref\s*=\s*(?:"[^"]*"|'[^']*')""")
_NO_FORMULA = re.compile(rb'<[\w:]+ ca="1"/>')  # in the cells of an array that is always recalculated
# What XML cannot hold or would change, and what would be read as the escape for that.
_NEEDS_ESCAPE = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def write_xlsx(
    file: IO[bytes],
    source: Source,
    grids: Sequence[Grid],
    texts: Texts,
    changed: Collection[Rectangle],
    extents: Collection[Rectangle],
) -> None:
    """`changed` are the cells of formulas and the new inputs, and `extents` those of dynamic arrays."""
    archive = source.package.archive
    sheets = {source.package.parts[area.sheet]: area.sheet for area in changed}
    # The least compression is three times as quick as the usual, and a second thread hides even that.
    with (
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as output,
        ThreadPoolExecutor(1) as thread,
    ):
        for member in archive.infolist():
            is_large = member.file_size > 1 << 29
            with archive.open(member) as old, output.open(member.filename, "w", force_zip64=is_large) as new:
                if (sheet := sheets.get(member.filename)) is None:
                    shutil.copyfileobj(old, new)
                    continue
                editor = _Editor(old.read(), source.xml_offsets[sheet], grids[sheet], texts)
                editor.resize([extent for extent in extents if extent.sheet == sheet])
                writing = thread.submit(int)
                try:
                    for chunk in editor.chunks([area for area in changed if area.sheet == sheet]):
                        writing.result()
                        writing = thread.submit(new.write, chunk)
                finally:
                    writing.result()


class _Editor:
    """expat has said where each cell starts, so the patterns here only take apart one cell at a time."""

    def __init__(self, data: bytes, xml_offsets: XmlOffsets, grid: Grid, texts: Texts) -> None:
        if not re.match(
            rb"""(?:\xef\xbb\xbf)?\s*<(?!\0)(?!\?xml[^>]*encoding=["'](?!utf-?8|us-ascii))""", data, re.I
        ):
            raise InputError("a sheet whose XML is not in UTF-8 can be written only as CSV")
        self._data, self._xml_offsets, self._grid, self._texts = data, xml_offsets, grid, texts
        self._prefix = xml_offsets.prefix.encode()
        self._extents: dict[int, Rectangle] = {}  # by where their anchors start
        formula = rb"<@f" + _ATTRIBUTES + rb"(?:/>|>.*?</@f\s*>)"
        self._cell = self._pattern(rb"<@c(" + _ATTRIBUTES + rb")(?:/>|>\s*(" + formula + rb")?(.*?)</@c\s*>)")
        self._numeric_formula = self._pattern(
            rb'<@c(?: [rs]="[^"]*+"| t="n")*+><@f(?! ca="1"/)[^>/]*+(?:/>|>[^<]*+</@f>)'
            rb"(<@v>[^<]*+</@v>|<@v ?/>|)</@c>"
        )

    def _pattern(self, text: bytes) -> re.Pattern[bytes]:
        return re.compile(text.replace(b"@", re.escape(self._prefix)), re.DOTALL)

    def _element(self, name: bytes, content: bytes, attributes: bytes = b"") -> bytes:
        return b"<%b%b%b>%b</%b%b>" % (self._prefix, name, attributes, content, self._prefix, name)

    def _at(self, pattern: re.Pattern[bytes], offset: int) -> re.Match[bytes]:
        match = pattern.match(self._data, offset)
        assert match, "expat found this element here"
        return match

    def _cells_at(self, places: np.ndarray) -> np.ndarray:
        return self._grid.cells[self._grid.places(*np.divmod(places, limits.COLUMNS))]

    def resize(self, extents: Sequence[Rectangle]) -> None:
        anchors = {extent.top << COLUMN_BITS | extent.left: extent for extent in extents}
        places = np.asarray(self._xml_offsets.places)
        for number in np.flatnonzero(_among(places, np.array(list(anchors), np.int64))).tolist():
            self._extents[self._xml_offsets.offsets[number]] = anchors[places.item(number)]

    def chunks(self, areas: Sequence[Rectangle]) -> Iterator[bytes]:
        wanted = np.concatenate([places_in(area) for area in areas])
        places, offsets = np.asarray(self._xml_offsets.places), np.asarray(self._xml_offsets.offsets)
        present = _among(places, wanted)
        insertions = self._insertions(np.unique(wanted[~_among(wanted, places)]))
        offsets, cells = offsets[present], self._cells_at(places[present])
        done = first = 0
        for start, stop, text in [*insertions, (len(self._data), len(self._data), b"")]:
            last = int(offsets.searchsorted(start))
            for low in range(first, last, _CELLS_AT_ONCE):
                high = min(low + _CELLS_AT_ONCE, last)
                chunk, done = self._with_values(done, offsets[low:high], cells[low:high])
                yield chunk
            yield self._data[done:start] + text
            done, first = stop, last

    def _with_values(self, done: int, offsets: np.ndarray, cells: np.ndarray) -> tuple[bytes, int]:
        data, is_numeric = self._data, self._numeric_formula.match
        pieces: list[bytes] = []
        opening, closing = self._element(b"v", b"|").split(b"|")
        numbers = repr(number_objects(cells))[1:-1].encode().split(b", ")
        for offset, cell, number in zip(offsets.tolist(), cells.tolist(), numbers, strict=True):
            if cell < BOX and (match := is_numeric(data, offset)):
                start, stop = match.span(1)
                pieces += (data[done:start], opening, number, closing)
            else:
                match = self._at(self._cell, offset)
                stop = match.end()
                attributes = _TYPE_ATTRIBUTES.sub(b"", match[1]).rstrip()
                formula = _NO_FORMULA.sub(b"", match[2] or b"")
                if extent := self._extents.get(offset):
                    formula = _EXTENT.sub(b' ref="%b"' % str(extent).encode(), formula, count=1)
                pieces += (data[done:offset], self._whole_cell(attributes, formula, cell))
            done = stop
        return b"".join(pieces), done

    def _whole_cell(self, attributes: bytes, formula: bytes, cell: int) -> bytes:
        content = self._texts.unbox(cell)
        if isinstance(content, str):
            # Text has a type of its own, so it cannot be taken for a formula.
            text = escape(_NEEDS_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", content), False).encode()
            spaces = b' xml:space="preserve"' * (text != text.strip())
            if formula:
                kind, value = b' t="str"', self._element(b"v", text, spaces)
            else:
                kind, value = b' t="inlineStr"', self._element(b"is", self._element(b"t", text, spaces))
        elif isinstance(content, bool):
            kind, value = b' t="b"', self._element(b"v", b"%d" % content)
        elif isinstance(content, CellError):
            kind, value = b' t="e"', self._element(b"v", content.code.encode())
        else:
            kind, value = b"", b"" if content is None else self._element(b"v", b"%r" % content)
        return self._element(b"c", formula + value, attributes + kind)

    def _insertions(self, missing: np.ndarray) -> list[tuple[int, int, bytes]]:
        """For cells that the file does not have: from where to where to replace, and by what."""
        if not missing.size:
            return []
        xml_offsets, edits = self._xml_offsets, []
        places, offsets, rows = (
            np.asarray(xml_offsets.places),
            xml_offsets.offsets,
            np.asarray(xml_offsets.rows),
        )
        if xml_offsets.data_offset < 0 or (np.diff(places) < 0).any() or (np.diff(rows) <= 0).any():
            raise InputError("cannot add cells to a sheet whose rows or cells are out of order in the file")
        last_rows = []
        new_cells = zip(missing.tolist(), self._cells_at(missing).tolist(), strict=True)
        for row, group in groupby(new_cells, lambda entry: entry[0] >> COLUMN_BITS):
            trailing = []
            for place, cell in group:
                text = self._whole_cell(
                    b' r="%b"' % cell_name(row, place % limits.COLUMNS).encode(), b"", cell
                )
                after = int(places.searchsorted(place))
                if after < len(places) and places[after] >> COLUMN_BITS == row:
                    edits.append((offsets[after], offsets[after], text))
                else:
                    trailing.append(text)
            number = int(rows.searchsorted(row))
            if number < len(rows) and rows[number] == row:
                edits.append(self._appended(b"row", xml_offsets.row_offsets[number], b"".join(trailing)))
                continue
            text = self._element(b"row", b"".join(trailing), b' r="%d"' % (row + 1))
            if number < len(rows):
                edits.append((xml_offsets.row_offsets[number], xml_offsets.row_offsets[number], text))
            else:
                last_rows.append(text)
        edits.append(self._appended(b"sheetData", xml_offsets.data_offset, b"".join(last_rows)))
        if match := self._pattern(rb'<@dimension ref="([^"]*)"').search(
            self._data, 0, xml_offsets.data_offset
        ):
            rows, columns = np.divmod(np.concatenate([places, missing]), limits.COLUMNS)
            extent = Rectangle(0, *map(int, (rows.min(), columns.min(), rows.max(), columns.max())))
            edits.append((*match.span(1), str(extent).encode()))
        return sorted(edits, key=lambda edit: edit[0])

    def _appended(self, name: bytes, offset: int, content: bytes) -> tuple[int, int, bytes]:
        """The edit that puts `content` at the end of the element that starts at `offset`."""
        match = self._at(
            self._pattern(rb"<@" + name + _ATTRIBUTES + rb"(?:(/>)|>.*?()</@" + name + rb"\s*>)"), offset
        )
        if match[1]:
            return (*match.span(1), b">%b</%b%b>" % (content, self._prefix, name))
        return (*match.span(2), content)


def _among(places: np.ndarray, others: np.ndarray) -> np.ndarray:
    """np.isin takes ten times as long on places that are nearly in order."""
    rising = np.append(np.sort(others), -1)
    return rising[rising[:-1].searchsorted(places)] == places


def places_in(area: Rectangle) -> np.ndarray:
    rows, columns = np.arange(area.top, area.bottom + 1), np.arange(area.left, area.right + 1)
    return (rows[:, None] << COLUMN_BITS | columns).ravel()


def number_objects(cells: np.ndarray) -> list[float | int]:
    """Cells as Python numbers, whose `repr` is the shortest exact one: whole numbers are ints."""
    numbers = np.where(cells < BOX, cells, 0).view(np.float64)
    whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 1e15)
    if whole.all():
        return numbers.astype(np.int64).tolist()
    objects = numbers.astype(object)
    objects[whole] = numbers[whole].astype(np.int64)
    return objects.tolist()
