import runpy
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from tests.conftest import missing

try:
    EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "rank_sentences.py"))
except ImportError as error:
    missing(f"the examples extra is not installed: {error}")


def test_the_sentence_about_speeding_up_models_comes_first(capsys, monkeypatch):
    try:
        hf_hub_download(EXAMPLE["REPOSITORY"], "tokenizer.json")
    except OSError as error:
        pytest.skip(f"Hugging Face cannot be reached: {error}")
    monkeypatch.setenv("ANYCL_DEVICE", "numpy")
    EXAMPLE["main"](*EXAMPLE["TEXTS"])
    ranking = capsys.readouterr().out.splitlines()[2:]
    assert "graphics card" in ranking[0] and "bakery" in ranking[-1]
