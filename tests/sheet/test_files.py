"""Workbooks as different programs save them, and as `anycl calc` writes them."""

import csv
import datetime
import json
import re
import zipfile

import openpyxl
import pytest
import xlsxwriter
from openpyxl.packaging.relationship import Relationship
from openpyxl.workbook.external_link import external
from openpyxl.workbook.properties import CalcProperties
from openpyxl.worksheet.formula import ArrayFormula

import anycl
from anycl.sheet import CellError, limits
from anycl.sheet.checking import check
from tests.cli.conftest import command  # noqa: F401
from tests.sheet import books, test_dynamic

SHEET = "xl/worksheets/sheet1.xml"
NAMESPACE = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"


def parts_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def with_sheet(path, xml):
    return with_parts(path, parts_of(books.save(path, {})) | {SHEET: xml})


def with_parts(path, parts):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in parts.items():
            archive.writestr(name, data)
    return path


def with_rows(path, rows):
    return with_sheet(path, f'<worksheet xmlns="{NAMESPACE}"><sheetData>{rows}</sheetData></worksheet>')


@pytest.fixture
def calc(command, tmp_path):  # noqa: F811
    def run(book, *options, output="out.xlsx"):
        return command("calc", book, "-o", tmp_path / output, "--device", "numpy", *options)

    return run


@pytest.fixture
def recalculated(calc, tmp_path):
    """The values in the file that the command writes."""

    def run(book, *options):
        outcome = calc(book, *options)
        assert outcome.status == 0, outcome.errors
        return books.saved_values(tmp_path / "out.xlsx")

    return run


@pytest.mark.parametrize("inline_strings", [False, True])
def test_a_workbook_from_xlsxwriter(tmp_path, recalculated, inline_strings):
    path = tmp_path / "in.xlsx"
    with xlsxwriter.Workbook(path, {"date_1904": True, "constant_memory": inline_strings}) as book:
        sheet, other = book.add_worksheet("Q1 'A' & B"), book.add_worksheet("Q2")
        sheet.write_datetime("A1", datetime.date(2024, 2, 29), book.add_format({"num_format": "yyyy-mm-dd"}))
        sheet.write_rich_string("B1", " rich ", book.add_format({"bold": True}), "<téxt>")
        sheet.write("C1", 3)
        book.define_name("Size", "='Q1 ''A'' & B'!$C$1")
        book.define_name("Q2!Size", "=5")
        book.define_name("Above", "='Q2'!A1048576")
        sheet.write_formula("D1", "=Size", value=999)
        formulas = [
            "=Size",
            "=Above*2",
            "=YEAR(@A1)&DAY(@A1)&WEEKDAY(@A1)",
            "=DATE(1904,1,2)",
            "=@B1&CHAR(13)&1",
            "=_xlfn.CONCAT(1,2)",
        ]
        for row, formula in enumerate(formulas):
            other.write_formula(row, 0, formula.replace("@", "'Q1 ''A'' & B'!"), value="stale")
        other.write_array_formula("C7:D7", "{=A1*{1,2}}")
        other.write_formula("A8", "=SUM('Q1 ''A'' & B:Q2'!C1:D7)")
    values = recalculated(path)
    assert values["Q1 'A' & B"]["D1"] == 3
    assert anycl.sheet.load(path).recalculate()["Q2"]["A5"] == " rich <téxt>\r1"
    assert values["Q2"] == {
        "A1": 5,
        "A2": 10,
        "A3": "2024295",
        "A4": 1,
        "A5": " rich <téxt>_x000D_1",
        "A6": "12",
        "C7": 5,
        "D7": 10,
        "A8": 21,
    }


