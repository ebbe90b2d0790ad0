import itertools

import pytest

import anycl
from tests.conftest import REQUIRES_ALL


def pytest_pycollect_makemodule():
    if not REQUIRES_ALL:
        pytest.importorskip("openpyxl")
        pytest.importorskip("xlsxwriter")


@pytest.fixture
def load(tmp_path):
    """Save cells as a workbook, as `books.save` does, and load it."""
    from tests.sheet import books

    numbers = itertools.count()

    def save_and_load(cells, *, device="numpy", **options):
        path = books.save(tmp_path / f"{next(numbers)}.xlsx", cells, **options)
        return anycl.sheet.load(path, device=device)

    return save_and_load


@pytest.fixture
def small_groups_on_device(monkeypatch):
    monkeypatch.setattr("anycl.sheet.engine.calculator.SMALLEST_ON_DEVICE", 8)


@pytest.fixture
def float64_device(real_device):
    if not real_device.capabilities.fp64:
        pytest.skip("the device has no float64")
    return real_device
