"""Real networks on a CPU device and on NumPy, against ONNX Runtime with as many threads.

python benchmarks/cpu_networks.py [--models resnet50,bert] [--parts speed,numpy,batch] [--profile]

Both sides take and give NumPy arrays. Texts have 128 tokens, and the decoder has 128 in its cache.
"""

import argparse
from functools import cache

import numpy as np
import onnxruntime
from gpu_networks import print_profile
from models import decoder_inputs, inputs_for, path_of
from timing import alternating, geometric_mean, nothing, require_close

import anycl

NAMES = ("resnet50", "minilm", "bert", "ocr-detector", "ocr-recognizer", "distilgpt2")
ON_NUMPY = ("resnet50", "minilm")
BATCHED = ("resnet50", "minilm")
TOKENS = 128
PAGE = 960, 736  # PaddleOCR scales a page's longer side to 960 pixels
LINE_WIDTH = 320
PAUSE = 0.1  # ONNX Runtime's threads and OpenBLAS's go on spinning after their work


@cache
def peer(name: str, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(path_of(name), options, providers=["CPUExecutionProvider"])


def inputs_of(name: str, batch: int, session: onnxruntime.InferenceSession) -> dict[str, np.ndarray]:
    if name == "ocr-detector":
        strips = [inputs_for(name, batch, PAGE[1], seed)["x"] for seed in range(PAGE[0] // 96)]
        return {"x": np.concatenate(strips, axis=2)}
    inputs = inputs_for(name, batch, LINE_WIDTH if name == "ocr-recognizer" else TOKENS)
    if name == "distilgpt2":
        names = [output.name for output in session.get_outputs()]
        return decoder_inputs(
            np.full((batch, 1), 11), dict(zip(names, session.run(None, inputs), strict=True))
        )
    return inputs


def check(name: str, model: anycl.Model, session: onnxruntime.InferenceSession, inputs: dict) -> float:
    # The OCR networks end in a steep sigmoid or softmax, which magnifies rounding.
    tolerance = 1e-3 if name.startswith("ocr") else 1e-4
    pairs = zip(model.run(inputs).items(), session.run(None, inputs), strict=True)
    return max(require_close(f"{name}'s {key}", found, wanted, tolerance) for (key, found), wanted in pairs)


def compare(name: str, model: anycl.Model, session: onnxruntime.InferenceSession, options) -> float:
    inputs = inputs_of(name, 1, session)
    error = check(name, model, session, inputs)
    contenders = {
        "ours": (lambda: model.run(inputs), nothing),
        "peer": (lambda: session.run(None, inputs), nothing),
    }
    times = alternating(contenders, rounds=options.rounds, seconds=0.2, pause=PAUSE)
    ours, theirs = times["ours"], times["peer"]
    print(f"{name:15} {ours * 1e3:8.1f} {theirs * 1e3:13.1f} {theirs / ours:6.2f} {error:8.0e}", flush=True)
    if options.profile:
        print_profile(model, inputs)
    return theirs / ours


def compare_batches(name: str, model: anycl.Model, session: onnxruntime.InferenceSession) -> None:
    one, ten = (inputs_of(name, batch, session) for batch in (1, 10))
    check(name, model, session, ten)
    contenders = {"one": (lambda: model.run(one), nothing), "ten": (lambda: model.run(ten), nothing)}
    times = alternating(contenders, rounds=3, seconds=0.2)
    small, large = (model.explain(inputs).arena_bytes / 2**20 for inputs in (one, ten))
    print(
        f"{name:15} {times['one'] * 1e3:8.1f} {times['ten'] * 1e3:8.1f} {times['ten'] / times['one']:6.2f} "
        f"{small:9.1f} {large:9.1f} {large / small:6.2f}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", default=",".join(NAMES))
    parser.add_argument("--parts", default="speed,numpy,batch")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--profile", action="store_true", help="print where our time goes")
    options = parser.parse_args()
    names, parts = options.models.split(","), options.parts.split(",")
    device = anycl.get_device(options.device)
    threads = device.capabilities.compute_units
    print(f"Device: {device.name}. ONNX Runtime {onnxruntime.__version__}. {threads} threads each.")
    loaded = cache(lambda name: anycl.load(path_of(name), device=device))
    heading = "model            ours ms  ONNX Runtime  speed    error"
    if "speed" in parts:
        print(heading)
        ratios = [compare(name, loaded(name), peer(name, threads), options) for name in names]
        print(f"Geometric mean {geometric_mean(ratios):.2f}, lowest {min(ratios):.2f} (targets 0.85, 0.6)")
    if "numpy" in parts and (chosen := [name for name in names if name in ON_NUMPY]):
        print(f"\nThe NumPy device (target 0.25)\n{heading}")
        for name in chosen:
            compare(name, anycl.load(path_of(name), device="numpy"), peer(name, threads), options)
    if "batch" in parts and (chosen := [name for name in names if name in BATCHED]):
        print("\nBatch 10 against batch 1: time, and memory for intermediates (targets: at most 11)")
        print("model              ms, 1   ms, 10  ratio    MiB, 1   MiB, 10  ratio")
        for name in chosen:
            compare_batches(name, loaded(name), peer(name, threads))


if __name__ == "__main__":
    main()
