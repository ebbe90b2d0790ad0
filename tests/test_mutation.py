import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import needed


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
@pytest.mark.parametrize("kind", ["tflite", "caffe", "onnx"])
def test_a_damaged_file_gives_a_result_or_an_error(kind):
    if kind == "tflite":
        needed("ai_edge_litert")
    command = [sys.executable, "-m", "tests.mutation", kind, "300"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