@pytest.mark.filterwarnings("ignore:.*extension is not supported")
def test_tables_subtotals_and_all_else_in_the_file_are_kept(tmp_path, recalculated):
    path = tmp_path / "in.xlsx"
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        columns = [
            {"header": "Unit price"},
            {"header": "Count #"},
            {
                "header": "Sum",
                "formula": "=Sales[[#This Row],[Unit price]]*Sales[[#This Row],[Count '#]]",
                "total_function": "sum",
            },
        ]
        sheet.add_table(
            "A1:C5",
            {"name": "Sales", "columns": columns, "data": [[2, 3], [4, 5], [6, 7]], "total_row": True},
        )
        sheet.set_row(2, None, None, {"hidden": True})
        formulas = [
            "=SUM(Sales[Sum])",
            "=SUBTOTAL(9,C1:C5)",
            "=COUNTA(Sales[#All])",
            "=SUM(Sales[[Unit price]:[Count '#]])",
            "=ROWS(Sales)",
        ]
        sheet.write_row("A7", formulas, book.add_format({"bold": True, "num_format": "0.0%"}))
        sheet.write_comment("A1", "a note")
        sheet.conditional_format("C2:C4", {"type": "data_bar", "data_bar_2010": True})
        chart = book.add_chart({"type": "line"})
        chart.add_series({"values": "=Sheet1!$C$2:$C$4"})
        book.add_chartsheet().set_chart(chart)
    original = path.read_bytes()
    values = recalculated(path)["Sheet1"]
    assert [values[at] for at in ("C2", "C5", "A7", "B7", "C7", "D7", "E7")] == [6, 48, 68, 68, 13, 27, 3]
    before, after = parts_of(path), parts_of(tmp_path / "out.xlsx")
    for parts in (before, after):
        parts[SHEET] = re.sub(rb"(?<=</f>)<v>[^<]*</v>", b"", parts[SHEET])
    assert list(after.items()) == list(before.items())
    assert path.read_bytes() == original


def test_shared_formulas(tmp_path, recalculated):
    rows = (
        '<row r="1"><c r="A1"><v>1</v></c><c r="B1"><f t="shared" ref="B1:C2" si="0">A1+$A$1</f><v>9</v></c>'
        '<c r="C1" t="str"><f t="shared" si="0"/><v>old</v></c></row>'
        '<row r="2"><c r="A2"><v>10</v></c><c r="B2" t="e"><f t="shared" si="0"></f><v>#N/A</v></c>'
        '<c r="C2"><f t="shared" si="0"/></c></row>'
    )
    assert recalculated(with_rows(tmp_path / "in.xlsx", rows))["Sheet1"] == {
        "A1": 1,
        "B1": 2,
        "C1": 3,
        "A2": 10,
        "B2": 11,
        "C2": 12,
    }


def test_text_that_looks_alike_is_not_taken_for_one_formula(load):
    cells = {
        "A1": 1,
        "A2": 2,
        "B1": '="A1"&A1',
        "B2": '="A2"&A2',
        "C1": "=A1",
        "C2": "=A1",
        "D1": "=SUM(A:A)",
        "E1": "=SUM(A:A)",
    }
    cells |= {"F9": "=LOG10(100)", "F10": "=LOG10(100)", "G1": "='Q1'!A1", "G2": "='Q2'!A2"}
    sheet = load(cells, Q1={"A1": 5}, Q2={"A2": 6}).recalculate()["Sheet1"]
    assert [sheet[at] for at in ("B2", "C2", "E1", "F10", "G2")] == ["A22", 1, 3, 2, 6]


def test_indented_xml_with_a_prefix_and_without_addresses(tmp_path, recalculated):
    xml = f"""\ufeff<?xml version="1.0" encoding="utf-8"?>
    <x:worksheet xmlns:x="{NAMESPACE}">
      <x:sheetData>
        <x:row>
          <x:c> <x:v> 2 </x:v> </x:c>
          <x:c t='inlineStr'> <x:is> <x:r> <x:t>a </x:t> </x:r> <x:r><x:t>b</x:t></x:r>
            <x:rPh sb="0" eb="1"><x:t>sound</x:t></x:rPh> </x:is> </x:c>
          <x:c t="d"><x:v>2024-03-01T06:00:00</x:v></x:c>
          <x:c t='b' >
            <x:f><![CDATA[B1&A1]]>&amp;C1</x:f>
            <x:v>1</x:v>
          </x:c>
        </x:row>
        <x:row> <x:c s="0"/> <x:c> <x:f>A1*2</x:f> </x:c> </x:row>
      </x:sheetData>
    </x:worksheet>"""
    values = recalculated(with_sheet(tmp_path / "in.xlsx", xml), "--set", "C2=5")["Sheet1"]
    assert (values["D1"], values["B2"], values["C2"]) == ("a b245352.25", 4, 5)


def test_array_formulas_fill_their_cells(tmp_path, recalculated):
    cells = books.down("A", [1, 2, 3]) | {"E1": "=SUM(B1:C3)"}
    cells |= {"B1": ArrayFormula("B1:C4", "=A1:A3*{1,10}"), "A6": ArrayFormula("A6:C6", "=TRANSPOSE(A1:A3)")}
    values = recalculated(books.save(tmp_path / "in.xlsx", cells))["Sheet1"]
    assert [values[at] for at in ("C3", "B4", "C6", "E1")] == [30, CellError("#N/A"), 3, 66]


