"""The structure of an .xlsx file: its sheets, names, tables and settings.

Elements are found by their local names, since Strict Open XML differs from the usual form in its namespaces.
"""

from __future__ import annotations

import io
import logging
import posixpath
import zipfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from openpyxl.utils.escape import unescape

from anycl.errors import InputError
from anycl.sheet import limits, serials
from anycl.sheet.addresses import Rectangle, parse_rectangle
from anycl.sheet.cells import ERROR_CODES, UNSUPPORTED
from anycl.sheet.engine.outline import Iteration
from anycl.sheet.formula.names import Names, Table

NO_DOCTYPE = "it has a document type declaration, which no workbook does"
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"
_MOST_ITERATIONS = 32767  # as in Excel
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Package:
    """Lists have an entry for each worksheet. The file is kept in memory, so it is read only once."""

    archive: zipfile.ZipFile
    titles: list[str]
    parts: list[str]
    tabs: list[str]  # the titles, with those of charts among them
    strings_part: str | None
    names: Names
    filtered: list[Rectangle]  # the tables that have a filter
    first_day: int
    iteration: Iteration | None
    rich_errors: dict[str, int]  # by a cell's `vm`: the newer errors are saved as #VALUE! and a rich value
    link_parts: list[str]  # one for each workbook that this one links to
    code_page: str


def is_true(attribute: str | None) -> bool:
    return attribute in ("1", "true")


def open_package(path: Path) -> Package:
    """A damaged file can make this raise nearly anything."""
    with path.open("rb") as file:
        if file.read(4) == _COMPOUND_FILE:
            raise InputError("it is an .xls file, or has a password; save it as .xlsx without one")
        if not zipfile.is_zipfile(file):
            raise InputError("it is not an .xlsx workbook")
        _check_archive(zipfile.ZipFile(file))
        file.seek(0)
        archive = zipfile.ZipFile(io.BytesIO(file.read()))
    root_links = dict(_links(archive, "").values())
    main = root_links.get("officeDocument", "xl/workbook.xml")
    book, links = read_xml(archive, main), _links(archive, main)

    def target_of(element: Element) -> tuple[str, str]:
        link = next((value for name, value in element.items() if name.endswith("}id")), "")
        return links.get(link, ("", ""))

    tabs, titles, parts = [], [], []
    for sheet in book.iterfind("{*}sheets/{*}sheet"):
        tabs.append(unescape(sheet.attrib["name"]))
        kind, part = target_of(sheet)
        if kind == "worksheet":
            titles.append(tabs[-1])
            parts.append(part)
    if not titles:
        raise InputError("it has no worksheets")
    names = Names({title.lower(): number for number, title in enumerate(titles)})
    for defined in book.iterfind("{*}definedNames/{*}definedName"):
        local = defined.get("localSheetId")
        owner = None if local is None else names.sheets.get("".join(tabs[int(local) :][:1]).lower(), -1)
        names.defined[owner, unescape(defined.attrib["name"]).lower()] = defined.text or "#REF!"
    filtered = [
        area for sheet, part in enumerate(parts) for area in _read_tables(archive, sheet, part, names)
    ]
    settings = {
        name: value
        for tag in ("workbookPr", "calcPr")
        for one in book.iterfind("{*}" + tag)
        for name, value in one.items()
    }
    if not is_true(settings.get("fullPrecision", "1")):
        _logger.warning("%s asks for precision as displayed, but is computed in full precision", path)
    iteration = None
    if is_true(settings.get("iterate")):
        count = min(max(int(settings.get("iterateCount", 100)), 1), _MOST_ITERATIONS)
        iteration = Iteration(count, float(settings.get("iterateDelta", 0.001)))
    others = {kind: part for kind, part in links.values() if part in archive.NameToInfo}
    first_day = serials.DAYS_TO_1904 if is_true(settings.get("date1904")) else 0
    strings, errors = others.get("sharedStrings"), _rich_errors(archive, others)
    linked = [target_of(one)[1] for one in book.iterfind("{*}externalReferences/{*}externalReference")]
    return Package(
        archive,
        titles,
        parts,
        tabs,
        strings,
        names,
        filtered,
        first_day,
        iteration,
        errors,
        linked,
        _code_page(archive, root_links.get("extended-properties", "")),
    )


