"""Array code against NumPy, CuPy and a bare pyopencl launch.

    python benchmarks/arrays.py [--device gpu]

Exits with 1 if a target is missed. CuPy is measured where it is installed and the device is a GPU.
"""

import argparse
import itertools
from functools import partial
from importlib.util import find_spec

import numpy as np
import pyopencl as cl
import pyopencl.array
from timing import alternating, nothing, require_close

import anycl
import anycl.array as xp

OPTIONS = 10_000_000
RATE, VOLATILITY = 0.02, 0.3
SMALL = 256


def normal_distribution(module, x):
    """Abramowitz and Stegun's 26.2.17, as the standard has no erf."""
    k = 1 / (1 + 0.2316419 * module.abs(x))
    series = k * (0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429))))
    tail = 0.3989422804014327 * module.exp(-0.5 * x * x) * series
    return module.where(x > 0, 1 - tail, tail)


def black_scholes(module, price, strike, years):
    """The prices of a call and of a put."""
    spread = VOLATILITY * module.sqrt(years)
    d1 = (module.log(price / strike) + (RATE + VOLATILITY**2 / 2) * years) / spread
    n1, n2 = normal_distribution(module, d1), normal_distribution(module, d1 - spread)
    discounted = strike * module.exp(-RATE * years)
    return price * n1 - discounted * n2, discounted * (1 - n2) - price * (1 - n1)


def waiting(work, wait):
    """A contender that waits in each call, since a lazy result that is dropped is never computed."""

    def run():
        result = work()
        wait()
        return result

    return run, nothing


def report(name, value, passed=None):
    print(f"  {name:<68}{value}" + {None: "", True: "  ok", False: "  MISSED"}[passed])
    return passed is not False


def pricing(device):
    print(f"Black-Scholes, calls and puts of {OPTIONS:,} options in float32")
    random = np.random.default_rng(0)
    ranges = (5, 30), (1, 100), (0.25, 10)
    host = [random.uniform(low, high, OPTIONS).astype(np.float32) for low, high in ranges]
    expected = np.stack(black_scholes(np, *[value.astype(np.float64) for value in host]))
    contenders, targets = {"NumPy": (partial(black_scholes, np, *host), nothing)}, {"NumPy": 2}
    if device.kind == "gpu" and find_spec("cupy"):
        import cupy

        theirs = partial(black_scholes, cupy, *map(cupy.asarray, host))
        require_close("CuPy", cupy.stack(theirs()).get(), expected, 1e-5)
        contenders["CuPy"], targets["CuPy"] = waiting(theirs, cupy.cuda.Device().synchronize), 1
    ours, results = [xp.asarray(value, device=device) for value in host], []
    lazy = partial(black_scholes, xp)
    for name, function in (("lazy", lazy), ("jit", anycl.jit(lazy))):
        contenders[name] = waiting(partial(function, *ours), device.synchronize)
        before = device.stats().launches
        prices = contenders[name][0]()
        launches = device.stats().launches - before
        require_close(name, [np.asarray(price) for price in prices], expected, 1e-5)
        results.append(report(f"{name}: kernels (target 1)", launches, launches == 1))
    seconds = alternating(contenders)
    for name, (peer, target) in itertools.product(("lazy", "jit"), targets.items()):
        ratio = seconds[peer] / seconds[name]
        times = f"{seconds[name] * 1e3:.2f} ms against {peer}'s {seconds[peer] * 1e3:.2f} ms"
        label = f"{name}: {times} (target {target})"
        results.append(report(label, f"{ratio:.2f}", ratio >= target))
    return all(results)


def overhead(device):
    print(f"x + y on {SMALL} floats: time over a bare pyopencl launch")
    x, y = (xp.asarray(np.arange(SMALL, dtype=np.float32), device=device) for _ in range(2))
    queue = cl.CommandQueue(device.queue.context)
    theirs = [pyopencl.array.to_device(queue, np.asarray(x)) for _ in range(3)]
    source = """kernel void add(global float *x, global float *y, global float *z) {
        z[get_global_id(0)] = x[get_global_id(0)] + y[get_global_id(0)]; }"""
    kernel = cl.Program(queue.context, source).build().add
    launch = partial(kernel, queue, (SMALL,), None, *[array.data for array in theirs])
    add = anycl.jit(lambda x, y: x + y)

    totals = [x]

    def add_to_total():
        totals[0] = totals[0] + y

    add_and_wait = waiting(lambda: x + y, device.synchronize)
    launch()
    add_to_total()
    for found in (theirs[2].get(), add(x, y), add_and_wait[0](), totals[0]):
        require_close("The sum", found, 2 * np.arange(SMALL), 0)
    results = []
    for name, ours, bare in (
        ("jit, queued", (partial(add, x, y), device.synchronize), (launch, queue.finish)),
        ("lazy, as a running total", (add_to_total, device.synchronize), (launch, queue.finish)),
        ("lazy, waiting for each", add_and_wait, waiting(launch, queue.finish)),
    ):
        seconds = alternating({"ours": ours, "bare": bare})
        ratio = seconds["ours"] / seconds["bare"]
        label = f"{name}: {seconds['ours'] * 1e6:.1f} µs over {seconds['bare'] * 1e6:.1f} µs (at most 5)"
        results.append(report(label, f"{ratio:.2f}", ratio <= 5))
    return all(results)


def ordering(device):
    print("Scans and sorts of floats: speed over NumPy (no target)")
    random = np.random.default_rng(0)
    for shape in ((4_000_000,), (125_000, 32)):
        host = random.random(shape, np.float32)
        x = xp.asarray(host, device=device)
        for name, options in (("cumulative_sum", {"axis": -1}), ("argsort", {"stable": True})):
            ours, theirs = (
                partial(getattr(xp, name), x, **options),
                partial(getattr(np, name), host, **options),
            )
            require_close(name, ours(), theirs(), 1e-3 * (name != "argsort"))
            seconds = alternating(
                {"ours": waiting(ours, device.synchronize), "NumPy": (theirs, nothing)}, rounds=3
            )
            report(f"{name} {shape}", f"{seconds['NumPy'] / seconds['ours']:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    chosen = anycl.get_device(parser.parse_args().device)
    print(f"Device: {chosen.name} ({chosen.platform})")
    passed = [pricing(chosen), overhead(chosen)]
    ordering(chosen)
    raise SystemExit(not all(passed))