def test_the_saved_file_keeps_arrays_dynamic(tmp_path, recalculated, command):  # noqa: F811
    path = test_dynamic.save(tmp_path / "in.xlsx", {"A1": 3, "C2": "=SUM(B:B)"}, B1="SEQUENCE(A1)")
    for count in (4, 2):
        values = recalculated(path, "--set", f"A1={count}")["Data"]
        assert values == {"A1": count, "C2": count * (count + 1) / 2} | books.down("B", range(1, count + 1))
        path = (tmp_path / "out.xlsx").rename(tmp_path / f"{count}.xlsx")
        assert re.search(rf'<c r="B1" cm="1"><f t="array" ref="B1:B{count}">', parts_of(path)[SHEET].decode())
        assert command("calc", path, "--check", "--device", "numpy").status == 0


def test_table_columns_with_escaped_characters(tmp_path, recalculated):
    with xlsxwriter.Workbook(path := tmp_path / "in.xlsx") as book:
        sheet, titles = book.add_worksheet(), ["Net [EUR]", "It's", "a,b: @c"]
        sheet.add_table(
            "A1:C2", {"name": "T", "columns": [{"header": x} for x in titles], "data": [[1, 2, 4]]}
        )
        sheet.write("E1", "=SUM(T[Net '[EUR']],T[It''s],T[[#Data],[a,b: '@c]])")
    assert recalculated(path)["Sheet1"]["E1"] == 7


def test_a_link_reads_the_copy_in_the_file_and_says_so(tmp_path, caplog):
    cells = [
        external.ExternalCell("A1", v="4"),
        external.ExternalCell("B1", t="str", v="x"),
        external.ExternalCell("C1", t="b", v="1"),
    ]
    data = external.ExternalSheetDataSet(
        [
            external.ExternalSheetData(0, row=[external.ExternalRow(1, cells)]),
            external.ExternalSheetData(1),
            external.ExternalSheetData(2, refreshError=True),
        ]
    )
    names = [external.ExternalDefinedName("Price", "='My prices'!$A$1")]
    link = external.ExternalLink(
        external.ExternalBook(
            external.ExternalSheetNames(["My prices", "Unread", "Lost"]), names, sheetDataSet=data, id="rId1"
        )
    )
    link.file_link = Relationship(type="externalLinkPath", Target="prices.xlsx", TargetMode="External")
    book = openpyxl.Workbook()
    book._external_links.append(link)
    formulas = ["=SUM(@A:B)*2", "=@B1&@C1&@D1", "=[1]Unread!A1", "=@Rate", "=[1]!Price", "=[1]Lost!A1"]
    book.active.append([formula.replace("@", "'[1]My prices'!") for formula in formulas])
    book.save(tmp_path / "in.xlsx")
    results = anycl.sheet.load(tmp_path / "in.xlsx", device="numpy").recalculate()
    assert results["Sheet"]["A1:B1"].tolist() == [[8, "xTRUE"]]
    assert results["Sheet"]["E1:F1"].tolist() == [[4, anycl.sheet.CellError("#REF!")]]
    assert [problem.cells for problem in results.problems] == ["Sheet!C1", "Sheet!D1"]
    assert list(results) == ["Sheet"] and "as this file last saved them" in caplog.text


def test_cell_names_the_file_and_a_check_allows_for_its_move(tmp_path):
    formulas = {"A1": '=CELL("filename",Other!A1)', "A2": '=CELL("address",Other!B2)'}
    path = books.save(tmp_path / "in.xlsx", formulas, Other={})
    sheet = anycl.sheet.load(path, device="numpy").recalculate()["Sheet1"]
    assert [sheet["A1"], sheet["A2"]] == [str(tmp_path / "[in.xlsx]Other"), "[in.xlsx]Other!$B$2"]
    rows = '<row><c t="str"><f>CELL("filename",A1)</f><v>C:[old.xlsx]Sheet1</v></c></row>'
    assert check(with_rows(path, rows), "numpy").volatile == 1


def test_a_workbook_from_a_mac_has_its_characters(tmp_path):
    parts = parts_of(books.save(tmp_path / "in.xlsx", {"A1": '=CHAR(128)&CODE("é")'}))
    parts["docProps/app.xml"] = parts["docProps/app.xml"].replace(b"Microsoft", b"Microsoft Macintosh")
    book = anycl.sheet.load(with_parts(tmp_path / "in.xlsx", parts), device="numpy")
    assert book.recalculate()["Sheet1"]["A1"] == "Ä142"


