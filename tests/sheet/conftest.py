import itertools

import pytest

import anycl.sheet
from anycl.sheet.engine import calculator
from tests.sheet import books


@pytest.fixture
def load(tmp_path):
    """Save cells as a workbook, as `books.save` does, and load it."""
    numbers = itertools.count()

    def save_and_load(cells, *, device="numpy", **options):
        return anycl.sheet.load(
            books.save(tmp_path / f"{next(numbers)}.xlsx", cells, **options), device=device
        )

    return save_and_load


@pytest.fixture
def small_groups_on_device(monkeypatch):
    monkeypatch.setattr(calculator, "SMALLEST_ON_DEVICE", 8)


@pytest.fixture
def float64_device(real_device):
    if not real_device.capabilities.fp64:
        pytest.skip("the device has no float64")
    return real_device
