"""The work behind docs/performance.md, against an earlier checkout of anycl, in one run.

python benchmarks/against_release.py OTHER/src [--only WORDS] [--jobs N]

Each side is a process of its own that uses only the public interface, and they take turns. `--jobs` first
builds the kernels in that many processes. Exits with 1 if anything has lost more than 5%.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache, partial
from pathlib import Path

import numpy as np
from timing import geometric_mean, require_close

import anycl
import anycl.array as xp

OWN_SOURCE = Path(__file__).parents[1] / "src"
ONE_NODE = {
    "tf32 product": "MatMul(a, b)",
    "softmax": "Softmax(a)",
    "layer norm": "LayerNormalization(a, b)",
    "attention": "Attention <is_causal = 1> (a, b, c)",
}
FUNCTIONS = {
    "map": lambda x: xp.maximum(x * 2 + 1, 0),
    "sum": lambda x: xp.sum(x * x),
    "transpose": lambda x: x.T,
    "x + y": lambda x, y: x + y,
}


def noise(*shapes, dtype="float32"):
    random = np.random.default_rng(0)
    return [xp.asarray(random.standard_normal(shape, np.float32).astype(dtype)) for shape in shapes]


def network(name, batch, precision, device):
    if anycl.get_device().kind == "gpu":
        from gpu_networks import example, exported

        model = anycl.load(exported(name), precision=precision)
        return partial(model.run_on_device, {key: xp.asarray(x) for key, x in example(name, batch).items()})
    from cpu_networks import inputs_of, path_of, peer

    return partial(anycl.load(path_of(name), device=device).run, inputs_of(name, batch, peer(name, 1)))


def product(batch, rows, columns, depth, layout, dtype):
    shapes = [
        sizes[:: 1 if form == "N" else -1]
        for sizes, form in zip([(rows, depth), (depth, columns)], layout, strict=True)
    ]
    function = anycl.jit(lambda a, b: (a if layout[0] == "N" else a.mT) @ (b if layout[1] == "N" else b.mT))
    return partial(function, *noise(*[(batch, *shape)[batch == 1 :] for shape in shapes], dtype=dtype))


def node(name, shapes, precision):
    from onnx import parser

    names = "abc"[: len(shapes)]
    inputs = ", ".join(f"float{list(shape)} {name}" for name, shape in zip(names, shapes, strict=True))
    text = f'<ir_version: 10, opset_import: ["": 23]> g ({inputs}) => (y) {{y = {ONE_NODE[name]}}}'
    model = anycl.load(parser.parse_model(text), precision=precision)
    return partial(model.run_on_device, dict(zip(names, noise(*shapes), strict=True)))


def array_code(name, shapes, is_lazy):
    from arrays import black_scholes, waiting

    function = FUNCTIONS.get(name, partial(black_scholes, xp))
    operands = [xp.asarray(np.abs(np.asarray(x)) + 0.5) for x in noise(*shapes)]
    if is_lazy:
        return waiting(partial(function, *operands), anycl.get_device().synchronize)[0]
    return partial(anycl.jit(function), *operands)


@cache
def blas_cases():
    from blas import cases

    sizes = (8192, 4096, (64, 512)) if anycl.get_device().kind == "gpu" else (4096, 1024, (16, 256))
    return {case.name: case for case in cases(*sizes)}


def routine(name):
    from blas import Anycl, Library

    call = Library("anycl", Anycl(anycl.get_device()), np.asarray, None).prepare(blas_cases()[name])
    return lambda: call() is not None  # `prepare` has checked the first result, and later ones build on it


def every_case(kind):
    from cpu_networks import NAMES, ON_NUMPY
    from gemm import shapes_for

    on_gpu, precisions = kind == "gpu", ("native", "float16")
    if on_gpu:
        yield from (
            ("network", name, batch, precision, None)
            for name in ("resnet50", "bert")
            for precision in precisions
            for batch in (1, 32)
        )
        yield "node", "tf32 product", [(4096, 4096)] * 2, "tf32"
        for tokens in (2048, 4096, 8192):
            yield from (("node", "attention", [(1, 12, tokens, 64)] * 3, each) for each in precisions)
    else:
        yield from (("network", name, 1, "native", "cpu") for name in NAMES)
        yield from (("network", name, 1, "native", "numpy") for name in ON_NUMPY)
    for dtype in ("float32", "float16", "float64") if on_gpu else ("float32", "float64"):
        for each in shapes_for(kind, dtype):
            yield "product", each.batch, each.rows, each.columns, each.depth, each.layout, dtype
    matrix = (65536 if on_gpu else 16384, 1024)
    yield "node", "softmax", [matrix], "native"
    yield "node", "layer norm", [matrix, (1024,)], "native"
    yield from (("array_code", name, [matrix], False) for name in ("map", "sum", "transpose"))
    for is_lazy in (True, False):
        yield "array_code", "Black-Scholes", [(10_000_000,)] * 3, is_lazy
        yield "array_code", "x + y", [(256,)] * 2, is_lazy
    names = "axpy", "dot", "nrm2", "gemv", "gemv, transposed", "ger", "gemm", "syrk", "trsm", "batched gemm"
    yield from (("routine", name) for name in names)


def serve():
    """A list sets up a case and gives a sample of its result. A number times that many calls."""
    for line in sys.stdin:
        if isinstance(request := json.loads(line), list):
            run = None  # so that two cases never hold memory at once
            run = globals()[request[0]](*request[1:])
            result = run()
            result = next(iter(result.values())) if isinstance(result, dict) else result
            values = np.asarray(result[0] if isinstance(result, tuple) else result, float).ravel()
            answer = values[:: values.size // 500 + 1].tolist()
        else:
            start = time.perf_counter()
            for _ in range(request):
                run()
            anycl.get_device().synchronize()
            answer = (time.perf_counter() - start) / request
        print(json.dumps(answer), flush=True)


class Side:
    def __init__(self, source):
        command, environment = [sys.executable, __file__, "--serve"], dict(os.environ)
        environment["PYTHONPATH"] = os.pathsep.join([str(source), environment.get("PYTHONPATH", "")])
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(command, env=environment, text=True, **pipes)

    def ask(self, request):
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def close(self):
        self._process.communicate()


def build(source, cases):
    with closing(Side(source)) as side:
        for case in cases:
            side.ask(case)


def is_uncertain(samples):
    """Whether the median ratio's standard error is over 1%, as it long is where the host bounds the time."""
    low, high = np.percentile([np.log(other / own) for own, other in samples], [25, 75])
    return (high - low) / len(samples) ** 0.5 > 0.01


