import pytest

import anycl.language
from tests.language.models import CONFIGS, save_folder


@pytest.fixture
def folder(tmp_path):
    return save_folder(tmp_path / "model", CONFIGS["llama3"])


@pytest.fixture
def chat(folder):
    """On NumPy: all but the kernels is the same on any device."""
    return anycl.language.load(folder, device="numpy")
