"""From an .xlsx file to a workbook that is ready to calculate."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from anycl.errors import InputError
from anycl.runtime import Device
from anycl.sheet import limits
from anycl.sheet.addresses import Rectangle, parse_cell
from anycl.sheet.cells import REF, Grid, check_cell_count
from anycl.sheet.compute.spills import beside_anchor
from anycl.sheet.engine.calculator import Calculator
from anycl.sheet.engine.data_tables import table_run
from anycl.sheet.engine.outline import Outline
from anycl.sheet.engine.runs import Run, RunIndex
from anycl.sheet.files.links import LinkedSheet, linked_sheets
from anycl.sheet.files.package import Package, is_true, open_package
from anycl.sheet.files.reader import SheetReader, Template, XmlOffsets, read_strings
from anycl.sheet.formula import tree
from anycl.sheet.formula.binding import Formula, compile_formula
from anycl.sheet.formula.parser import Context
from anycl.sheet.formula.spelling import spelling_of
from anycl.sheet.texts import Texts

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    """What it takes to write the file again with new values, or to compare with those that it has."""

    package: Package
    xml_offsets: list[XmlOffsets]
    saved: list[Grid]  # with the values of formulas too; only for iteration and for a check


def load_file(
    path: Path, device: Callable[[], Device], *, to_check: bool = False
) -> tuple[Source, Calculator]:
    """A workbook `to_check` keeps the saved results of formulas that depend on the clock or on chance."""
    with _reading(str(path)):
        package = open_package(path)
        texts, strings = Texts(package.first_day), []
        if package.strings_part:
            with package.archive.open(package.strings_part) as file:
                strings = read_strings(file, texts)

    def read(formulas: bool) -> list[SheetReader]:
        readers = []
        for sheet, part in enumerate(package.parts):
            readers.append(SheetReader(sheet, texts, strings, package, formulas=formulas))
            with _reading(f"{path}: sheet {package.titles[sheet]!r}"), package.archive.open(part) as file:
                readers[-1].read(file)
        return readers

    readers = read(True)
    # Linked sheets come after the workbook's own, and have no formulas.
    linked = _linked(path, package, texts)
    own = len(readers)
    package.names.sheets |= {one.title.lower(): sheet for sheet, one in enumerate(linked, own)}
    runs = [run for sheet, reader in enumerate(readers) for run in _runs(sheet, reader, package, texts)]
    reads_links = linked and any(reference.sheet >= own for run in runs for reference in run.formula.reads)
    if reads_links or package.names.lost_sheets:
        _logger.warning(
            "%s links to other workbooks, whose cells are taken as this file last saved them", path
        )
    outline = _outline(package, readers)
    outline.path, outline.code_page = path.absolute(), package.code_page
    grids = _grids([*readers, *linked], [run.area for run in runs] + outline.extents)
    saved = _grids([*read(False), *linked], []) if to_check or package.iteration else []
    calculator = Calculator(outline, grids, texts, runs, device(), saved, keeps_volatile=to_check)
    return Source(package, [reader.xml_offsets for reader in readers], saved), calculator


@contextmanager
def _reading(place: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except InputError as error:
        raise InputError(f"cannot read {place}: {error}") from error
    except Exception as error:  # zipfile and the XML parsers have no common base
        cause = (
            error.strerror if isinstance(error, OSError) and error.strerror else f"it is damaged ({error})"
        )
        raise InputError(f"cannot read {place}: {cause}") from error


def _linked(path: Path, package: Package, texts: Texts) -> list[LinkedSheet]:
    try:
        with _reading(f"the links of {path}"):
            return list(linked_sheets(package, texts))
    except InputError as error:  # only the formulas that need them are lost
        _logger.warning("%s", error)
        return []


def _outline(package: Package, readers: list[SheetReader]) -> Outline:
    outline = Outline(package.titles, package.names, package.tabs, iteration=package.iteration)
    outline.obstacles += [table.area for table in package.names.tables.values()]
    for sheet, reader in enumerate(readers):
        hidden = np.array(reader.hidden_rows, np.int64)
        by_filter = np.full(len(hidden), reader.filtered)
        for area in package.filtered:
            by_filter |= (area.sheet == sheet) & (area.top <= hidden) & (hidden <= area.bottom)
        outline.hidden[sheet] = hidden, hidden[by_filter]
        outline.obstacles += reader.merged
        outline.extents += reader.extents
    return outline


def _runs(sheet: int, reader: SheetReader, package: Package, texts: Texts) -> list[Run]:
    formulas: dict[Template, Formula] = {}

    def formula_of(template: Template) -> Formula:
        if template not in formulas:
            context = Context(package.names, texts, sheet)
            formulas[template] = compile_formula(
                template.text, context, template.origin, is_array=template.is_array, spills=template.spills
            )
        return formulas[template]

    runs = [
        Run(Rectangle(sheet, one.top, one.column, one.stop - 1, one.column), formula_of(one.template))
        for one in reader.stretches
    ]
    blocks = [Run(area, formula_of(template), block=True) for area, template in reader.blocks]
    with _reading(f"a data table of sheet {package.titles[sheet]!r}"):
        blocks += [_data_table(area, attributes) for area, attributes in reader.data_tables]
    if blocks or reader.extents:
        index = RunIndex(runs)
        for block in blocks:
            if index.touches(block.area):
                raise InputError(
                    f"the array formula in {package.titles[sheet]}!{block.area} covers other formulas"
                )
        # A dynamic array that was saved over other formulas finds out again that it has no room.
        reader.extents = [one for one in reader.extents if not any(map(index.touches, beside_anchor(one)))]
    return runs + blocks


def _data_table(area: Rectangle, attributes: dict[str, str]) -> Run:
    first, second = attributes.get("r1", ""), attributes.get("r2", "")
    if is_true(attributes.get("dt2D")):
        addresses = first, second
    else:
        addresses = (first, "") if is_true(attributes.get("dtr")) else ("", first)
    spelling = spelling_of(f"TABLE({','.join(addresses)})", area.top, area.left)
    formula = Formula(tree.error(REF), spelling=spelling, is_array=True)
    if is_true(attributes.get("del1")) or is_true(attributes.get("del2")) or not any(addresses):
        return Run(area, formula, block=True)  # an input cell was deleted
    row_input, column_input = ((area.sheet, *parse_cell(one)) if one else None for one in addresses)
    return table_run(area, formula, (row_input, column_input))


def _grids(readers: list[SheetReader | LinkedSheet], computed: list[Rectangle]) -> list[Grid]:
    constants = [reader.constants() for reader in readers]
    areas = np.array(computed, np.int64).reshape(-1, 5)
    sizes = []
    for sheet, (places, _) in enumerate(constants):
        own = areas[areas[:, 0] == sheet]
        lengths = Grid.lengths_for(*np.divmod(places, limits.COLUMNS), Grid.lengths_for(*own[:, 3:].T))
        for _, _, left, bottom, right in own[own[:, 2] < own[:, 4]].tolist():
            lengths[left : right + 1] = np.maximum(lengths[left : right + 1], bottom + 1)
        sizes.append(lengths)
    check_cell_count(sum(int(lengths.sum()) for lengths in sizes))
    grids = list(map(Grid, sizes))
    for grid, (places, cells) in zip(grids, constants, strict=True):
        grid.cells[grid.places(*np.divmod(places, limits.COLUMNS))] = cells
    return grids
