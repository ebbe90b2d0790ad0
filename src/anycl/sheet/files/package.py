"""The structure of an .xlsx file, as openpyxl reads it: its sheets, names and tables."""

from __future__ import annotations

import io
import logging
import warnings
import zipfile
from dataclasses import dataclass
from pathlib import Path

from openpyxl.packaging.relationship import get_dependents, get_rels_path
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.datetime import CALENDAR_MAC_1904
from openpyxl.utils.escape import unescape
from openpyxl.worksheet.table import Table as TablePart
from openpyxl.xml.constants import SHARED_STRINGS
from openpyxl.xml.functions import fromstring

from anycl.errors import InputError
from anycl.sheet import limits, serials
from anycl.sheet.addresses import parse_rectangle
from anycl.sheet.formula.names import Names, Table

_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Package:
    """Lists have an entry for each worksheet. The file is kept in memory, so it is read only once."""

    archive: zipfile.ZipFile
    titles: list[str]
    parts: list[str]
    strings_part: str | None
    names: Names
    filtered_sheets: set[int]  # by a filter of one of their tables
    first_day: int


def open_package(path: Path) -> Package:
    """A damaged file can make this raise nearly anything."""
    with path.open("rb") as file:
        if file.read(4) == _COMPOUND_FILE:
            raise InputError("it is an .xls file, or has a password; save it as .xlsx without one")
        if not zipfile.is_zipfile(file):
            raise InputError("it is not an .xlsx workbook")
        _check_archive(zipfile.ZipFile(file))
        file.seek(0)
        reader = ExcelReader(io.BytesIO(file.read()), keep_links=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about what openpyxl would drop if it saved the file
        reader.read_manifest()
        reader.read_workbook()
        found = [
            (sheet, link) for sheet, link in reader.parser.find_sheets() if link.Type.endswith("/worksheet")
        ]
    if not found:
        raise InputError(
            "it has no worksheets, or is in the Strict Open XML format; save it as a plain .xlsx"
        )
    titles, parts = [unescape(sheet.name) for sheet, _ in found], [link.target for _, link in found]
    names = Names({title.lower(): number for number, title in enumerate(titles)})
    for defined in reader.parser.defined_names.definedName:
        local = defined.localSheetId
        owner = (
            None
            if local is None
            else names.sheets.get(unescape(reader.parser.sheets[local].name).lower(), -1)
        )
        names.defined[owner, defined.name.lower()] = defined.attr_text or "#REF!"
    filtered = set()
    for sheet, part in enumerate(parts):
        for table in _tables(reader.archive, part):
            columns = tuple(unescape(column.name).lower() for column in table.tableColumns)
            header_rows = 1 if table.headerRowCount is None else table.headerRowCount
            area = parse_rectangle(sheet, table.ref)
            names.tables[table.displayName.lower()] = Table(
                area, columns, header_rows, table.totalsRowCount or 0
            )
            if table.autoFilter is not None and table.autoFilter.filterColumn:
                filtered.add(sheet)
    if reader.wb.calculation is not None and reader.wb.calculation.fullPrecision is False:
        _logger.warning("%s asks for precision as displayed, but is computed in full precision", path)
    strings = reader.package.find(SHARED_STRINGS)
    first_day = serials.DAYS_TO_1904 if reader.wb.epoch == CALENDAR_MAC_1904 else 0
    strings_part = strings.PartName[1:] if strings and strings.PartName[1:] in reader.valid_files else None
    return Package(reader.archive, titles, parts, strings_part, names, filtered, first_day)


def _check_archive(archive: zipfile.ZipFile) -> None:
    """zipfile never unpacks more than a member declares, so the declared sizes can be trusted."""
    members = archive.infolist()
    size = sum(max(member.file_size, member.compress_size) for member in members)
    if size > limits.UNPACKED_BYTES:
        raise InputError(f"it unpacks to {size:,} bytes, and the limit is {limits.UNPACKED_BYTES:,}")
    for member in members:
        name = member.filename
        is_structure = name.endswith((".rels", "workbook.xml", "[Content_Types].xml")) or "/tables/" in name
        if is_structure and member.file_size > limits.STRUCTURE_BYTES:
            raise InputError(
                f"{name} has {member.file_size:,} bytes, and the limit is {limits.STRUCTURE_BYTES:,}"
            )
    if "[Content_Types].xml" not in archive.namelist() or "xl/workbook.bin" in archive.namelist():
        raise InputError("it is not an .xlsx workbook; save an .ods or .xlsb file as .xlsx")


def _tables(archive: zipfile.ZipFile, part: str) -> list[TablePart]:
    if get_rels_path(part) not in archive.NameToInfo:
        return []
    links = [link for link in get_dependents(archive, get_rels_path(part)) if link.Type.endswith("/table")]
    return [TablePart.from_tree(fromstring(archive.read(link.target))) for link in links]