def _code_page(archive: zipfile.ZipFile, part: str) -> str:
    """CHAR and CODE follow the system that Excel runs on."""
    program = read_xml(archive, part).findtext("{*}Application", "") if part in archive.NameToInfo else ""
    return "mac_roman" if "Macintosh" in program else "cp1252"


def _check_archive(archive: zipfile.ZipFile) -> None:
    """zipfile never unpacks more than a member declares, so the declared sizes can be trusted."""
    size = sum(max(member.file_size, member.compress_size) for member in archive.infolist())
    if size > limits.UNPACKED_BYTES:
        raise InputError(f"it unpacks to {size:,} bytes, and the limit is {limits.UNPACKED_BYTES:,}")
    if "[Content_Types].xml" not in archive.namelist() or "xl/workbook.bin" in archive.namelist():
        raise InputError("it is not an .xlsx workbook; save an .ods or .xlsb file as .xlsx")


class _Builder(ElementTree.TreeBuilder):
    def doctype(self, *_: str) -> None:
        raise InputError(NO_DOCTYPE)


def read_xml(archive: zipfile.ZipFile, part: str) -> Element:
    if (size := archive.getinfo(part).file_size) > limits.STRUCTURE_BYTES:
        raise InputError(f"{part} has {size:,} bytes, and the limit is {limits.STRUCTURE_BYTES:,}")
    return ElementTree.fromstring(archive.read(part), ElementTree.XMLParser(target=_Builder()))


def _links(archive: zipfile.ZipFile, part: str) -> dict[str, tuple[str, str]]:
    """The kind and the name of each part that this one refers to."""
    folder, name = posixpath.split(part)
    listing = posixpath.join(folder, "_rels", f"{name}.rels")
    if listing not in archive.NameToInfo:
        return {}
    members = {unquote(member).lower(): member for member in archive.NameToInfo}  # case does not matter
    links = {}
    for link in read_xml(archive, listing):
        target = posixpath.normpath(posixpath.join(folder, link.get("Target", ""))).lstrip("/")
        kind = link.get("Type", "").rpartition("/")[2]
        links[link.get("Id", "")] = kind, members.get(unquote(target).lower(), target)
    return links


def _read_tables(archive: zipfile.ZipFile, sheet: int, part: str, names: Names) -> list[Rectangle]:
    """Adds a sheet's tables to the names, and gives those that have a filter."""
    filtered = []
    for table in [
        read_xml(archive, name) for kind, name in _links(archive, part).values() if kind == "table"
    ]:
        columns = [unescape(one.get("name", "")) for one in table.iterfind("{*}tableColumns/{*}tableColumn")]
        area = parse_rectangle(sheet, table.attrib["ref"])
        rows = int(table.get("headerRowCount", 1)), int(table.get("totalsRowCount", 0))
        name = unescape(table.get("displayName") or table.attrib["name"])
        names.tables[name.lower()] = Table(area, tuple(map(str.lower, columns)), *rows)
        if table.find("{*}autoFilter/{*}filterColumn") is not None:
            filtered.append(area)
    return filtered


def _rich_errors(archive: zipfile.ZipFile, parts: dict[str, str]) -> dict[str, int]:
    kinds = ("sheetMetadata", "rdRichValue", "rdRichValueStructure")
    if not all(kind in parts for kind in kinds):
        return {}
    metadata, values, structures = (read_xml(archive, parts[kind]) for kind in kinds)
    blocks = metadata.findall("{*}futureMetadata[@name='XLRICHVALUE']//{*}rvb")
    errors = {}
    for number, record in enumerate(metadata.iterfind("{*}valueMetadata/{*}bk/{*}rc"), 1):
        for block in blocks[int(record.attrib["v"]) :][:1]:
            value = values[int(block.attrib["i"])]
            keys = [key.get("n") for key in structures[int(value.attrib["s"])]]
            fields = dict(zip(keys, value.iterfind("{*}v"), strict=False))
            error = int(fields["errorType"].text or 0) + 1 if "errorType" in fields else 0
            if error in ERROR_CODES and error < UNSUPPORTED:
                errors[str(number)] = error
    return errors
