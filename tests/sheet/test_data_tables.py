"""Tables that try several values in one or two input cells."""

import pytest
from openpyxl.worksheet.formula import DataTableFormula

from anycl.sheet import CellError
from tests.sheet.books import down

# A2 is B1 * C1 + 3, through a run along a row. C1 is one of a run of formulas.
MODEL = {"A1": 1, "B1": "=A1+1", "C1": "=B1+1", "D1": "=C1+1", "A2": "=E3", "B3": "=B1*C1"}
MODEL |= {"C3": "=B3+1", "D3": "=C3+1", "E3": "=D3+1"}
HEADINGS = {"B6": 10, "C6": 20, "A7": 4, "A8": 5}


def table(**attributes):
    return {"B7": DataTableFormula("B7:C8", **attributes)}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (table(dt2D="1", dtr="1", r1="B1", r2="C1") | {"A6": "=A2"}, [[43, 83], [53, 103]]),
        (table(r1="A1") | {"B6": "=A2", "C6": "=D1"}, [[33, 7], [45, 8]]),
        (table(dtr="1", r1="C1") | down("A", ["=A2", "=D1"], 7), [[23, 43], [11, 21]]),
        (table(r1="A1", del1="1"), [[CellError("#REF!")] * 2] * 2),
    ],
)
def test_each_value_is_tried_and_the_model_keeps_its_own(load, cells, expected):
    results = load(MODEL | HEADINGS | cells).recalculate()
    assert results.problems == []
    assert results["Sheet1"]["B7:C8"].tolist() == expected
    assert results["Sheet1"]["A2"] == 9


def test_a_table_follows_the_other_inputs(load):
    book = load(MODEL | HEADINGS | table(r1="C1") | {"B6": "=A2", "F1": "=SUM(B7:B8)"})
    changes = [{}, {"A1": 9}, {"A8": 0}, {}]
    assert [book.recalculate(change)["Sheet1"]["F1"] for change in changes] == [24, 96, 14, 24]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"B6": "=A2", "A8": "=A1*2"}, "its own input"),
        ({"B6": "=B7"}, "its own results"),
        ({"B6": '=IF(A1>4,WEBSERVICE("x"),1)'}, "WEBSERVICE"),
        ({"B6": '=IF(A1>4,VALUE("1,5"),1)'}, "some of its inputs"),
    ],
)
def test_a_table_without_an_answer_is_refused(load, cells, message):
    results = load(MODEL | HEADINGS | table(r1="A1") | cells).recalculate()
    assert message in results.problems[0].message
    assert results["Sheet1"]["B8"] == CellError("#NAME?")
