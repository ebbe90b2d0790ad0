"""Matrix products against cuBLAS on an NVIDIA GPU, and against NumPy's BLAS on a CPU.

python benchmarks/gemm.py [--types float32,float16] [--clblast PATH]

ANYCL_VENDOR_PATHS=0 times the portable kernels alone.
"""

import argparse
import time
from dataclasses import replace

import numpy as np
from timing import alternating, geometric_mean, nothing, require_close

import anycl
import anycl.array as xp
from anycl.execution.cache import running_with
from anycl.tuner.workloads import ProductWorkload as Product

GPU_SHAPES = [
    Product(1, 4096, 4096, 4096),
    Product(1, 512, 512, 512),
    Product(1, 1024, 1024, 1024),
    Product(1, 1023, 1023, 1023),
    Product(1, 2048, 2048, 2048, "NT"),
    Product(1, 2048, 2048, 2048, "TN"),
    Product(1, 2048, 2048, 2048, "TT"),
    Product(1, 4096, 3072, 768),
    Product(1, 4096, 768, 3072, "NT"),
    Product(1, 128, 3072, 768, "NT"),
    Product(1, 16384, 64, 2048),
    Product(64, 512, 512, 256),
]
CPU_SHAPES = [
    Product(1, 1536, 1536, 1536),
    Product(1, 512, 512, 512),
    Product(1, 1023, 1023, 1023),
    Product(1, 128, 3072, 768),
    Product(1, 8192, 64, 512),
    Product(1, 1024, 1024, 1024, "NT"),
    Product(1, 1024, 1024, 1024, "TN"),
    Product(1, 1024, 1024, 1024, "TT"),
]
TOLERANCES = {"float32": 1e-5, "tf32": 2e-3, "float16": 2e-3, "float64": 1e-13}


def rest() -> None:
    """Long work on the matrix units reaches a GPU's power limit, and its clock stays low for a while."""
    time.sleep(0.4)


def shapes_for(kind: str, name: str) -> list[Product]:
    shapes = CPU_SHAPES if kind == "cpu" else GPU_SHAPES if name in ("float32", "float16") else GPU_SHAPES[:1]
    return [replace(shape, precision=name) for shape in shapes]


def label(shape: Product) -> str:
    return f"{shape.batch}x{shape.rows}x{shape.columns}x{shape.depth} {shape.layout}"


def operands_and_check(shape: Product):
    """Random operands as they are stored, and a function that checks some rows of a result."""
    random = np.random.default_rng(0)
    operands = [random.standard_normal(size, np.float32).astype(shape.dtype) for size in shape.stored_shapes]
    a, b = shape.viewed(operands)
    rows = np.linspace(0, shape.rows - 1, 37).astype(int)
    expected = a[..., rows, :].astype(np.float64) @ b.astype(np.float64)
    return operands, lambda who, result: require_close(
        f"{who} on {label(shape)}", np.asarray(result)[..., rows, :], expected, TOLERANCES[shape.precision]
    )


def kernel_seconds(run) -> float:
    """Our time on the device alone, without what the host spends on a call."""
    samples = []

    def profiled(plan, call):
        results, seconds = plan.profile(call)
        samples.append(sum(seconds))
        return results

    rest()
    with running_with(profiled):
        for _ in range(9):
            run()
    return float(np.median(samples))


def cublas(shape: Product, operands, check):
    """A plain call, and the seconds of one in a CUDA graph, which leaves the host out."""
    import torch

    torch.backends.cuda.matmul.allow_tf32 = shape.precision == "tf32"
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    a, b = shape.viewed([torch.from_numpy(operand).cuda() for operand in operands])
    result = a @ b
    check("cuBLAS", result.cpu().numpy())
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(10):
            torch.matmul(a, b, out=result)
    rest()
    seconds = (
        alternating({"graph": (graph.replay, torch.cuda.synchronize)}, rounds=3, seconds=0.01)["graph"] / 10
    )
    return (lambda: torch.matmul(a, b, out=result), torch.cuda.synchronize), seconds


