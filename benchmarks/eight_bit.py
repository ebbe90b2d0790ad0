"""8-bit products and networks, against our own float32, ONNX Runtime on a CPU and cuBLAS on an NVIDIA GPU.

python benchmarks/eight_bit.py [--parts gemm,networks] [--models minilm-int8] [--batch 1] [--profile]

A model is an 8-bit one of models.py, or the path of a float32 image classifier.
`--dots` leaves out a GPU's matrix units, and `--avx2` a processor's VNNI and AVX-512.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
from gemm import rest
from gpu_networks import print_profile
from models import inputs_for, path_of, quantize_statically
from timing import alternating, nothing

import anycl
import anycl.array as xp
from anycl.array.nn.quantized import matmul_integer
from anycl.array.staging import Staged
from anycl.kernels.units.registry import UNITS

TOKENS = 128
PAUSE = 0.1  # ONNX Runtime's threads go on spinning after their work


def gemm(device: anycl.Device) -> None:
    """The right operand is stored transposed, which is the one layout that cuBLAS is fast for."""
    side = 4096 if device.kind == "gpu" else 1536
    codes = np.random.default_rng(0).integers(-128, 128, (2, side, side), np.int8)
    rows = np.linspace(0, side - 1, 37).astype(int)
    expected = codes[0, rows].astype(np.float64) @ codes[1].T.astype(np.float64)
    contenders = {}
    for name, multiply in (("int8", matmul_integer), ("float32", xp.matmul)):
        traced = Staged(lambda pair, multiply=multiply: [multiply(pair[0], pair[1].mT)], device)
        arrays = [xp.asarray(operand.astype(name), device=device) for operand in codes]
        if not np.array_equal(np.asarray(traced(arrays)[0])[rows], expected):
            raise SystemExit(f"The {name} product is wrong.")
        contenders[name] = (lambda traced=traced, arrays=arrays: traced(arrays), device.synchronize)
    if device.capabilities.vendor == "nvidia":
        import torch

        a, b = torch.from_numpy(codes).cuda()
        result = torch._int_mm(a, b.T)
        contenders["cuBLAS"] = (lambda: torch._int_mm(a, b.T, out=result), torch.cuda.synchronize)
    rest()
    times = alternating(contenders, rounds=5, seconds=0.02, pause=PAUSE)
    for name, seconds in times.items():
        rate, ratio = 2e-12 * side**3 / seconds, seconds / times["int8"]
        print(f"GEMM {side} {name:8} {rate:8.2f} TOP/s; int8 has {ratio:.2f} of its speed")


def network(name: str, device: anycl.Device, options) -> None:
    if name.endswith(".onnx"):
        floats, quantized = Path(name), Path(name).with_suffix(".int8.onnx")
        if not quantized.exists():
            quantize_statically(floats, quantized)
        inputs = inputs_for("resnet50", options.batch, 0)
    else:
        original = name.partition("-")[0]
        floats, quantized = path_of(original), path_of(name)
        inputs = inputs_for(original, options.batch, TOKENS)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = device.capabilities.compute_units, 3
    if device.kind == "gpu":
        settings.intra_op_num_threads = 0
    session = onnxruntime.InferenceSession(quantized, settings, providers=["CPUExecutionProvider"])
    models = {"int8": anycl.load(quantized, device=device), "float32": anycl.load(floats, device=device)}
    # Without this, ONNX Runtime lets pairs of products saturate on processors that lack VNNI.
    settings.add_session_config_entry("session.x64quantprecision", "1")
    exact = onnxruntime.InferenceSession(quantized, settings, providers=["CPUExecutionProvider"])
    found = next(iter(models["int8"].run(inputs).values())).ravel()
    expected = exact.run(None, inputs)[0].ravel()
    cosine = found @ expected / np.linalg.norm(found) / np.linalg.norm(expected)
    if not cosine > 0.995:
        raise SystemExit(f"{name} is wrong: its cosine with ONNX Runtime's result is {cosine:.4f}")
    if device.kind == "gpu":
        models["float16"] = anycl.load(floats, device=device, precision="float16")
        arrays = {key: xp.asarray(value, device=device) for key, value in inputs.items()}
        contenders = {
            key: (lambda model=model: model.run_on_device(arrays), device.synchronize)
            for key, model in models.items()
        }
    else:
        contenders = {key: (lambda model=model: model.run(inputs), nothing) for key, model in models.items()}
        contenders["ONNX Runtime"] = (lambda: session.run(None, inputs), nothing)
        contenders["its exact mode"] = (lambda: exact.run(None, inputs), nothing)
    for run, _ in contenders.values():
        run()
    times = alternating(contenders, rounds=options.rounds, seconds=0.1, pause=PAUSE * (device.kind == "cpu"))
    ours = times.pop("int8")
    ratios = ", ".join(f"{time / ours:.2f} of {key} ({time * 1e3:.2f} ms)" for key, time in times.items())
    print(f"{name}: {ours * 1e3:.2f} ms, a speed of {ratios}; cosine {cosine:.4f}", flush=True)
    if options.profile:
        print_profile(models["int8"], inputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", default="gemm,networks")
    parser.add_argument("--models", default="resnet50-int8,resnet50-uint8,minilm-int8")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--dots", action="store_true")
    parser.add_argument("--avx2", action="store_true")
    parser.add_argument("--profile", action="store_true", help="print where our time goes")
    options, device = parser.parse_args(), anycl.get_device()
    if options.dots:
        for name in [name for name, unit in UNITS.items() if "int8" in unit.arithmetics]:
            del UNITS[name]
    if options.avx2:
        narrow = {"vector_bytes": 32, "vector_registers": 16, "dot_features": ("avx2",)}
        device = device.simulating(replace(device.capabilities, **narrow))
    print(f"Device: {device.name}. ONNX Runtime {onnxruntime.__version__}.")
    if "gemm" in options.parts:
        gemm(device)
    for name in options.models.split(",") if "networks" in options.parts else ():
        network(name, device, options)


if __name__ == "__main__":
    main()
