"""The kernels that any GPU runs: what a calibration costs and reaches, and the two float16 modes.

python benchmarks/portable.py [--against FOLDER] [--workloads gemm-4096,bert-1]

Vendor paths are off. "Tuned" uses the shipped results and your own, so run `anycl tune` first on a GPU that
has none. "Calibrated" starts from empty caches without the shipped results. `--against` adds the `src` folder
of another version, tuned. Each contender is a process of its own, and they take turns. Weights are random.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import alternating, geometric_mean, require_close

GEMM = "g (float[{0}, {0}] a, float[{0}, {0}] b) => (c) {{ c = MatMul(a, b) }}"
ATTENTION = """g (float[h, n, {0}] q, float[h, n, {0}] k, float[h, n, {0}] v) => (y) {{
    transposed = Transpose<perm=[0, 2, 1]>(k)  scores = MatMul(q, transposed)
    weights = Softmax(scores)  y = MatMul(weights, v) }}"""
CONVOLUTION = "g (float[n, 128, 56, 56] x) => (y) {{ y = Conv<pads=[1, 1, 1, 1], strides=[{0}, {0}]>(x, w) }}"
# Each workload's model, and the shape of each of its inputs.
WORKLOADS = {
    "gemm-4096": ("gemm-4096", (4096, 4096)),
    # Symbolic sizes promise no alignment.
    "symbolic-4096": ("gemm-n", (4096, 4096)),
    "symbolic-1024": ("gemm-n", (1024, 1024)),
    "convolution": ("convolution", (32, 128, 56, 56)),
    "winograd": ("winograd", (32, 128, 56, 56)),
    "attention-64": ("attention-64", (48, 1024, 64)),
    "attention-128": ("attention-128", (32, 1024, 128)),
    **{f"resnet50-{batch}": ("resnet50", (batch, 3, 224, 224)) for batch in (1, 32)},
    **{f"bert-{batch}": ("bert", (batch, 128)) for batch in (1, 32)},
}
HALF_MODES = "float16", "float16-fast"


def write_models(names, folder: Path) -> None:
    sys.path.append(str(Path(__file__).parent.parent))
    from onnx import numpy_helper

    from tests.onnx import networks
    from tests.onnx.graphs import parsed

    def bert():
        model = networks.bert(768, layers=12, head=64)
        for weight in model.graph.initializer:
            if (
                len(weight.dims) == 2 and weight.data_type == weight.FLOAT
            ):  # to the spread that BERT starts with
                weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight) / 5, weight.name))
        return model

    filters = np.random.default_rng(0).standard_normal((128, 128, 3, 3), np.float32)
    makers = {
        "gemm-4096": lambda: parsed(GEMM.format(4096)),
        "gemm-n": lambda: parsed(GEMM.format("n")),
        "convolution": lambda: parsed(CONVOLUTION.format(2), w=filters),
        "winograd": lambda: parsed(CONVOLUTION.format(1), w=filters),
        "attention-64": lambda: parsed(ATTENTION.format(64)),
        "attention-128": lambda: parsed(ATTENTION.format(128)),
        "resnet50": lambda: networks.resnet(64),
        "bert": bert,
    }
    for name in names:
        (folder / f"{name}.onnx").write_bytes(makers[name]().SerializeToString())


# What follows runs in a contender's process.
_runs = {}


def _start(environment: dict[str, str], source: str | None) -> None:
    os.environ.update(environment, ANYCL_VENDOR_PATHS="0")
    sys.path[:0] = [source] if source else []


def _calibrate() -> tuple[str, float, str]:
    import anycl
    from anycl.compiler.calibration import calibrate
    from anycl.kernels.tuning.results import results_for

    device = anycl.get_device()
    device.synchronize()
    start = time.perf_counter()
    calibrate(device)
    return device.name, time.perf_counter() - start, results_for(device).calibrated_tile


def _prepare(folder: Path, workloads: list[str], precision: str) -> dict[str, np.ndarray]:
    """Build each workload's kernels, and give a sample of its result."""
    import anycl
    import anycl.array as xp

    samples = {}
    for workload in workloads:
        (name, shape), random = WORKLOADS[workload], np.random.default_rng(0)
        model, inputs = anycl.load(folder / f"{name}.onnx", precision=precision), {}
        for info in model.inputs:
            is_float = info.name not in ("input_ids", "attention_mask")
            values = (
                random.standard_normal(shape, np.float32) / 2 if is_float else random.integers(1, 999, shape)
            )
            inputs[info.name] = xp.asarray(values)
        (result,) = model.run_on_device(inputs).values()
        samples[workload] = np.asarray(result).reshape(-1)[:: 1 + result.size // 100_000].copy()
        _runs[workload] = (
            lambda model=model, inputs=inputs: model.run_on_device(inputs),
            model.device.synchronize,
        )
    return samples


def _verdicts() -> list[str]:
    import anycl
    from anycl.compiler.probes import unit_verdicts

    return [str(verdict) for verdict in unit_verdicts(anycl.get_device())]


def _seconds(workload: str) -> float:
    return alternating({workload: _runs[workload]}, rounds=1, seconds=0.04)[workload]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="FOLDER")
    parser.add_argument("--workloads", default=",".join(WORKLOADS))
    options = parser.parse_args()
    workloads, context = options.workloads.split(","), multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        untuned = {
            "ANYCL_SHIPPED_TUNING": "0",
            "ANYCL_CACHE_DIR": str(folder / "cache"),
            "CUDA_CACHE_DISABLE": "1",
        }
        settings = {"tuned": ({}, None), **dict.fromkeys(("calibrated", *HALF_MODES), (untuned, None))}
        settings |= {"other": ({}, options.against)} if options.against else {}
        pools = {name: context.Pool(1, _start, setting) for name, setting in settings.items()}
        calibration = pools["calibrated"].apply_async(_calibrate)
        write_models({WORKLOADS[workload][0] for workload in workloads}, folder)
        print("Device: {}. Calibration took {:.2f} s and chose {}.".format(*calibration.get()), flush=True)
        # A probe times its unit, so it runs before the others start to build.
        print(*pools["float16-fast"].apply(_verdicts), sep="\n", flush=True)
        preparing = {
            name: pool.apply_async(_prepare, (folder, workloads, name if name in HALF_MODES else "native"))
            for name, pool in pools.items()
        }
        samples = {name: result.get() for name, result in preparing.items()}
        print(f"{'ms':14}{''.join(f'{name:>13}' for name in pools)}   errors of the float16 modes, by norm")
        times = {name: [] for name in pools}
        for workload in workloads:
            rounds = [
                {name: pool.apply(_seconds, (workload,)) for name, pool in pools.items()} for _ in range(3)
            ]
            expected, errors = samples["tuned"][workload], ""
            for name in pools:
                found = samples[name][workload]
                require_close(f"{workload}, {name},", found, expected, 2e-2 if name in HALF_MODES else 1e-4)
                times[name].append(statistics.median(each[name] for each in rounds))
                if name in HALF_MODES:
                    errors += f"{np.linalg.norm(found - expected) / np.linalg.norm(expected):10.1e}"
            print(
                f"{workload:14}{''.join(f'{each[-1] * 1e3:13.3f}' for each in times.values())}{errors}",
                flush=True,
            )
        for pool in pools.values():
            pool.terminate()
    for ours, peer in (("calibrated", "tuned"), ("float16-fast", "float16"), ("tuned", "other")):
        if peer in times:
            ratios = np.divide(times[peer], times[ours])
            print(f"Speed of {ours} over {peer}: mean {geometric_mean(ratios):.2f}, least {min(ratios):.2f}")


if __name__ == "__main__":
    main()
