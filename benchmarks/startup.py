"""Whole processes that load a model and give its first result: their time, and their peak memory.

python benchmarks/startup.py [--parts cold,warm,memory] [--tinygrad PYTHON]

Cold runs have every kernel cache empty, the driver's too, and their peer is tinygrad's OpenCL back end, in
the Python that --tinygrad names. Warm runs are against ONNX Runtime. Files are in the system's page cache,
and Python's bytecode is compiled, as pip leaves it. For Linux.
"""

import argparse
import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from models import inputs_for, path_of
from timing import require_close

# The most that a warm process may take, as a multiple of ONNX Runtime's, and the length of its input.
MODELS = {
    "smollm2": (1.3, 16),
    "resnet50": (1.7, 0),
    "minilm": (1.7, 128),
    "minilm-int8": (1.7, 128),
    "silero": (2, 512),
    "ocr-detector": (2, 320),
    "ocr-classifier": (2, 192),
    "ocr-recognizer": (2, 320),
}
# ONNX Runtime differs from itself by 3% on the int8 file, and the OCR networks end in steep functions.
TOLERANCES = {"minilm-int8": 5e-2, "ocr-detector": 1e-3, "ocr-recognizer": 1e-3}
FRAME = """
import sys, numpy as np
path, inputs = sys.argv[1], dict(np.load(sys.argv[2]))
{}
np.save(sys.argv[3], result)
print(device, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
PROGRAMS = {
    "anycl": """
import anycl
model = anycl.load(path, precision=sys.argv[4])
[result, *_], device = model.run(inputs).values(), model.device.name
""",
    "floor": """
import anycl
result, device = 0, anycl.get_device()
device.synchronize()
""",
    "onnxruntime": """
import onnxruntime
session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
[result, *_], device = session.run(None, inputs), f"ONNX Runtime {onnxruntime.__version__}"
""",
    "tinygrad": """
from tinygrad import Device, Tensor
from tinygrad.nn.onnx import OnnxRunner
[result] = OnnxRunner(path)({name: Tensor(value) for name, value in inputs.items()}).values()
result, device = result.numpy(), Device[result.device].device_name
""",
}


@dataclass
class Run:
    seconds: float
    cpu_seconds: float
    peak_mebibytes: float
    device: str
    result: np.ndarray


def run(
    who: str, name: str, path: Path, folder: Path, python: str = sys.executable, precision: str = "native"
) -> Run:
    """One process, whose caches are all in `folder`."""
    inputs, result = folder / "inputs.npz", folder / "result.npy"
    np.savez(inputs, **inputs_for(name, 1, MODELS.get(name, (0, 128))[1]))
    caches = {
        variable: str(folder / variable)
        for variable in ("XDG_CACHE_HOME", "ANYCL_CACHE_DIR", "POCL_CACHE_DIR", "CUDA_CACHE_PATH")
    }
    environment = os.environ | caches | ({"DEV": "CL"} if who == "tinygrad" else {})
    command = [python, "-c", FRAME.format(PROGRAMS[who]), path, inputs, result, precision]
    start = time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        # The process reports its own peak, since the one that `wait4` gives starts at its parent's.
        device, _, kibibytes = process.stdout.read().strip().rpartition(" ")
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        raise SystemExit(f"{who} failed on {name}")
    return Run(seconds, usage.ru_utime + usage.ru_stime, int(kibibytes) / 1024, device, np.load(result))


def checked(who: str, name: str, folder: Path, expected: Run, python: str = sys.executable) -> Run:
    found = run(who, name, path_of(name), folder, python)
    require_close(f"{who}'s {name}", found.result, expected.result, TOLERANCES.get(name, 1e-4))
    return found


def print_row(what: str, measure: str, ours: list[Run], theirs: list[Run], target: str) -> None:
    def medians(field: str) -> list[float]:
        return [statistics.median(getattr(each, field) for each in runs) for runs in (ours, theirs)]

    (first, second), cpu = medians(measure), medians("cpu_seconds")
    figures = f"{first:7.2f} {second:7.2f} {first / second:6.2f} {target:>7}"
    print(f"{what:38} {figures}   {cpu[0]:.2f}, {cpu[1]:.2f}", flush=True)


def cold(name: str, folder: Path, expected: Run, python: str) -> None:
    ours = checked("anycl", name, folder, expected)
    with tempfile.TemporaryDirectory() as empty:
        theirs = checked("tinygrad", name, Path(empty), expected, python)
    if theirs.device.strip() != ours.device:
        raise SystemExit(f"tinygrad ran on {theirs.device}, and anycl on {ours.device}")
    print_row(f"{name}, cold, s: tinygrad", "seconds", [ours], [theirs], "0.33")


def warm(name: str, folder: Path, expected: Run, rounds: int) -> tuple[list[Run], list[Run]]:
    checked("anycl", name, folder, expected)
    pairs = [
        (checked("anycl", name, folder, expected), run("onnxruntime", name, path_of(name), folder))
        for _ in range(rounds)
    ]
    return [ours for ours, _ in pairs], [theirs for _, theirs in pairs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", default="cold,warm,memory")
    parser.add_argument("--models", default=",".join(MODELS), help="for the cold and warm parts")
    parser.add_argument("--tinygrad", default=sys.executable, metavar="PYTHON")
    parser.add_argument("--rounds", type=int, default=5, help="of warm runs")
    options = parser.parse_args()
    parts = options.parts.split(",")
    compileall.compile_dir(Path(find_spec("anycl").origin).parent, quiet=1)
    subprocess.run(
        [sys.executable, "-c", "import anycl; print('Device:', anycl.get_device().name)"], check=True
    )
    print(f"{'':38}    ours    peer  ratio at most   CPU seconds of each")
    for name in options.models.split(",") if {"cold", "warm"} & set(parts) else ():
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            expected = run("onnxruntime", name, path_of(name), folder)
            if "cold" in parts:
                cold(name, folder, expected, options.tinygrad)
            if "warm" in parts:
                runs = warm(name, folder, expected, options.rounds)
                print_row(f"{name}, warm, s: ONNX Runtime", "seconds", *runs, f"{MODELS[name][0]}")
                floor = [run("floor", name, path_of(name), folder) for _ in range(options.rounds)]
                print_row("    NumPy and the device alone", "seconds", floor, runs[1], "")
    if "memory" in parts:
        with tempfile.TemporaryDirectory() as temporary:
            runs = warm(
                "bert", Path(temporary), run("onnxruntime", "bert", path_of("bert"), Path(temporary)), 1
            )
        print_row("bert, peak MiB: ONNX Runtime", "peak_mebibytes", *runs, "1.5")


if __name__ == "__main__":
    main()