def test_strict_open_xml(tmp_path, calc):
    rows = '<row><c t="d"><v>2024-03-01</v></c><c><f>A1+1</f></c></row>'
    parts = parts_of(with_rows(tmp_path / "in.xlsx", rows))
    for kind in (b"spreadsheetml", b"officeDocument"):
        usual, strict = b"schemas.openxmlformats.org/%b/2006" % kind, b"purl.oclc.org/ooxml/" + kind
        parts = {name: data.replace(usual, strict) for name, data in parts.items()}
    assert calc(with_parts(tmp_path / "in.xlsx", parts)).status == 0
    written = parts_of(tmp_path / "out.xlsx")[SHEET]
    assert b"purl.oclc.org" in written and b"<v>45353</v>" in written


@pytest.mark.parametrize(("count", "expected"), [(100, 1000 / 0.95), (2, 1050)])
def test_a_circle_is_iterated_where_the_workbook_asks(tmp_path, caplog, count, expected):
    book = openpyxl.Workbook()
    book.active.append([1000, "=A1+C1", "=B1*0.05", "=B1*2"])
    book.calculation = CalcProperties(iterate=True, iterateCount=count, iterateDelta=1e-9)
    book.save(tmp_path / "in.xlsx")
    workbook = anycl.sheet.load(tmp_path / "in.xlsx", device="numpy")
    for scale in (1, 2):
        results = workbook.recalculate({"A1": 1000 * scale})
        assert results["Sheet"]["D1"] == pytest.approx(2 * scale * expected, rel=1e-12)
    assert ("not settled" in caplog.text) == (count == 2)


@pytest.mark.parametrize(
    ("cell", "status", "message"),
    [
        ("<f>A1*2</f><v>6.0000000001</v>", 0, "1 cells agree"),
        ("<f>A1*2</f><v>6.01</v>", 1, "Sheet1!B1: saved 6.01, computed 6  =A1*2"),
        ("<f>A1&gt;2</f><v>1</v>", 1, "saved 1, computed TRUE"),
        ("<f>A1*2</f>", 1, "no saved value"),
        ("<f>WEBSERVICE(A1)</f><v>6</v>", 1, "could not be computed"),
        (
            '<f>RAND()</f><v>0</v></c></row><row><c/><c><f t="dataTable" ref="B2" r1="A1"/><v>0.5</v>',
            0,
            "2 depend",
        ),
        ("<f>RAND()</f><v>0.5</v></c><c><f>B1*2</f><v>1</v>", 0, "taken as saved"),
    ],
)
def test_check_compares_with_the_saved_values(tmp_path, command, cell, status, message):  # noqa: F811
    path = with_rows(tmp_path / "in.xlsx", f"<row><c><v>3</v></c><c>{cell}</c></row>")
    outcome = command("calc", path, "--check", "--device", "numpy")
    assert outcome.status == status
    assert message in outcome.output + outcome.errors
    report = json.loads(command("calc", path, "--check", "--json", "--device", "numpy").output)
    assert len(report["differences"]) == ("computed " in message)


def test_csv_of_a_1904_workbook_says_that_its_dates_are_shifted(tmp_path, calc):
    with xlsxwriter.Workbook(path := tmp_path / "in.xlsx", {"date_1904": True}) as book:
        book.add_worksheet().write("A1", "=DATE(2024,3,1)")
    assert "add 1462" in calc(path, output="out.csv").errors
    assert int((tmp_path / "out.csv").read_text()) + 1462 == 45352


def test_new_inputs_are_written_wherever_they_are(tmp_path, recalculated):
    path = books.save(
        tmp_path / "in.xlsx", {"B2": 1, "D2": "old", "B4": "=SUM(A1:F3,A5:F9,'a=b'!A1)"}, **{"a=b": {}}
    )
    settings = {
        "A1": ("1e3", 1000),
        "A2": ("5%", 0.05),
        "B2": ("", None),
        "C2": ('"007"', "007"),
        "D2": ("true", True),
        "E2": ("=1+1", "=1+1"),
        "C3": ("2024-03-01", 45352),
        "F9": ("-2", -2),
        "G9": ("#n/a", CellError("#N/A")),
    }
    options = [f"--set=Sheet1!{address}={text}" for address, (text, _) in settings.items()]
    values = recalculated(path, *options, "--set", "'a=b'!A1=7")
    expected = {address: value for address, (_, value) in settings.items() if value is not None}
    assert values == {"Sheet1": expected | {"B4": 46357.05}, "a=b": {"A1": 7}}
    assert openpyxl.load_workbook(tmp_path / "out.xlsx")["Sheet1"]["E2"].data_type == "s"