def compare(case, sides, options):
    with ThreadPoolExecutor() as pool:
        found, expected = pool.map(lambda side: side.ask(case), sides)
    require_close(case, found, expected, 1e-2)
    calls = max(1, int(options.seconds / min(side.ask(2) for side in sides * 2)))
    samples = []
    while len(samples) < options.rounds or (len(samples) < 10 * options.rounds and is_uncertain(samples)):
        # Each goes first in turn, as a device that has just worked is slower or faster than one that rested.
        times = {
            side: time.sleep(options.pause) or side.ask(calls) for side in sides[:: (-1) ** len(samples)]
        }
        samples.append([times[side] for side in sides])
    ours, theirs = map(statistics.median, zip(*samples, strict=True))
    ratio = statistics.median(other / own for own, other in samples)
    print(f"{' '.join(map(str, case)):70.70} {ours * 1e3:9.3f} {theirs * 1e3:9.3f} {ratio:6.2f}", flush=True)
    return ratio


def main():
    parser, device = argparse.ArgumentParser(description=__doc__), anycl.get_device()
    parser.add_argument("source", help="the other checkout's src folder")
    parser.add_argument("--only", nargs="+", default=[""], metavar="WORDS", help="that a case's row holds")
    parser.add_argument("--jobs", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=12, help="at least; a noisy case gets more")
    parser.add_argument("--seconds", type=float, default=0.008 if device.kind == "gpu" else 0.06)
    parser.add_argument(
        "--pause", type=float, default=0, help="seconds, for NumPy's threads to stop spinning"
    )
    options = parser.parse_args()
    sources = OWN_SOURCE, options.source
    cases = [
        case
        for case in every_case(device.kind)
        if any(words in " ".join(map(str, case)) for words in options.only)
    ]
    if shares := options.jobs // 2:
        built = [
            case for case in cases if case[0] != "routine"
        ]  # whose operands take longer than their kernels
        with ThreadPoolExecutor(options.jobs) as pool:
            list(pool.map(build, sources * shares, [built[job // 2 :: shares] for job in range(2 * shares)]))
    print(f"{'Device: ' + device.name:70}   ours ms  other ms  speed")
    with closing(Side(sources[0])) as ours, closing(Side(sources[1])) as theirs:
        ratios = [compare(case, [ours, theirs], options) for case in cases]
    print(f"Speed ratios: geometric mean {geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}")
    return min(ratios) < 0.95


if __name__ == "__main__":
    sys.exit(serve() if sys.argv[1:] == ["--serve"] else main())
