"""MediaPipe's TFLite models on a CPU device, against LiteRT with XNNPACK and as many threads.

python benchmarks/tflite_models.py [--models face_landmark,...] [--profile]

The files come from the mediapipe wheel. Both sides take and give NumPy arrays, of a photograph. Outputs must
agree to 1e-4 of their peak, but for one in which LiteRT differs from itself by more.
"""

import argparse
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib.cbook
import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from gpu_networks import print_profile
from models import CACHE
from PIL import Image
from timing import alternating, geometric_mean, nothing, require_close

import anycl

FOLDER = CACHE / "mediapipe"
BEYOND_LITERT = "face_landmark_with_attention"  # it lacks three of MediaPipe's custom operators
SENSITIVE = ("pose_landmark_full", "Identity_2")  # a mask, which magnifies differences of rounding
WITHOUT_XNNPACK = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
PAUSE = 0.05  # XNNPACK's threads go on spinning after their work


def paths() -> dict[str, Path]:
    if not FOLDER.exists():
        with tempfile.TemporaryDirectory() as folder:
            wheel = "--no-deps", "--only-binary=:all:", "--python-version=3.11", "mediapipe==0.10.14"
            subprocess.run([sys.executable, "-m", "pip", "download", "-q", "-d", folder, *wheel], check=True)
            FOLDER.mkdir(parents=True)
            with zipfile.ZipFile(next(Path(folder).iterdir())) as archive:
                for name in archive.namelist():
                    if name.endswith(".tflite"):
                        (FOLDER / Path(name).name).write_bytes(archive.read(name))
    return {path.stem: path for path in sorted(FOLDER.glob("*.tflite"))}


def portrait(height: int, width: int) -> np.ndarray:
    with matplotlib.cbook.get_sample_data("grace_hopper.jpg") as file:
        face = Image.open(file).crop((130, 90, 400, 360)).resize((width, height))
    return np.asarray(face, np.float32)[None] / 255


def interpreter(path: Path, **options: Any) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
    peer = Interpreter(str(path), **options)
    peer.allocate_tensors()
    (given,), wanted = peer.get_input_details(), peer.get_output_details()

    def run(picture: np.ndarray) -> dict[str, np.ndarray]:
        peer.set_tensor(given["index"], picture)
        peer.invoke()
        return {output["name"]: peer.get_tensor(output["index"]) for output in wanted}

    return run


def compare(name: str, path: Path, device: anycl.Device, options: argparse.Namespace) -> float:
    model = anycl.load(path, device=device)
    peer = interpreter(path, num_threads=device.capabilities.compute_units)
    picture = portrait(*model.inputs[0].shape[1:3])
    found, error = model.run(picture), 0.0
    for key, value in peer(picture).items():
        tolerance = 1e-4
        if (name, key) == SENSITIVE:
            plain = interpreter(path, experimental_op_resolver_type=WITHOUT_XNNPACK)
            tolerance = require_close("LiteRT", plain(picture)[key], value, 1e-2)
            print(f"LiteRT's own kernels differ from XNNPACK's by {tolerance:.0e} in {name}'s {key}")
        error = max(error, require_close(f"{name}'s {key}", found[key], value, tolerance))
    contenders = {"ours": (lambda: model.run(picture), nothing), "peer": (lambda: peer(picture), nothing)}
    times = alternating(contenders, rounds=options.rounds, seconds=0.1, pause=PAUSE)
    ours, theirs = times["ours"], times["peer"]
    print(f"{name:34} {ours * 1e3:7.2f} {theirs * 1e3:7.2f} {theirs / ours:6.2f} {error:8.0e}", flush=True)
    if options.profile:
        print_profile(model, picture)
    return theirs / ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--profile", action="store_true", help="print where our time goes")
    options, files = parser.parse_args(), paths()
    names = options.models.split(",") if options.models else [name for name in files if name != BEYOND_LITERT]
    device = anycl.get_device(options.device)
    print(f"Device: {device.name}. {device.capabilities.compute_units} threads each.")
    print(f"{'model':34} ours ms  LiteRT  speed    error")
    ratios = [compare(name, files[name], device, options) for name in names]
    print(f"Geometric mean {geometric_mean(ratios):.2f} (target 0.8)")


if __name__ == "__main__":
    main()
