import runpy
from pathlib import Path

from tests.conftest import from_the_hub, missing

try:
    EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "rank_sentences.py"))
except ImportError as error:
    missing(f"the examples extra is not installed: {error}")


def test_the_sentence_about_speeding_up_models_comes_first(capsys, monkeypatch):
    for name in ("tokenizer.json", "onnx/model.onnx"):
        from_the_hub(EXAMPLE["REPOSITORY"], name)
    monkeypatch.setenv("ANYCL_DEVICE", "numpy")
    EXAMPLE["main"](*EXAMPLE["TEXTS"])
    ranking = capsys.readouterr().out.splitlines()[2:]
    assert "graphics card" in ranking[0] and "bakery" in ranking[-1]