def test_csv_keeps_digits_and_text(tmp_path, calc):
    cells = {
        "A1": "=1/3",
        "B1": '="="&"1+1"',
        "C1": 'a,"é"\nb',
        "D1": "=1/0",
        "A3": "=2*2",
        "B3": "=A3>1",
        "C3": "007",
    }
    path = books.save(tmp_path / "in.xlsx", cells, Other={"A1": "=Sheet1!A3"})
    assert "--sheet" in calc(path, output="out.csv").output
    with open(tmp_path / "out.csv", encoding="utf-8", newline="") as file:
        assert list(csv.reader(file)) == [
            [repr(1 / 3), "'=1+1", 'a,"é"\nb', "#DIV/0!"],
            [""] * 4,
            ["4", "TRUE", "007", ""],
        ]
    calc(path, "--sheet", "other", output="out.csv")
    assert (tmp_path / "out.csv").read_bytes() == b"4\r\n"


def test_what_cannot_be_computed_is_named_and_never_stale(tmp_path, calc):
    formulas = ['WEBSERVICE("E1")', "A1+1", "C1", "[1]Prices!A1", "2+2"]
    rows = "".join(
        f'<c r="{letter}1"><f>{formula}</f><v>99</v></c>'
        for letter, formula in zip("ABCDE", formulas, strict=True)
    )
    path = with_rows(tmp_path / "in.xlsx", f'<row r="1">{rows}</row>')
    outcome = calc(path)
    assert outcome.status == 1
    for expected in (
        "Sheet1!A1: the function WEBSERVICE",
        "Sheet1!C1: a circular",
        "Sheet1!D1: the link",
        "4 of the cells",
    ):
        assert expected in outcome.errors
    assert list(map(str, books.saved_values(tmp_path / "out.xlsx")["Sheet1"].values())) == [
        "#NAME?",
        "#NAME?",
        "#REF!",
        "#NAME?",
        "4",
    ]
    report = json.loads(calc(path, "--json").output)
    assert len(report["problems"]) == 3
    assert {"cells": "Sheet1!E1", "count": 1, "place": "host", "reason": "a small group"} in report["groups"]


@pytest.mark.parametrize(
    ("options", "output", "message"),
    [
        ([], "in.xlsx", "being read"),
        ([], "out.ods", "must end in"),
        (["--set", "A1"], "out.csv", "CELL=VALUE"),
        (["--set", "A1=0,05"], "out.csv", "ambiguous"),
        (["--set", "A1=1,234"], "out.csv", "ambiguous"),
        (["--set", "A1=1 234,5"], "out.csv", "ambiguous"),
        (["--set", "A1=01/02/2024"], "out.csv", "ambiguous"),
        (["--sheet", "Nope"], "out.csv", "no sheet 'Nope'"),
    ],
)
def test_bad_options_write_nothing(tmp_path, calc, options, output, message):
    path = books.save(tmp_path / "in.xlsx", {"B1": "=A1"})
    outcome = calc(path, *options, output=output)
    assert (outcome.status, list(tmp_path.iterdir())) == (1, [path])
    assert message in outcome.errors


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ('<row r="1"><c r="B1"><v>abc</v></c></row>', "near cell B1"),
        ('<row r="1"><c r="A1" t="s"><v>5</v></c></row>', "no shared string 5"),
        ('<row r="1"><c r="A1"><f t="shared" si="3"/></c></row>', "shares a formula"),
        ('<row r="1"><c r="A1"/><c r="A1"/></row>', "twice"),
        ('<row r="2000000"/>', "limit"),
        ('<row r="1"><c r="ZZZ1"/></row>', "XFD"),
        ('<row r="1"><c r="A1"><f t="array" ref="A1:XFD1048576">1</f></c></row>', "limit"),
        ("<row>", "damaged"),
    ],
)
def test_a_damaged_sheet_is_refused(tmp_path, rows, message):
    with pytest.raises(anycl.InputError, match=message):
        anycl.sheet.load(with_rows(tmp_path / "in.xlsx", rows), device="numpy")


def test_other_files_are_refused(tmp_path, monkeypatch):
    path = tmp_path / "in.xlsx"

    def refusal():
        with pytest.raises(anycl.InputError) as caught:
            anycl.sheet.load(path, device="numpy")
        return str(caught.value)

    assert "No such file" in refusal()
    path.write_text("a,b\n")
    assert "not an .xlsx" in refusal()
    path.write_bytes(b"\xd0\xcf\x11\xe0" + bytes(600))
    assert "password" in refusal()
    with_sheet(path, '<!DOCTYPE worksheet [<!ENTITY a "b">]><worksheet/>')
    assert "document type" in refusal()
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 1000)
    assert "limit is 1,000" in refusal()