def compare(device, shape: Product) -> tuple[float, float, float]:
    """Prints a row. Gives our seconds, and the speed ratios of calls and of kernels."""
    operands, check = operands_and_check(shape)
    traced, arrays = shape.traced(device), [xp.asarray(operand, device=device) for operand in operands]
    check("anycl", traced(arrays)[0])
    ours = (lambda: traced(arrays), device.synchronize)
    if device.kind == "cpu":
        a, b = shape.viewed(operands)
        result = a @ b
        peer = (lambda: np.matmul(a, b, out=result), nothing)
        times, kernels = alternating({"ours": ours, "peer": peer}, rounds=5, seconds=0.25, pause=0.15), np.nan
    else:
        peer, graph_seconds = cublas(shape, operands, check)
        kernels = graph_seconds / kernel_seconds(ours[0])
        times = alternating({"ours": ours, "peer": peer}, rounds=5, seconds=0.02)
    rates = [
        2e-9 * shape.batch * shape.rows * shape.columns * shape.depth / times[who] for who in ("ours", "peer")
    ]
    ratio = times["peer"] / times["ours"]
    print(
        f"{shape.precision:8} {label(shape):24} {rates[0]:9.0f} {rates[1]:9.0f} {ratio:6.2f} {kernels:8.2f}"
    )
    return times["ours"], ratio, kernels


def against_clblast(device, library: str, our_seconds: dict[Product, float]) -> None:
    from clblast import CLBlast, CLBlastError

    peer, best = CLBlast(device.queue, library), dict.fromkeys(our_seconds, (np.inf, ""))
    cases = {}
    for shape in our_seconds:
        operands, check = operands_and_check(shape)
        a, b = (
            array
            if form == "N"
            else array.transpose((*range(array.ndim - 2), array.ndim - 1, array.ndim - 2))
            for array, form in zip(map(peer.array, operands), shape.layout, strict=True)
        )
        cases[shape] = (a, b, peer.array(np.zeros((*a.shape[:-1], shape.columns), np.float32))), check
    for name in peer.gemm_parameter_sets():
        for shape, (arrays, check) in cases.items():
            contender = (lambda arrays=arrays: peer.gemm(*arrays), peer.queue.finish)
            try:
                seconds = alternating({name: contender}, rounds=1, seconds=0.005)[name]
                if seconds < best[shape][0]:
                    check("CLBlast", arrays[2].get())
                    best[shape] = seconds, name
            except (CLBlastError, SystemExit) as error:
                print(f"CLBlast's set {name} is left out: {error}")
                break
    for shape, (seconds, name) in best.items():
        print(f"{label(shape):24} {seconds / our_seconds[shape]:5.2f} times CLBlast's best speed ({name})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--types", help="of float32, float16, tf32 and float64")
    parser.add_argument("--clblast", help="the path of libclblast.so, to compare float32 with it too")
    options, device = parser.parse_args(), anycl.get_device()
    names = options.types or ("float32,float64" if device.kind == "cpu" else "float32,float16,tf32,float64")
    print(f"Device: {device.name}. Peer: {'NumPy' if device.kind == 'cpu' else 'cuBLAS'}.")
    print(f"{'type':8} {'batch x M x N x K':24} {'GFLOP/s':>9} {'peer':>9} {'ratio':>6} {'kernels':>8}")
    for name in names.split(","):
        rows = {shape: compare(device, shape) for shape in shapes_for(device.kind, name)}
        means = [geometric_mean([row[column] for row in rows.values()]) for column in (1, 2)]
        print(f"{name:8} {'geometric mean':44} {means[0]:6.2f} {means[1]:8.2f}", flush=True)
        if name == "float32" and options.clblast:
            against_clblast(device, options.clblast, {shape: row[0] for shape, row in rows.items()})


if __name__ == "__main__":
    main()
