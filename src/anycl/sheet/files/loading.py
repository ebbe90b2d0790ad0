"""From an .xlsx file to a workbook that is ready to calculate."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from anycl.errors import InputError
from anycl.runtime import Device
from anycl.sheet import limits
from anycl.sheet.addresses import Rectangle
from anycl.sheet.cells import Grid, check_cell_count
from anycl.sheet.engine.calculator import Calculator
from anycl.sheet.engine.runs import Run, RunIndex
from anycl.sheet.files.package import Package, open_package
from anycl.sheet.files.reader import SheetReader, Template, XmlOffsets, read_strings
from anycl.sheet.formula import tree
from anycl.sheet.formula.binding import Formula, compile_formula
from anycl.sheet.formula.parser import Context
from anycl.sheet.texts import Texts


@dataclass(frozen=True)
class Source:
    """What it takes to write the file again with new values."""

    package: Package
    xml_offsets: list[XmlOffsets]


def load_file(path: Path, device: Callable[[], Device]) -> tuple[Source, Calculator]:
    place = ""
    try:
        package = open_package(path)
        texts, strings, readers = Texts(package.first_day), [], []
        if package.strings_part:
            with package.archive.open(package.strings_part) as file:
                strings = read_strings(file, texts)
        for sheet, part in enumerate(package.parts):
            place = f"sheet {package.titles[sheet]!r}: "
            readers.append(SheetReader(sheet, texts, strings, package.names))
            with package.archive.open(part) as file:
                readers[-1].read(file)
    except MemoryError:
        raise
    except InputError as error:
        raise InputError(f"cannot read {path}: {place}{error}") from error
    except Exception as error:  # zipfile, expat and openpyxl have no common base
        cause = (
            error.strerror if isinstance(error, OSError) and error.strerror else f"it is damaged ({error})"
        )
        raise InputError(f"cannot read {path}: {place}{cause}") from error
    runs = [_runs(sheet, reader, package, texts) for sheet, reader in enumerate(readers)]
    grids = _grids(readers, runs)
    hidden = [
        (np.array(reader.hidden_rows, np.int64), reader.filtered or sheet in package.filtered_sheets)
        for sheet, reader in enumerate(readers)
    ]
    calculator = Calculator(
        package.titles, grids, texts, [run for part in runs for run in part], device(), hidden
    )
    return Source(package, [reader.xml_offsets for reader in readers]), calculator


def _runs(sheet: int, reader: SheetReader, package: Package, texts: Texts) -> list[Run]:
    formulas: dict[Template, Formula] = {}

    def formula_of(template: Template) -> Formula:
        if template.problem:
            return Formula(tree.OMITTED, problem=template.problem)
        if template not in formulas:
            context = Context(package.names, texts, sheet)
            formulas[template] = compile_formula(
                template.text, context, template.origin, is_array=template.is_array
            )
        return formulas[template]

    runs = [
        Run(Rectangle(sheet, one.top, one.column, one.stop - 1, one.column), formula_of(one.template))
        for one in reader.stretches
    ]
    blocks = [Run(area, formula_of(template), block=True) for area, template in reader.blocks]
    if blocks:
        index = RunIndex(runs)
        for block in blocks:
            if index.touches(block.area):
                raise InputError(
                    f"the array formula in {package.titles[sheet]}!{block.area} covers other formulas"
                )
    return runs + blocks


def _grids(readers: list[SheetReader], runs: list[list[Run]]) -> list[Grid]:
    constants = [reader.constants() for reader in readers]
    sizes = []
    for (places, _), own in zip(constants, runs, strict=True):
        corners = np.array([(run.area.bottom, run.area.right) for run in own], np.int64).reshape(-1, 2)
        lengths = Grid.lengths_for(*np.divmod(places, limits.COLUMNS), Grid.lengths_for(*corners.T))
        for _, _, left, bottom, right in (run.area for run in own if run.block):
            lengths[left : right + 1] = np.maximum(lengths[left : right + 1], bottom + 1)
        sizes.append(lengths)
    check_cell_count(sum(int(lengths.sum()) for lengths in sizes))
    grids = list(map(Grid, sizes))
    for grid, (places, cells) in zip(grids, constants, strict=True):
        grid.cells[grid.places(*np.divmod(places, limits.COLUMNS))] = cells
    return grids
